"""Events, bad marks and units, as MNE, BIDS and EDF have them."""

import io
from pathlib import Path

import edfio
import mne
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import InputError, load
from rvnn.data.epochs import read_epochs
from rvnn.files.choosing import clock_rate
from rvnn.files.opening import open_tables
from rvnn.files.recordings.eeg import Recording
from rvnn.files.recordings.events import events_of, from_hypnogram, trigger_events
from rvnn.files.recordings.source import Labelling
from rvnn.files.tables.sources import ReadOptions

pytestmark = pytest.mark.usefixtures("quick")

mne.set_log_level("error")
NAMES, RATE, N_TIMES = ["C3", "Cz", "C4"], 100, 1000
WAVES = np.sin(np.arange(N_TIMES) / 4) * np.array([[20], [30], [25]]) + np.random.default_rng(0).normal(
    size=(3, N_TIMES)
)


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def as_raw(data=WAVES, names=NAMES, **options):
    return mne.io.RawArray(1e-6 * data, mne.create_info(names, RATE, "eeg"), **options)


def save(path, **columns):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    if columns:
        pd.DataFrame(columns).to_csv(path, sep="\t", index=False)
    else:
        as_raw().save(path)
    return Path(path)


def labels(path, target="label"):
    return [(span.onset, span.label) for span in events_of(Recording(Path(path)), target)]


def opened(*paths):
    return open_tables(list(map(Path, paths)), lambda _: ReadOptions(), [], Labelling(events=True))


@given(
    idle=st.sampled_from([0, 65280]),
    pulses=st.lists(st.tuples(st.sampled_from([3, 5, 6]), st.booleans(), st.booleans()), min_size=1, max_size=8),
)
def test_a_triggers_events_are_mnes(idle, pulses):
    """A pulse may rise or fall through a code of fewer bits."""
    pieces = [[0] * 30 + [code & -code] * rises + [code] * 4 + [code & -code] * falls for code, rises, falls in pulses]
    codes = idle + np.concatenate([*pieces, [0] * 30])
    raw = mne.io.RawArray([codes], mne.create_info(["STI"], RATE, "stim"))
    assert trigger_events(codes, 1).tolist() == mne.find_events(raw, min_duration=2 / RATE)[:, 0].tolist()


def test_a_trigger_that_idles_above_its_codes_or_never_idles():
    assert trigger_events(np.repeat([255, 254, 255, 253, 255], [9, 3, 9, 3, 9]), 1).tolist() == [9, 21]
    assert trigger_events(np.repeat([1, 2, 1, 2], 10), 1).tolist() == [10, 20, 30]


