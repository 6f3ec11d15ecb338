"""A table file as named columns and a stream of frames, each indexed by row number."""

import codecs
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from types import MappingProxyType

import numpy as np
import pandas as pd

from rvnn.data.limits import MAX_COLUMNS, check_columns
from rvnn.data.names import listed
from rvnn.files.tables.header import column_names, locate, n_filled
from rvnn.files.tables.records import HEAD_ROWS, Record, TextRecords, encoding_of
from rvnn.files.tables.remarks import Remarks
from rvnn.files.tables.totals import summary_name, summary_rows
from rvnn.files.tables.workbooks import SheetRecords
from rvnn.messages import InputError, notice

CHUNK_CELLS, CHUNK_CHARACTERS = 200_000, 2**24
WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET = (".parquet", ".pq")
REMARKS, SHORT = "are remarks or summaries, not data, and are left out", "end early; the rest is missing"
MOST_LISTED = 6


@dataclass(frozen=True)
class ReadOptions:
    """What a file cannot say for itself. None leaves it to the file."""

    na_values: tuple[str, ...] = ()
    sep: str | None = None
    decimal: str | None = None
    header_row: int | None = None  # from 1; 0 for no header
    encoding: str | None = None
    sheet: str | None = None


class Source:
    """A table file. It can be streamed any number of times."""

    columns: list[str]
    separator: str | None = None  # of a text file
    has_header = True
    channels: list[str] | None = None  # the columns that can be features, where the file sets them apart
    index: Sequence[str] = ()  # columns that name the rows, and are no features
    categorical: Sequence[str] = ()  # columns that the file's own types make categories
    orders: Mapping[str, list[str]] = MappingProxyType({})  # the levels of those that they make ordered
    opaque: Sequence[str] = ()  # columns that are shown as text, but cannot hold it, such as lists
    case_length: int | None = None  # where the rows are the instants of separate cases
    rate: float | None = None  # rows a second
    onsets: np.ndarray | None = None  # of the cases, in seconds
    point_events: pd.Series | None = None  # labels by row number, where the file lists events; a row may have several

    def chunks(self) -> Iterator[pd.DataFrame]:
        raise NotImplementedError

    @property
    def chunk_rows(self) -> int:
        return max(16, CHUNK_CELLS // max(1, len(self.columns)))

    def case_chunks(self, block: np.ndarray, extra: pd.DataFrame) -> Iterator[pd.DataFrame]:
        """Cases, (n_cases, n_channels, n_times), one instant to a row, beside each one's row of `extra`."""
        n_cases, n_channels, length = block.shape
        size = max(1, self.chunk_rows // max(1, length))
        for start in range(0, n_cases if length else 0, size):
            cases, about = block[start : start + size], extra.iloc[start : start + size]
            instants = pd.DataFrame(cases.transpose(0, 2, 1).reshape(len(cases) * length, n_channels))
            frame = pd.concat([instants, about.loc[about.index.repeat(length)].reset_index(drop=True)], axis=1)
            yield frame.set_axis(self.columns, axis=1).set_axis(frame.index + start * length + 1)


def _take(records: Iterator[Record], most_rows: int, most_cells: int) -> list[Record]:
    """The next rows, up to any of these limits or `CHUNK_CHARACTERS`."""
    taken, n_cells, n_characters = [], 0, 0
    for record in islice(records, most_rows):
        taken.append(record)
        n_cells, n_characters = n_cells + len(record[1]), n_characters + sum(map(len, record[1]))
        if len(taken) > 1 and (n_cells > most_cells or n_characters > CHUNK_CHARACTERS):
            break
    return taken


def _open_records(path: Path, options: ReadOptions, content: bytes | None) -> SheetRecords | TextRecords:
    if path.suffix.lower() in WORKBOOKS:
        book = SheetRecords(path, options.sheet)
        if book.sheet.others:
            notice(f"Reading sheet {book.sheet.name!r}. Use --sheet for {listed(book.sheet.others)}.")
        return book
    text = TextRecords(path, options.sep, options.encoding, content)
    if not options.encoding and codecs.lookup(text.encoding).name == "cp1252":
        notice(f"Reading {path} as Windows-1252. If letters look wrong, use --encoding.")
    return text


class RecordSource(Source):
    """Rows of text, from a delimited file or a sheet."""

    def __init__(self, path: Path, options: ReadOptions, wanted: Sequence[str], content: bytes | None = None) -> None:
        self.path, self.records = path, _open_records(path, options, content)
        self.separator = self.records.separator if isinstance(self.records, TextRecords) else None
        filled = (record for record in self._from_row(options.header_row or 1) if any(map(str.strip, record[1])))
        head = _take(filled, HEAD_ROWS, 2 * CHUNK_CELLS)
        if not head:
            raise InputError(
                f"{path} is empty" + (f" from --header-row {options.header_row} on." if options.header_row else ".")
            )
        if options.header_row is None:
            index, start = locate(head, wanted)
        else:
            index, start = (0, 1) if options.header_row else (None, 0)
        if start >= len(head):
            raise InputError(f"{path} has a header but no rows of data.")
        self.has_header = index is not None
        self.first_row = head[start - 1][0] + 1 if self.has_header else head[start][0]
        if index is None and options.header_row is None:
            notice(f"{path} has no header, so columns are named 1, 2, ... If it has one, use --header-row.")
        self.header = [""] * max(len(cells) for _, cells in head[start:]) if index is None else head[index][1]
        below = [cells for _, cells in head[start:]]
        # R's write.table gives the row names no cell in the header.
        row_names = 2 * sum(len(cells) == len(self.header) + 1 for cells in below) > len(below) and any(
            cells[-1].strip() for cells in below if len(cells) > len(self.header)
        )
        self.remarks = Remarks.of([""] * row_names + self.header, head[:start], head[start:])
        self.header = self.remarks.header
        self.columns = column_names(self.header)
        self.index = self.columns[:1] * row_names

    def _from_row(self, first: int) -> Iterator[Record]:
        return (record for record in self.records if record[0] >= first)

    @cached_property
    def _summaries(self) -> set[int]:
        """Looking for them takes two more passes, so it waits for a row that is named like one."""

        def is_break(cells: list[str]) -> bool:
            return not any(map(str.strip, cells)) or cells in self.remarks.above or self.remarks.is_note(cells)

        return summary_rows(lambda: self._from_row(self.first_row), self.remarks.numeric, is_break)

    def _is_summary(self, record: Record) -> bool:
        return len(self.columns) > 1 and bool(summary_name(record[1])) and record[0] in self._summaries

    def _rows(self) -> Iterator[Record]:
        width = len(self.columns)
        odd: dict[str, list[int]] = {REMARKS: [], SHORT: []}

        def note(what: str, number: int) -> None:
            if len(odd[what]) <= MOST_LISTED:
                odd[what].append(number)

        for number, cells in self.remarks.samples(
            self._from_row(self.first_row), self._is_summary, partial(note, REMARKS)
        ):
            if len(cells) != width:
                if n_filled(cells[width:]) or self.separator == " ":
                    raise InputError(
                        f"Row {number} of {self.path} has {len(cells)} cells, but the table has {width} columns. "
                        "Correct the row (a cell that holds the separator needs quotes), or use --sep or --header-row."
                    )
                if len(cells) < width and n_filled(self.header[len(cells) :] if self.has_header else ["?"]):
                    note(SHORT, number)
                cells = (cells + [""] * width)[:width]
            yield number, cells
        for what, rows in odd.items():
            if rows:
                more = ", ..." if len(rows) > MOST_LISTED else ""
                notice(f"Rows of {self.path} {what}: {listed(sorted(rows[:MOST_LISTED]))}{more}.")

    def chunks(self) -> Iterator[pd.DataFrame]:
        rows = self._rows()
        while batch := _take(rows, self.chunk_rows, 16 * MAX_COLUMNS):
            numbers, cells = zip(*batch, strict=True)
            yield pd.DataFrame(np.array(cells, object), list(numbers), self.columns, dtype=object)


def _native(array: np.ndarray) -> np.ndarray:
    """Return an array in this machine's byte order, with text in place of bytes."""
    if array.dtype.kind == "S":
        return np.strings.decode(array, encoding_of(b"\n".join([*np.unique(array), b""])), "replace")
    return array.astype(array.dtype.newbyteorder("="), copy=False)


class ArraySource(Source):
    """An npz file: the features in X, named by `channels` or `columns`, and any arrays with one entry a row.

    Cases of shape (n_cases, n_channels, n_times) come one instant to a row, with a column that numbers them.
    """

    def __init__(self, path: Path) -> None:
        try:
            with path.open("rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                arrays = {name: _native(np.asarray(array)) for name, array in archive.items()}
        except (ValueError, zipfile.BadZipFile, zlib.error, EOFError) as error:
            raise InputError(f"{path} cannot be read as an npz file of plain arrays: {error}.") from None
        blocks = ["X"] if "X" in arrays else [name for name, array in arrays.items() if array.ndim > 1]
        if len(blocks) > 1 or not arrays or (blocks and arrays[blocks[0]].ndim not in (2, 3)):
            raise InputError(f"{path} holds {listed(arrays) or 'nothing'}. Save the features as X, with 2 or 3 axes.")
        block = arrays.pop(blocks[0]) if blocks else np.empty((max(array.size for array in arrays.values()), 0))
        check_columns(block.shape[1])
        given = arrays.pop("channels", arrays.pop("columns", np.array([])))
        names = [str(name) for name in given] if given.shape == block.shape[1:2] else [""] * block.shape[1]
        extra = {name: array for name, array in arrays.items() if array.shape == (len(block),)}
        if block.ndim == 3:
            self.case_length = block.shape[2]
            extra.setdefault("case", np.arange(1, len(block) + 1))
        self.columns = column_names([*names, *extra])
        self.channels = self.columns[: len(names)] or None
        self.block, self.extra = np.atleast_3d(block), pd.DataFrame(extra, range(len(block)))

    def chunks(self) -> Iterator[pd.DataFrame]:
        return self.case_chunks(self.block, self.extra)
