import io
import json

import numpy as np
import pandas as pd
import pytest

from rvnn import CovarianceRepair
from rvnn.files import piping
from rvnn.files.tables import sources

pytestmark = pytest.mark.usefixtures("quick")
COLUMNS = list("abcd")


def holed(log, seed=0):
    log = log.mask(np.random.default_rng(seed).random(log.shape) < 0.1)
    log.iloc[100:104] = np.nan
    return log


def error(found, truth):
    return np.square(found[COLUMNS].to_numpy(float) - truth[COLUMNS].to_numpy()).mean()


def test_a_file_with_a_clock_is_repaired_as_in_python_wherever_its_chunks_are_cut(sensors, repaired, monkeypatch):
    log = holed(sensors(300)).reset_index()
    whole = repaired(log)
    expected = CovarianceRepair(sequential=True).fit_transform(log)
    np.testing.assert_allclose(whole[COLUMNS].astype(float), expected[COLUMNS], atol=6e-4)
    assert whole["time"].tolist() == log["time"].astype(str).tolist()
    monkeypatch.setattr(sources.Source, "chunk_rows", 37)
    np.testing.assert_array_equal(repaired(log)[COLUMNS].astype(float), whole[COLUMNS].astype(float))
    np.testing.assert_array_equal(repaired(log[::-1])[::-1][COLUMNS].astype(float), whole[COLUMNS].astype(float))


@pytest.mark.parametrize("options", [(), ("--group", "site")])
def test_each_site_is_a_series_of_its_own(sensors, repaired, options):
    truths = [sensors(200, seed) + 3 * seed for seed in range(3)]
    truth, log = (
        pd.concat(each, keys=list("xyz"), names=["site"]).reset_index().sort_values("time", kind="stable")
        for each in (truths, [holed(each, seed) for seed, each in enumerate(truths)])
    )
    assert error(repaired(log, *options), truth) < 0.2 * error(repaired(log, "--drop", "time"), truth)


def test_a_named_clock_stays_as_it_is_and_so_does_a_blank_row(sensors, rvnn):
    truth = sensors(300).reset_index(drop=True)
    lines = holed(truth).assign(k=np.arange(300) * 2.5).to_csv(index=False).splitlines()
    with open("in.csv", "w") as file:
        file.write("\n".join([*lines[:50], ",,,,", *lines[50:]]))
    assert "in order by 'k'" in rvnn("repair", "in.csv", "--time", "K", "-o", "out.csv").out
    found = pd.read_csv("out.csv")
    assert found.iloc[49].isna().all() and found.k.dropna().tolist() == [2.5 * k for k in range(300)]
    assert error(found.drop(index=49), truth) < 0.005
    rvnn("repair", "in.csv", "--time", "k", "--draws", 2, "-o", "out.csv")
    first, second = (each.dropna()[COLUMNS].to_numpy() for _, each in pd.read_csv("out.csv").groupby("draw"))
    assert (first != second)[holed(truth).isna()].mean() > 0.9 and error(
        pd.DataFrame(first, columns=COLUMNS), truth
    ) < 0.02
    assert "Use one of them" in rvnn("repair", "in.csv", "--time", "k", "--window", 10, status=2).err


def test_a_parquet_log_may_have_lists_and_a_clock_in_its_index(sensors, rvnn):
    log = pd.concat([holed(sensors(120, seed), seed).assign(site=f"s{seed}") for seed in range(2)])
    log.assign(tags=[[1, 2]] * 240).to_parquet("in.parquet")
    assert "by 'time', for each 'site'" in rvnn("repair", "in.parquet", "-o", "out.parquet").out
    found = pd.read_parquet("out.parquet")
    assert found.index.equals(log.index) and not found.isna().any(axis=None)


def test_visits_are_not_taken_for_a_log(assay, rvnn):
    holed(assay(300)[0]).assign(visit=pd.date_range("2020", periods=300)).to_csv("in.csv", index=False)
    assert "log" not in rvnn("repair", "in.csv", "-o", "out.csv").out
    assert "no more alike than chance" in rvnn("repair", "in.csv", "--time", "visit", "-o", "named.csv").err
    pd.testing.assert_frame_equal(pd.read_csv("named.csv"), pd.read_csv("out.csv"))


def test_a_pipe_gets_a_files_answers_and_each_file_starts_afresh(sensors, rvnn, monkeypatch):
    for name, log in ("train.csv", sensors(400)), ("new.csv", sensors(120, seed=1)):
        frame = holed(log).assign(y=(log.a + log.b).where(np.arange(len(log)) % 7 > 0)).drop(index=log.index[50:53])
        frame.to_csv(name, date_format="%d/%m/%Y %H:%M")
    rvnn("fit", "train.csv", "--target", "y", "--time", "time", "-o", "model")
    answers = pd.read_csv(io.StringIO(rvnn("predict", "model", "new.csv").out))["prediction"]
    twice = pd.read_csv(io.StringIO(rvnn("predict", "model", "train.csv", "new.csv").out))["prediction"]
    np.testing.assert_allclose(twice[-len(answers) :], answers)
    assert answers[97:101].nunique() == 4
    scores = json.loads(rvnn("evaluate", "model", "new.csv", "--json").out)
    assert scores["mae"] == pytest.approx(np.nanmean(abs(answers - frame.y.to_numpy())), rel=1e-3)

    with open("new.csv") as file:
        monkeypatch.setattr(piping, "_arrivals", lambda _: ([line.rstrip()] for line in file))
        piped = pd.read_csv(io.StringIO(rvnn("predict", "model", "-").out))["prediction"]
    np.testing.assert_allclose(piped, answers)
