"""Rhythms, evoked responses, bursts, events, and the faults of EEG files."""

import io
import json
import re
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from rvnn import RVNNClassifier, load
from rvnn.files.recordings.eeg import Recording
from rvnn.files.recordings.events import events_of
from rvnn.files.trials import stream_trials

pytestmark = pytest.mark.usefixtures("quick")

mne.set_log_level("error")
NAMES, RATE = ["Fz", "Cz", "Pz", "Oz"], 100
BUMP = np.exp(-(((np.arange(60) - 30) / 6) ** 2)) * np.array([[1.0], [2], [0], [-2]])


def background(*shape, seed=0):
    """Channels that share two slow sources. The last two axes are channels and time."""
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(*shape[:-2], 2, shape[-1])).cumsum(-1) * 0.1
    sources -= pd.DataFrame(sources.reshape(-1, shape[-1]).T).ewm(alpha=0.05).mean().to_numpy().T.reshape(sources.shape)
    return 5 * np.random.default_rng(0).normal(size=(shape[-2], 2)) @ sources + 0.5 * rng.normal(size=shape)


def table(text):
    return pd.read_csv(io.StringIO(text))


def as_raw(data, kinds="eeg", names=NAMES):
    return mne.io.RawArray(data, mne.create_info(names, RATE, kinds))


@pytest.fixture(scope="module")
def session():
    """A response follows each fourth event. Returns the samples, and the events' rows and labels."""
    data, rows = background(4, 8200), np.arange(100, 8100, 100)
    labels = np.where(np.arange(80) % 4, "common", "rare")
    for row in rows[labels == "rare"]:
        data[:, row : row + 60] += BUMP
    return data * 1e-5, rows, labels


@given(
    rows=st.sets(st.integers(1, 30), min_size=1),
    offset=st.integers(-9, 9),
    length=st.integers(1, 9),
    size=st.integers(1, 12),
)
def test_streamed_trials_are_those_of_a_plain_slice(rows, offset, length, size):
    values, events = np.arange(30.0)[:, None], pd.DataFrame({"first_row": sorted(rows)})
    pieces = [(values[k : k + size], events[events.first_row.between(k + 1, k + size)]) for k in range(0, 30, size)]
    padded = np.pad(values[:, 0], 20, constant_values=np.nan)
    expected = [padded[19 + row + offset :][:length] for row in sorted(rows)]
    np.testing.assert_array_equal(np.concatenate([X for X, _ in stream_trials(pieces, offset, length)])[:, 0], expected)


