"""Tell the lines of a table that are no samples: comments, repeated headers, summaries and notes."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.cells import MISSING, read_cells, read_number
from rvnn.data.names import fold
from rvnn.files.header import n_filled
from rvnn.files.records import Record

_SUMMARY = re.compile(
    r"((grand|sub|overall|column|group|batch)[ -]?)?(totals?|sums?|means?|averages?|avg|median|minimum|maximum|variance"
    r"|st(d|andard)?\.? ?(dev(iation)?|err(or)?)|summe|gesamt|mittelwert|moyenne)\.?( ?\(.*\)| ?%)?:?",
    re.IGNORECASE,
)
_SHORT_SUMMARY = re.compile(r"(?i)(min|max|range|count|n|%? ?(cv|rsd)|sem?|s\.?d|std)\.?( ?\(.*\)| ?%)?:?")
_COMMENT = ("#", "//", "%", ";", "*", "!", "--")


@dataclass(frozen=True)
class Remarks:
    """A line is judged against the table's first rows."""

    header: list[str]
    numeric: list[int]  # the places of the columns of numbers
    ordinary: frozenset[str]  # values that the first column holds as categories, such as a rating of "average"
    starts_with_digits: bool  # The first column holds numbers or dates, so a word there is no sample's name.

    @classmethod
    def of(cls, header: list[str], head: list[Record]) -> "Remarks":
        rows = [row[:500] for _, row in head]
        cells = read_cells(pd.DataFrame(rows, dtype=object))
        firsts = Counter(fold(row[0]) for row in rows)
        categories = len(firsts) <= len(rows) / 2
        common = frozenset(value for value, count in firsts.items() if categories and count > max(1, len(rows) / 10))
        digits = np.mean([bool(re.fullmatch(r"[-+\d][-+\d.,:/ TZeE]*", row[0].strip())) for row in rows]) > 0.5
        return cls(header, np.flatnonzero(cells.number.sum(0) > cells.word.sum(0)).tolist(), common, bool(digits))

    def _numbers_and_words(self, cells: list[str]) -> tuple[int, int]:
        """In the columns of numbers."""
        filled = [cells[place] for place in self.numeric if place < len(cells) and fold(cells[place]) not in MISSING]
        n_numbers = sum(bool(read_number(cell)) for cell in filled)
        return n_numbers, len(filled) - n_numbers

    def _is_prose(self, cells: list[str]) -> bool:
        """Whether a line that holds next to no number is a note, and not a sample whose values are missing."""
        first, (n_numbers, n_words) = cells[0].strip(), self._numbers_and_words(cells)
        worded = bool(re.search(r"[^\W\d_]{2}", first)) and fold(first) not in MISSING
        if first.startswith(_COMMENT) and fold(first) not in MISSING and not read_number(first):
            return 2 * n_numbers <= len(self.numeric) or len(cells) != len(self.header) or self.starts_with_digits
        if any(self.header) and not any(
            cell.strip() and name.strip() for cell, name in zip(cells, self.header, strict=False)
        ):
            return not first  # A stray cell beside the table.
        alone = len(cells) == 1 or (n_filled(cells) == 1 and len(first.split()) > 2)
        keyed = worded and n_filled(cells) <= 2 < len(self.header) and (first.endswith(":") or self.starts_with_digits)
        units = not n_numbers and n_words >= 2 and worded and self.starts_with_digits
        return (len(self.header) > 1 and alone) or keyed or units

    def _is_summary(self, first: str, neighbours: list[str]) -> bool:
        """SD is a state and Max a name, so such a word needs a summary beside it, or a column that holds no names."""
        if len(self.header) < 2 or fold(first) in self.ordinary:
            return False
        if _SHORT_SUMMARY.fullmatch(first):
            pairs = (pattern.fullmatch(each.strip()) for each in neighbours for pattern in (_SUMMARY, _SHORT_SUMMARY))
            return self.starts_with_digits or any(pairs)
        return bool(_SUMMARY.fullmatch(first))

    def include(self, cells: list[str], neighbours: list[str]) -> bool:
        """`neighbours` are the first cells of the lines above and below."""
        first = cells[0].strip()
        if cells == self.header or self._is_summary(first, neighbours):
            return True
        if len(cells) == len(self.header) and first.lstrip("-+")[:1].isdigit():
            return False  # the usual case, decided quickly
        odd = self.starts_with_digits or first.startswith(_COMMENT) or len(cells) != len(self.header)
        return (odd or n_filled(cells) <= 2) and not read_number(first) and self._is_prose(cells)
