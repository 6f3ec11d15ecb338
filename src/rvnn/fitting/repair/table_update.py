"""Move a table's repair towards new rows, as the online covariance of Cavallo, Sabbaqi and Isufi (2024) does."""

from dataclasses import replace

import numpy as np

from rvnn.data.observations import Observations
from rvnn.fitting.repair.residuals import LEAST_SIZE, LEAST_WIDTH
from rvnn.model.arrays import quantiles
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.repair.damage.residuals import ResidualModel
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.table import TableRepair

FARTHEST_END = 4.0  # standard deviations. A range grows to no value beyond, so a lone far row is not stored in it.


def _extremes(values: np.ndarray, z: np.ndarray, gaussian: Gaussian) -> np.ndarray:
    """Return each column's least and greatest value, among those whose z-scores are plausible under the Gaussian."""
    plausible = np.abs(z - gaussian.location) < FARTHEST_END * gaussian.variance**0.5
    return quantiles(np.where(plausible, values, np.nan).astype(float), 0, 1)


def _updated_residuals(old: ResidualModel, z: np.ndarray, gaussian: Gaussian, weight: float) -> ResidualModel:
    """Move the residuals' mean size towards that of the trusted cells z, and the t's width with it.

    The Gaussian has learned z already, as it would have learned most of z row by row. The usual range only grows.
    """
    hidden = np.isnan(z)
    given = gaussian.condition(z, hidden)
    excess = np.where(hidden, 0, np.abs(z - given.mean) / given.variance**0.5 - old.size)
    size = np.maximum(old.size + weight * excess.mean(0), LEAST_SIZE)
    low, high = _extremes(z, z, gaussian)
    return replace(
        old,
        size=size,
        width=np.maximum(old.width * size / old.size, np.minimum(old.width, LEAST_WIDTH)),
        deviation=old.deviation * size / old.size,
        low=np.fmin(old.low, low),
        high=np.fmax(old.high, high),
    )


def _faded_weights(repair: TableRepair, weight: float) -> np.ndarray:
    """Pass this fraction of the mixtures' weights to their scale's Gaussian, since only that follows the new rows."""
    weights, first = repair.weights * (1 - weight), 0
    for scale in repair.scales:
        weights[:, first] += weight * repair.weights[:, first : first + scale.n_imputers].sum(1)
        first += scale.n_imputers
    return weights


def update_table_repair(repair: TableRepair, X: Observations, weight: float) -> TableRepair:
    """Take one step of online EM, in which X's rows have this `weight` and its flagged cells count as missing.

    Censored cells are drawn, as in stochastic EM. Taken for missing, they would bias their columns' means.
    """
    rows = repair_observations(repair, X)
    z = (
        np.where(X.censored, repair.draw(rows, np.random.default_rng(0)), rows.measured)
        if X.any_censored
        else rows.measured
    )
    hidden = rows.flagged | np.isnan(z)
    scales = [
        replace(each, gaussian=each.gaussian.mixed_with(each.transform(z), hidden, weight)) for each in repair.scales
    ]
    trusted, last = np.where(hidden, np.nan, z), scales[-1]
    residual_model = _updated_residuals(repair.residual_model, last.transform(trusted), last.gaussian, weight)
    low, high = _extremes(X.values, trusted, scales[0].gaussian)
    support = replace(repair.support, low=np.fmin(repair.support.low, low), high=np.fmax(repair.support.high, high))
    weights = _faded_weights(repair, weight)
    return replace(repair, scales=scales, weights=weights, support=support, residual_model=residual_model)