def test_point_events_go_to_one_prediction_each(rvnn, session):
    data, rows, labels = session
    as_raw(data).set_annotations(mne.Annotations(rows / RATE, 0, labels)).save("a_raw.fif")
    fit = "fit", "a_raw.fif", "--target", "stimulus", "-o", "model"
    assert "--epoch" in rvnn(*fit, status=2).err
    assert "Balanced accuracy" in rvnn(*fit, "--epoch", -0.1, 0.6, "--report", "page.html").out
    assert "mean waveform" in Path("page.html").read_text("utf-8")
    found = table(rvnn("predict", "model", "a_raw.fif").out)
    np.testing.assert_allclose(found.onset, rows / RATE)
    trials = np.stack([data[:, row - 10 : row + 60] for row in rows])
    np.testing.assert_allclose(found.probability_rare, load("model").predict_proba(trials)[:, 1], atol=1e-4)
    as_raw(data).set_annotations(mne.Annotations(rows / RATE, 0, np.r_[labels[:40], labels[:39:-1]])).save("b_raw.fif")
    truth, scores = np.r_[labels[:40], labels[:39:-1]], json.loads(rvnn("evaluate", "model", "b_raw.fif", "--json").out)
    assert scores["auc"] == pytest.approx(roc_auc_score(truth, found.probability_rare))
    assert scores["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth, found.prediction))
    assert scores["metric"] == "accuracy" and (found.prediction == labels).mean() > 0.95


def write_events(kind, data, rows, labels):
    codes, raw = np.zeros(data.shape[1]), as_raw(data)
    codes[rows] = 1 + (labels == "rare")
    if kind == "trigger":
        as_raw(np.r_[data, [codes + np.roll(codes, 1)]], ["eeg"] * 4 + ["stim"], [*NAMES, "STI 014"]).save(
            name := "a_raw.fif"
        )
    elif kind == "bdf":
        signals = [
            edfio.BdfSignal(row * 1e6, RATE, label=name, physical_dimension="uV")
            for row, name in zip(data, NAMES, strict=True)
        ]
        status = edfio.BdfSignal(codes + 2**16, RATE, label="Status", physical_range=(-(2**23), 2**23 - 1))
        edfio.Bdf([*signals, status]).write(name := "a.bdf")
    elif kind == "bids":
        raw.export(name := "sub-1_eeg.edf")
        pd.DataFrame({"onset": rows / RATE, "duration": "n/a", "trial_type": labels}).to_csv(
            "sub-1_events.tsv", sep="\t", index=False
        )
    elif kind == "log":
        pd.DataFrame(data.T, columns=NAMES).assign(time=np.arange(len(codes)) / RATE, marker=codes).to_csv(
            name := "a.csv", index=False
        )
    else:
        raw.set_annotations(mne.Annotations(rows / RATE, 1 / RATE, labels)).export(name := f"a.{kind}")
    return name


@pytest.mark.parametrize("kind", ["trigger", "bdf", "bids", "log", "vhdr", "set"])
def test_every_source_of_events(rvnn, session, kind):
    name = write_events(kind, *session)
    outcome = rvnn("fit", name, "--target", "marker", "--epoch", 0, 0.6, "-o", "model")
    assert "80 windows of 4 channels by 60" in outcome.out and "into 2 classes" in outcome.err
    found = table(rvnn("predict", "model", name).out)
    np.testing.assert_allclose(found.onset, session[1] / RATE)
    assert (found.prediction == found.event).mean() > 0.95


@pytest.mark.parametrize("name", ["a-epo.fif", "a.set"])
def test_files_of_epochs(rvnn, session, name):
    data, rows, labels = session
    epochs = mne.Epochs(
        as_raw(data),
        np.c_[rows, 0 * rows, 1 + (labels == "rare")],
        {"common": 1, "rare": 2},
        0,
        0.59,
        None,
        preload=True,
    )
    epochs.export(name) if name == "a.set" else epochs.save(name)
    assert "80 windows of 4 channels by 60" in rvnn("fit", name, "--target", "kind", "-o", "model").out
    assert (table(rvnn("predict", "model", name).out).prediction == labels).mean() > 0.95


def test_lazy_epochs_that_drop_bad_ones(session):
    data, rows, labels = session
    data = data.copy()
    data[0, rows[5] + 9] = 1
    for y in None, labels:
        epochs = mne.Epochs(
            as_raw(data), np.c_[rows, 0 * rows, 1 + (labels == "rare")], None, 0, 0.59, None, reject={"eeg": 0.1}
        )
        assert RVNNClassifier(max_epochs=1).fit(epochs, y).model_.training.n_rows == 79


def write_stages(rhythms):
    data = np.concatenate(rhythms(4, 4, 1000)[0], 1)
    edfio.Edf([edfio.EdfSignal(row, RATE, label=name) for row, name in zip(data, NAMES, strict=True)]).write(
        "n1-PSG.edf"
    )
    return [edfio.EdfAnnotation(10 * k, 10, label) for k, label in enumerate(["W", "rêve", "W", "T0"])]


def test_a_hypnogram_labels_its_recording_and_skipping_gives_no_advice(rvnn, rhythms):
    edfio.Edf([], annotations=write_stages(rhythms)).write("n1-Hypnogram.edf")
    fit = "--target", "stage", "--window", 100, "--skip-label", "T0", "-o", "model"
    outcome = rvnn("fit", "n1-Hypnogram.edf", "n1-PSG.edf", *fit)
    assert "30 windows" in outcome.out and "--unlabelled" not in outcome.err
    assert table(rvnn("predict", "model", "n1-PSG.edf").out).onset.tolist() == list(range(40))
    assert "n1-Hypnogram.edf holds annotations alone" in rvnn("fit", "n1-Hypnogram.edf", *fit, status=2).err


def test_latin_1_annotations_are_read_and_pauses_are_refused(rvnn, rhythms):
    spans = write_stages(rhythms)
    whole = edfio.Edf(edfio.read_edf("n1-PSG.edf").signals, annotations=spans).to_bytes()
    Path("latin.edf").write_bytes(whole.replace("rêve".encode(), "rêves".encode("latin-1")).replace(b"EDF+C", b"EDF+D"))
    assert [span.label for span in events_of(Recording(Path("latin.edf")), "y")] == ["W", "rêves", "W", "T0"]
    paused = re.sub(rb"\+([23]\d)(?=[\x14\x15])", lambda at: b"+%d" % (int(at[1]) + 20), whole)
    Path("paused.edf").write_bytes(paused.replace(b"EDF+C", b"EDF+D"))
    assert "discontinuous" in rvnn("fit", "paused.edf", "--target", "y", "-o", "model", status=2).err


def test_marks_of_ours_and_of_other_tools_are_no_classes(rvnn):
    words = ["repaired BAD_jump", "boundary", "New Segment/", "EDGE boundary", "task"]
    as_raw(background(4, 1000)).set_annotations(mne.Annotations(range(5), 1, words)).save("a_raw.fif")
    assert [span.label for span in events_of(Recording(Path("a_raw.fif")), "y")] == ["task"]


def test_a_slow_channel_of_an_edf_file_is_not_bent_by_slicing(rvnn, monkeypatch):
    monkeypatch.setattr("rvnn.files.tables.sources.CHUNK_CELLS", 1000)
    signals = [edfio.EdfSignal(row, RATE, label=name) for row, name in zip(background(4, 3000), NAMES, strict=True)]
    edfio.Edf([*signals, edfio.EdfSignal(37 + 0.1 * np.sin(np.arange(30) / 5), 1, label="Temp")]).write("a.edf")
    assert "different sampling rates" in rvnn("repair", "a.edf", "-o", "out_raw.fif").err
    assert np.abs(mne.io.read_raw("out_raw.fif").get_data("Temp") - 37).max() < 0.15


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("EEG left mastoid reference", "eeg", "16 ASCII"),
        ("M", "mag", "coarse"),
        ("T", "stim", "trigger"),
    ],
)
def test_what_edf_cannot_hold_is_said_first(rvnn, monkeypatch, name, kind, words):
    monkeypatch.setattr("rvnn.fitting.stages.fit_repair", None)
    as_raw(background(4, 1000), ["eeg"] * 3 + [kind], [*NAMES[:3], name]).save("a_raw.fif")
    message = rvnn("repair", "a_raw.fif", "-o", "out.edf", status=2).err
    assert words in message and "out_raw.fif" in message


def test_padding_is_mentioned(rvnn):
    as_raw(1e-5 * background(4, 1030)).save("a_raw.fif")
    assert "70 samples of padding" in rvnn("repair", "a_raw.fif", "-o", "out.edf").err


@pytest.mark.parametrize("between", [0, np.nan])
def test_a_logs_marker_column_passes_through_repair(rvnn, between):
    frame = pd.DataFrame(background(4, 600).T, columns=NAMES).assign(code_a=np.where(np.arange(600) % 150, between, 3))
    frame.to_csv("log.csv", index=False)
    np.testing.assert_array_equal(table(rvnn("repair", "log.csv", "--window", 100).out).code_a, frame.code_a)
