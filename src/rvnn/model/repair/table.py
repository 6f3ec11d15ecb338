"""Repair of rows by a committee of experts: Gaussians and mixtures, on the plain scale and on a warped one.

The Gaussian of the last form proposes the flags. A flag stands only if the whole committee finds the value unlikely.
Each column's fills weigh the experts as cells hidden on purpose did.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from rvnn.model.arrays import Array, copied, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.censoring import Bounds, truncated_mean
from rvnn.model.repair.imputers import Imputers, Predictions, of_columns
from rvnn.model.repair.marginals import Scaling, Support
from rvnn.model.repair.outliers import (
    FARTHEST_TRUSTED,
    ResidualModel,
    Screening,
    log_outlier_density,
    log_threshold,
    screen_cells,
)


@dataclass(frozen=True)
class TableRepair:
    scaling: Scaling
    support: Support
    scales: list[Imputers]  # the plain one, then a warped one if any column is skewed
    residuals: ResidualModel  # on the last form's scale
    weights: Array  # (n_features, n_experts): each expert's share in a column's fills
    calibration: Array  # (n_features,): the fills' real error over the one that the experts expect
    draw_weights: Array  # (n_experts,): how often each one is drawn from
    corroborates: bool = True  # whether far cells of one row count as evidence on each other
    uses_limits: bool = True  # Otherwise a censored cell is taken for its stand-in, such as half of its limit.

    @property
    def gaussian(self) -> Gaussian:
        """Of the scores."""
        return self.scales[0].gaussian

    @cached_property
    def _gaussians_alone(self) -> "TableRepair":
        """Each form's Gaussian takes its mixtures' weights."""
        first = self.weights[:, : self.scales[0].n_imputers].sum(1)
        weights = namespace(first).stack([first, 1 - first][: len(self.scales)], axis=1)
        return replace(self, scales=[replace(imputers, mixtures=None) for imputers in self.scales], weights=weights)

    def screening(self, z: Array) -> Screening:
        """On the last form's scale."""
        imputers = self.scales[-1]
        scaling = imputers.warp.scaling if imputers.warp else self.scaling
        return screen_cells(
            imputers.transform(z), imputers.gaussian, self.residuals, scaling, corroborate=self.corroborates
        )

    def predictions(self, z: Array, hidden: Array, given: Conditional | None = None) -> list[Predictions]:
        return [imputers.predict(z, hidden, given if imputers is self.scales[-1] else None) for imputers in self.scales]

    def log_densities(self, found: list[Predictions], z: Array, columns: Array) -> Array:
        """Of the hidden cells' scores z, (n_cells,), under each expert."""
        parts = [
            imputers.log_density(each, z[:, None], columns) for imputers, each in zip(self.scales, found, strict=True)
        ]
        return namespace(z).concat(parts, axis=1)

    def _confirmed(self, z: Array, screening: Screening) -> Array:
        """The verdict's flags, less those on values that the committee expects."""
        xp, imputers, flagged = namespace(z), self.scales[-1], copied(screening.flagged)
        if self.weights.shape[1] == 1:
            return flagged
        # A row with a value that its column cannot hold is damaged, and would make any other value look likely.
        low, high = self.support.z_range(self.scaling)
        wild = (flagged & ((abs(imputers.transform(z)) > FARTHEST_TRUSTED) | (z < low) | (z > high))).any(1)
        rows = xp.nonzero(flagged.any(1) & ~wild)[0]
        if not len(rows):
            return flagged
        z, mean, proposed = z[rows], screening.mean[rows], flagged[rows]
        hidden, transformed = proposed | (z != z), imputers.transform(z)
        columns = xp.nonzero(hidden)[1]
        found = self.predictions(z, hidden, Conditional(mean, screening.deviation[rows] ** 2))
        votes = (self.weights[columns] + self.draw_weights) / 2
        healthy = xp.log((xp.exp(self.log_densities(found, z[hidden], columns)) * votes).sum(1))
        broken = log_outlier_density((transformed - mean)[hidden])
        if imputers.warp:
            broken = broken + xp.log(of_columns(imputers.warp, columns).slope(z[hidden][:, None]))[:, 0]
        proposed[hidden] &= ~(broken - healthy < log_threshold(transformed, self.residuals)[hidden])
        flagged[rows] = proposed
        return flagged

    def pooled(self, found: list[Predictions], columns: Array) -> Conditional:
        """The committee's mean and variance of each hidden cell, both (n_cells,), in scores."""
        xp, weights, (low, high) = namespace(columns), self.weights[columns], self.support.z_range(self.scaling)
        means = xp.concat([each.mean for each in found], axis=1).clip(low[columns][:, None], high[columns][:, None])
        variances = [imputers.variance(each, columns) for imputers, each in zip(self.scales, found, strict=True)]
        mean = (means * weights).sum(1)
        variance = ((xp.concat(variances, axis=1) + (means - mean[:, None]) ** 2) * weights).sum(1)
        return Conditional(mean, variance * self.calibration[columns] ** 2)

    def _fill(self, z: Array, hidden: Array, screening: Screening, bounds: Bounds | None) -> Imputation:
        """Censored cells come first, so that the rest are filled in their light."""
        xp, imputers = namespace(z), self.scales[-1]
        given = Conditional(screening.mean, screening.deviation**2)
        if (hidden != (screening.flagged | (z != z))).any():
            given = imputers.gaussian.condition(imputers.transform(z), hidden, every_cell=False)
            given = Conditional(given.mean, given.variance * screening.stretch**2)
        values, deviation = copied(z), xp.zeros_like(z)
        if bounds:
            cells, inside = bounds.cells, truncated_mean(imputers, given, bounds)
            values[cells], deviation[cells] = inside.mean[cells], inside.variance[cells] ** 0.5
            hidden = hidden & ~cells
            given = imputers.gaussian.condition(imputers.transform(values), hidden, every_cell=False)
            given = Conditional(given.mean, given.variance * screening.stretch**2)
        if self.weights.shape[1] == 1:
            found = Conditional(given.mean.clip(*self.support.z_range(self.scaling))[hidden], given.variance[hidden])
        else:
            found = self.pooled(self.predictions(values, hidden, given), xp.nonzero(hidden)[1])
        values[hidden], deviation[hidden] = found.mean, found.variance**0.5
        return Imputation(values, deviation)

    def repair(self, z: Array, bounds: Bounds | None = None) -> Repaired:
        screening = self.screening(z)
        residual = (self.scales[-1].transform(z) - screening.mean) / screening.deviation
        flagged = self._confirmed(z, screening)

        def fill(hidden: Array) -> Imputation:
            """Training's many damaged copies hide more cells, and are filled without the costly mixtures."""
            repair = self._gaussians_alone if (hidden & ~flagged & (z == z)).any() else self
            return repair._fill(z, hidden, screening, bounds)

        return Repaired(z, flagged, residual, fill)
