import io
import json
import sys
from pathlib import Path

import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import cross_val_score

from rvnn import RVNNClassifier, load
from rvnn.data.windows import stream_tiles, stream_windows

pytestmark = pytest.mark.usefixtures("quick")

NAMES = ["Fz", "Cz", "Pz", "Oz", "C3", "C4"]
mne.set_log_level("error")


@pytest.fixture
def log(rhythms):
    """Four stretches of 300 instants, slow and fast in turn."""

    def draw(seed=0):
        X, y = rhythms(4, n_times=300, seed=seed)
        frame = pd.DataFrame(np.concatenate(X, 1).T.round(4), columns=NAMES)
        return frame.assign(label=np.array(["slow", "fast"])[y.repeat(300)])

    return draw


@pytest.fixture
def raw(log):
    def draw(seed=0, rate=100):
        info = mne.create_info(NAMES, rate, "eeg")
        recording = mne.io.RawArray(log(seed)[NAMES].to_numpy().T * 1e-5, info)
        return recording.set_annotations(mne.Annotations([3, 9], [3, 3], "fast"))

    return draw


def agreement(out, frame):
    found = pd.read_csv(io.StringIO(out))
    return (found.prediction == frame.label.to_numpy()[found.first_row - 1]).mean()


@given(
    keys=st.lists(st.integers(0, 1), min_size=1, max_size=60),
    window=st.integers(1, 5),
    step=st.integers(1, 7),
    size=st.integers(1, 20),
)
def test_streamed_windows_are_those_of_a_plain_loop(keys, window, step, size):
    frame, expected, since = pd.DataFrame({"key": keys}), [], 0
    for row in range(len(keys)):
        since = since + 1 if row and keys[row] == keys[row - 1] else 0
        if since % step == 0 and keys[row : row + window] == [keys[row]] * window:
            expected.append(row)
    pieces = [frame[start : start + size] for start in range(0, len(keys), size)]
    assert [
        row for each in stream_windows(pieces, ["key"], window, step) for row in each.frame.index[each.starts]
    ] == expected
    tiles = list(stream_tiles(pieces, "key", window))
    assert pd.concat(tiles).equals(frame) and all(tile.key.nunique() == 1 for tile in tiles)


def test_a_log_with_groups(rvnn, log):
    frame = pd.concat([log(seed).assign(subject=f"s{seed}") for seed in range(3)]).assign(time=np.arange(3600) / 50)
    frame.to_csv("log.csv", index=False)
    outcome = rvnn(
        "fit", "log.csv", "--target", "label", "--group", "subject", "--window", 70, "--step", 35, "-o", "model"
    )
    assert "84 windows of 6 channels by 70" in outcome.out and "groups of 'subject'" in outcome.out
    log(9)[NAMES].to_csv("new.csv", index=False)
    out = rvnn("predict", "model", "new.csv").out
    assert out.splitlines()[2].startswith("36,105,") and agreement(out, log(9)) > 0.85


def test_files_with_no_header_are_groups(rvnn, log):
    for seed in range(3):
        frame = log(seed)
        frame.assign(label=1 + (frame.label == "fast")).to_csv(f"{seed}.log", sep="\t", header=False, index=False)
    assert "held-out files: 1.000" in rvnn("fit", "0.log", "1.log", "--target", 7, "--window", 50, "-o", "model").out
    assert json.loads(rvnn("evaluate", "model", "2.log", "--json").out)["score"] > 0.9
    assert rvnn("predict", "model", "1.log", "2.log").out.splitlines()[1].startswith("1.log,1,50,1,")


