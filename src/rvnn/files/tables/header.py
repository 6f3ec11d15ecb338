"""Find the header among a file's first rows, below any title or block of settings."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rvnn.data.cells import Cells, read_cells, read_number
from rvnn.data.names import fold, listed, tidy
from rvnn.files.tables.records import Record
from rvnn.messages import notice

MOST_UNIT_ROWS = 2  # between a header and its data
LEADING_COLUMNS = 500  # So many columns show what kind of row it is.
ROWS_BELOW = 5  # So many rows below a header show how wide its table is.


def n_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def extent(cells: list[str]) -> int:
    """Return the number of cells up to the last that is filled."""
    reach = len(cells)
    while reach and not cells[reach - 1].strip():
        reach -= 1
    return reach


def shape_of(cell: str) -> str:
    """Return a cell with each run of letters as "a", and each run of digits as "9".

    >>> shape_of("S-102"), shape_of("Read time:")
    ('a-9', 'a a:')
    """
    return re.sub(r"\d+", "9", re.sub(r"[^\W\d_]+", "a", cell.strip()))


def leading_cells(rows: list[list[str]]) -> Cells:
    """Read the `LEADING_COLUMNS` of rows that may differ in length. A short row's last cells are empty."""
    width = min(LEADING_COLUMNS, max(map(len, rows), default=0))
    return read_cells(pd.DataFrame([[*row[:width], *[None] * (width - len(row))] for row in rows], dtype=object))


def _holder(head: list[Record], wanted: Sequence[str]) -> int | None:
    """The index of the row that holds the most wanted names. A number counts only among many: data holds numbers."""
    names = {fold(name) for name in wanted}
    words = {name for name in names if not read_number(name)}

    def merit(index: int) -> tuple[int, int]:
        found = names.intersection(map(fold, head[index][1]))
        return len(found) if found & words or len(found) > max(2, len(names) / 2) else 0, n_filled(head[index][1])

    best = max(range(len(head)), key=merit)
    return best if merit(best)[0] else None


def _end_of_settings(head: list[Record], cells: Cells) -> int:
    """Return the index of the row of names that follows an instrument's block of settings, or else 0.

    The settings are lines that are, for the most part, narrower than the table below them, and hold fewer numbers.
    """
    extents = np.array([extent(row) for _, row in head])
    names = (cells.word.sum(1) > 2 * cells.number.sum(1)) & (
        cells.word.sum(1) >= extents.clip(max=LEADING_COLUMNS) * 0.6
    )
    section = names.cumsum()  # Each row of names starts one.
    n_numbers, best = np.bincount(section, cells.number.sum(1)), 0
    for index in np.flatnonzero(names[1:-1] & (extents[1:-1] > 1)) + 1:
        width, above = np.median(extents[index + 1 : index + 1 + ROWS_BELOW]), extents[:index]
        is_wider = np.median(above) < width <= extents[index]
        is_first = not (names[:index] & (above >= width) & (above <= extents[index])).any()
        below = n_numbers[section[index] : section[index] + 1 + MOST_UNIT_ROWS].max()
        if is_wider and is_first and below > n_numbers[: section[index]].max(initial=0):
            best = int(index)
    return best


def _wavelengths(values: np.ndarray) -> bool:
    """Whether the first of these rows of numbers names the columns: it rises, and the rows below it do not."""
    rising = [(steps > 0).all() for steps in np.diff(values[:5])]
    even = values.shape[1] > 2 and not np.diff(values[0], 2).any()
    return bool((values.shape[1] >= 8 or even) and rising[0] and not any(rising[1:]))


def _guess_header(head: list[Record], cells: Cells, numeric: np.ndarray, full: np.ndarray) -> tuple[int | None, int]:
    """Return the indices of the header and of the row below it, or None and that of the first row of data."""
    if not numeric.any():
        return int(np.argmax(full)), int(np.argmax(full)) + 1
    words, numbers = cells.word[:, numeric].sum(1), cells.number[:, numeric].sum(1)
    clean = (words == 0) & (numbers > 0)
    first = int(np.argmax(full & clean if (full & clean).any() else numbers > words))

    def merit(index: int) -> tuple[bool, bool, int]:
        """An instrument's own line above the header can be longer than the table is wide."""
        return abs(len(head[index][1]) - len(head[first][1])) <= 1, not numbers[index], n_filled(head[index][1])

    if full[:first].any():
        header = max(np.flatnonzero(full[:first]).tolist(), key=merit)
        return header, header + 1
    return (first, first + 1) if _wavelengths(cells.values()[first:, numeric]) else (None, int(np.argmax(clean)))


def _holds_units(index: int, head: list[Record], cells: Cells, numeric: np.ndarray) -> bool:
    """Whether a row under the header holds units or a rule of dashes, and is no sample whose readings all failed."""
    row, below = head[index][1], [each for _, each in head[index + 1 :]]
    dashes = not "".join(row).strip("-–— ") and n_filled(row) > 1
    if not dashes and (cells.number[index].any() or cells.word[index, numeric].sum() <= max(1, numeric.sum() / 2)):
        return False
    samples = [each for each, numbers in zip(below, cells.number[index + 1 :], strict=True) if numbers.any()]
    columns = [column for column, cell in enumerate(row[:LEADING_COLUMNS]) if cell.strip()]
    recurs = any(each[column : column + 1] == [row[column]] for each in samples for column in columns)
    named = (
        not numeric[0] and "9" in shape_of(row[0]) and any(shape_of(each[0]) == shape_of(row[0]) for each in samples)
    )
    return not (recurs or named)


def locate(head: list[Record], wanted: Sequence[str]) -> tuple[int | None, int]:
    """The indices in `head` of the header (None if there is none) and of the first row of data."""
    rows = [row for _, row in head]
    header = _holder(head, wanted) if wanted else None
    top = _end_of_settings(head, leading_cells(rows)) if header is None else header
    head, cells = head[top:], leading_cells(rows[top:])
    filled = np.array([n_filled(row) for _, row in head])
    full = filled > np.quantile(filled, 0.75, method="lower") / 2
    later = np.flatnonzero(full)[full.sum() // 2 :]
    numeric = cells.number[later].sum(0) > cells.word[later].sum(0)
    header, start = _guess_header(head, cells, numeric, full) if header is None else (0, 1)
    while header is not None and start < len(head) and _holds_units(start, head, cells, numeric):
        notice(f"Row {head[start][0]} holds no data, but units or the like. It is left out.")
        start += 1
    return None if header is None else top + header, top + start


def column_names(header: list[str]) -> list[str]:
    """Distinct names. A column with no name is named by its position, from 1."""
    names, taken = [], Counter[str]()
    for position, cell in enumerate(header, 1):
        name = stem = tidy(cell) or str(position)
        while taken[name]:
            taken[stem] += 1
            name = f"{stem} ({taken[stem]})"
        taken[name] += 1
        names.append(name)
    if repeated := [name for name, count in taken.items() if count > 1]:
        notice(f"The header repeats {listed(repeated)}. Later ones are numbered: (2), (3).")
    return names
