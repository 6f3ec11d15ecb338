"""Repair a table's rows by stacked imputers: Gaussians and mixtures, on the plain scale and on a warped one.

The Gaussian of the last scale proposes the flags. A flag stands only if the whole stack finds the value unlikely.
A cell's imputation is the imputers' weighted mean, with the weights that cells hidden on purpose gave its column.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import Array, copied, namespace, to_numpy
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.censoring import Bounds, bounds_of, ranges, truncated_mean
from rvnn.model.repair.draws import draw_censored, draw_from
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
class _Details:
    screening: Screening
    bounds: Bounds | None


@dataclass(frozen=True)
class TableRepair:
    """The `Repair` of independent rows."""

    scaling: Scaling
    support: Support
    scales: list[Imputers]  # those of the z-scores, then those of the warped ones if any column is skewed
    residual_model: ResidualModel  # on the last scale
    weights: Array  # (n_features, n_imputers): each imputer's weight in a column's imputations
    calibration: Array  # (n_features,): the imputations' real error over the one that the imputers expect
    draw_weights: Array  # (n_imputers,): how often each one is drawn from
    corroborates: bool = True  # whether the far cells of one row count as evidence on each other
    uses_limits: bool = True  # Otherwise a censored cell is taken for its stand-in, such as half of its limit.

    @property
    def gaussian(self) -> Gaussian:
        return self.scales[0].gaussian

    @cached_property
    def _gaussians_alone(self) -> "TableRepair":
        """The same repair without its mixtures. Each scale's Gaussian takes their weights."""
        first = self.weights[:, : self.scales[0].n_imputers].sum(1)
        weights = namespace(first).stack([first, 1 - first][: len(self.scales)], axis=1)
        return replace(self, scales=[replace(each, mixtures=None) for each in self.scales], weights=weights)

    def _screen(self, z: Array) -> tuple[Screening, Array]:
        """Screen the cells under the last scale's Gaussian. Also returns their standardised residuals there."""
        last = self.scales[-1]
        transformed, scaling = last.transform(z), last.warp.scaling if last.warp else self.scaling
        found = screen_cells(transformed, last.gaussian, self.residual_model, scaling, corroborate=self.corroborates)
        return found, (transformed - found.mean) / found.deviation

    def predictions(self, z: Array, hidden: Array, given: Conditional) -> list[Predictions]:
        """Return each scale's predictions of the hidden cells. `given` is that of the last scale's Gaussian."""
        return [each.predict(z, hidden, given if each is self.scales[-1] else None) for each in self.scales]

    def log_densities(self, found: list[Predictions], z: Array, columns: Array) -> Array:
        """Return each imputer's log density of the hidden cells' z-scores, (n_cells,): (n_cells, n_imputers)."""
        parts = [scale.log_density(each, z[:, None], columns) for scale, each in zip(self.scales, found, strict=True)]
        return namespace(z).concat(parts, axis=1)

    def pooled(self, found: list[Predictions], columns: Array) -> Conditional:
        """Return the mean and variance of each hidden cell under the weighted mixture of the imputers: (n_cells,).

        The variance is the imputers' own plus that between their means, times the column's calibration squared.
        """
        xp, weights, (low, high) = namespace(columns), self.weights[columns], self.support.z_range(self.scaling)
        means = xp.concat([each.mean for each in found], axis=1).clip(low[columns][:, None], high[columns][:, None])
        variances = [scale.variance(each, columns) for scale, each in zip(self.scales, found, strict=True)]
        mean = (means * weights).sum(1)
        variance = ((xp.concat(variances, axis=1) + (means - mean[:, None]) ** 2) * weights).sum(1)
        return Conditional(mean, variance * self.calibration[columns] ** 2)

    def _confirmed(self, z: Array, screening: Screening) -> Array:
        """Return the screening's flags, less those on values that the stack of imputers expects.

        The test is the screening's own likelihood ratio, with the stack's density in place of the Gaussian's.
        """
        xp, last, flagged = namespace(z), self.scales[-1], copied(screening.flagged)
        if self.weights.shape[1] == 1:
            return flagged
        # A row with a value that its column cannot hold is damaged, and would make any other value look likely.
        low, high = self.support.z_range(self.scaling)
        wild = (flagged & ((abs(last.transform(z)) > FARTHEST_TRUSTED) | (z < low) | (z > high))).any(1)
        rows = xp.nonzero(flagged.any(1) & ~wild)[0]
        if not len(rows):
            return flagged
        z, mean, proposed = z[rows], screening.mean[rows], flagged[rows]
        hidden, transformed = proposed | (z != z), last.transform(z)
        columns = xp.nonzero(hidden)[1]
        found = self.predictions(z, hidden, Conditional(mean, screening.deviation[rows] ** 2))
        weights = (self.weights[columns] + self.draw_weights) / 2
        inlier = xp.log((xp.exp(self.log_densities(found, z[hidden], columns)) * weights).sum(1))
        outlier = log_outlier_density((transformed - mean)[hidden])
        if last.warp:
            outlier = outlier + xp.log(of_columns(last.warp, columns).slope(z[hidden][:, None]))[:, 0]
        proposed[hidden] &= ~(outlier - inlier < log_threshold(transformed, self.residual_model)[hidden])
        flagged[rows] = proposed
        return flagged

    def repair(self, z: Array, X: Observations) -> Repaired:
        bounds = bounds_of(X, self.support.measured, self.scaling) if self.uses_limits and X.any_censored else None
        if bounds:
            z = namespace(z).where(bounds.cells, np.nan, z)
        screening, residual = self._screen(z)
        return Repaired(self, z, self._confirmed(z, screening), residual, _Details(screening, bounds))

    def impute(self, rows: Repaired) -> Imputation:
        """Impute the censored cells first, by their truncated means, and then the others in their light.

        Training's many copies with simulated damage are imputed without the costly mixtures.
        """
        stack = self._gaussians_alone if rows.simulated else self
        screening, bounds = rows.details.screening, rows.details.bounds
        xp, last, hidden = namespace(rows.measured), self.scales[-1], rows.untrusted
        values, deviation = copied(rows.measured), xp.zeros_like(rows.measured)

        def condition(hidden: Array) -> Conditional:
            given = last.gaussian.condition(last.transform(values), hidden, every_cell=False)
            return Conditional(given.mean, given.variance * screening.inflation**2)

        as_screened = not rows.simulated and (rows.flagged == screening.flagged).all()
        given = Conditional(screening.mean, screening.deviation**2) if as_screened else condition(hidden)
        if bounds:
            cells, inside = bounds.cells, truncated_mean(last, given, bounds)
            values[cells], deviation[cells] = inside.mean[cells], inside.variance[cells] ** 0.5
            hidden = hidden & ~cells
            given = condition(hidden)
        if stack.weights.shape[1] == 1:
            found = Conditional(given.mean.clip(*self.support.z_range(self.scaling))[hidden], given.variance[hidden])
        else:
            found = stack.pooled(stack.predictions(values, hidden, given), xp.nonzero(hidden)[1])
        values[hidden], deviation[hidden] = found.mean, found.variance**0.5
        return Imputation(values, deviation)

    def draw(self, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        """Draw a row's censored cells, and then all its other untrusted cells jointly from one imputer."""
        z, hidden, inflation = rows.trusted, rows.untrusted, rows.details.screening.inflation
        if bounds := rows.details.bounds:
            z, hidden = draw_censored(self.scales[-1], z, hidden, bounds, rng), hidden & ~bounds.cells
        imputers = [(scale, index) for scale in self.scales for index in range(scale.n_imputers)]
        chosen, draws = rng.choice(len(imputers), len(z), p=self.draw_weights), z.copy()
        for number in np.unique(chosen):
            (scale, index), own = imputers[number], chosen == number
            draws[own] = draw_from(scale, index, z[own], hidden[own], inflation[own], rng)
        return draws

    def nearest_allowed(self, values: np.ndarray, X: Observations) -> np.ndarray:
        """Keep each value within its column's support, or within its own bounds if its cell is censored."""
        support = to_numpy(self.support)
        if not (self.uses_limits and X.any_censored):
            return support.nearest(values)
        return np.where(X.censored, values.clip(*ranges(X, support.measured)), support.nearest(values))

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return self._screen(z)[1]

    def conditional(self, z: np.ndarray) -> Conditional:
        found = self.repair(z, Observations(z)).imputation
        return Conditional(found.values, found.deviation**2)
