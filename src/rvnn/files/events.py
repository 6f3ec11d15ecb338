"""What a recording's time is labelled with: its annotations, a trigger channel, a BIDS table or a hypnogram."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.names import Names, fold, tidy
from rvnn.files.edf import read_edf_header
from rvnn.files.eeg import Recording, import_mne
from rvnn.messages import InputError

_NO_LABEL = ("bad", "edge", "new segment", "boundary", "repaired bad")
TRIGGER_BITS = 0xFFFF  # BioSemi keeps the amplifier's status in the bits above these.


@dataclass(frozen=True)
class Span:
    onset: float  # seconds from the first sample
    duration: float
    label: str


def _labelled(annotations: object, start: float) -> list[Span]:
    spans = [Span(each["onset"] - start, each["duration"], tidy(each["description"])) for each in annotations]  # type: ignore[attr-defined]
    return [span for span in spans if span.label and not fold(span.label).startswith(_NO_LABEL)]


def _from_bids(path: Path, target: str) -> list[Span]:
    table = path.with_name(re.sub(r"(_(i?eeg|meg|emg|nirs|raw))?\.\w+(\.gz)?$", "_events.tsv", path.name))
    if not table.is_file():
        return []
    try:
        events = pd.read_csv(table, sep="\t", dtype=str, na_values=["n/a", ""], keep_default_na=False)
        names = Names(list(events.columns))
        labels = events[names.find(target) or names.find("trial_type") or names.find("value")]
        onsets, durations = events["onset"].astype(float), events["duration"].astype(float).fillna(0)
    except (KeyError, ValueError):
        raise InputError(f"{table} needs onset and duration in seconds, and {target!r}, trial_type or value.") from None
    return [
        Span(*row[:2], tidy(row[2])) for row in zip(onsets, durations, labels, strict=True) if pd.notna(list(row)).all()
    ]


def _from_trigger(recording: Recording, name: str) -> list[Span]:
    """An event starts wherever the channel changes to a code other than 0."""
    codes = np.nan_to_num(recording.raw.get_data([name])[0]).round().astype(np.int64) & TRIGGER_BITS
    rows = np.flatnonzero((np.diff(codes, prepend=0) != 0) & (codes != 0))
    return [Span(row / recording.rate, 0, str(codes[row])) for row in rows]


def events_of(recording: Recording, target: str) -> list[Span]:
    """From the first source that has any: a trigger channel named `target`, BIDS, annotations, any trigger channel."""
    raw = recording.raw
    triggers = [name for name, kind in zip(raw.ch_names, raw.get_channel_types(), strict=True) if kind == "stim"]
    if named := Names(triggers).find(target):
        return _from_trigger(recording, named)
    combined_first = sorted(triggers, key=lambda name: name not in ("STI101", "STI 014"))
    return (
        _from_bids(recording.path, target)
        or _labelled(raw.annotations, raw.first_time)
        or next(filter(None, (_from_trigger(recording, name) for name in combined_first)), [])
    )


def pair_hypnograms(paths: list[Path]) -> dict[Path, Path]:
    """For each EDF file of annotations alone, the recording whose name starts most like its own. By recording."""
    hypnograms = [path for path in paths if (header := read_edf_header(path)) and not header.samples]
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
    ours, theirs = read_edf_header(hypnogram), read_edf_header(recording)
    lead = (theirs.start - ours.start).total_seconds() if ours and theirs and ours.start and theirs.start else 0
    # A day apart, one of the two dates has been blanked out.
    return _labelled(import_mne().read_annotations(hypnogram), lead if abs(lead) < 86_400 else 0)
