"""Fit conformal intervals to held-out errors."""

import numpy as np
from scipy.optimize import nnls

from rvnn.model.ensemble.conformal import Intervals, variance_terms

MOST_SCORES = 1000


def _fit_growth(squared: np.ndarray, terms: np.ndarray) -> np.ndarray:
    size = np.ones_like(squared)
    for _ in range(3):  # A squared error's noise grows with its mean, so weigh each by the last fit.
        growth = nnls(terms / size[:, None], squared / size)[0]
        growth = np.maximum(growth, (squared.mean() + 1e-18) * np.array([0.01, 0.01, 0]))
        size = terms @ growth
    return growth


def thinned(scores: np.ndarray) -> np.ndarray:
    """Sorted, and at most `MOST_SCORES` of them, at ranks that keep the coverage."""
    count = min(len(scores), MOST_SCORES)
    ranks = np.ceil(np.arange(1, count + 1) * (len(scores) + 1) / (count + 1)).astype(int).clip(max=len(scores))
    return np.sort(scores, 0)[ranks - 1]


def fit_intervals(errors: np.ndarray, variance: np.ndarray) -> Intervals:
    """From held-out errors, (n_copies, n_rows, n_outputs), and doubts, (n_copies, n_rows).

    The damaged copies teach how the error grows. Only the rows as they came set the quantiles.
    """
    terms = variance_terms(variance.ravel())
    growth = np.column_stack([_fit_growth(each**2, terms) for each in errors.reshape(len(terms), -1).T])
    return Intervals(growth, thinned(np.abs(errors[0]) / np.sqrt(variance_terms(variance[0]) @ growth)))
