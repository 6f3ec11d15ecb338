"""Cells known only to lie beyond a detection limit.

Such a cell is a NaN that carries its limit in the bits that a NaN leaves free, as R's NA and Stata's kinds of missing
carry their tags. So it travels in any float64 array, and whatever does not look for the tag takes it for missing.
"""

from dataclasses import dataclass

import numpy as np

BOUND_MARGIN = 1e-3  # Where a number must stand in for ">100", it is this share above 100.

_QUIET_NAN = np.uint64(0x7FF8 << 48)
_BELOW, _ABOVE = np.uint64(2 << 49), np.uint64(3 << 49)
_DROPPED = np.uint64(15)  # bits of the limit, which leaves it eleven digits
_LIMIT = np.uint64(2**49 - 1)


@dataclass(frozen=True)
class Limits:
    """Both have the data's shape."""

    side: np.ndarray  # -1 for a cell below its limit, 1 above it, and 0 for any other cell
    limit: np.ndarray  # NaN where none was given, as in "n.d."


def censored(limit: np.ndarray, side: np.ndarray | int) -> np.ndarray:
    """Tagged NaNs.

    >>> limits_of(censored(np.array([0.5]), -1))
    Limits(side=array([-1]), limit=array([0.5]))
    """
    bits = np.ascontiguousarray(limit, np.float64).view(np.uint64) >> _DROPPED
    return (_QUIET_NAN | np.where(np.less(side, 0), _BELOW, _ABOVE) | bits).view(np.float64)


def limits_of(X: np.ndarray) -> Limits | None:
    """None if no cell is censored."""
    if X.dtype != np.float64:
        return None
    bits = X.view(np.uint64)
    tagged = bits & (_QUIET_NAN | _BELOW) == _QUIET_NAN | _BELOW
    if not tagged.any():
        return None
    side = np.where(bits & _ABOVE == _ABOVE, 1, -1) * tagged
    limit = np.full(X.shape, np.nan)
    distinct, places = np.unique(((bits[tagged] & _LIMIT) << _DROPPED).view(np.float64), return_inverse=True)
    limit[tagged] = np.array([float(f"{each:.10g}") for each in distinct])[places]
    return Limits(side, limit)


def substituted(X: np.ndarray) -> np.ndarray:
    """For what cannot use a bound: half of a positive limit, or else just past the limit. "n.d." stays missing."""
    if (limits := limits_of(X)) is None:
        return X
    side, limit = limits.side, limits.limit
    past = limit + side * BOUND_MARGIN * np.where(limit == 0, 1, np.abs(limit))
    return np.where(side == 0, X, np.where((side < 0) & (limit > 0), limit / 2, past))
