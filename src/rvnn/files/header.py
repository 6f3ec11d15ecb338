"""Find the header among a file's first rows, below any title."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from rvnn.data.cells import read_cells, read_number
from rvnn.data.names import fold, listed, tidy
from rvnn.files.records import Record
from rvnn.messages import notice


def n_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _dashes(record: Record) -> bool:
    return not "".join(record[1]).strip("-–— ")


def _holder(head: list[Record], wanted: Sequence[str]) -> int | None:
    """The place of the row that holds the most wanted names. A number counts only among many: data holds numbers."""
    names = {fold(name) for name in wanted}
    words = {name for name in names if not read_number(name)}

    def merit(place: int) -> tuple[int, int]:
        found = names.intersection(map(fold, head[place][1]))
        return len(found) if found & words or len(found) > max(2, len(names) / 2) else 0, n_filled(head[place][1])

    best = max(range(len(head)), key=merit)
    return best if merit(best)[0] else None


def locate(head: list[Record], wanted: Sequence[str]) -> tuple[int | None, int]:
    """The places in `head` of the header (None if there is none) and of the first row of data."""
    cells = read_cells(pd.DataFrame([row[:500] for _, row in head], dtype=object))
    values, later = cells.values(), slice(len(head) // 2, None)
    number = cells.number
    numeric = number[later].sum(0) > cells.word[later].sum(0)
    words, numbers = cells.word[:, numeric].sum(1), number[:, numeric].sum(1)
    header = _holder(head, wanted) if wanted else None
    if header is None:
        filled = np.array([n_filled(row) for _, row in head])
        full = filled > np.median(filled[later]) / 2
        first = int(np.argmax(full & (words == 0) & (numbers > 0)))
        if not numeric.any():
            header = int(np.argmax(full))
        elif full[:first].any():
            # An instrument's own line above the header can be longer than the table is wide.
            widths = np.array([len(row) for _, row in head[:first]])
            header = int(np.argmax(filled[:first] * (1 + 10 * (np.abs(widths - len(head[first][1])) <= 1))))
        else:
            rising = [(steps > 0).all() for steps in np.diff(values[first : first + 5, numeric])]
            even = numeric.sum() > 2 and not np.diff(values[first, numeric], 2).any()
            if (numeric.sum() < 8 and not even) or not rising[0] or any(rising[1:]):
                return None, first
            header = first  # Rising numbers above rows that do not rise: wavelengths, or positions.
    start = header + 1
    while (
        start < len(head) and not numbers[start] and (words[start] > max(1, numeric.sum() / 2) or _dashes(head[start]))
    ):
        notice(f"Row {head[start][0]} holds no data, but units or the like. It is left out.")
        start += 1
    return header, start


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
