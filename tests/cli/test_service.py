"""The commands of a model in service, and pipes."""

import io
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from saved_models import MODELS

from rvnn import __version__, load


@pytest.fixture
def files(rvnn, plant_model, plant):
    plant_model.save("model")
    frame = plant[0][500:700].round(3).assign(y=plant[1][500:700])
    frame.to_csv("sound.csv", index=False)
    frame.assign(s2=frame.s2.where(frame.index < 600, 19.0)).to_csv("stuck.csv", index=False)
    return frame


class Trickle(io.BytesIO):
    def read1(self, size):
        return self.read(37)


def test_check_update_and_their_notices(rvnn, files):
    assert "0 of 8 sensors" in rvnn("check", "model", "sound.csv").out
    assert "s2  stuck from row 101 to 200: it reads 19" in rvnn("check", "model", "stuck.csv", status=1).out
    assert json.loads(rvnn("check", "model", "stuck.csv", "--json", status=1).out)["failed"] == ["s2"]
    assert "'s2' is stuck" in rvnn("predict", "model", "stuck.csv", "--keep", "S2").err
    assert not rvnn("predict", "model", "sound.csv").err
    (20 + 3 * (files - 20)).to_csv("far.csv", index=False)
    assert "outside what the model has seen" in rvnn("predict", "model", "far.csv").err
    assert "200 of them with a target" in rvnn("update", "model", "sound.csv", "--target", "y", "-o", "new").err
    X = files.iloc[:, :8]
    np.testing.assert_allclose(load("new").predict(X), load("model").update(X, files.y).predict(X), atol=1e-6)
    assert "overwritten" in rvnn("update", "model", "sound.csv", "-o", "model", status=2).err


def test_predict_adds_reasons_and_flags(rvnn, files):
    files.loc[503, "s5"] = 900
    files[:8].to_csv("few.csv", index=False)
    found = pd.read_csv(io.StringIO(rvnn("predict", "model", "few.csv", "--explain", 2, "--flags").out))
    shares = load("model").explain(files.iloc[:8, :8])
    assert found.feature_1.tolist() == shares.abs().idxmax(axis=1).tolist()
    np.testing.assert_allclose(found.share_1.abs(), shares.abs().max(axis=1))
    assert found.distrusted.dropna().to_dict() == {3: "s5"}


def test_a_pipe_is_answered_row_by_row(rvnn, files):
    lines, expected = (
        Path("sound.csv").read_text().splitlines(True),
        rvnn("predict", "model", "sound.csv").out.splitlines(),
    )
    command = [sys.executable, "-m", "rvnn", "predict", "model", "-"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as process:
        process.stdin.write("Line 4, logger 2\n" + lines[0])
        for row in 1, 2, 3:
            process.stdin.write(lines[row])  # The next row is not sent until this one's answer has come.
            assert row > 1 or process.stdout.readline() == "prediction\n"
            assert float(process.stdout.readline()) == pytest.approx(float(expected[row]))
    assert process.returncode == 0


@pytest.mark.parametrize("name", ["command", "log"])
def test_standard_input_gives_what_the_file_does(rvnn, monkeypatch, name):
    model, data = MODELS / "1" / f"{name}.rvnn", MODELS / "1" / f"{name}.csv"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(data.read_bytes())))
    piped, filed = (pd.read_csv(io.StringIO(rvnn("predict", model, each).out)) for each in ("-", data))
    pd.testing.assert_frame_equal(piped, filed)


def test_check_lists_every_fault_by_its_effect_and_passes_a_moved_process(rvnn, files):
    files.loc[520:559, "s0"] = files.loc[640:679, "s0"] = np.nan
    files.loc[580:, "s3"] += 1.5
    files.to_csv("failed.csv", index=False)
    findings = json.loads(rvnn("check", "model", "failed.csv", "--json", status=1).out)["findings"]
    assert sorted((each["since"], each["until"]) for each in findings if each["feature"] == "s0") == [
        (21, 60),
        (141, 180),
    ]
    effects = [each["effect"] for each in findings]
    assert len(effects) == 3 and effects == sorted(effects, reverse=True)
    (pd.read_csv("sound.csv") + [1.5, -1.5, 1, 0, 1.5, -1, 1, -1.5, 0]).to_csv("moved.csv", index=False)
    assert "0 of 8 sensors failed in 200 rows.\nThe process has moved" in rvnn("check", "model", "moved.csv").out
    assert "The process has moved" in rvnn("predict", "model", "moved.csv").err


def test_files_pipes_and_scores_do_without_a_failed_sensor(rvnn, files, monkeypatch):
    files.loc[560:, "s0"] += 3
    files.to_csv("failed.csv", index=False)
    options = "--interval", 0.9, "--flags"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(Trickle(Path("failed.csv").read_bytes())))
    filed, piped = (rvnn("predict", "model", each, *options) for each in ("failed.csv", "-"))
    answers, first = pd.read_csv(io.StringIO(filed.out)), int(filed.err.split("From row ")[1].split()[0])
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(piped.out)), answers)
    assert piped.err == filed.err and 61 < first < 111 and (answers.distrusted[first - 1 :] == "s0").all()

    X, model = files.iloc[:, :8], load("model")
    without = X.assign(s0=X.s0.mask(np.arange(200) >= first - 1))
    np.testing.assert_allclose(answers[["lower", "upper"]], model.predict_interval(without))
    for keep, used in ((), without), (("--keep", "s0"), X):
        score = json.loads(rvnn("evaluate", "model", "failed.csv", "--target", "y", "--json", *keep).out)["score"]
        assert score == pytest.approx(model.score(used, files.y))
    assert "Did you mean 's0'" in rvnn("predict", "model", "failed.csv", "--keep", "s00", status=2).err


@pytest.mark.usefixtures("quick")
def test_info_and_the_explained_class(rvnn, sheet):
    sheet.assign(site=["north", "south"] * 40).to_csv("data.csv", index=False, sep=";")
    fitted = json.loads(rvnn("fit", "data.csv", "--target", "label", "--sep", ";", "-o", "model", "--json").out)
    facts, text = json.loads(rvnn("info", "model", "--json").out), rvnn("info", "model").out
    assert [(each["name"], each["kind"], each["levels"]) for each in facts["columns"][-2:]] == [
        ("e", "number", []),
        ("site", "category", ["north", "south"]),
    ]
    assert facts["held_out"] == {name: fitted[name] for name in facts["held_out"]}
    assert (facts["release"], facts["target"]["name"], facts["reading"]["sep"]) == (__version__, "label", ";")
    assert all(words in text for words in ("'label'", "'hiver'", "sep ';'", "'north', 'south'", fitted["validation"]))

    explained = rvnn("predict", "model", "data.csv", "--explain", 6)
    found = pd.read_csv(io.StringIO(explained.out))
    assert "probability of 'été'" in explained.err and found.prediction.nunique() == 2
    np.testing.assert_allclose(
        found.filter(like="share_").sum(axis=1) + facts["target"]["frequencies"][1], found["probability_été"]
    )


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.rvnn")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_info_reads_every_released_file(rvnn, path):
    facts = json.loads(rvnn("info", path, "--json").out, parse_constant=pytest.fail)
    assert facts["release"] == f"0.{path.parent.name}.0" and len(facts["columns"]) == load(path).n_features_in_
    assert f"Saved by rvnn {facts['release']}" in rvnn("info", path).out
