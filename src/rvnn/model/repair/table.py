"""Repair of rows by a committee of experts: Gaussians and mixtures, on the plain scale and on a warped one.

The Gaussian of the last form proposes the flags. A flag stands only if the whole committee finds the value unlikely.
Each column's fills weigh the experts as cells hidden on purpose did.
"""

from dataclasses import dataclass, replace
from functools import cached_property

from rvnn.model.arrays import Array, copied, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair import Fill, Mended
from rvnn.model.repair.censoring import Bounds, truncated_mean
from rvnn.model.repair.imputers import Forecasts, Form, of_columns
from rvnn.model.repair.marginals import Scaling, Support
from rvnn.model.repair.outliers import FARTHEST_TRUSTED, ResidualModel, Verdict, judge, log_broken, log_threshold


@dataclass(frozen=True)
class CommitteeRepair:
    scaling: Scaling
    support: Support
    forms: list[Form]  # the plain one, then a warped one if any column is skewed
    residuals: ResidualModel  # on the last form's scale
    weights: Array  # (n_features, n_experts): each expert's share in a column's fills
    calibration: Array  # (n_features,): the fills' real error over the one that the experts expect
    draw_weights: Array  # (n_experts,): how often each one is drawn from

    @property
    def gaussian(self) -> Gaussian:
        """Of the scores."""
        return self.forms[0].gaussian

    @cached_property
    def _gaussians_alone(self) -> "CommitteeRepair":
        """Each form's Gaussian takes its mixtures' weights."""
        first = self.weights[:, : self.forms[0].n_experts].sum(1)
        weights = namespace(first).stack([first, 1 - first][: len(self.forms)], axis=1)
        return replace(self, forms=[replace(form, mixtures=None) for form in self.forms], weights=weights)

    def verdict(self, z: Array) -> Verdict:
        """On the last form's scale."""
        form = self.forms[-1]
        scaling = form.warp.scaling if form.warp else self.scaling
        return judge(form.own(z), form.gaussian, self.residuals, scaling, corroborate=True)

    def forecasts(self, z: Array, hidden: Array, given: Conditional | None = None) -> list[Forecasts]:
        return [form.forecast(z, hidden, given if form is self.forms[-1] else None) for form in self.forms]

    def log_densities(self, found: list[Forecasts], z: Array, columns: Array) -> Array:
        """Of the hidden cells' scores z, (n_cells,), under each expert."""
        parts = [form.log_density(each, z[:, None], columns) for form, each in zip(self.forms, found, strict=True)]
        return namespace(z).concat(parts, axis=1)

    def _upheld(self, z: Array, verdict: Verdict) -> Array:
        """The verdict's flags, less those on values that the committee expects."""
        xp, form, flagged = namespace(z), self.forms[-1], copied(verdict.flagged)
        if self.weights.shape[1] == 1:
            return flagged
        # A row with a value that its column cannot hold is damaged, and would make any other value look likely.
        low, high = self.support.scores(self.scaling)
        wild = (flagged & ((abs(form.own(z)) > FARTHEST_TRUSTED) | (z < low) | (z > high))).any(1)
        rows = xp.nonzero(flagged.any(1) & ~wild)[0]
        if not len(rows):
            return flagged
        z, mean, proposed = z[rows], verdict.mean[rows], flagged[rows]
        hidden, own = proposed | (z != z), form.own(z)
        columns = xp.nonzero(hidden)[1]
        found = self.forecasts(z, hidden, Conditional(mean, verdict.deviation[rows] ** 2))
        votes = (self.weights[columns] + self.draw_weights) / 2
        healthy = xp.log((xp.exp(self.log_densities(found, z[hidden], columns)) * votes).sum(1))
        broken = log_broken((own - mean)[hidden])
        if form.warp:
            broken = broken + xp.log(of_columns(form.warp, columns).slope(z[hidden][:, None]))[:, 0]
        proposed[hidden] &= ~(broken - healthy < log_threshold(own, self.residuals)[hidden])
        flagged[rows] = proposed
        return flagged

    def pooled(self, found: list[Forecasts], columns: Array) -> Conditional:
        """The committee's mean and variance of each hidden cell, both (n_cells,), in scores."""
        xp, weights, (low, high) = namespace(columns), self.weights[columns], self.support.scores(self.scaling)
        means = xp.concat([each.mean for each in found], axis=1).clip(low[columns][:, None], high[columns][:, None])
        variances = [form.variance(each, columns) for form, each in zip(self.forms, found, strict=True)]
        mean = (means * weights).sum(1)
        variance = ((xp.concat(variances, axis=1) + (means - mean[:, None]) ** 2) * weights).sum(1)
        return Conditional(mean, variance * self.calibration[columns] ** 2)

    def _fill(self, z: Array, hidden: Array, verdict: Verdict, bounds: Bounds | None) -> Fill:
        """Censored cells come first, so that the rest are filled in their light."""
        xp, form = namespace(z), self.forms[-1]
        given = Conditional(verdict.mean, verdict.deviation**2)
        if (hidden != (verdict.flagged | (z != z))).any():
            given = form.gaussian.condition(form.own(z), hidden, every_cell=False)
            given = Conditional(given.mean, given.variance * verdict.stretch**2)
        values, deviation = copied(z), xp.zeros_like(z)
        if bounds:
            cells, inside = bounds.cells, truncated_mean(form, given, bounds)
            values[cells], deviation[cells] = inside.mean[cells], inside.variance[cells] ** 0.5
            hidden = hidden & ~cells
            given = form.gaussian.condition(form.own(values), hidden, every_cell=False)
            given = Conditional(given.mean, given.variance * verdict.stretch**2)
        if self.weights.shape[1] == 1:
            found = Conditional(given.mean.clip(*self.support.scores(self.scaling))[hidden], given.variance[hidden])
        else:
            found = self.pooled(self.forecasts(values, hidden, given), xp.nonzero(hidden)[1])
        values[hidden], deviation[hidden] = found.mean, found.variance**0.5
        return Fill(values, deviation)

    def mend(self, z: Array, bounds: Bounds | None = None) -> Mended:
        verdict = self.verdict(z)
        residual = (self.forms[-1].own(z) - verdict.mean) / verdict.deviation
        flagged = self._upheld(z, verdict)

        def fill(hidden: Array) -> Fill:
            """Training's many damaged copies hide more cells, and are filled without the costly mixtures."""
            repair = self._gaussians_alone if (hidden & ~flagged & (z == z)).any() else self
            return repair._fill(z, hidden, verdict, bounds)

        return Mended(z, flagged, residual, fill)
