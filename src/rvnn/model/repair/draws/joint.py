"""Draw the hidden cells of each row jointly from their posterior, for multiple imputation. This runs on the CPU."""

import numpy as np

from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.repair.censoring import Bounds, truncated_quantile
from rvnn.model.repair.imputers import Imputers


def _from_gaussian(
    gaussian: Gaussian, x: np.ndarray, hidden: np.ndarray, inflation: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw by Matheron's rule: an unconditional draw, less its own conditional mean, has the conditional covariance.

    That noise is multiplied by each cell's `inflation`, and added to the conditional mean of x.
    """
    free = gaussian.sample(len(x), rng)
    noise = free - gaussian.condition(free, hidden).mean
    return gaussian.condition(x, hidden).mean + inflation * noise


def _from_mixture(
    mixtures: Mixtures, index: int, x: np.ndarray, hidden: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a component of the mixture at `index` by its responsibility, and then from its conditional Gaussian."""
    span, draws = mixtures.spans[index], x.copy()
    one = Mixtures(
        [mixtures.sizes[index]], mixtures.log_weights[span], mixtures.means[span], mixtures.covariances[span]
    )
    for found in one.posteriors(x, hidden, joint=True):
        rows = np.arange(len(found.rows))
        chosen = (found.responsibility.cumsum(1)[:, :-1] < rng.random((len(rows), 1))).sum(1)
        covariance = np.moveaxis(found.covariance[:, :, rows, chosen], 2, 0) * found.inflation[rows, chosen, None, None]
        noise = np.linalg.cholesky(covariance) @ rng.normal(size=(*covariance.shape[:2], 1))
        draws[found.rows, found.columns] = found.mean[:, rows, chosen] + noise[:, :, 0].T
    return draws


def draw_from(
    scale: Imputers, index: int, z: np.ndarray, hidden: np.ndarray, inflation: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return z, (n_rows, n_features), with its hidden cells drawn from the imputer at this `index` of a scale."""
    if scale.mixtures and index:
        drawn = _from_mixture(scale.mixtures, index - 1, scale.transform(z), hidden, rng)
    else:
        drawn = _from_gaussian(scale.gaussian, scale.transform(z), hidden, inflation, rng)
    return np.where(hidden, scale.inverse(drawn), z)


def draw_censored(
    scale: Imputers, z: np.ndarray, hidden: np.ndarray, bounds: Bounds, rng: np.random.Generator
) -> np.ndarray:
    """Return z with each row's censored cells drawn in turn, each from a truncated Gaussian given those before it."""
    z, hidden, turn = z.copy(), hidden.copy(), bounds.cells.cumsum(1) * bounds.cells
    for number in range(1, turn.max() + 1):
        rows = (turn == number).any(1)
        cells = turn[rows] == number
        given = scale.gaussian.condition(scale.transform(z[rows]), hidden[rows])
        part = Bounds(cells, bounds.low[rows], bounds.high[rows])
        z[rows] = np.where(cells, truncated_quantile(scale, given, part, rng.random(cells.shape)), z[rows])
        hidden[rows] &= ~cells
    return z
