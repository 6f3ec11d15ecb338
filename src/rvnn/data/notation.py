"""What a column's own habits mean: the numbers that stand for missing, and the scale of a percent sign."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.cells import code_values, equals_code
from rvnn.data.identifiers import is_identifier
from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.messages import InputError, notice

SAMPLE_CELLS = 1_000_000  # A notation is guessed from an even sample of this size.
FRACTION = 0.01  # what "1%" stands for in a column of fractions
RESTING = 0.9  # A marker column holds one value in more of a log's rows than this.

_RUNS = [int(digit * length) for digit in "789" for length in range(3, 10)]
_NINES = [10**length - less for length in range(2, 10) for less in (1, 2, 3, 0.1, 0.01, 0.001)]
_EITHER_SIGN = [*_RUNS, *(round(each, 3) for each in _NINES if each not in (97, 98)), 999.25, 32767, 1e20, 1e30]
_NEGATIVE = [1, 9, 9.9, 9.99, 77, 88, 97, 98, *range(200, 1001, 100), 10_000, 32768, 2**31]
USUAL_CODES = np.unique([*_EITHER_SIGN, 65535, 2**31 - 1, *(-each for each in (*_EITHER_SIGN, *_NEGATIVE))])

# How wide the gap between a code and its column's values must be.
GAP_IN_RANGES = 1.0  # over the width of the middle 98% of its distinct values
GAP_ACROSS_ZERO = 0.1  # likewise, for a negative code where those values are never negative
GAP_IN_STEPS = 3.0  # over the median distance between distinct values, so that -200, 0, 200, 400 is a series


@dataclass(frozen=True)
class Notation:
    """How some columns are written. A model keeps that of its features, followed by that of its targets."""

    percent: np.ndarray  # (n_columns,): what "1%" stands for
    codes: np.ndarray  # (n_codes, n_columns): the numbers that mean missing; NaN where a column lacks a code
    given: list[str] | None = None  # the user's own spellings of missing, or None if the codes were guessed

    @classmethod
    def plain(cls, n_columns: int) -> "Notation":
        """Return the notation with no codes, in which a percentage is a fraction."""
        return cls(np.full(n_columns, FRACTION), np.empty((0, n_columns)), [])

    def of(self, columns: slice | Sequence[int]) -> "Notation":
        return replace(self, percent=self.percent[columns], codes=self.codes[:, columns])

    def followed_by(self, other: "Notation") -> "Notation":
        """Return the notation of these columns, and then of the other's."""
        n_codes = max(len(self.codes), len(other.codes))
        codes = [
            np.pad(each.codes, ((0, n_codes - len(each.codes)), (0, 0)), constant_values=np.nan)
            for each in (self, other)
        ]
        return replace(self, percent=np.r_[self.percent, other.percent], codes=np.hstack(codes))

    @cached_property
    def _used_codes(self) -> np.ndarray:
        return self.codes[~np.isnan(self.codes).all(1)]

    def coded(self, X: np.ndarray) -> np.ndarray:
        """Mark the cells of X, (n_rows, n_columns) or (n_cases, n_columns, n_times), that hold a code."""
        marks = np.zeros(X.shape, bool)
        for codes in self._used_codes:
            marks |= equals_code(X, codes.reshape(-1, *[1] * (X.ndim - 2)))
        return marks

    def blanked(self, X: Observations) -> Observations:
        """Return X with its codes missing. If it has none, it is not copied."""
        return X.without(marks) if len(self._used_codes) and (marks := self.coded(X.values)).any() else X


def given_codes(na_values: Any) -> list[str] | None:
    """Return the parameter `na_values` as text, or None for "auto"."""
    if isinstance(na_values, str) and na_values == "auto":
        return None
    codes = [na_values] if np.isscalar(na_values) else na_values
    if not isinstance(codes, list | tuple | set | frozenset | np.ndarray) or not all(map(np.isscalar, codes)):
        raise InputError(f"na_values must be 'auto', or a list of numbers and words, not {na_values!r}.")
    return sorted(map(str, codes))


