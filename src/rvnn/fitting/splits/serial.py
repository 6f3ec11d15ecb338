"""Tell whether neighbouring rows are more alike than chance, beyond what sorting a table would make them."""

import numpy as np
import pandas as pd
from scipy.special import ndtr

from rvnn.fitting.splits import N_FOLDS, in_few_runs
from rvnn.fitting.splits.normal_scores import NormalScores, normal_scores, target_scores

FEWEST_ROWS = 12
SORTED = 0.85  # A column is a sort key if this fraction of its steps go one way. Outliers may spoil the others.
MOST_BINS, BIN_ROWS = 12, 13  # The trend along a key is a line in each of so many bins, with so many rows each.
MOST_LAGS = 50  # So many series may take turns in one log.
LEAST_CORRELATION, LEAST_TARGET_CORRELATION = 0.1, 0.2  # Less is not worth the loss of random folds.
NEIGHBOUR_ERRORS, LAG_ERRORS = 3.5, 5.0  # the standard errors that it takes at lag 1, and at any of the other lags
NEGLIGIBLE = 0.01  # Of a column's variance. What a sort key leaves of it is rounding, if it is less.
WANDERING = 0.25  # A target wanders if the means of a few stretches hold this fraction of its variance.
MOST_CATEGORIES = 50  # A column of more values than this is no category that the rows were sorted by.


def _sort_keys(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mark the columns by which the rows are sorted: those with few values in runs, and those that rise or fall."""
    steps = np.diff(pd.DataFrame(table).ffill().to_numpy(), axis=0)
    n_up, n_down = (steps > 0).sum(0), (steps < 0).sum(0)
    one_way = np.maximum(n_up, n_down) > SORTED * (n_up + n_down)
    few = n_up + n_down < min(MOST_CATEGORIES, len(table) / 4)
    in_runs = (one_way & few) | ((n_up == 1) & (n_down == 1))  # The latter is the indicator of a sorted category.
    return in_runs, one_way & ~few


def _without_means(columns: np.ndarray, bins: np.ndarray) -> np.ndarray:
    return columns - pd.DataFrame(columns).groupby(bins).transform("mean").to_numpy()


def _without_sorting(columns: np.ndarray, keys: np.ndarray, bins: np.ndarray) -> np.ndarray:
    """Return what is left of the columns within `bins`, without their trend along those `keys` that are sorted."""
    in_runs, rising = _sort_keys(keys)
    changes = abs(np.diff(pd.DataFrame(keys[:, in_runs]).ffill().to_numpy(), axis=0)) > 0
    bins = pd.factorize(bins * len(keys) + np.r_[0, changes.any(1).cumsum()])[0]
    for key in keys[:, rising].T[:2]:
        score = normal_scores(pd.Series(key).ffill().bfill().to_numpy())[:, 0]
        n_bins = int(np.clip(len(key) // (BIN_ROWS * (bins.max() + 1)), 1, MOST_BINS))
        parts = bins * n_bins + (ndtr(score) * n_bins).astype(int)
        columns, along = _without_means(columns, parts), _without_means(score[:, None], parts)
        products, squares = (each - _without_means(each, parts) for each in (columns * along, along**2))
        columns = columns - along * products / (squares + 1e-12)
    return _without_means(columns, bins)


def _is_autocorrelated(residuals: np.ndarray, variance: float, least: float, n_lags: int) -> bool:
    """Test the columns' pooled autocorrelation at each lag. `variance` is their total before any trend was taken out.

    Among independent rows with the covariance C, it has a standard error of ‖C‖_F / (√n trace C).
    """
    covariance = residuals.T @ residuals / len(residuals)
    total = covariance.trace() + NEGLIGIBLE * variance + 1e-12
    error = np.linalg.norm(covariance) / len(residuals) ** 0.5 / total
    return any(
        np.vdot(residuals[lag:], residuals[:-lag]) / len(residuals) / total
        > max(least, error * (NEIGHBOUR_ERRORS if lag == 1 else LAG_ERRORS))
        for lag in range(1, n_lags + 1)
    )


def neighbours_are_alike(
    table: np.ndarray, targets: np.ndarray, scores: NormalScores, sets: np.ndarray | None, key: np.ndarray | None
) -> bool:
    """Whether the rows of a table, in their order, are serially correlated in their features or in their targets.

    `targets` are class codes or quantities. Replicates are alike anyway, so each of their `sets` counts as one row.
    `key` is one more column by which the rows are sorted.
    """
    classify, z, y = targets.ndim == 1, scores.filled(scores.of_ranks(table)), target_scores(targets)
    z = z[:, ~_sort_keys(table[:, scores.columns])[1]]
    keys = np.column_stack([each for each in (key, None if classify else targets, table) if each is not None])
    classes = targets if classify else np.zeros(len(table), int)
    features = _without_sorting(z, keys, classes)
    answers = _without_sorting(y, keys, classes if in_few_runs(classes) else 0 * classes)
    if sets is not None:
        features, answers = (
            pd.DataFrame(each).groupby(sets, sort=False).mean().to_numpy() for each in (features, answers)
        )
    if len(features) < FEWEST_ROWS:
        return False
    n_lags = 1 if sets is not None else min(MOST_LAGS, len(features) // 10)
    return _is_autocorrelated(features, z.var(0).sum(), LEAST_CORRELATION, n_lags) or _is_autocorrelated(
        answers, 1.0, LEAST_TARGET_CORRELATION, 1
    )


def wanders(targets: np.ndarray) -> bool:
    """Whether quantities, in their order, drift as a random walk does. A stretch is then easier than the future is."""
    if targets.ndim == 1 or any(keys.any() for keys in _sort_keys(targets)):
        return False
    scores = target_scores(targets)
    within = _without_means(scores, np.arange(len(scores)) * N_FOLDS // len(scores))
    return bool(within.var(0).sum() < 1 - WANDERING)
