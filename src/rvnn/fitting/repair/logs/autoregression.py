"""Fit a vector autoregression to a series with holes, by stochastic EM."""

import numpy as np
import pandas as pd

from rvnn.data.time.timeline import Grid
from rvnn.model.linalg.gaussian import DenseGaussian
from rvnn.model.repair.logs.autoregression import Autoregression, lagged

ROUNDS = 4  # of EM. They start from straight lines, and more of them change the fills by under 1%.
FEW_LAGS, STEPS_A_LAG, STEPS_A_COEFFICIENT = 3, 30, 15  # The first lags need so many steps each, and later ones more.
MOST_REGRESSORS = 160  # lags times columns. A logger's outage costs the square of this for each cell.
LEAST_OBSERVED = 0.3  # A step teaches if this fraction of its own and its lags' cells were observed.
RIDGES = 10.0 ** np.arange(-5, 3.1, 0.5)  # on offer, for regressors of unit variance
CAUTION = 1.4  # A degree of freedom counts so much in the cross-validation, as Kim and Gu (2004) advise.
MOST_INFLATION = 5.0  # of an innovation's standard deviation, for the degrees of freedom that its fit has used
START_WIDENING = 2.0  # of the variance before a series, since a trend begins far from its mean
TINY = 1e-10  # a variance that is only rounding


def choose_order(grid: Grid, n_columns: int, most: int) -> int:
    """Return as many lags as the steps can estimate, and as the series' lengths leave room for."""
    n_steps, lengths = len(np.unique(grid.steps)), grid.lengths
    wanted = max(min(FEW_LAGS, n_steps // STEPS_A_LAG), n_steps // (STEPS_A_COEFFICIENT * n_columns))
    return max(1, min(most, wanted, MOST_REGRESSORS // n_columns, int(lengths @ lengths / lengths.sum()) // 4))


def _own_lags(covariance: np.ndarray, n_columns: int) -> np.ndarray:
    """Regress each column on its own lags. Returns the map from the `lagged` cells to the residuals."""
    residual = np.eye(len(covariance), n_columns)
    for column in range(n_columns):
        own = np.arange(n_columns + column, len(covariance), n_columns)
        gram = covariance[np.ix_(own, own)] + TINY * np.eye(len(own))
        residual[own, column] = -np.linalg.solve(gram, covariance[own, column])
    return residual


def _regressors(covariance: np.ndarray, n_columns: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the principal components of the last level and of the changes before it, and their variances.

    The components are maps from the `lagged` cells. Each change is standardised, and then divided by its lag, so that
    a ridge shrinks older ones more, as the Minnesota prior does (Litterman, 1986).
    """
    lags = np.eye(len(covariance))[:, n_columns:]
    terms = np.c_[lags[:, :n_columns], lags[:, :-n_columns] - lags[:, n_columns:]]
    terms /= np.sqrt((terms * (covariance @ terms)).sum(0).clip(min=0) + TINY)
    terms /= 1 + np.arange(terms.shape[1]) // n_columns
    variances, axes = np.linalg.eigh(terms.T @ covariance @ terms)
    return terms @ axes, variances.clip(min=0)


def regress_on_lags(covariance: np.ndarray, n_columns: int, n_steps: float) -> np.ndarray:
    """Return the map from the `lagged` cells, which have this covariance, to white innovations.

    Each column's own lags are not shrunk. What they leave is regressed on all lags by ridge regression. Each principal
    direction of the innovations gets its own ridge, by generalised cross-validation: the faint directions, which
    say how the columns hold together, are the best predicted.
    """
    order, residual = len(covariance) // n_columns - 1, _own_lags(covariance, n_columns)
    residual /= np.sqrt((residual * (covariance @ residual)).sum(0).clip(min=0) + TINY)
    components, variances = _regressors(covariance, n_columns)
    cross = components.T @ covariance @ residual
    directions = np.linalg.eigh(residual.T @ covariance @ residual - (cross.T / (variances + 0.01)) @ cross)[1]
    turned, cross = residual @ directions, cross @ directions

    gains = 1 / (variances + RIDGES[:, None])
    freedom = (variances * gains).sum(1) + order + 1
    errors = (turned * (covariance @ turned)).sum(0) - (2 * gains - variances * gains**2) @ cross**2
    best = (errors / (1 - CAUTION * freedom / n_steps).clip(min=1e-3)[:, None] ** 2).argmin(0)
    turned -= components @ (gains[best].T * cross)

    inflation = 1 / (1 - freedom[best] / n_steps).clip(min=1 / MOST_INFLATION)
    spread = turned.T @ covariance @ turned * np.outer(inflation, inflation)
    values, axes = np.linalg.eigh(spread)
    floor = max(values.mean(), 1e-4) / n_steps  # No direction is known to be fainter than the steps can show.
    return turned @ axes / np.sqrt(values.clip(min=0) + floor)


def _start(mean: np.ndarray, covariance: np.ndarray, filters: np.ndarray) -> DenseGaussian:
    """Return a wide distribution of the steps before a series, from the moments of the `lagged` cells.

    It keeps a smooth series smooth at its beginning. The innovations' covariance is added, so that it has full rank.
    """
    root, lags = np.linalg.inv(filters[0]), slice(filters.shape[1], None)
    wide = START_WIDENING * covariance[lags, lags] + np.kron(np.eye(len(filters) - 1), root @ root.T)
    return DenseGaussian(mean[lags], wide + TINY * np.diag(1 + wide.diagonal()))


def straight_lines(x: np.ndarray) -> np.ndarray:
    """Fill a series' holes by linear interpolation."""
    return np.nan_to_num(pd.DataFrame(x).interpolate(limit_direction="both").to_numpy())


def fit_autoregression(x: np.ndarray, grid: Grid, order: int) -> Autoregression:
    """Fit to the z-scores of a grid's steps, (n_steps, n_columns).

    Each round takes the covariance of the filled series, and adds that of one draw of the fills' errors.
    """
    rng, n_columns, seen = np.random.default_rng(0), x.shape[1], (~np.isnan(x)).mean(1, keepdims=True)
    whole = lagged(grid.inside[:, None], order).all(1)
    teaching = whole & (lagged(seen, order).mean(1) >= LEAST_OBSERVED)
    teaching = teaching if teaching.sum() > whole.sum() / 4 else whole
    filled, noise = straight_lines(x), np.zeros_like(x)
    for done in range(1, ROUNDS + 1):
        cells, errors = lagged(filled, order)[teaching], lagged(noise, order)[teaching]
        mean = cells.mean(0)
        covariance = ((cells - mean).T @ (cells - mean) + errors.T @ errors) / len(cells)
        whitening = regress_on_lags(covariance, n_columns, max(seen[order:][teaching].sum(), 2)).T
        filters = np.array(np.hsplit(whitening, order + 1))
        model = Autoregression(filters, whitening @ mean, _start(mean, covariance, filters))
        if done < ROUNDS:
            smoothed = model.smooth(x, grid.inside)
            filled, noise = smoothed.mean, smoothed.noise(rng)
    return model
