"""Repair a table's rows by stacked imputers: Gaussians and mixtures, on the plain scale and on a warped one.

The Gaussian of the last scale predicts each cell from its row, and the model of damage judges the cell by that.
A cell's imputation is the imputers' weighted mean, with the weights that cells hidden on purpose gave its column.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import Array, copied, like, mapped, namespace, to_numpy
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair import Imputation, Repaired, Suspicion
from rvnn.model.repair.censoring import Bounds, bounds_of, ranges, truncated_mean
from rvnn.model.repair.damage import Detector, Screened
from rvnn.model.repair.damage.residuals import ResidualModel
from rvnn.model.repair.damage.search import Screening, Search
from rvnn.model.repair.draws.joint import draw_censored, draw_from
from rvnn.model.repair.imputers import Imputers, Predictions
from rvnn.model.repair.marginals import Scaling, Support


@dataclass(frozen=True)
class _Details:
    screening: Screening
    bounds: Bounds | None
    from_past: Imputation | None  # what a sequential model's earlier rows say; NaN where they say nothing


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
    damage: Detector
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

    @cached_property
    def z_range(self) -> tuple[Array, Array]:
        """The lowest and the highest z-score that each column can hold."""
        return self.support.z_range(self.scaling)

    @cached_property
    def search(self) -> Search:
        """The search for outliers, which runs on the last scale."""
        warp = self.scales[-1].warp
        return Search(self.residual_model, warp.scaling if warp else self.scaling)

    def screened(self, z: Array, screening: Screening | None = None) -> Screened:
        """Predict each cell from its row on the last scale, unless a `screening` has done so."""
        last, w = self.scales[-1], self.scales[-1].transform(z)
        screening = screening or self.damage.screen(self.search, w, last.gaussian)
        return Screened(z, w, screening, last.inverse(screening.mean))

    def predictions(self, z: Array, hidden: Array, given: Conditional, unrelated: Array) -> list[Predictions]:
        """Return each scale's predictions of the hidden cells. `given` is that of the last scale's Gaussian.

        An earlier scale's Gaussian is conditioned without the `unrelated` cells too.
        """
        earlier = [each.gaussian.condition(z, hidden | unrelated) for each in self.scales[:-1]]
        return [each.predict(z, hidden, own) for each, own in zip(self.scales, [*earlier, given], strict=True)]

    def log_densities(self, found: list[Predictions], z: Array, columns: Array) -> Array:
        """Return each imputer's log density of the hidden cells' z-scores, (n_cells,): (n_cells, n_imputers)."""
        parts = [scale.log_density(each, z[:, None], columns) for scale, each in zip(self.scales, found, strict=True)]
        return namespace(z).concat(parts, axis=1)

    def density(self, z: Array, hidden: Array, given: Conditional) -> Array:
        """Return the stack's density of the hidden cells' z-scores, (n_cells,). `given` is as in `predictions`."""
        xp, columns = namespace(z), namespace(z).nonzero(hidden)[1]
        logs = self.log_densities(self.predictions(z, hidden, given, hidden), z[hidden], columns)
        return (xp.exp(logs) * (self.weights[columns] + self.draw_weights) / 2).sum(1)

    def pooled(self, found: list[Predictions], columns: Array) -> Conditional:
        """Return the mean and variance of each hidden cell under the weighted mixture of the imputers: (n_cells,).

        The variance is the imputers' own plus that between their means, times the column's calibration squared.
        """
        xp, weights, (low, high) = namespace(columns), self.weights[columns], self.z_range
        means = xp.concat([each.mean for each in found], axis=1).clip(low[columns][:, None], high[columns][:, None])
        variances = [scale.variance(each, columns) for scale, each in zip(self.scales, found, strict=True)]
        mean = (means * weights).sum(1)
        variance = ((xp.concat(variances, axis=1) + (means - mean[:, None]) ** 2) * weights).sum(1)
        return Conditional(mean, variance * self.calibration[columns] ** 2)

    def repair(self, z: Array, X: Observations) -> Repaired:
        bounds = bounds_of(X, self.support.measured, self.scaling) if self.uses_limits and X.any_censored else None
        if bounds:
            z = namespace(z).where(bounds.cells, np.nan, z)
        screened = self.screened(z)
        screening, probability = screened.screening, self.damage.probability(self, screened)
        details = _Details(screening, bounds, self._from_past(X))
        return Repaired(
            self, z, probability > 0.5, screened.residual, details, Suspicion(probability, screened.predicted)
        )

    def _from_past(self, X: Observations) -> Imputation | None:
        if X.fill is None:
            return None
        centre, spread = self.scaling.centre, self.scaling.spread
        return Imputation(self.scaling.transform(like(centre, X.fill)), like(centre, X.fill_deviation) / spread)

    def screening(self, rows: Repaired) -> Screening:
        """Return what the rest of its row predicted for each cell, on the last scale."""
        return rows.details.screening

    def _impute_rows(self, z: Array, hidden: Array, details: _Details, *, simulated: bool) -> Imputation:
        """Impute the censored cells first, by their truncated means, and then the others in their light.

        The Gaussians do not see a believed cell that is unrelated to its row. The mixtures do, since they may know its
        kind. Training's many copies with `simulated` damage are imputed without the costly mixtures.
        """
        stack = self._gaussians_alone if simulated else self
        xp, last, screening = namespace(z), self.scales[-1], details.screening
        values, deviation, unrelated = copied(z), xp.zeros_like(z), self.damage.unrelated(screening)
        given = Conditional(copied(screening.mean), screening.deviation**2)

        def condition(rows: Array, hidden: Array) -> None:
            if rows.any():
                found = last.gaussian.condition(last.transform(values[rows]), (hidden | unrelated)[rows])
                given.mean[rows], given.variance[rows] = found.mean, found.variance * screening.inflation[rows] ** 2

        condition(((hidden | unrelated) != (screening.aside | (z != z))).any(1) | simulated, hidden)
        if bounds := details.bounds:
            cells, inside = bounds.cells, truncated_mean(last, given, bounds)
            values[cells], deviation[cells] = inside.mean[cells], inside.variance[cells] ** 0.5
            hidden = hidden & ~cells
            condition(cells.any(1), hidden)
        at = xp.nonzero(hidden)
        if stack.weights.shape[1] == 1:
            found = Conditional(given.mean.clip(*self.z_range)[at], given.variance[at])
        else:
            found = stack.pooled(stack.predictions(values, hidden, given, unrelated), at[1])
        values[at], deviation[at] = found.mean, found.variance**0.5
        return Imputation(values, deviation)

    def impute(self, rows: Repaired) -> Imputation:
        """Rows with no untrusted cell cost nothing. A sequential model's fills from the past come before the row's."""
        z, hidden, holed = rows.measured, rows.untrusted, rows.untrusted.any(1)
        if holed.all():
            found = self._impute_rows(z, hidden, rows.details, simulated=rows.simulated)
        else:
            found = Imputation(copied(z), namespace(z).zeros_like(z))
            if holed.any():
                details = mapped(rows.details, lambda each: each[holed])
                part = self._impute_rows(z[holed], hidden[holed], details, simulated=rows.simulated)
                found.values[holed], found.deviation[holed] = part.values, part.deviation
        if past := rows.details.from_past:
            known = hidden & (past.values == past.values)
            found.values[known], found.deviation[known] = past.values.clip(*self.z_range)[known], past.deviation[known]
        return found

    def draw(self, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        """Draw a row's censored cells, and then all its other untrusted cells jointly from one imputer."""
        z, hidden, inflation = rows.trusted, rows.untrusted, rows.details.screening.inflation
        if bounds := rows.details.bounds:
            z, hidden = draw_censored(self.scales[-1], z, hidden, bounds, rng), hidden & ~bounds.cells
        imputers = [(scale, index) for scale in self.scales for index in range(scale.n_imputers)]
        chosen, draws = rng.choice(len(imputers), len(z), p=self.draw_weights), z.copy()
        for number in np.unique(chosen):
            (scale, index), own = imputers[number], chosen == number
            unseen = hidden if index else hidden | self.damage.unrelated(rows.details.screening)
            draws[own] = draw_from(scale, index, z[own], unseen[own], inflation[own], rng)
        return np.where(hidden, draws, z)

    def nearest_allowed(self, values: np.ndarray, X: Observations) -> np.ndarray:
        """Keep each value within its column's support, or within its own bounds if its cell is censored."""
        support = to_numpy(self.support)
        if not (self.uses_limits and X.any_censored):
            return support.nearest(values)
        return np.where(X.censored, values.clip(*ranges(X, support.measured)), support.nearest(values))

    def residuals(self, z: np.ndarray) -> np.ndarray:
        return self.screened(z).residual

    def conditional(self, z: np.ndarray) -> Conditional:
        found = self.repair(z, Observations(z)).imputation
        return Conditional(found.values, found.deviation**2)
