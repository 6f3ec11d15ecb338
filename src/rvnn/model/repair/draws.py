"""Multiple imputation: completed tables whose untrusted cells are drawn jointly, on the CPU."""

import numpy as np

from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.censoring import Bounds, truncated_quantile
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.table import TableRepair


def _noise(gaussian: Gaussian, hidden: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw's miss of its own conditional mean has the hidden cells' conditional covariance (Matheron's rule)."""
    draw = gaussian.sample(len(hidden), rng)
    return draw - gaussian.condition(draw, hidden, every_cell=False).mean


def _from_gaussian(
    gaussian: Gaussian, transformed: np.ndarray, hidden: np.ndarray, stretch: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return gaussian.condition(transformed, hidden, every_cell=False).mean + stretch * _noise(gaussian, hidden, rng)


def _from_mixture(
    mixtures: Mixtures, place: int, transformed: np.ndarray, hidden: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    span, draws = mixtures.spans[place], transformed.copy()
    one = Mixtures(
        [mixtures.sizes[place]], mixtures.log_weights[span], mixtures.means[span], mixtures.covariances[span]
    )
    for found in one.posteriors(transformed, hidden):
        rows = np.arange(len(found.rows))
        chosen = (found.responsibility.cumsum(1)[:, :-1] < rng.random((len(rows), 1))).sum(1)
        covariance = np.moveaxis(found.covariance[:, :, rows, chosen], 2, 0) * found.stretch[rows, chosen, None, None]
        noise = np.linalg.cholesky(covariance) @ rng.normal(size=(*covariance.shape[:2], 1))
        draws[found.rows, found.columns] = found.mean[:, rows, chosen] + noise[:, :, 0].T
    return draws


def _with_censored(
    imputers: Imputers, z: np.ndarray, hidden: np.ndarray, bounds: Bounds, rng: np.random.Generator
) -> np.ndarray:
    """Each row's censored cells in turn, each given those drawn before it."""
    z, hidden, turn = z.copy(), hidden.copy(), bounds.cells.cumsum(1) * bounds.cells
    for number in range(1, turn.max() + 1):
        rows = (turn == number).any(1)
        cells = turn[rows] == number
        given: Conditional = imputers.gaussian.condition(imputers.transform(z[rows]), hidden[rows], every_cell=False)
        part = Bounds(cells, bounds.low[rows], bounds.high[rows])
        z[rows] = np.where(cells, truncated_quantile(imputers, given, part, rng.random(cells.shape)), z[rows])
        hidden[rows] &= ~cells
    return z


def _from_imputers(
    repair: TableRepair, repaired: Repaired, bounds: Bounds | None, rng: np.random.Generator
) -> np.ndarray:
    """Each row is drawn from one expert."""
    z, hidden, stretch = repaired.trusted, repaired.untrusted, repair.screening(repaired.measured).stretch
    if bounds:
        z, hidden = _with_censored(repair.scales[-1], z, hidden, bounds, rng), hidden & ~bounds.cells
    choices = [(imputers, place) for imputers in repair.scales for place in range(imputers.n_imputers)]
    chosen, draws = rng.choice(len(choices), len(z), p=repair.draw_weights), z.copy()
    for number in np.unique(chosen):
        (imputers, place), rows = choices[number], chosen == number
        if imputers.mixtures and place:
            transformed = _from_mixture(imputers.mixtures, place - 1, imputers.transform(z[rows]), hidden[rows], rng)
        else:
            transformed = _from_gaussian(
                imputers.gaussian, imputers.transform(z[rows]), hidden[rows], stretch[rows], rng
            )
        draws[rows] = np.where(hidden[rows], imputers.inverse(transformed), z[rows])
    return draws


def draw(repair: Repair, repaired: Repaired, bounds: Bounds | None, rng: np.random.Generator) -> np.ndarray:
    """One completed table, in scores. In recordings, each sample is drawn on its own about its fill."""
    if isinstance(repair, TableRepair):
        return _from_imputers(repair, repaired, bounds, rng)
    return repaired.imputation.values + repaired.imputation.deviation * rng.normal(size=repaired.measured.shape)
