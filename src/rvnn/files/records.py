"""Split a text file or a workbook into rows of cells."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import IO

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from rvnn.data.cells import read_number
from rvnn.data.limits import MAX_LINE, check_columns
from rvnn.data.names import Names, listed
from rvnn.messages import InputError

SEPARATORS = (",", ";", "\t", "|", " ")
ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # What spreadsheets write, the likeliest first.
HEAD_ROWS = 100  # The separator and the header are looked for in this many rows.
STDIN = Path("-")
Record = tuple[int, list[str]]  # A row's number, from 1 as an editor shows it, and its cells.


def split_lines(lines: Iterator[str] | list[str], separator: str, *, strict: bool) -> Iterator[list[str]]:
    if separator == " ":
        lines = (line.strip().replace("\t", " ") for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def best_separator(lines: list[str]) -> str:
    """The separator under which the most text reads as numbers.

    General sniffers go by equal row lengths, and so cut "1,5;2,5" at its commas.

    >>> best_separator(["a;b", "1,5;2,5"]), best_separator(["a,b", "1,5"])
    (';', ',')
    """

    def merit(separator: str) -> tuple[int, int]:
        rows = [row for line in lines for row in split_lines([line[:2000]], separator, strict=False) if len(row) > 1]
        return sum(len(cell) + 1 for row in rows for cell in row if read_number(cell)), len(rows)

    return max(SEPARATORS, key=merit)


@dataclass(frozen=True)
class TextRecords:
    """Delimited text, gzipped or not."""

    path: Path
    given_separator: str | None = None
    given_encoding: str | None = None
    content: bytes | None = None  # of standard input, which cannot be opened twice

    def _open(self, mode: str, **options: str) -> IO:
        if self.content is not None:
            return io.BytesIO(self.content) if mode == "rb" else io.TextIOWrapper(io.BytesIO(self.content), **options)  # type: ignore
        return (gzip.open if self.path.suffix.lower() == ".gz" else open)(self.path, mode, **options)  # type: ignore

    @cached_property
    def encoding(self) -> str:
        if self.given_encoding:
            return self.given_encoding
        with self._open("rb") as file:
            head = file.read(2**20).rstrip(bytes(range(128, 256)))  # No character is cut in two.
        fitting = charset_normalizer.from_bytes(head, cp_isolation=ENCODINGS, threshold=1)
        return min((match.encoding for match in fitting), key=ENCODINGS.index, default="utf_8")

    def _lines(self) -> Iterator[str]:
        try:
            with self._open("rt", encoding=self.encoding, newline="") as file:
                for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), ""), 1):
                    if len(line) > MAX_LINE:
                        raise InputError(
                            f"Row {number} of {self.path} is longer than the limit, {MAX_LINE:,} characters."
                        )
                    if "\0" in line:
                        raise UnicodeError
                    yield line.lstrip("\ufeff").rstrip("\x1a")
        except UnicodeError:
            raise InputError(
                f"{self.path} is not {self.encoding} text. If it is text, name its encoding, as in --encoding cp1252."
            ) from None
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise InputError(f"{self.path} is not a whole gzip file: {error}.") from None

    @cached_property
    def separator(self) -> str:
        with closing(self._lines()) as lines:  # type: ignore[type-var]
            return self.given_separator or best_separator([line[:2000] for line in islice(lines, HEAD_ROWS)])

    def __iter__(self) -> Iterator[Record]:
        number = 0
        try:
            for number, cells in enumerate(
                split_lines(self._lines(), self.separator, strict=self.separator != "\t"), 1
            ):
                check_columns(len(cells))
                yield number, cells
        except csv.Error as error:
            raise InputError(
                f"Row {number + 1} of {self.path} cannot be split at {self.separator!r}: {error}. "
                "Look for a stray quote, or name the separator with --sep."
            ) from None


@dataclass(frozen=True)
class SheetRecords:
    """One sheet of a workbook. Without a name, the sheet with the most cells."""

    path: Path
    given_sheet: str | None = None

    @cached_property
    def sheets(self) -> dict[str, list[list]]:
        """The sheets that hold anything, the chosen one first."""
        try:
            with self.path.open("rb") as file:
                book = CalamineWorkbook.from_filelike(file)
            names = book.sheet_names
            if self.given_sheet is not None:
                by_place = {str(place): name for place, name in enumerate(names, 1)}
                if (name := Names(names).find(self.given_sheet) or by_place.get(self.given_sheet)) is None:
                    raise InputError(
                        f"{self.path} has no sheet {self.given_sheet!r}. Give --sheet one of {listed(names)}."
                    )
                names = [name]
            sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
        except CalamineError as error:
            raise InputError(f"{self.path} cannot be read as a workbook: {error}.") from None
        filled = [name for name in names if sheets[name]]
        return {name: sheets[name] for name in sorted(filled, key=lambda name: -sum(map(len, sheets[name])))}

    def __iter__(self) -> Iterator[Record]:
        for number, row in enumerate(next(iter(self.sheets.values()), []), 1):
            check_columns(len(row))
            yield number, [_as_text(cell) for cell in row]


def _as_text(cell: object) -> str:
    """Spell a workbook's number so that it has one reading: 1.234 could be a thousand, 1.2340 cannot."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return text + "0" if text[-4:-3] == "." and "e" not in text else text