def test_events_at_one_instant_each_get_a_trial(rvnn):
    kinds = [each for cue in ["1", "2"] * 6 for each in (cue, "photodiode")]
    save("sub-1_events.tsv", onset=np.arange(24) // 2 * 0.7, duration=0, trial_type=kinds)
    fit = "fit", save("sub-1_eeg.fif"), "--target", "label", "--epoch", 0, 0.2, "-o", "model"
    assert "12 windows" in rvnn(*fit, "--skip-label", "photodiode").out
    assert load("model").classes_.tolist() == ["1", "2"]
    assert pd.read_csv(io.StringIO(rvnn("predict", "model", "sub-1_eeg.fif").out)).event.tolist() == kinds


def test_value_stands_in_for_an_empty_trial_type_and_bad_rows_are_bad_time():
    kinds = ["left", "n/a", "BAD_muscle", "n/a"]
    save("sub-1_events.tsv", onset=[1, 2, 3, 4], duration=0.5, trial_type=kinds, value=[5, 6, 7, "n/a"], rating="bad")
    path = save("sub-1_eeg.fif")
    assert labels(path) == labels(path, "trial_type") == [(1, "left"), (2, "6")]
    assert labels(path, "rating") == [(1, "bad"), (2, "bad"), (4, "bad")]
    assert np.flatnonzero(np.isnan(Recording(path).read(NAMES, 0, N_TIMES)).all(1)).tolist() == list(range(300, 350))
    with pytest.raises(InputError, match="Did you mean 'rating'"):
        labels(path, "ratng")


def test_the_nearest_events_file_that_applies_is_inherited():
    paths = [save(f"set/sub-{k}/ses-a/eeg/sub-{k}_ses-a_task-go_run-1_eeg.fif") for k in (1, 2)]
    for path, label in {
        "task-go_events.tsv": "outside the data set",
        "set/task-go_events.tsv": "root",
        "set/task-stop_events.tsv": "other task",
        "set/sub-2/sub-2_task-go_events.tsv": "subject",
        "set/sub-2/ses-a/eeg/sub-2_ses-a_task-go_run-2_events.tsv": "other run",
    }.items():
        save(path, onset=[1], duration=0, trial_type=label)
    assert list(map(labels, paths)) == [[(1, "root")], [(1, "subject")]]


def test_a_split_recording_is_read_once_with_its_events():
    mne.io.RawArray(np.zeros((3, 300_000)), mne.create_info(NAMES, RATE, "eeg")).save(
        "sub-1_task-go_meg.fif", split_size="3MB", split_naming="bids"
    )
    save("sub-1_task-go_events.tsv", onset=[2900], duration=0, trial_type="late")
    first, *later = sorted(Path().glob("*.fif"))
    (table,) = opened(first, *later)
    assert later and table.n_rows == 300_000 and table.source.point_events.to_dict() == {290_001: "late"}
    with pytest.raises(InputError, match="later part"):
        opened(later[-1])


def test_a_linked_recording_has_the_events_beside_the_link():
    save("sub-1/sub-1_events.tsv", onset=[1], duration=0, trial_type="go")
    Path("sub-1/sub-1_eeg.fif").symlink_to(save("annex/MD5-12ab_raw.fif").absolute())
    Path("list.csv").write_text("file,subject\nsub-1/sub-1_eeg.fif,s1\n")
    for name in "sub-1/sub-1_eeg.fif", "list.csv":
        assert opened(name)[0].source.point_events.tolist() == ["go"]


def test_types_and_bad_marks_of_a_channels_file():
    pulses = np.zeros(N_TIMES)
    pulses[100:104], pulses[300:304] = 1, 2
    as_raw(np.r_[WAVES, [pulses]], [*NAMES, "DC1"]).save("sub-1_eeg.fif")
    save("sub-1_channels.tsv", name=[*NAMES, "DC1"], type=["EEG"] * 3 + ["TRIG"], status=["good", "bad", "n/a", "good"])
    recording = Recording(Path("sub-1_eeg.fif"))
    assert recording.channels == NAMES and np.isnan(recording.read(NAMES, 0, 9)).all(0).tolist() == [False, True, False]
    assert labels("sub-1_eeg.fif") == [(1, "1"), (3, "2")]


def test_bad_spans_inside_epochs_are_missing():
    raw = as_raw(first_samp=500).set_annotations(mne.Annotations([1.1, 3], 0.2, "BAD_x", ch_names=[["Cz"], []]))
    epochs = mne.Epochs(raw, [[600, 0, 1], [800, 0, 1]], None, -0.1, 0.39, None, reject_by_annotation=False)
    expected = np.zeros((2, 3, 50), bool)
    expected[0, 1, 20:40], expected[1, :, 10:30] = True, True
    np.testing.assert_array_equal(np.isnan(read_epochs([epochs], None, None)[0]), expected)


@pytest.mark.parametrize("unit", [1, 1e3, 1e6])
def test_a_clock_of_unix_times_gives_the_rate(unit):
    pd.DataFrame(WAVES.T, columns=NAMES).assign(timestamps=(1.7e9 + np.arange(N_TIMES) / 256) * unit).to_csv("a.csv")
    assert clock_rate(opened("a.csv")[0]) == 256


def signals(data=WAVES, units=("uV",) * 3, rate=RATE):
    rows = zip(data, NAMES, units, strict=True)
    return [edfio.EdfSignal(row, rate, label=name, physical_dimension=unit) for row, name, unit in rows]


def test_every_spelling_of_a_voltage_is_read_in_volts():
    edfio.Edf(signals(WAVES * [[1], [1], [1000]], ["uv", "UV", "nV"])).write("a.edf")
    np.testing.assert_allclose(Recording(Path("a.edf")).read(NAMES, 0, N_TIMES).T, 1e-6 * WAVES, atol=2e-9)


def test_a_header_padded_with_nuls_is_read_and_its_pauses_are_found():
    whole = edfio.Edf(signals(), annotations=[edfio.EdfAnnotation(1, 1, "go")]).to_bytes().replace(b"EDF+C", b"EDF+D")
    padded = whole[:236] + whole[236:256].replace(b" ", b"\0") + whole[256:]
    Path("a.edf").write_bytes(padded)
    Path("paused.edf").write_bytes(padded.replace(b"+8\x14\x14", b"+9\x14\x14"))
    assert labels("a.edf") == [(1, "go")]
    with pytest.raises(InputError, match="discontinuous"):
        labels("paused.edf")


@pytest.mark.parametrize("word", ["rêve".encode(), "rêves".encode("latin-1")], ids=["utf-8", "latin-1"])
def test_a_hypnogram_in_either_encoding_and_letter_case(word):
    edfio.Edf(signals()).write("a.edf")
    content = edfio.Edf([], annotations=[edfio.EdfAnnotation(2, 5, "rêve")]).to_bytes()
    Path("A.EDF").write_bytes(content.replace("rêve".encode(), word))
    (span,) = from_hypnogram(Path("A.EDF"), Path("a.edf"))
    assert (span.onset, span.label[:4]) == (2, "rêve")


def test_from_edf_to_edf_only_the_repaired_samples_change(rvnn):
    broken = WAVES.copy()
    broken[0, 500] = 900
    slow = edfio.EdfSignal(np.arange(32) % 5 + 95.0, 2, label="SpO2", physical_dimension="%")
    marks = [edfio.EdfAnnotation(2, 0.08, "BAD_jump"), edfio.EdfAnnotation(4, 1, "task")]
    edfio.Edf([*signals(broken, ["uv", "uV", "mmHg"], 62.5), slow], annotations=marks).write("in.edf")
    rvnn("repair", "in.edf", "--drop", "C4", "-o", "out.edf")
    old, new, changes = edfio.read_edf("in.edf"), edfio.read_edf("out.edf"), pd.read_csv("out.edf.changes.csv")
    for before, after in zip(old.signals, new.signals, strict=True):
        assert (after.physical_dimension, after.physical_range) == (before.physical_dimension, before.physical_range)
        assert set(np.flatnonzero(before.digital != after.digital) + 1) <= set(
            changes.row[changes.column == after.label]
        )
    assert abs(new.signals[0].data[500] - WAVES[0, 500]) < 5 and set(changes.column) == {"C3", "Cz"}
    np.testing.assert_allclose(changes.old[changes.column == "C3"][:5], 1e-6 * WAVES[0, 125:130], atol=1e-7)
    read = Recording(Path("out.edf")).read(NAMES, 125, 130)
    assert np.isnan(read).all(0).tolist() == [False, False, True] and labels("out.edf") == [(4, "task")]


@pytest.mark.parametrize("dated", [False, True])
def test_a_dropped_channel_keeps_its_marks_and_its_gaps(rvnn, dated):
    data = WAVES.copy()
    data[2, 700] = np.nan
    raw = as_raw(data, first_samp=300).set_meas_date(10**9 if dated else None)
    raw.set_annotations(mne.Annotations([1, 3], 0.05, ["BAD_all", "BAD_own"], ch_names=[[], ["C4"]])).save("a_raw.fif")
    rvnn("repair", "a_raw.fif", "--drop", "C4", "-o", "b_raw.fif")
    before, after = (Recording(Path(name)).read(NAMES, 0, N_TIMES) for name in ("a_raw.fif", "b_raw.fif"))
    np.testing.assert_array_equal(after[:, 2], before[:, 2])
    assert np.isnan(after).sum(0).tolist() == [0, 0, 11]
    assert "'C4': it has no missing" in rvnn("repair", "a_raw.fif", "--drop", "C4", "-o", "b.edf", status=2).err


def test_a_bdf_file_keeps_its_status_channel_and_its_latin_1_annotations(rvnn):
    broken, codes = WAVES.copy(), 1.0 * (np.arange(N_TIMES) % 100 == 50)
    broken[0, 500] = 900
    rows = [
        edfio.BdfSignal(row, RATE, label=name, physical_dimension="uV") for row, name in zip(broken, NAMES, strict=True)
    ]
    status = edfio.BdfSignal(codes, RATE, label="Status", physical_range=(-(2**23), 2**23 - 1))
    marks = [edfio.EdfAnnotation(2, 0.05, "BAD_jump"), edfio.EdfAnnotation(4, 1, "rêve")]
    content = edfio.Bdf([*rows, status], annotations=marks).to_bytes()
    Path("in.bdf").write_bytes(content.replace("rêve".encode(), "rêves".encode("latin-1")))
    rvnn("repair", "in.bdf", "-o", "out.bdf")
    new = edfio.read_bdf("out.bdf")
    assert new.signals[3].data.tolist() == codes.tolist() and abs(new.signals[0].data[500] - WAVES[0, 500]) < 5
    assert [each.text for each in new.annotations] == ["repaired BAD_jump", "rêves"]