def test_cases_in_an_npz_file(rvnn, rhythms):
    X, y = rhythms()
    np.savez("cases.npz", X=X, y=y, groups=np.arange(60) // 10, fs=100.0)
    rvnn("fit", "cases.npz", "--target", "y", "--group", "groups", "-o", "model")
    found = pd.read_csv(io.StringIO(rvnn("predict", "model", "cases.npz").out))
    np.testing.assert_allclose(found.iloc[:, 1:], load("model").predict_proba(X))


def test_repair_of_a_log_uses_time(rvnn, log):
    frame = log()[:1190]
    broken = frame.copy()
    broken.loc[1185, NAMES], broken.loc[100, "Cz"] = np.nan, 50
    broken.to_csv("log.csv", index=False)
    found = pd.read_csv(io.StringIO(rvnn("repair", "log.csv", "--window", 64, "--group", "label").out))
    truth, line = frame[NAMES].loc[1185], frame[NAMES].loc[[1184, 1186]].mean()
    assert (found[NAMES].loc[1185] - truth).abs().sum() <= (line - truth).abs().sum()
    assert abs(found.Cz[100] - frame.Cz[100]) < 0.6 and (found != frame).sum().sum() == 7


def test_an_annotated_edf_file(rvnn, raw, log):
    raw().export("train.edf")
    fit = "fit", "train.edf", "--target", "state", "--window", 50, "-o", "model"
    assert "--unlabelled" in rvnn(*fit, status=2).err
    rvnn(*fit, "--unlabelled", "slow")
    new = raw(1).reorder_channels(NAMES[::-1]).rename_channels(str.upper)
    new[["CZ"], :], new.info["bads"] = 1e-3 * np.random.default_rng(0).normal(size=1200), ["CZ"]
    new.save("new_raw.fif")
    assert agreement(rvnn("predict", "model", "new_raw.fif").out, log()) > 0.9
    assert json.loads(rvnn("evaluate", "model", "new_raw.fif", "--json").out)["missing"] == pytest.approx(1 / 6)
    raw(rate=50).save("slow_raw.fif")
    assert "50 Hz" in rvnn("predict", "model", "slow_raw.fif", status=2).err


def test_a_table_of_labels_gives_the_groups(rvnn, raw):
    Path("eeg").mkdir()
    rows = ["File;Subject;Label;Onset;Duration"]
    for seed in range(3):
        raw(seed).save(f"eeg/{seed}_raw.fif")
        rows += [f"{seed}_raw.fif;s{seed};a;0;2,5", f"{seed}_raw.fif;s{seed};b;3;3"]
    Path("eeg/labels.csv").write_text("\n".join(rows))
    out = rvnn("fit", "eeg/labels.csv", "--target", "label", "--window", 50, "-o", "model").out
    assert "33 windows" in out and "groups of 'subject'" in out


@pytest.mark.parametrize("name", ["out_raw.fif", "out.edf"])
def test_a_repaired_recording_opens_in_mne(rvnn, raw, name):
    broken = raw()
    broken[["Pz"], 500:501], broken[:, 700:701] = 1e-3, 1e-3
    broken.annotations.append(7, 0.01, "BAD_jump")
    broken.save("in_raw.fif")
    rvnn("repair", "in_raw.fif", "-o", name)
    found = mne.io.read_raw(name)
    assert found.ch_names == NAMES and np.abs(found.get_data() - raw().get_data()).max() < 1e-5


def test_without_mne_the_message_gives_the_install_command(rvnn, monkeypatch):
    monkeypatch.setitem(sys.modules, "mne", None)
    assert "pip install" in rvnn("repair", "a.edf", "-o", "b.edf", status=2).err


def test_epochs_go_straight_in(rhythms):
    X, y = rhythms()
    events = np.c_[np.arange(60) * 48, np.zeros(60, int), y + 1]
    epochs = mne.EpochsArray(X * 1e-5, mne.create_info(NAMES, 100, "eeg"), events, event_id={"slow": 1, "fast": 2})
    model = RVNNClassifier(random_state=0).fit(epochs)
    other = epochs.copy().reorder_channels(NAMES[::-1])
    other.info["bads"], X[:, 1] = ["Cz"], np.nan
    np.testing.assert_allclose(model.predict_proba(other), model.predict_proba(X * 1e-5))
    assert model.classes_.tolist() == ["fast", "slow"] and cross_val_score(model, epochs, y, cv=2).min() > 0.9
