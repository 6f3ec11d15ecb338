"""Open the files that a command names: tables, recordings, and tables that list recordings."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path, PureWindowsPath

import numpy as np
import pandas as pd

from rvnn.data.epochs import check_rate
from rvnn.data.names import Names, listed
from rvnn.files.eeg import Recording, Span, is_recording
from rvnn.files.opening import open_source
from rvnn.files.sources import ReadOptions, Source
from rvnn.files.table import Table
from rvnn.messages import InputError

SUBJECT = "subject"
EEG_SECONDS = 2


@dataclass
class Listing:
    """What a table of labels says about one recording."""

    subject: str | None
    spans: list[Span] = field(default_factory=list)


class RecordingSource(Source):
    """A recording as a table: a row for each instant, with its label and, if it is listed with one, its subject."""

    def __init__(self, path: Path, target: str, unlabelled: str | None, listing: Listing | None) -> None:
        self.recording, self.target, self.unlabelled = Recording(path), target, unlabelled
        self.channels, self.rate = self.recording.channels, self.recording.rate
        self.spans = listing.spans if listing else self.recording.spans
        self.subject = listing.subject if listing else None
        self.labelled = Names(self.channels).find(target) is None  # A channel can be the target too.
        self.columns = [*self.channels, *[target] * self.labelled, *[SUBJECT] * (self.subject is not None)]
        for span in self.spans if listing else []:
            if not 0 <= span.onset < (length := self.recording.n_rows / self.rate):
                raise InputError(f"{span.label!r} starts at {span.onset:g} s, but {path} lasts {length:g} s.")

    def chunks(self) -> Iterator[pd.DataFrame]:
        recording = self.recording
        # A short span inside a long one wins.
        spans = sorted(self.spans, key=lambda span: -span.duration)
        marks = [(recording.rows(span.onset, span.duration), span.label) for span in spans]
        for start in range(0, recording.n_rows, self.chunk_rows):
            stop = min(start + self.chunk_rows, recording.n_rows)
            values = recording.read(recording.channels, start, stop)
            frame = pd.DataFrame(values, range(start + 1, stop + 1), recording.channels)
            labels = np.full(stop - start, self.unlabelled, object)
            for rows, label in marks:
                labels[max(rows.start - start, 0) : max(rows.stop - start, 0)] = label
            extra = {self.target: labels, SUBJECT: self.subject}
            yield pd.concat([frame, pd.DataFrame(extra, frame.index)[self.columns[frame.shape[1] :]]], axis=1)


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
            path = (table.path.parent / PureWindowsPath(cell[file]).as_posix()).resolve()
            listing = listings.setdefault(path, Listing(cell.get(subject)))
            if cell.get(subject, listing.subject) != listing.subject:
                raise InputError(f"Row {number} of {table.path} gives {cell[file]} a second subject.")
            if label in cell:
                listing.spans.append(Span(cell.get(onset, 0.0), cell.get(duration, np.inf), cell[label]))
    return listings


def open_tables(
    path: Path, options: ReadOptions, wanted: Sequence[str], target: str | None = None, unlabelled: str | None = None
) -> list[Table]:
    """One table, or one for each recording that the file lists."""
    target = target or "label"
    listings: dict[Path, Listing | None] = {path: None}
    if not is_recording(path):
        table = Table(path, open_source(path, options, wanted), options)
        if not _lists_recordings(table):
            return [table]
        listings = dict(read_listings(table, target))
    return [Table(file, RecordingSource(file, target, unlabelled, each), options) for file, each in listings.items()]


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
