"""What every repair stage gives: the data's scores, with each cell's flag, fill and doubt."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Protocol

import numpy as np

from rvnn.model.arrays import Array, like, namespace, row_chunks, to_numpy, zero_for_nan
from rvnn.model.marginals import LARGEST_SCORE, Scaling, scores_of, values_of


@dataclass(frozen=True)
class Fill:
    """Both have the data's shape, and are in scores."""

    values: Array  # each trusted cell as it is, and each other one's fill
    deviation: Array  # the standard deviation of a fill; 0 in a trusted cell


@dataclass(frozen=True)
class Mended:
    """What front ends see. Arrays have the data's shape."""

    measured: Array  # scores; NaN where missing
    flagged: Array  # observed, but an outlier
    residual: Array  # from what the rest predict for the cell, in standard deviations
    filler: Callable[[Array], Fill]  # fills any cells that include the untrusted ones

    @cached_property
    def untrusted(self) -> Array:
        return self.flagged | (self.measured != self.measured)

    @cached_property
    def trusted(self) -> Array:
        """The scores, with NaN in every untrusted cell."""
        return namespace(self.measured).where(self.flagged, math.nan, self.measured)

    @cached_property
    def fill(self) -> Fill:
        """Computed when first asked for: some front ends need only the flags."""
        return self.filler(self.untrusted)

    def losing(self, lost: Array) -> "Mended":
        """As if these cells were missing too."""
        measured = namespace(lost).where(lost, math.nan, self.measured)
        return Mended(measured, self.flagged & ~lost, self.residual, self.filler)


class Repair(Protocol):
    @property
    def scaling(self) -> Scaling: ...

    def mend(self, z: Array) -> Mended:
        """From the scores of a table, (n_rows, n_features), or of recordings, (n_cases, n_channels, n_times)."""


@dataclass(frozen=True)
class ZeroFill:
    """As published: every finite cell is trusted, and the gaps get the column's centre."""

    scaling: Scaling

    def mend(self, z: Array) -> Mended:
        xp = namespace(z)
        z = xp.where(abs(z) < LARGEST_SCORE, z, math.nan)
        nothing = xp.zeros_like(z)
        return Mended(z, nothing > 0, nothing, lambda hidden: Fill(xp.where(hidden, 0.0, z), like(z, hidden)))


@dataclass(frozen=True)
class Inspection:
    """What repair makes of each cell. All have the data's shape."""

    flagged: np.ndarray  # observed, but an outlier
    replaced: np.ndarray  # flagged or missing
    filled: np.ndarray  # in the data's units
    uncertainty: np.ndarray  # standard deviation of a replaced cell, in those units; 0 elsewhere
    outlyingness: np.ndarray  # absolute residual, in standard deviations; 0 where missing


def mend_values(repair: Repair, X: np.ndarray) -> Mended:
    """Mend rows in their own units, in float64, on the device that holds the repair."""
    return repair.mend(scores_of(repair.scaling, like(repair.scaling.centre, X)))


def inspections(repair: Repair, X: np.ndarray) -> Iterator[tuple[slice, Inspection]]:
    """What repair finds in each chunk of X's rows."""
    for rows in row_chunks(X):
        with np.errstate(all="ignore"):
            mended = mend_values(repair, X[rows])
            filled = to_numpy(values_of(repair.scaling, mended.fill.values))
            uncertainty = (mended.fill.deviation.swapaxes(1, -1) * repair.scaling.spread).swapaxes(1, -1)
            replaced = to_numpy(mended.untrusted)
            found = Inspection(
                flagged=mended.flagged,
                replaced=replaced,
                filled=np.where(replaced, filled, X[rows]),
                uncertainty=uncertainty,
                outlyingness=zero_for_nan(abs(mended.residual)),
            )
        yield rows, to_numpy(found)


def inspect(repair: Repair, X: np.ndarray) -> Inspection:
    parts = [found for _, found in inspections(repair, X)]
    return Inspection(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Inspection)))
