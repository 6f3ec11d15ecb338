"""Find a target's floor and ceiling. A target that merely stayed within some range in training has neither."""

import math

import numpy as np
from scipy.stats import skew

from rvnn.data.rarity import FEWEST_MEMBERS

PILE_FRACTION, LARGE_PILE = 0.02, 0.2  # of the rows: the least in a pile, and so many that they are one in any case
PILE_ERRORS = 3.0  # An end must hold more rows than the stretch beside it, by this many standard errors.
END_WIDTH = 0.05  # of the range
LEAST_SKEWNESS, SKEWNESS_ERRORS = 0.5, 2.0
NATURAL_CEILINGS = (0.0, 1.0, 100.0)  # of a loss, a fraction and a percentage


def _outnumbers(count: int, other: int, n_rows: int) -> bool:
    return count >= max(FEWEST_MEMBERS, PILE_FRACTION * n_rows) and count - other > PILE_ERRORS * math.sqrt(other)


def _piles_at_least(y: np.ndarray) -> bool:
    """Whether the least value itself is repeated, as a limit of detection or the zero of a count is."""
    counts = np.unique(y, return_counts=True)[1]
    return _outnumbers(counts[0], counts[1:3].max(), len(y)) or counts[0] >= max(FEWEST_MEMBERS, LARGE_PILE * len(y))


def _leans_on_least(y: np.ndarray) -> bool:
    """Whether the values crowd at their low end, or are skewed away from it."""
    fractions = (y / 2 - y.min() / 2) / (y.max() / 2 - y.min() / 2)  # Halves cannot overflow.
    first, second = np.histogram(fractions, [0, END_WIDTH, 2 * END_WIDTH])[0]
    least = max(LEAST_SKEWNESS, SKEWNESS_ERRORS * math.sqrt(6 / len(y)))
    return _outnumbers(first, second, len(y)) or bool(skew(fractions) > least)


def bounds(y: np.ndarray) -> tuple[float, float]:
    """Return the floor and the ceiling of one target's values. Each is infinite where there is none.

    A pile of equal values is the bound itself. Values that only lean on a bound do not show where it is, so it must be
    a natural one: zero below, or one of `NATURAL_CEILINGS` that lies within the values' range of their top.

    >>> bounds(np.arange(100.0) ** 3 + 7), bounds(np.arange(100.0).clip(max=80)), bounds(np.arange(100.0))
    ((0.0, inf), (-inf, 80.0), (-inf, inf))
    """
    low, high, floor, ceiling = float(y.min()), float(y.max()), -math.inf, math.inf
    if low == high:
        return floor, ceiling
    if _piles_at_least(y):
        floor = low
    elif low >= 0 and _leans_on_least(y):
        floor = 0.0
    if _piles_at_least(-y):
        ceiling = high
    elif _leans_on_least(-y):
        ceiling = min((each for each in NATURAL_CEILINGS if 0 <= each - high <= high - low), default=math.inf)
    return floor, ceiling
