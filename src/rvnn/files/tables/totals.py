"""Find the rows that summarise the rows above them, such as a total or a mean.

A name never suffices: Average is also a rating, SD a state and Max a person. The row must end a block, and its numbers
must be that statistic of the block.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from statistics import NormalDist

import numpy as np
import pandas as pd

from rvnn.data.cells import read_cells, read_number
from rvnn.files.tables.records import Record

MOST_CHECKED = 8  # columns
MOST_FAILED = 100  # After this many names that were no summaries, only rows above a break are checked.
# How likely it may be that a summary is a sample which agrees by chance: with a break below it, and with none.
CHANCE_AT_BREAK, CHANCE_AMID = 0.1, 1e-3
BATCH_ROWS = 20_000

Statistic = Callable[[np.ndarray], list[float]]  # From a column's measured values to the numbers that a name may mean.


def _deviations(x: np.ndarray) -> list[float]:
    return [x.std(ddof=1), x.std()]


_STATISTICS: dict[str, tuple[str, Statistic]] = {
    "total": (r"(.*\b)?((grand|sub)?totals?|sums?|summe|gesamt)(\b.*)?", lambda x: [x.sum(), x.mean(), len(x)]),
    "error": (r"s\.?e\.?m?|st(d|andard)?\.? ?err(or)?", lambda x: [each / len(x) ** 0.5 for each in _deviations(x)]),
    "mean": (r"(.*\b)?(means?|averages?|avg|mittelwert|moyenne)(\b.*)?", lambda x: [x.mean()]),
    "median": (r"(.*\b)?median", lambda x: [np.median(x)]),
    "deviation": (r"s\.?d|std|st(d|andard)?\.? ?dev(iation)?", _deviations),
    "variance": (r"var(iance)?", lambda x: [each**2 for each in _deviations(x)]),
    "variation": (r"%? ?(cv|rsd)", lambda x: [k * sd / abs(x.mean()) for sd in _deviations(x) for k in (1, 100)]),
    "least": (r"min(imum)?", lambda x: [x.min()]),
    "greatest": (r"max(imum)?", lambda x: [x.max()]),
    "range": (r"range", lambda x: [np.ptp(x)]),
    "count": (r"count|n", lambda x: [len(x)]),
    "quartile": (r"25%|50%|75%|q[13]", lambda x: np.quantile(x, [0.25, 0.5, 0.75]).tolist()),
}
_NAME = re.compile(
    "(?:" + "|".join(f"(?P<{name}>{words})" for name, (words, _) in _STATISTICS.items()) + r")\.?( ?\(.*\)| ?%)?:?",
    re.IGNORECASE,
)


@dataclass
class _Candidate:
    number: int
    cells: list[str]
    name: str  # as the row spells it
    statistic: str
    above_break: bool = False  # After it and any more candidates comes an empty row, a remark or the file's end.


@lru_cache(maxsize=1024)
def _named(cell: str) -> re.Match[str] | None:
    return _NAME.fullmatch(cell.strip())


def summary_name(cells: list[str]) -> re.Match[str] | None:
    """Match the first or second filled cell of a row, if it names a statistic."""
    for cell in islice(filter(None, cells), 2):
        may_be = len(cell) < 60 and (not cell[-1].isdigit() or " " in cell or cell[0] in "qQ")
        if may_be and (found := _named(cell)):
            return found
    return None


def _candidates(records: Iterable[Record], is_break: Callable[[list[str]], bool]) -> list[_Candidate]:
    """Return the rows that are named like a statistic, unless two neighbours share the name."""
    found: list[_Candidate] = []
    run: list[_Candidate] = []
    repeated = set()
    for number, cells in records:
        if (name := summary_name(cells)) and name[0] not in repeated:
            if run and run[-1].name == name[0]:
                repeated.add(name[0])
            statistic = next(each for each in _STATISTICS if name[each])
            run.append(_Candidate(number, cells, name[0], statistic))
        elif run:
            for each in run:
                each.above_break = is_break(cells)
            found += run
            run = []
    for each in run:
        each.above_break = True
    return [each for each in found + run if each.name not in repeated]


def _numbers(rows: list[list[str]], columns: list[int]) -> np.ndarray:
    picked = [[cells[index] if index < len(cells) else "" for index in columns] for cells in rows]
    cells = read_cells(pd.DataFrame(picked, columns=columns, dtype=object))
    return cells.values(cells.comma_votes.sum() > 0)


def _last_digit(cell: str) -> float:
    """Return what a unit in a number's last digit is worth.

    >>> _last_digit("5.00"), _last_digit("12"), _last_digit("1,5e3")
    (0.01, 1.0, 100.0)
    """
    decimals, power = re.search(r"[.,](\d+)\D*(e[-+]?\d+)?\D*$", cell, re.I), re.search(r"e([-+]?\d{1,2})", cell, re.I)
    return 10.0 ** ((int(power[1]) if power else 0) - (len(decimals[1]) if decimals else 0))


def _rounding(x: np.ndarray) -> float:
    """Return the error of values that are shown with fewer decimals than they have. Whole numbers are exact."""
    decimals = next((each for each in range(7) if (x.round(each) == x).all()), 0)
    return 10.0**-decimals / 2 if decimals else 0


def _chance(candidate: _Candidate, stated: np.ndarray, block: np.ndarray, columns: list[int]) -> float:
    """Return how likely a sample is to lie as near to a row's numbers as they lie to its statistic of the block.

    Each column is taken for Gaussian and independent. If most of the numbers are not that statistic, it is infinite.
    """
    chances = []
    for index, value, column in zip(columns, stated, block.T, strict=True):
        if np.isfinite(value) and len(x := column[np.isfinite(column)]) >= 2:
            slack = _last_digit(candidate.cells[index]) / 2 + 1e-9 * abs(value)
            slack += _rounding(x) * (len(x) ** 0.5 if candidate.statistic == "total" else 1)
            with np.errstate(all="ignore"):
                agrees = np.abs(np.array(_STATISTICS[candidate.statistic][1](x)) - value).min() <= slack
            usual = NormalDist(x.mean(), x.std(ddof=1) + slack)
            chances.append(usual.cdf(value + slack) - usual.cdf(value - slack) if agrees else np.nan)
    return float(np.nanprod(chances)) if 2 * np.isfinite(chances).sum() > len(chances) else np.inf


def summary_rows(
    records: Callable[[], Iterable[Record]], numeric: list[int], is_break: Callable[[list[str]], bool]
) -> set[int]:
    """Return the numbers of the rows that are summaries. `records` gives the rows below the header, anew each time.

    A block runs from the first row, from the last summary or from the last break. A name that stands on one row of
    data is a summary nowhere.
    """
    candidates = _candidates(records(), is_break)
    filled = Counter(
        index
        for each in candidates[-100:]
        for index in numeric
        if index < len(each.cells) and read_number(each.cells[index])
    )
    if not (columns := [index for index, _ in filled.most_common(MOST_CHECKED)]):
        return set()
    numbers, values, breaks, rows = [], [], [], iter(records())
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers += [number for number, _ in batch]
        breaks += [is_break(cells) for _, cells in batch]
        values.append(_numbers([cells for _, cells in batch], columns))
    return _confirmed(candidates, np.array(numbers), np.concatenate(values), np.array(breaks), columns)


def _confirmed(
    candidates: list[_Candidate], numbers: np.ndarray, values: np.ndarray, breaks: np.ndarray, columns: list[int]
) -> set[int]:
    """Check the candidates from the top down. The arrays have an entry for each row below the header."""
    is_data, is_summary = ~breaks, np.zeros(len(numbers), bool)
    failed, confirmed = set(), []  # type: ignore[var-annotated]
    for each in candidates:
        if each.name in failed or (len(failed) > MOST_FAILED and not each.above_break):
            continue
        index = int(numbers.searchsorted(each.number))
        data = np.flatnonzero(is_data[:index])
        last = data[-1] if len(data) else 0
        starts = {0, *(np.flatnonzero(marks[:last]).max(initial=0) for marks in (is_summary, breaks))}
        chance = min(_chance(each, values[index], values[data[data >= start]], columns) for start in starts)
        if chance <= (1 if is_summary[index - 1] else CHANCE_AT_BREAK if each.above_break else CHANCE_AMID):
            is_data[index], is_summary[index] = False, True
            confirmed.append(each)
        else:
            failed.add(each.name)
    return {each.number for each in confirmed if each.name not in failed}
