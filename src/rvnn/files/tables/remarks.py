"""Tell the lines of a table that are no samples: repeated headers, comments, notes and a footer.

Dropping a sample is worse than keeping a note, so a line is dropped only if it is unlike the samples around it.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from rvnn.data.cells import is_word, read_number
from rvnn.files.tables.header import extent, leading_cells, n_filled, shape_of
from rvnn.files.tables.records import Record, is_comment
from rvnn.messages import InputError

_KEY = re.compile(r"[^\W\d_]{3}")  # The name of a setting, or a sentence, has three letters in a row.
FEWEST_LEARNED = 4  # rows
KEY_AND_VALUE = 2  # cells


@dataclass
class _Tail:
    """The rows since the last certain sample. They are samples too if another one follows."""

    rows: list[Record] = field(default_factory=list)
    after_break: bool = False  # An empty row or a remark stands between that sample and the first of them.
    heading: int | None = None  # the row at which another table starts
    n_filled: int = 0


@dataclass(frozen=True)
class Remarks:
    """A line is judged against the table's header and first rows."""

    header: list[str]
    above: list[list[str]]  # the lines above the data, which a logger writes again when it restarts
    numeric: list[int]  # the indices of the columns of numbers
    shapes: frozenset[str]  # of the samples' first cells
    most_words: int  # in one of those cells
    extent: int  # the columns up to the last that has a name, or that most samples fill

    @classmethod
    def of(cls, header: list[str], above: list[Record], head: list[Record]) -> "Remarks":
        """`head` are the first rows of data. Those after a gap are not learned from, as they may be a footer."""
        gaps = np.flatnonzero(np.diff([number for number, _ in head]) > 1)
        block = [row for _, row in head[: next((gap + 1 for gap in gaps if gap >= FEWEST_LEARNED), None)]]
        reach = max(extent(header), int(np.median([extent(row) for row in block])))
        rows = [row for row in block if extent(row) > min(KEY_AND_VALUE, reach - 1)] or block
        cells = leading_cells(rows)
        numeric = cells.number.sum(0) > cells.word.sum(0)
        measured = cells.number[:, numeric].sum(1) >= numeric.any()
        firsts = [row[0] for row, is_sample in zip(rows, measured, strict=True) if is_sample]
        most_words = max((len(cell.split()) for cell in firsts), default=1)
        lines = [row for _, row in above]
        return cls(header, lines, np.flatnonzero(numeric).tolist(), frozenset(map(shape_of, firsts)), most_words, reach)

    def _is_unlike_a_sample(self, first: str) -> bool:
        return is_word(first) and shape_of(first) not in self.shapes

    def is_note(self, cells: list[str]) -> bool:
        """Whether a line amid the data is a comment, a sentence or a setting."""
        width, first = len(self.header), cells[0].strip()
        if (len(cells) == width > KEY_AND_VALUE and cells[-1].strip()) or not self._is_unlike_a_sample(first):
            return False
        if len(cells) != width and (is_comment(first) or len(cells) == 1):
            return True
        if n_filled(cells) == 1 and _KEY.search(first):
            sentence = len(first.split()) > 2 * self.most_words
            return width > KEY_AND_VALUE and (sentence or (is_comment(first) and " " in first))
        return first.endswith(":") and bool(_KEY.search(first)) and extent(cells) <= KEY_AND_VALUE < width

    def _is_setting(self, cells: list[str]) -> bool:
        """Whether a line could be a footer's name and value, or is a stray cell beside the table."""
        if (reach := extent(cells)) == self.extent > KEY_AND_VALUE:
            return False
        if not any(map(str.strip, cells[: self.extent])):
            return True
        return reach > 1 and bool(_KEY.search(cells[0])) and self._is_unlike_a_sample(cells[0])

    def _is_heading(self, cells: list[str]) -> bool:
        """Whether a line is another table's header: different words, and nothing else, over the columns of numbers."""
        words = [cells[index] for index in self.numeric if index < extent(cells)]
        distinct = len(set(words)) == len(words) >= 2 and all(is_word(each) for each in words)
        named = distinct and not any(map(read_number, cells))
        return named and shape_of(cells[0]) not in self.shapes and bool(_KEY.search("".join(words)))

    def _is_footer(self, tail: _Tail) -> bool:
        rows = [cells for _, cells in tail.rows if n_filled(cells)]
        set_apart = tail.after_break or any(len(cells) != len(self.header) for cells in rows)
        if tail.heading:
            return any(read_number(cell) for cells in rows for cell in cells)
        return set_apart and 2 * sum(map(self._is_setting, rows)) >= len(rows)

    def _settle(self, tail: _Tail, left_out: Callable[[int], None]) -> Iterator[Record]:
        """Yield the samples of a tail that ends the table. Empty rows below the last sample are no rows."""
        filled = [index for index, (_, cells) in enumerate(tail.rows) if n_filled(cells)]
        if filled and not self._is_footer(tail):
            yield from tail.rows[: filled[-1] + 1]
        else:
            for index in filled:
                left_out(tail.rows[index][0])

    def _joins(self, tail: _Tail, cells: list[str]) -> bool:
        """Whether a line may belong to a footer."""
        if tail.heading or ((tail.after_break or tail.n_filled) and extent(cells) < self.extent):
            return True
        return self._is_setting(cells)

    def samples(
        self, records: Iterable[Record], is_summary: Callable[[Record], bool], left_out: Callable[[int], None]
    ) -> Iterator[Record]:
        """Yield the rows of data, with the empty ones among them. `left_out` is told each remark's row number."""
        tail, n_samples, width = _Tail(), 0, len(self.header)
        for record in records:
            number, cells = record
            if not any(map(str.strip, cells)):
                if len(cells) > 1 or width == 1:  # A blank line has no cells, and is no row.
                    tail.rows.append((number, [""] * width))
                tail.after_break |= not tail.n_filled
            elif cells in self.above:
                yield from self._settle(tail, left_out)
                tail = _Tail()
                left_out(number)
            elif is_summary(record) or self.is_note(cells):
                tail.after_break |= not tail.n_filled
                left_out(number)
            elif (heading := tail.after_break and self._is_heading(cells)) or self._joins(tail, cells):
                tail.rows.append(record)
                tail.n_filled += 1
                tail.heading = tail.heading or (number if heading and n_samples else None)
                if tail.heading and tail.n_filled > n_samples:
                    raise InputError(
                        f"Another table starts in row {tail.heading}, and it is longer than the one above it. Save "
                        f"each table in a file of its own, or read the second with --header-row {tail.heading}."
                    )
            else:
                if tail.rows or tail.after_break:
                    yield from tail.rows
                    n_samples, tail = n_samples + tail.n_filled, _Tail()
                n_samples += 1
                yield record
        yield from self._settle(tail, left_out)
