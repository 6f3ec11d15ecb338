"""The experiments, the examples and the documentation's code all run."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sphinx.cmd.build import build_main

import rvnn

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
REPLAY = runpy.run_path(f"{ROOT}/docs/replay.py")


def test_a_tiny_reproduction_goes_on_where_it_stopped(tmp_path, monkeypatch, capsys, rhythms, quick):
    monkeypatch.syspath_prepend(ROOT)
    X, y = rhythms(30, 3, 4)
    for name in "kramer_ecog", "mhealth_6ch":
        np.savez(tmp_path / name, X=X, y=y, groups=np.arange(30) // 6)
    for name, value in {
        "bound.SIZES": [30, 1000],
        "bound.SHARES": [0.1, 1.0],
        "recordings.FILES": {"kramer_ecog.npz": "seizures", "mhealth_6ch.npz": "MHEALTH"},
        "recordings.RATES": [0.2],
        "synthetic.RATES": {"missing": [0.1], "outliers": [0.1]},
        "synthetic.N_TRAIN": 60,
        "synthetic.N_TEST": 20,
    }.items():
        monkeypatch.setattr(f"experiments.{name}", value)
    paths = ["--results", str(tmp_path), "--data", str(tmp_path)]
    monkeypatch.setattr(sys, "argv", ["experiments", "--tiny", "--jobs", "1", *paths])

    def reproduce():
        runpy.run_module("experiments", run_name="__main__")
        return capsys.readouterr().out

    reproduce()
    tables = {path: path.read_text() for path in tmp_path.glob("tiny/*.csv")}
    shown = re.findall(r"figures/(\w+)", (ROOT / "docs" / "reproduction.md").read_text("utf-8"))
    assert {path.stem for path in tmp_path.glob("tiny/*.png")} == set(shown)
    assert pd.read_csv(tmp_path / "tiny/bound.csv").holds.min() == 1
    next(tmp_path.glob("tiny/missing_error/*.json")).unlink()
    assert sum(map(int, re.findall(r"(\d+) of \d+ trials", reproduce()))) == 1
    assert tables == {path: path.read_text() for path in tables}


@pytest.mark.parametrize("name", ["seizures", "activities"])
def test_an_example_learns_from_files_in_the_original_layout(name, rhythms, tmp_path, monkeypatch, capsys):
    for group in range(4):
        if name == "seizures":
            for phase, values in zip(("pre", "ict"), rhythms(2, 76, 300, group)[0], strict=True):
                np.savetxt(tmp_path / f"sz{group + 1}_{phase}.dat", values.T)
        for case, values in enumerate(rhythms(8, 45, 125, group)[0]) if name == "activities" else []:
            (folder := tmp_path / f"a0{case % 2 + 1}/p{group + 1}").mkdir(parents=True, exist_ok=True)
            np.savetxt(folder / f"s{case:02}.txt", values.T, delimiter=",")
    monkeypatch.setattr(sys, "argv", [name, str(tmp_path)])
    runpy.run_path(f"{ROOT}/examples/{name}.py")
    assert float(re.findall(r"accuracy ([\d.]+)", capsys.readouterr().out)[0]) > 0.8


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and page not in REPLAY["REPLAYED"]],
    ids=lambda page: page.name,
)
def test_a_pages_python_runs(page, tmp_path, monkeypatch, quick):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MPLBACKEND", "agg")
    exec("\n".join(blocks(page, "python")), {})


@pytest.mark.parametrize("page", REPLAY["REPLAYED"], ids=lambda page: page.name)
def test_a_tutorial_shows_what_its_commands_print(page, request, monkeypatch):
    """Word for word. Another processor rounds differently, so a score may move by 0.04, and others by 15%.

    The researcher's tutorial trains for minutes. It runs with short fits here, so only its words are compared.
    """
    if words_only := page.stem == "tutorial-research":
        request.getfixturevalue("quick")
    number, shown = re.compile(r" *(?:-?\d+\.?\d*(?:e-?\d+)?|\binf\b)"), page.read_text("utf-8")
    printed = REPLAY["replayed"](shown)
    assert number.sub("#", printed) == number.sub("#", shown)
    ours, theirs = ([float(each.rstrip(".")) for each in number.findall(text)] for text in (printed, shown))
    assert words_only or ours == [
        pytest.approx(each, abs=0.04 if abs(each) <= 1 else 0.15 * abs(each)) for each in theirs
    ]


def test_the_site_builds_with_every_link_and_every_public_name(tmp_path):
    assert build_main(["-q", "-W", "-b", "text", "-c", f"{ROOT}/docs", str(ROOT), str(tmp_path)]) == 0
    reference = (tmp_path / "docs" / "reference.txt").read_text("utf-8")
    names = [f"{each.__name__}.{name}" for each in (rvnn, rvnn.nn, rvnn.datasets) for name in each.__all__]
    assert [name for name in names if name not in reference] == []
    assert "predict_interval(" in reference and "_observations" not in reference
