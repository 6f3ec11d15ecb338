"""The commands, as a user runs them."""

import io
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rvnn import RVNNClassifier, RVNNRegressor, load
from rvnn.cli import run

pytestmark = pytest.mark.usefixtures("quick")

FIT = "fit", "data.csv", "--target", "label", "-o", "model"


def table(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture
def fitted(rvnn, sheet):
    sheet.to_csv("data.csv", index=False)
    return rvnn(*FIT)


def test_help_loads_no_torch():
    code = "import sys; from rvnn.cli import run; run(['fit', '--help']); assert 'torch' not in sys.modules"
    assert "--target" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout


def test_the_demo_compares_the_models(rvnn, quick):
    scores = [float(line[13:].split()[0]) for line in rvnn("demo").out.splitlines()[4:9]]
    assert scores[-1] == max(scores) > 0.9


def test_fit_predict_evaluate(rvnn, sheet, fitted):
    assert "classification into 2 classes" in fitted.err
    assert "commonest class" in fitted.out and "1.8% of the values are missing" in fitted.out
    shuffled = (
        sheet.iloc[:, ::-1].rename(columns=lambda name: f" {name.title()} ").assign(who=[f"{k:03}" for k in range(80)])
    )
    shuffled.to_csv("new.csv", index=False)
    out = rvnn("predict", "model", "new.csv", "--id", "WHO").out
    assert out.splitlines()[0] == "who,prediction,probability_hiver,probability_été" and "\n007," in out
    np.testing.assert_allclose(table(out).iloc[:, 2:], load("model").predict_proba(sheet.iloc[:, :5]))
    sheet.assign(label=sheet.label.str.upper()).to_csv("new.csv", index=False)
    outcome = rvnn("evaluate", "model", "new.csv", "--json")
    assert json.loads(outcome.out)["score"] == (table(out).prediction == sheet.label).mean() > 0.8
    assert "trained on about 100%" in outcome.err


@pytest.mark.parametrize(
    ("change", "extra", "message"),
    [
        (lambda frame: frame.rename(columns={"label": "labels"}), [], "Did you mean 'labels'"),
        (lambda frame: frame.assign(label="a"), [], "only one class"),
        (lambda frame: frame.assign(label=np.nan), [], "No rows have a value"),
        (lambda frame: frame.head(0), [], "no rows"),
        (lambda frame: pd.DataFrame(), [], "empty"),
        (lambda frame: frame[["label"]], [], "no column to learn from"),
        (lambda frame: frame, ["--drop", "mas"], "Did you mean 'mass'"),
        (lambda frame: frame, ["--task", "regress"], "holds text"),
        (lambda frame: frame, ["--window", 500], "shorter --window"),
        (lambda frame: frame, ["--step", 5], "needs --window"),
        (lambda frame: frame, ["--device", "cuda:99"], "not available"),
        (lambda frame: frame, ["--sep", "ab"], "one character"),
        (lambda frame: frame, ["--encoding", "klingon"], "not an encoding"),
        (lambda frame: frame, ["--report", "nowhere/page.html"], "does not exist"),
        (lambda frame: frame, ["--report", "data.csv"], "overwritten"),
    ],
)
def test_bad_input_gets_one_message_and_the_model_is_untouched(rvnn, sheet, change, extra, message):
    change(sheet).to_csv("data.csv", index=False)
    Path("model").write_text("precious")
    assert message in rvnn(*FIT, *extra, status=2).err
    assert Path("model").read_text() == "precious" and len(list(Path().iterdir())) == 2


def test_an_absent_column_is_an_error_or_a_lost_sensor(rvnn, sheet, fitted):
    sheet.drop(columns="mass").to_csv("absent.csv", index=False)
    sheet.assign(mass=np.nan).to_csv("lost.csv", index=False)
    assert "'mass'" in rvnn("predict", "model", "absent.csv", status=2).err
    assert rvnn("predict", "model", "absent.csv", "--absent-as-lost").out == rvnn("predict", "model", "lost.csv").out


def test_what_is_left_out_is_said(rvnn, sheet):
    labels = sheet.label.mask(sheet.index == 4).mask(sheet.index == 5, "HIVER")
    extra = {"note": [f"seen on day {k}" for k in range(80)], "day": pd.date_range("2020", periods=80), "n": range(80)}
    sheet.assign(label=labels, **extra).to_csv("data.csv", index=False)
    notices = rvnn(*FIT).err
    for words in "Skipped 1 rows", "Left out 'note':", "--drop", "Left out 'n'", "'HIVER' as 'hiver'":
        assert words in notices
    assert list(load("model").feature_names_in_) == [*sheet.columns[:5], "day"]
    rvnn(*FIT, "--keep", "n", "--match-case")
    assert "n" in load("model").feature_names_in_ and len(load("model").classes_) == 3


def test_regression_with_intervals_and_remembered_options(rvnn, sheet):
    sheet.fillna(-999).to_csv("data.csv", index=False)
    assert "Taking -999 for a code" in rvnn("fit", "data.csv", "--target", "d", "-o", "model").err
    rvnn("fit", "data.csv", "--target", "d", "-o", "model", "--na-value", "-999", "--sep", ",")
    rvnn("predict", "model", "data.csv", "--interval", 0.8, "-o", "out.parquet")
    found, model, X = pd.read_parquet("out.parquet"), load("model"), sheet.drop(columns="d")
    np.testing.assert_allclose(found, np.c_[model.predict(X), model.predict_interval(X, 0.8)])
    sheet.to_csv("other.csv", index=False, sep=";")
    np.testing.assert_allclose(table(rvnn("predict", "model", "other.csv").out).prediction, found.prediction)
    assert "between 0 and 1" in rvnn("predict", "model", "data.csv", "--interval", 90, status=2).err


def test_models_saved_from_python(rvnn, sheet):
    X = sheet.iloc[:, :5]
    model = RVNNClassifier(random_state=0).fit(X, sheet.label == "été")
    model.save("named")
    sheet.assign(label=sheet.label == "été").to_csv("data.csv", index=False)
    assert "--target" in rvnn("evaluate", "named", "data.csv", status=2).err
    score = json.loads(rvnn("evaluate", "named", "data.csv", "--target", "label", "--json").out)["score"]
    assert score == model.score(X, sheet.label == "été")
    model = RVNNRegressor(random_state=0).fit(X.to_numpy(), X[["d", "e"]].to_numpy())
    model.save("plain")
    X.to_csv("features.csv", index=False)
    np.testing.assert_allclose(table(rvnn("predict", "plain", "features.csv").out), model.predict(X.to_numpy()))
    assert "by position" in rvnn("predict", "plain", "data.csv", status=2).err


def test_repair_changes_only_the_damaged_cells(rvnn, factors):
    X = factors(200, 8)[0].round(3)
    frame = pd.DataFrame(X).add_prefix("x").map("{:.3f}".format).assign(who=[f"={k:03}" for k in range(200)])
    frame.loc[10, "x2"], frame.loc[20, "x5"], frame.loc[X[:, 1].argmin(), "x1"] = "", "900", f"<{X[:, 1].min()}"
    frame.to_csv("data.csv", index=False)
    assert (
        "Filled 1 missing cell and replaced 1 outlier,"
        in rvnn("repair", "data.csv", "-o", "out.csv", "--changes", "list.csv").out
    )
    found, changes = pd.read_csv("out.csv", dtype=str), pd.read_csv("list.csv")
    assert (found.who == "'" + frame.who).all() and (found != frame).iloc[:, :8].sum().sum() == 3
    assert float(found.x1[X[:, 1].argmin()]) < X[:, 1].min()
    assert changes.reason[changes.column == "x1"].tolist() == ["below limit"]
    changes = changes[changes.column != "x1"].reset_index()
    assert changes[["row", "column", "reason"]].values.tolist() == [[11, "x2", "missing"], [21, "x5", "outlier"]]
    assert (
        changes.new.tolist() == [float(found.x2[10]), float(found.x5[20])] == pytest.approx(X[[10, 20], [2, 5]], abs=1)
    )
    assert changes.old[1] == "900" and changes.outlyingness[1] > 100


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_no_half_written_file(rvnn, sheet, fitted, number):
    code = f"""
import signal, sys, pandas, rvnn.cli
write = pandas.DataFrame.to_csv
pandas.DataFrame.to_csv = lambda *given, **named: (write(*given, **named), signal.raise_signal({int(number)}))
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)
rvnn.cli.main()"""
    Path("out.csv").write_text("precious")
    done = subprocess.run(
        [sys.executable, "-c", code, "predict", "model", "data.csv", "-o", "out.csv"], capture_output=True
    )
    assert done.returncode == 128 + number and b"Traceback" not in done.stderr
    assert Path("out.csv").read_text() == "precious" and len(list(Path().iterdir())) == 3


def test_the_mice_file(rvnn, public_data):
    data = public_data / "raw" / "Data_Cortex_Nuclear.csv"
    drops = [word for name in ("MouseID", "Genotype", "Treatment", "Behavior") for word in ("--drop", name)]
    outcome = rvnn("fit", data, "--target", "class", *drops, "-o", "model", "--json")
    assert 0.6 < json.loads(outcome.out)["score"] < 0.85 and "Note" not in outcome.err  # By row, it would be 1.
    assert len(table(rvnn("predict", "model", data).out)) == 1080
    notices = rvnn("fit", data, "--target", "class", "-o", "model", "--max-rows", 200).err
    assert "'Genotype', 'Treatment', 'Behavior' together" in notices


def test_the_air_quality_files(rvnn, public_data):
    options = "--target", "CO(GT)", "--drop", "Date", "--drop", "Time", "--max-rows", 1500, "-o", "model", "--json"
    files = [public_data / "raw" / f"AirQualityUCI.{suffix}" for suffix in ("csv", "xlsx")]
    scores = [json.loads(rvnn("fit", file, *options).out)["score"] for file in files]
    assert min(scores) >= 0.85 and np.ptp(scores) < 0.02
    assert load("model").predict(pd.read_excel(files[1], engine="calamine").iloc[:, 3:]).min() >= 0


def test_a_fault_of_ours_is_not_called_the_users_mistake(rvnn, sheet, monkeypatch):
    sheet.to_csv("data.csv", index=False)
    monkeypatch.setattr(pd, "factorize", lambda *_, **__: int("slip"))
    assert run(list(FIT)) == 70


def test_control_characters_never_reach_the_terminal(rvnn, sheet):
    sheet.rename(columns={"Größe": "a\x1b[2Jb"}).to_csv("data.csv", index=False)
    outcome = rvnn("repair", "data.csv", "-o", "out.csv")
    assert "\x1b" not in outcome.out + outcome.err and r"a\x1b[2Jb" in outcome.out


def test_output_is_utf_8_whatever_the_terminal(tmp_path):
    rows = "".join(f"s{k},{k % 7}.5,{k % 5},{k % 3}\n" for k in range(30))
    (tmp_path / "a.csv").write_text("α,b,c,d\n" + rows, "utf-8")
    command, environment = (
        [sys.executable, "-m", "rvnn", "repair", "a.csv"],
        os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout.startswith("α".encode())


def test_check_gives_a_tiny_size_in_full(rvnn, assay, assay_model):
    assay()[0].assign(a=3e-12).to_csv("new.csv", index=False)
    assert json.loads(rvnn("check", assay_model, "new.csv", "--json", status=1).out)["sensors"][0]["size"] == 3e-12
