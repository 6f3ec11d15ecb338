"""Multiple imputation: completed tables whose untrusted cells are drawn jointly, on the CPU."""

import numpy as np

from rvnn.model.linalg.gaussian import Conditional, DenseGaussian, Gaussian
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.repair import Mended, Repair
from rvnn.model.repair.censoring import Bounds, truncated_quantile
from rvnn.model.repair.imputers import Form
from rvnn.model.repair.table import CommitteeRepair
from rvnn.model.repair.tables import TableRepair


def _noise(gaussian: Gaussian, hidden: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A draw's miss of its own conditional mean has the hidden cells' conditional covariance (Matheron's rule)."""
    white = rng.normal(size=hidden.shape)
    if isinstance(gaussian, DenseGaussian):
        draw = white @ np.linalg.cholesky(gaussian.covariance).T
    else:
        draw = (
            white * gaussian.noise**0.5
            + rng.normal(size=(len(hidden), gaussian.loadings.shape[1])) @ gaussian.loadings.T
        )
    draw += gaussian.location
    return draw - gaussian.condition(draw, hidden, every_cell=False).mean


def _from_gaussian(
    gaussian: Gaussian, own: np.ndarray, hidden: np.ndarray, stretch: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    return gaussian.condition(own, hidden, every_cell=False).mean + stretch * _noise(gaussian, hidden, rng)


def _from_mixture(
    mixtures: Mixtures, place: int, own: np.ndarray, hidden: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    span, draws = mixtures.spans[place], own.copy()
    one = Mixtures(
        [mixtures.sizes[place]], mixtures.log_weights[span], mixtures.means[span], mixtures.covariances[span]
    )
    for found in one.posteriors(own, hidden):
        rows = np.arange(len(found.rows))
        chosen = (found.responsibility.cumsum(1)[:, :-1] < rng.random((len(rows), 1))).sum(1)
        covariance = np.moveaxis(found.covariance[:, :, rows, chosen], 2, 0) * found.stretch[rows, chosen, None, None]
        noise = np.linalg.cholesky(covariance) @ rng.normal(size=(*covariance.shape[:2], 1))
        draws[found.rows, found.columns] = found.mean[:, rows, chosen] + noise[:, :, 0].T
    return draws


def _with_censored(
    form: Form, z: np.ndarray, hidden: np.ndarray, bounds: Bounds, rng: np.random.Generator
) -> np.ndarray:
    """Each row's censored cells in turn, each given those drawn before it."""
    z, hidden, turn = z.copy(), hidden.copy(), bounds.cells.cumsum(1) * bounds.cells
    for number in range(1, turn.max() + 1):
        rows = (turn == number).any(1)
        cells = turn[rows] == number
        given: Conditional = form.gaussian.condition(form.own(z[rows]), hidden[rows], every_cell=False)
        part = Bounds(cells, bounds.low[rows], bounds.high[rows])
        z[rows] = np.where(cells, truncated_quantile(form, given, part, rng.random(cells.shape)), z[rows])
        hidden[rows] &= ~cells
    return z


def _from_committee(
    repair: CommitteeRepair, mended: Mended, bounds: Bounds | None, rng: np.random.Generator
) -> np.ndarray:
    """Each row is drawn from one expert."""
    z, hidden, stretch = mended.trusted, mended.untrusted, repair.verdict(mended.measured).stretch
    if bounds:
        z, hidden = _with_censored(repair.forms[-1], z, hidden, bounds, rng), hidden & ~bounds.cells
    experts = [(form, place) for form in repair.forms for place in range(form.n_experts)]
    chosen, draws = rng.choice(len(experts), len(z), p=repair.draw_weights), z.copy()
    for number in np.unique(chosen):
        (form, place), rows = experts[number], chosen == number
        if form.mixtures and place:
            own = _from_mixture(form.mixtures, place - 1, form.own(z[rows]), hidden[rows], rng)
        else:
            own = _from_gaussian(form.gaussian, form.own(z[rows]), hidden[rows], stretch[rows], rng)
        draws[rows] = np.where(hidden[rows], form.scores(own), z[rows])
    return draws


def draw(repair: Repair, mended: Mended, bounds: Bounds | None, rng: np.random.Generator) -> np.ndarray:
    """One completed table, in scores. In recordings, each sample is drawn on its own about its fill."""
    if isinstance(repair, CommitteeRepair):
        return _from_committee(repair, mended, bounds, rng)
    if isinstance(repair, TableRepair):
        return _from_gaussian(repair.gaussian, mended.measured, mended.untrusted, repair.residuals.deviation, rng)
    return mended.fill.values + mended.fill.deviation * rng.normal(size=mended.measured.shape)
