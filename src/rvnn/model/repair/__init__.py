"""What every repair stage does: flag outlying cells, and impute them and the missing ones.

A repair works on z-scores, which its `scaling` makes from the data's own units. They are (n_rows, n_features) for a
table, and (n_cases, n_channels, n_times) for recordings.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import Array, copied, like, namespace, zero_for_nan
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.marginals import LARGEST_Z, Scaling
from rvnn.model.repair.spectra import Spectra, spectra_of

SETTLED = 0.1  # A probability of damage this near to 0 or 1 counts as that. A trace of a spike would upset close fits.


@dataclass(frozen=True)
class Imputation:
    """Both arrays have the data's shape, and are in z-scores."""

    values: Array  # each trusted cell as it is, and each other one's posterior mean
    deviation: Array  # the posterior standard deviation; 0 in a trusted cell


@dataclass(frozen=True)
class Suspicion:
    """What a repair with a model of damage thinks of each measured cell. Both arrays have the data's shape."""

    probability: Array  # that the cell is damaged; 0 where it is missing
    predicted: Array  # its z-score by the rest of its row


@dataclass(frozen=True)
class Repaired:
    """Some rows or cases, and what a repair found in them. The arrays have the data's shape."""

    stage: "Repair"
    measured: Array  # z-scores; NaN where missing
    flagged: Array  # observed, but an outlier
    residual: Array  # from what the rest predict for the cell, in standard deviations
    details: Any = None  # whatever the stage keeps for its own `impute` and `draw`
    suspicion: Suspicion | None = None
    simulated: bool = False  # whether `losing` has hidden more cells, as training does

    @cached_property
    def untrusted(self) -> Array:
        """Which cells are flagged or missing."""
        return self.flagged | (self.measured != self.measured)

    @cached_property
    def trusted(self) -> Array:
        """The z-scores, with NaN in every untrusted cell."""
        return namespace(self.measured).where(self.flagged, math.nan, self.measured)

    @cached_property
    def imputation(self) -> Imputation:
        """It is computed when first asked for, since some front ends need only the flags."""
        return self.stage.impute(self)

    @cached_property
    def spectra(self) -> Spectra:
        """The cosine transform of recordings, which several front ends share."""
        return spectra_of(self.trusted)

    @property
    def probability(self) -> Array:
        """Each cell's probability of being damaged. Without a model of damage, that is its flag."""
        return self.suspicion.probability if self.suspicion else like(self.measured, self.flagged)

    def averaged(self, function: Callable[[Array], Array]) -> Imputation:
        """Return the posterior mean and deviation of a function of the cells, which gives a new array, cell by cell.

        A measured cell counts as its imputation with its probability of being damaged, and as itself otherwise. The
        deviation includes the distance between those two.
        """
        xp, imputed, suspicion = namespace(self.measured), self.imputation, self.suspicion
        values = function(imputed.values)
        if not suspicion:
            return Imputation(values, imputed.deviation)
        unsettled = (abs(suspicion.probability - 0.5) < 0.5 - SETTLED) & (self.measured == self.measured)
        if not (rows := unsettled.any(1)).any():
            return Imputation(values, imputed.deviation)
        weight = (suspicion.probability[unsettled] - SETTLED) / (1 - 2 * SETTLED)
        if_damaged = function(xp.where(self.untrusted[rows], imputed.values[rows], suspicion.predicted[rows]))
        if_damaged, deviation = if_damaged[unsettled[rows]], copied(imputed.deviation)
        gap = function(self.measured[rows])[unsettled[rows]] - if_damaged
        values[unsettled] = if_damaged + (1 - weight) * gap
        deviation[unsettled] = (weight * deviation[unsettled] ** 2 + weight * (1 - weight) * gap**2) ** 0.5
        return Imputation(values, deviation)

    def losing(self, lost: Array) -> "Repaired":
        """Return the same rows as if these cells were missing too. The other cells keep their flags."""
        measured = namespace(lost).where(lost, math.nan, self.measured)
        return replace(self, measured=measured, flagged=self.flagged & ~lost, simulated=True)


class Repair(Protocol):
    """All that the rest of rvnn asks of a repair."""

    @property
    def scaling(self) -> Scaling:
        """The map from the data's units to z-scores."""

    @property
    def gaussian(self) -> Gaussian | None:
        """The mean and covariance of the z-scores of a row or an instant. None means that nothing is repaired."""

    def repair(self, z: Array, X: Observations) -> Repaired:
        """Flag the outliers among the z-scores of X. A censored cell holds its stand-in; X has its bounds."""

    def impute(self, rows: Repaired) -> Imputation:
        """Return the posterior mean and standard deviation of each untrusted cell."""

    def draw(self, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        """Return the z-scores, with the untrusted cells drawn from their posterior. This runs on the CPU."""

    def nearest_allowed(self, values: np.ndarray, X: Observations) -> np.ndarray:
        """Move imputed or drawn values, in the data's units, to the nearest that their cells of X can hold."""

    def residuals(self, z: np.ndarray) -> np.ndarray:
        """Return each cell's standardised residual against the rest of its row or instant; NaN where it is missing.

        z and the result are (n_rows, n_features), for recordings too. The checks of sensors' health rest on this.
        """

    def conditional(self, z: np.ndarray) -> Conditional:
        """Return the distribution of each missing cell of z, (n_rows, n_features), given its row or instant."""


def independent_draws(rows: Repaired, rng: np.random.Generator) -> np.ndarray:
    """Draw each untrusted cell on its own, from a Gaussian with its imputation's mean and standard deviation."""
    return rows.imputation.values + rows.imputation.deviation * rng.normal(size=rows.measured.shape)


@dataclass(frozen=True)
class ZeroFill:
    """No repair, as published: every finite cell is trusted, and a missing one gets its column's centre."""

    scaling: Scaling
    gaussian = None

    def repair(self, z: Array, X: Observations) -> Repaired:
        xp = namespace(z)
        nothing = xp.zeros_like(z)
        return Repaired(self, xp.where(abs(z) < LARGEST_Z, z, math.nan), nothing > 0, nothing)

    def impute(self, rows: Repaired) -> Imputation:
        return Imputation(zero_for_nan(rows.measured), like(rows.measured, rows.untrusted))

    def draw(self, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        return independent_draws(rows, rng)

    def nearest_allowed(self, values: np.ndarray, X: Observations) -> np.ndarray:
        return values

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return 0 * z

    def conditional(self, z: np.ndarray) -> Conditional:
        return Conditional(np.zeros_like(z), np.ones_like(z))
