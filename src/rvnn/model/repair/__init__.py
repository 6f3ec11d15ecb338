"""What every repair stage gives: the data's scores, with each cell's flag, fill and doubt."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.repair.marginals import LARGEST_Z, Scaling
from rvnn.model.repair.spectra import Spectra, spectra_of


@dataclass(frozen=True)
class Imputation:
    """Both have the data's shape, and are in scores."""

    values: Array  # each trusted cell as it is, and each other one's fill
    deviation: Array  # the standard deviation of a fill; 0 in a trusted cell


@dataclass(frozen=True)
class Repaired:
    """What front ends see. Arrays have the data's shape."""

    measured: Array  # scores; NaN where missing
    flagged: Array  # observed, but an outlier
    residual: Array  # from what the rest predict for the cell, in standard deviations
    filler: Callable[[Array], Imputation]  # fills any cells that include the untrusted ones

    @cached_property
    def untrusted(self) -> Array:
        return self.flagged | (self.measured != self.measured)

    @cached_property
    def trusted(self) -> Array:
        """The scores, with NaN in every untrusted cell."""
        return namespace(self.measured).where(self.flagged, math.nan, self.measured)

    @cached_property
    def imputation(self) -> Imputation:
        """Computed when first asked for: some front ends need only the flags."""
        return self.filler(self.untrusted)

    @cached_property
    def spectra(self) -> Spectra:
        """Of recordings. Several front ends share it."""
        return spectra_of(self.trusted)

    def losing(self, lost: Array) -> "Repaired":
        """As if these cells were missing too."""
        measured = namespace(lost).where(lost, math.nan, self.measured)
        return Repaired(measured, self.flagged & ~lost, self.residual, self.filler)


class Repair(Protocol):
    @property
    def scaling(self) -> Scaling: ...

    def repair(self, z: Array) -> Repaired:
        """From the scores of a table, (n_rows, n_features), or of recordings, (n_cases, n_channels, n_times)."""


@dataclass(frozen=True)
class ZeroFill:
    """As published: every finite cell is trusted, and the gaps get the column's centre."""

    scaling: Scaling

    def repair(self, z: Array) -> Repaired:
        xp = namespace(z)
        z = xp.where(abs(z) < LARGEST_Z, z, math.nan)
        nothing = xp.zeros_like(z)
        return Repaired(z, nothing > 0, nothing, lambda hidden: Imputation(xp.where(hidden, 0.0, z), like(z, hidden)))