def guessed_rows(n_columns: int) -> int:
    """Return how many rows a notation is guessed from."""
    return max(100, SAMPLE_CELLS // max(1, n_columns))


def _percent_scales(values: np.ndarray, percent: np.ndarray) -> np.ndarray:
    """40% is 40, unless the column's other numbers are fractions: it is then 0.4."""
    sizes = np.where(np.isfinite(values), np.abs(values), 0)
    bare, signed = (np.where(cells, sizes, 0).max(0, initial=0) for cells in (~percent, percent))
    return np.where((bare > 0) & (bare <= 1) & ((signed == 0) | (signed > 1)), FRACTION, 1.0)


def _usual_code(values: np.ndarray) -> np.ndarray:
    """Return the member of `USUAL_CODES` that each value equals, or NaN."""
    nearest = USUAL_CODES[np.searchsorted((USUAL_CODES[1:] + USUAL_CODES[:-1]) / 2, values)]
    return np.where(equals_code(values, nearest), nearest, np.nan)


def _lies_far(code: float, others: np.ndarray, *, spikes_count: bool) -> bool:
    """Whether a code lies far outside a column's `others`, which are sorted and finite."""
    distinct = np.unique(others)
    if len(distinct) < 2:
        return False
    low, high = np.quantile(distinct, [0.01, 0.99])
    least, most = (others[0], others[-1]) if spikes_count else (low, high)
    gap = max(least - code, code - most)
    if code < 0 <= low:
        on_a_grid = gap < 1.5 * np.median(np.diff(distinct))
        return gap > max(1, GAP_ACROSS_ZERO * (high - low)) and not on_a_grid
    prices = code > 0 and np.mean([f"{value:g}".endswith("9") for value in distinct[-10:]]) > 0.5
    return gap > max(GAP_IN_RANGES * (high - low), GAP_IN_STEPS * np.median(np.diff(distinct))) and not prices


def _others(column: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return a column's finite values, sorted, without the usual codes that lie beyond all its other values."""
    ordinary = column[np.isfinite(column) & np.isnan(codes)]
    inside = (column > ordinary.min(initial=np.inf)) & (column < ordinary.max(initial=-np.inf))
    return np.sort(np.r_[ordinary, column[~np.isnan(codes) & inside & (column > 0)]])


def guess_codes(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Find the codes for missing in a table, (n_rows, n_columns). Returns `Notation.codes`.

    A code is one of `USUAL_CODES` that stands far outside its column, in two cells of the table or more. It then
    holds for each column that it lies far outside, whether or not it stands there yet. So does a column that holds
    nothing else. A column of identifiers has no codes.
    """
    codes = _usual_code(values)
    with np.errstate(invalid="ignore"):
        ordinary = np.where(np.isnan(codes) & np.isfinite(values), values, np.nan)
        outside = (codes < np.fmin.reduce(ordinary, 0, initial=np.inf)) | (
            codes > np.fmax.reduce(ordinary, 0, initial=-np.inf)
        )
    measurements = np.array([not is_identifier(*pair) for pair in zip(names, values.T, strict=True)], bool)
    found = []
    for code in np.unique(codes[outside]):
        holders = np.flatnonzero(((codes == code) & outside).any(0) & measurements)
        far = [j for j in holders if _lies_far(code, _others(values[:, j], codes[:, j]), spikes_count=True)]
        if (codes[:, far] == code).sum() >= 2:
            holds = [j in far or _holds_for(code, values[:, j], codes[:, j]) for j in range(len(names))]
            found.append(np.where(measurements & holds, code, np.nan))
    return np.reshape(found, (len(found), values.shape[1]))


def _holds_for(code: float, column: np.ndarray, codes: np.ndarray) -> bool:
    """Whether a code that some column of the table has shown also holds for this one."""
    if not len(others := _others(column, codes)):
        return abs(code) > 1
    return _lies_far(code, others, spikes_count=code > 0)


def guess_notation(
    values: np.ndarray,
    percent: np.ndarray,
    names: Sequence[str],
    given: list[str] | None,
    *,
    classes: bool = False,
    log: bool = False,
) -> Notation:
    """Guess the notation of a sample of rows, (n_rows, n_columns), and say what was found.

    `percent` marks the cells that have a percent sign. The codes that the user has `given` take the index of the
    guess. With `classes`, the last column holds class labels, and 0 is no code there. In a `log`, a
    column that nearly always rests on one value is a marker, and its pulses are no codes.
    """
    guessed = guess_codes(values, names)
    if log and len(guessed):
        resting = [column.value_counts(normalize=True).max() > RESTING for _, column in pd.DataFrame(values).items()]
        guessed = guess_codes(np.where(resting, 0, values), names)
    scales = _percent_scales(Notation(np.empty(0), guessed).blanked(Observations(values)).values, percent)
    stated = code_values(given or [])
    for codes in guessed:
        code, counts = np.nanmax(codes), equals_code(values, codes).sum(0)
        where = listed(name for name, count in zip(names, counts, strict=True) if count)
        if given is None:
            notice(
                f"Taking {code:.10g} for a code for missing in {where}. If it is a true value, name the real codes "
                "with --na-value, or none with --na-value '' (na_values in Python)."
            )
        elif code not in stated and any(given):
            notice(f"{code:.10g} looks like a code for missing in {where}. If it is, add --na-value {code:.10g}.")
    if given is None:
        return Notation(scales, guessed)
    codes = np.outer(stated, np.ones(len(names)))
    if classes:
        codes[codes[:, -1] == 0, -1] = np.nan
    return Notation(scales, codes, given)
