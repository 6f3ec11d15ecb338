import os
import re
import shutil
import subprocess
from html import unescape
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure

from rvnn import RVNNRegressor, plot_damage, plot_frequency_response, plot_importance, plot_matrix

pytestmark = pytest.mark.usefixtures("quick")

HOSTILE = '<b>$\\frac{x$ "é" $x$'


def page():
    return Path("page.html").read_text("utf-8")


@pytest.fixture
def hostile(rvnn, sheet):
    frame = sheet.rename(columns={"d": HOSTILE}).replace({"label": {"hiver": HOSTILE}})
    frame.loc[6, HOSTILE] = 1e300
    frame.to_csv("data.csv", index=False)
    rvnn("fit", "data.csv", "--target", "label", "-o", "model", "--report", "page.html")
    return frame


def test_the_page_says_what_it_shows_and_names_stay_text(rvnn, hostile):
    assert "held-out rows" in page() and "<b>" not in page()
    assert f"<td>7</td><td>{HOSTILE}</td><td>1e+300</td>" in unescape(page())
    assert "E_s. Red" in page() and "The sensors over time" in page() and "Held out rows at random" in page()
    assert "Calibration" in page() and "precision against its recall" in page() and "90% interval" in page()
    assert not re.search(r'(src|href)="(?!data:)', page())
    rvnn("report", "model", "data.csv", "-o", "page.html")
    assert "trained on about 100%" in page() and "no better" not in page()
    hostile.assign(label=np.where(hostile.label == "été", HOSTILE, "été")).to_csv("wrong.csv", index=False)
    rvnn("report", "model", "wrong.csv", "-o", "page.html")
    assert "no better" in page()
    hostile.drop(columns="label").to_csv("new.csv", index=False)
    rvnn("report", "model", "new.csv", "-o", "page.html")
    assert "no target" in page() and "What is damaged" in page() and "How good" not in page()


@pytest.mark.skipif(not shutil.which("chromium"), reason="Chromium is not installed.")
def test_the_page_opens_in_a_browser(hostile, tmp_path):
    quiet = "no-first-run", "disable-background-networking", "disable-component-update", "disable-sync", "disable-quic"
    flags = [
        "headless",
        "disable-gpu",
        *quiet,
        f"user-data-dir={tmp_path}/profile",
        *["no-sandbox"] * (os.geteuid() == 0),
    ]
    command = ["chromium", *(f"--{flag}" for flag in flags), "--dump-dom", (tmp_path / "page.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert dom.count("<img") == page().count("<img") > 8 and "<b>" not in dom and "&lt;b&gt;" in dom


def test_a_given_group_is_not_asked_for_and_no_empty_correction_is_drawn(rvnn, sheet):
    sheet.assign(site=np.arange(80) // 8).to_csv("data.csv", index=False)
    rvnn("fit", "data.csv", "--target", "d", "--group", "site", "-o", "model", "--report", "page.html")
    assert "--group" not in page()
    RVNNRegressor(correction=False, max_epochs=1).fit(sheet.iloc[:, :3], sheet.d).save("plain")
    rvnn("report", "plain", "data.csv", "-o", "page.html")
    assert "no corrections" in page() and "The sparse correction" not in page()


def test_recordings_get_a_trace(rvnn, rhythms):
    X, y = rhythms()
    X[2, 3, 10] = 40
    np.savez("cases.npz", X=X, y=y)
    rvnn("fit", "cases.npz", "--target", "y", "-o", "model", "--report", "page.html")
    assert "before and after repair" in page() and "<td>107</td><td>4</td><td>40</td>" in page()


@pytest.mark.parametrize("extra", [[], ["--published"]], ids=str)
def test_regression(rvnn, sheet, extra):
    sheet.to_csv("data.csv", index=False)
    rvnn("fit", "data.csv", "--target", "d", "-o", "model", "--report", "page.html", *extra)
    assert "Predicted against true" in page() and ("does not look for outliers" in page()) == bool(extra)


def test_a_wide_table_is_summarised(rvnn, factors):
    X, y = factors(40, 2100)
    pd.DataFrame(X).add_prefix("x").assign(y=y).to_parquet("wide.parquet")
    rvnn("fit", "wide.parquet", "--target", "y", "-o", "model", "--report", "page.html")
    assert len(page()) < 5e6 and re.search(r"rest most on x\d+", page())


def test_plots_draw_the_numbers_on_the_axes_given(factors):
    axes = Figure().subplots(4)
    assert plot_importance([0.1, 0.5, 0.2], names="abc", top=2, ax=axes[0]) is axes[0]
    assert [bar.get_width() for bar in axes[0].patches] == [0.2, 0.5]
    assert plot_matrix([[1, -2], [-2, 0]], ax=axes[1]).images[0].get_array().tolist() == [[1, -2], [-2, 0]]
    missing, flagged, healthy = plot_damage([[np.nan, 9, 0]], [[0, 1, 0]], ax=axes[2]).images[0].get_array()[0]
    assert missing.argmax() == 2 and flagged.argmax() == 0 and (healthy == 1).all()
    model = RVNNRegressor(max_epochs=1).fit(*factors(30, 4))
    drawn = plot_frequency_response(model, ax=axes[3]).lines[0].get_ydata()
    np.testing.assert_array_equal(drawn, model.frequency_response().responses[0][:, 0, 0])
