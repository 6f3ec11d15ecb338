"""Open the files that a command names: tables, recordings, and tables that list recordings."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path, PureWindowsPath

import numpy as np

from rvnn.data.epochs import check_rate
from rvnn.data.names import listed
from rvnn.files.recordings.eeg import is_recording, open_epochs
from rvnn.files.recordings.events import Span, from_hypnogram, pair_hypnograms
from rvnn.files.recordings.source import SUBJECT, EpochsSource, Labelling, Listing, RecordingSource
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.messages import InputError

EEG_SECONDS = 2


def _lists_recordings(table: Table) -> bool:
    column = table.names.find("file")
    names = table.labels(next(table.source.chunks()), column).dropna() if column else []
    return len(names) > 0 and all(is_recording(Path(name)) for name in names)


def read_listings(table: Table, target: str) -> dict[Path, Listing]:
    """Read a table of file, subject, label, onset and duration. Files are named from the table's own folder."""
    file = table.names.require("file", f"The table of labels {table.path}")
    label = table.names.find(target) or table.names.find("label")
    subject, onset, duration = map(table.names.find, (SUBJECT, "onset", "duration"))
    times = [name for name in (onset, duration) if name]
    if worded := [name for name in times if table.counts["words"][name]]:
        raise InputError(f"{listed(worded)} in {table.path} must be numbers of seconds.")
    table.check_numbers(times)
    listings: dict[Path, Listing] = {}
    for chunk in table.source.chunks():
        for number, row in table.read(chunk, times, [name for name in (file, subject, label) if name]).iterrows():
            cell = row.dropna().to_dict()
            if file not in cell or cell.get(duration, 0) < 0:
                raise InputError(f"Row {number} of {table.path} needs a file, and no duration below 0.")
            path = Path(os.path.abspath(table.path.parent / PureWindowsPath(cell[file]).as_posix()))
            listing = listings.setdefault(path, Listing(cell.get(subject)))
            if cell.get(subject, listing.subject) != listing.subject:
                raise InputError(f"Row {number} of {table.path} gives {cell[file]} a second subject.")
            if label in cell:
                listing.spans.append(Span(cell.get(onset, 0.0), cell.get(duration, np.inf), cell[label]))
    return listings


def _open_recording(path: Path, options: ReadOptions, labelling: Labelling, listing: Listing | None) -> Table:
    if (epochs := open_epochs(path)) is not None:
        return Table(path, EpochsSource(epochs, labelling, listing), options)
    return Table(path, RecordingSource(path, labelling, listing), options)


def _later_parts(tables: list[Table]) -> set[Path]:
    """Return the files that have been read as the rest of a split recording, and must not be read again."""
    sources = [table.source for table in tables if isinstance(table.source, RecordingSource)]
    return {part for source in sources for part in source.recording.later_parts}


def open_tables(
    paths: Sequence[Path], options_of: Callable[[Path], ReadOptions], wanted: Sequence[str], labelling: Labelling
) -> list[Table]:
    """A table for each file, or for each recording that the file lists. A hypnogram labels its recording."""
    hypnograms, tables = pair_hypnograms(list(paths)), []
    for path in paths:
        if path in hypnograms.values():
            continue
        options, listings = options_of(path), {path: Listing(None)}
        if path in hypnograms:
            listings = {path: Listing(None, from_hypnogram(hypnograms[path], path), checked=False)}
        elif not is_recording(path):
            table = Table(path, open_source(path, options, wanted), options)
            listings = read_listings(table, labelling.target) if _lists_recordings(table) else {}
            tables += [] if listings else [table]
        for file, listing in listings.items():
            if file.resolve() not in _later_parts(tables):
                tables.append(_open_recording(file, options, labelling, listing))
    parts = _later_parts(tables)
    return [table for table in tables if table.path.resolve() not in parts]


def window_of(tables: list[Table], window: int | None, rate: float | None) -> int | None:
    """Cases have their own length, and a recording is always cut into windows."""
    if (length := tables[0].source.case_length) and window not in (None, length):
        raise InputError(f"{tables[0].path} is already cut into cases of {length} samples. Leave out --window.")
    return length or window or (max(2, round(EEG_SECONDS * rate)) if rate else None)


def common_rate(tables: list[Table], rate: float | None = None) -> float | None:
    for table in tables:
        if table.source.rate:
            check_rate(table.source.rate, rate, table.path)
            rate = rate or table.source.rate
    return rate
