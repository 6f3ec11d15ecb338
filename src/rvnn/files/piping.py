"""Standard input as a series of small tables, each holding the rows that have arrived so far.

A stream cannot be read twice or looked ahead in. So every line below the header is a row, unless it is blank, a
comment or the header again. A line that cannot be split into the table's columns is an empty row.
"""

import codecs
import sys
from collections.abc import Iterator
from dataclasses import replace

import pandas as pd

from rvnn.data.cells import is_word, read_number
from rvnn.data.limits import MAX_LINE
from rvnn.data.names import fold
from rvnn.files.layout import Layout
from rvnn.files.tables.header import column_names, extent
from rvnn.files.tables.records import HEAD_ROWS, SEPARATORS, STDIN, is_comment, split_line, unguarded
from rvnn.files.tables.sources import ReadOptions, Source
from rvnn.files.tables.table import Table
from rvnn.messages import InputError, notice

MOST_QUOTED_LINES = 100  # A quote that stays open for longer is a stray one.


def _arrivals(encoding: str) -> Iterator[list[str]]:
    """Yield the whole lines that each read brings. It never waits for more than one."""
    try:
        decoder = codecs.getincrementaldecoder(encoding)(errors="replace")
    except LookupError:
        raise InputError(f"--encoding {encoding} is not an encoding. Try utf-8, utf-16 or cp1252.") from None
    rest, ended = "", False
    while not ended:
        arrived = sys.stdin.buffer.read1(2**20)  # type: ignore[union-attr]
        ended, text = not arrived, decoder.decode(arrived, final=not arrived)
        if "\ufffd" in text:
            notice(f"Standard input holds bytes that are not {encoding}. If they are no garbling, use --encoding.")
        *lines, rest = (rest + text.replace("\0", "\ufffd")).split("\n")
        if len(rest) > MAX_LINE:
            raise InputError(f"A line of standard input is longer than the limit, {MAX_LINE:,} characters.")
        yield [line.lstrip("\ufeff").rstrip("\r") for line in ([*lines, rest] if ended else lines)]


class _Parser:
    """Turns lines into rows, one line at a time."""

    def __init__(self, layout: Layout, given: ReadOptions) -> None:
        self.layout, self.given = layout, given
        self.separator, self.n_lines, self.n_rows = "", 0, 0
        self.header: list[str] = []
        self.quoted: list[str] = []  # lines whose quote is still open

    def _start(self, line: str) -> bool:
        """Take the separator and the header from this line, if the table starts there. Returns whether it is data."""
        layout, names = self.layout, set(map(fold, self.layout.features))
        for separator in [self.given.sep] if self.given.sep else [*filter(None, [layout.options.sep]), *SEPARATORS]:
            cells = split_line(line, separator) or []
            if layout.positional and len(cells) >= len(names):
                is_data = self.given.header_row == 0 or sum(map(is_word, cells)) <= len(cells) * 0.8
                self.separator, self.header = separator, [""] * len(cells) if is_data else cells
                return is_data
            if not layout.positional and 2 * len(names.intersection(map(fold, cells))) > len(names) - 1:
                self.separator, self.header = separator, cells
                break
        return False

    def _is_remark(self, cells: list[str]) -> bool:
        units = not self.n_rows and not self.layout.text and sum(map(is_word, cells)) > max(1, len(cells) / 2)
        if cells == self.header or (units and not any(map(read_number, cells))):
            return True
        return len(cells) != len(self.header) and is_comment(cells[0].strip())

    def _fitted(self, cells: list[str] | None) -> list[str]:
        """Return a row of the table's width. `cells` is None for a line that could not be split."""
        if cells and self.separator == " " and not self.n_rows and len(cells) == len(self.header) + 1:
            self.header = ["", *self.header]  # R's write.table gives the row names no cell in the header.
        width, self.n_rows = len(self.header), self.n_rows + 1
        if cells is None or extent(cells) > width or (self.separator == " " and len(cells) != width):
            notice(f"Row {self.n_rows} of standard input does not split into {width} cells. It counts as empty.")
            return [""] * width
        if len(cells) < extent(self.header):
            notice(f"Row {self.n_rows} of standard input ends early; the rest is missing.")
        return [*map(unguarded, cells), *[""] * width][:width]

    def close_quote(self) -> list[list[str]]:
        """Give up on an open quote. Each of the lines since then is a broken row."""
        lines, self.quoted = self.quoted, []
        return [self._fitted(None) for line in lines if line.strip()]

    def rows(self, line: str) -> list[list[str]]:
        """Return the rows that this line completes."""
        self.n_lines += 1
        if not self.separator and not (line.strip() and self._start(line)):
            return []
        cells, broken = split_line(line, self.separator), []
        joined = split_line("\n".join([*self.quoted, line]), self.separator) if self.quoted else None
        if joined and len(joined) == len(self.header):
            cells, self.quoted = joined, []
        if self.quoted and (len(cells or []) == len(self.header) or len(self.quoted) > MOST_QUOTED_LINES):
            broken = self.close_quote()
        if self.quoted or (cells is None and line.count('"') % 2):
            self.quoted.append(line)
            return broken
        if cells is not None and ((len(cells) <= 1 and not line.strip()) or self._is_remark(cells)):
            return broken
        return [*broken, self._fitted(cells)]


class _Arrived(Source):
    def __init__(self, parser: _Parser, rows: list[list[str]]) -> None:
        self.columns, self.separator = column_names(parser.header), parser.separator
        self.frame = pd.DataFrame(
            rows, range(parser.n_rows - len(rows) + 1, parser.n_rows + 1), self.columns, dtype=object
        )

    def chunks(self) -> Iterator[pd.DataFrame]:
        yield self.frame


def _arriving_rows(parser: _Parser) -> Iterator[list[list[str]]]:
    for lines in _arrivals(parser.given.encoding or "utf-8"):
        yield [row for line in lines for row in parser.rows(line)]
        if not parser.separator and parser.n_lines > HEAD_ROWS:
            break
    if not parser.separator:
        raise InputError(
            "Standard input has no header with the model's columns. If it was misread, use --sep or --encoding."
        )
    yield parser.close_quote()


def piped_tables(layout: Layout, given: ReadOptions) -> Iterator[Table]:
    """Yield a table of the rows that each read brings."""
    parser, options = _Parser(layout, given), replace(given, na_values=(*layout.options.na_values, *given.na_values))
    for rows in filter(None, _arriving_rows(parser)):
        table = Table(STDIN, _Arrived(parser, rows), options)
        table.assume_decimal(layout.options.decimal)
        yield table
