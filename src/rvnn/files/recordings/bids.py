"""The tables that the Brain Imaging Data Structure (BIDS) keeps beside a recording: its events and its channels."""

import io
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from rvnn.data.names import Names, fold, listed
from rvnn.files.tables.records import decoded
from rvnn.messages import InputError

_ENDING = re.compile(r"(_(i?eeg|meg|emg|nirs|raw))?\.\w+(\.gz)?$", re.IGNORECASE)
_LEVEL = re.compile(r"(sub|ses)-.+|i?eeg|meg|emg|nirs")  # the folders between a data set's root and a recording
MISSPELT = 0.8  # A target this like a column's name, by difflib's ratio, is taken for a typing error.


def _entities(stem: str) -> set[str]:
    return set(filter(None, stem.split("_")))


def sidecar(recording: Path, suffix: str) -> Path | None:
    """Return the table, such as the "events.tsv", that applies to a recording, by BIDS's inheritance principle.

    A table applies if each part of its name, such as task-rest, is also in the recording's. The nearest one counts,
    from the recording's folder up to the data set's root. Links are not followed: DataLad keeps the files themselves
    under other names.
    """
    stem, folder = _ENDING.sub("", recording.name), Path(os.path.abspath(recording)).parent
    if (own := folder / f"{stem}_{suffix}").is_symlink() or own.is_file():
        return own
    while stem.startswith("sub-"):
        tables = {path: _entities(path.name.removesuffix(suffix)) for path in sorted(folder.glob(f"*{suffix}"))}
        if applicable := [path for path, parts in tables.items() if parts <= _entities(stem) and path.name[0] != "."]:
            return max(applicable, key=lambda path: len(tables[path]))
        if not _LEVEL.fullmatch(folder.name):
            break
        folder = folder.parent
    return None


def _read(table: Path) -> pd.DataFrame:
    """Return a table's cells as text, with NaN for n/a, under names in lower case."""
    try:
        text = io.StringIO(decoded(table.read_bytes()))
        frame = pd.read_csv(text, sep="\t", dtype=str, na_values=["n/a", ""], keep_default_na=False, index_col=False)
    except ValueError as error:
        raise InputError(f"{table} cannot be read as a table with tabs between its cells: {error}") from None
    return frame.rename(columns=fold)


@dataclass(frozen=True)
class Channels:
    """What a _channels.tsv says. Each is a list of names."""

    triggers: list[str] = field(default_factory=list)
    clocks: list[str] = field(default_factory=list)
    bad: list[str] = field(default_factory=list)


def read_channels(recording: Path, names: list[str]) -> Channels:
    """`names` are those of the recording's channels."""
    if not (table := sidecar(recording, "channels.tsv")):
        return Channels()
    frame, known = _read(table).reindex(columns=["name", "type", "status"]).fillna(""), Names(names)

    def marked(column: str, word: str) -> list[str]:
        return list(filter(None, map(known.find, frame["name"][frame[column].map(fold) == word])))

    return Channels(marked("type", "trig"), marked("type", "sysclock"), marked("status", "bad"))


@dataclass(frozen=True)
class Events:
    """An _events.tsv."""

    path: Path
    frame: pd.DataFrame  # Its onset and duration are numbers, and every row has both.

    @property
    def kinds(self) -> pd.Series:
        """Each row's trial_type, or its value where that is empty."""
        both = self.frame.reindex(columns=["trial_type", "value"]).astype(object)
        return both["trial_type"].where(both["trial_type"].notna(), both["value"])

    def labels(self, target: str) -> pd.Series:
        """Return the column that the target names, or else the `kinds`."""
        names = Names([name for name in self.frame if name not in ("onset", "duration")])
        if (found := names.find(target)) and found != "trial_type":
            return self.frame[found]
        if not found and (near := names.nearest(target, MISSPELT)) not in (None, "trial_type"):
            raise InputError(f"{self.path} has no column {target!r}. Did you mean {near!r}?")
        if not {"trial_type", "value"} & set(self.frame) and len(self.frame):
            raise InputError(f"{self.path} has no {target!r}, trial_type or value. It has {listed(self.frame)}.")
        return self.kinds


def read_events(recording: Path) -> Events | None:
    if not (table := sidecar(recording, "events.tsv")):
        return None
    frame = _read(table)
    try:
        frame = frame.assign(onset=frame["onset"].astype(float), duration=frame["duration"].astype(float).fillna(0))
    except (KeyError, ValueError):
        raise InputError(f"{table} needs the columns onset and duration, in seconds.") from None
    return Events(table, frame[frame["onset"].notna()])


def check_parts(recording: Path, events: Events) -> None:
    """Refuse events whose onsets may not count from the start of this file. MNE reads on into a file's later parts."""
    if not (part := re.search(r"_split-(\d+)", recording.name)):
        return
    if part[0] not in events.path.name and int(part[1]) > 1:
        raise InputError(f"{recording} is a later part of a recording. Name the first part, which leads to the rest.")
    if (
        part[0] in events.path.name
        and len(list(events.path.parent.glob(events.path.name.replace(part[0], "_split-*")))) > 1
    ):
        raise InputError(
            f"Each part of {recording} has its own events file, and BIDS does not say where their onsets count from. "
            "Join them into one file with no split- in its name, with onsets from the start of the first part."
        )
