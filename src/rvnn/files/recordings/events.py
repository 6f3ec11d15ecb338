"""What a recording's time is labelled with: its annotations, a trigger channel, a BIDS table or a hypnogram."""

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.names import Names, fold, tidy
from rvnn.files.recordings.bids import check_parts
from rvnn.files.recordings.edf import edf_start, is_edf, read_edf_header
from rvnn.files.recordings.eeg import Recording, import_mne, reading, with_decoded_text
from rvnn.messages import InputError

_NO_LABEL = ("bad", "edge", "new segment", "boundary", "repaired bad")
TRIGGER_BITS = 0xFFFF  # BioSemi keeps the amplifier's status in the bits above these.
SETTLING_SECONDS = 0.002  # A port's lines do not switch together, so a code this brief may be on its way to another.
IDLE_RUNS, IDLE_TIME = 0.4, 0.75  # A level is idle if it has this fraction of the runs, or of the time.


@dataclass(frozen=True)
class Span:
    onset: float  # seconds from the first sample
    duration: float
    label: str


def _is_label(text: str) -> bool:
    return bool(tidy(text)) and not fold(text).startswith(_NO_LABEL)


def _labelled(annotations: Any, start: float) -> list[Span]:
    return [
        Span(each["onset"] - start, each["duration"], tidy(each["description"]))
        for each in annotations
        if _is_label(each["description"])
    ]


def _from_bids(recording: Recording, target: str) -> list[Span]:
    if not (events := recording.bids_events):
        return []
    check_parts(recording.path, events)
    rows = zip(events.frame["onset"], events.frame["duration"], events.labels(target), events.kinds, strict=True)
    return [
        Span(onset, duration, tidy(label))
        for onset, duration, label, kind in rows
        if pd.notna(label) and (pd.isna(kind) or _is_label(kind))
    ]


def _idle_level(levels: np.ndarray, lengths: np.ndarray) -> int | None:
    """Return the level that a trigger rests at between events, from its runs. None if it goes from code to code."""
    distinct, inverse = np.unique(levels, return_inverse=True)
    runs, time = np.bincount(inverse) / len(levels), np.bincount(inverse, lengths) / lengths.sum()
    if 0 in distinct and runs[distinct == 0] >= IDLE_RUNS / 2:
        return 0
    best = np.lexsort((time, runs))[-1] if time.max() <= IDLE_TIME else time.argmax()
    return int(distinct[best]) if time[best] > IDLE_TIME or (len(distinct) > 2 and runs[best] >= IDLE_RUNS) else None


def trigger_events(codes: np.ndarray, settling: int) -> np.ndarray:
    """Return the samples at which a trigger's events start, as `mne.find_events` does with a `min_duration`.

    An event is a step away from the idle level, or further away from it. The first sample is no step. A code that
    gives way to another within `settling` samples has not settled. Where the trigger never idles, every step counts.

    >>> trigger_events(np.array([8, 8, 9, 11, 11, 9, 9, 8, 8, 8, 10, 8, 8, 9, 8, 8, 10, 8]), 1)
    array([ 3, 10, 13, 16])
    """
    starts = np.r_[0, np.flatnonzero(np.diff(codes)) + 1]
    levels, lengths = codes[starts], np.diff(starts, append=len(codes))
    idle = _idle_level(levels, lengths)
    active = (levels != 0) & (levels != idle)
    passing = active & np.r_[active[1:] & (lengths[:-1] <= settling) & (lengths[:-1] < lengths[1:]), False]
    starts, levels, active = starts[~passing], levels[~passing], active[~passing]
    steps = np.diff(levels, prepend=levels[0]) != 0 if idle is None else np.diff(levels ^ idle, prepend=np.inf) > 0
    return starts[active & steps]


def _from_trigger(recording: Recording, name: str) -> list[Span]:
    codes = np.nan_to_num(recording.trigger(name)).round().astype(np.int64) & TRIGGER_BITS
    rows = trigger_events(codes, max(1, int(SETTLING_SECONDS * recording.rate)))
    return [Span(row / recording.rate, 0, str(codes[row])) for row in rows]


def events_of(recording: Recording, target: str) -> list[Span]:
    """From the first source that has any: a trigger channel named `target`, BIDS, annotations, any trigger channel."""
    if named := Names(recording.triggers).find(target):
        return _from_trigger(recording, named)
    combined_first = sorted(recording.triggers, key=lambda name: name not in ("STI101", "STI 014"))
    return (
        _from_bids(recording, target)
        or _labelled(recording.raw.annotations, recording.raw.first_time)
        or next(filter(None, (_from_trigger(recording, name) for name in combined_first)), [])
    )


def _is_hypnogram(path: Path) -> bool:
    if not is_edf(path):
        return False
    with reading(path):
        return not read_edf_header(path).rates


def pair_hypnograms(paths: list[Path]) -> dict[Path, Path]:
    """For each EDF file of annotations alone, the recording whose name starts most like its own. By recording."""
    hypnograms = list(filter(_is_hypnogram, paths))
    recordings, pairs = [path for path in paths if path not in hypnograms], {}
    for hypnogram in hypnograms:
        likeness = {path: len(os.path.commonprefix([str(path), str(hypnogram)])) for path in recordings}
        best = [path for path, each in likeness.items() if each == max(likeness.values())]
        if len(best) != 1 or best[0] in pairs:
            raise InputError(
                f"{hypnogram} holds annotations alone. Name its recording too, and let the two names start alike."
            )
        pairs[best[0]] = hypnogram
    return pairs


def from_hypnogram(hypnogram: Path, recording: Path) -> list[Span]:
    """Its times count from its own start, which may not be the recording's."""
    with reading(hypnogram), tempfile.TemporaryDirectory() as folder:
        copy = shutil.copyfile(hypnogram, Path(folder, "hypnogram.edf"))  # MNE knows the suffix in lower case only.
        annotations = with_decoded_text(import_mne().read_annotations(copy, encoding="latin1"))
        lead = (edf_start(recording) - edf_start(hypnogram)).total_seconds() if is_edf(recording) else 0
    # A day apart, one of the two dates has been blanked out.
    return _labelled(annotations, lead if abs(lead) < 86_400 else 0)
