"""Fit conformal intervals and sets to held-out answers."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from rvnn.model.ensemble.conformal import ClassSets, Intervals, class_scores, error_terms

MOST_SCORES = 1000  # So many quantiles resolve a coverage to a thousandth.
GROWTH_ROUNDS = 3  # of reweighted least squares
LEAST_GROWTH = 0.01, 0.01, 0, 0  # a to d, over the mean squared error. So no width is 0, and damage always widens it.
MEMORIES = (
    300,
    1000,
)  # in rows. Scores fade as the model's rows do, but not so fast as to be few, or so slowly as to lag.


def _fit_growth(squared: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Regress the squared errors on the `error_terms`, by iteratively reweighted non-negative least squares."""
    size = np.ones_like(squared)
    for _ in range(GROWTH_ROUNDS):  # A squared error's noise grows with its mean, so weigh each by the last fit.
        growth = nnls(terms / size[:, None], squared / size)[0]
        growth = np.maximum(growth, (squared.mean() + 1e-18) * np.array(LEAST_GROWTH))
        size = terms @ growth
    return growth


def thinned(scores: np.ndarray) -> np.ndarray:
    """Return at most `MOST_SCORES` of the nonconformity scores, sorted, at ranks that keep the coverage."""
    count = min(len(scores), MOST_SCORES)
    ranks = np.ceil(np.arange(1, count + 1) * (len(scores) + 1) / (count + 1)).astype(int).clip(max=len(scores))
    return np.sort(scores, 0)[ranks - 1]


def fit_intervals(errors: np.ndarray, variance: np.ndarray, lead_time: np.ndarray) -> Intervals:
    """Fit to held-out errors, (n_copies, n_rows, n_outputs), and the rows' posterior variances, (n_copies, n_rows).

    `lead_time` is (n_rows,). The damaged copies teach how the error grows.
    Only the rows as they came set the quantiles.
    """
    terms = error_terms(variance.ravel(), np.tile(lead_time, len(variance)))
    growth = np.column_stack([_fit_growth(each**2, terms) for each in errors.reshape(len(terms), -1).T])
    return Intervals(growth, thinned(np.abs(errors[0]) / np.sqrt(error_terms(variance[0], lead_time) @ growth)))


def fit_sets(probabilities: np.ndarray, classes: np.ndarray) -> ClassSets:
    """Fit to held-out probabilities, (n_rows, n_classes), and the rows' true class codes."""
    return ClassSets([thinned(each[classes == index]) for index, each in enumerate(class_scores(probabilities).T)])


def _mixed(old: np.ndarray, new: np.ndarray, retained: float) -> np.ndarray:
    """Mix in the nonconformity scores of rows that were predicted unseen, during which a row fades to `retained`.

    The result is a systematic sample of the weighted scores (Kitagawa, 1996). That is unbiased, so no number of small
    updates moves a quantile by itself. Its offset is taken from the new scores' digits.
    """
    if not (len(old) and len(new)):
        return thinned(np.concatenate([old, new]))
    memory = np.clip(-len(new) / math.log(np.clip(retained, 1e-300, 1 - 1e-15)), *MEMORIES)
    faded = math.exp(-len(new) / memory)
    masses = faded * min(len(old), memory) / len(old), (1 - faded) * memory / len(new)
    scores, weights = np.concatenate([old, new]), np.repeat(masses, [len(old), len(new)])
    count, offset = min(len(scores), MOST_SCORES), float(np.sum(new * 1e3 % 1) % 1)
    levels = (np.arange(count) + offset) / count
    return np.quantile(scores, levels, 0, method="inverted_cdf", weights=weights)


def update_intervals(intervals: Intervals, scores: np.ndarray, retained: float) -> Intervals:
    """Learn from the nonconformity scores of new rows, during which the model's old rows fade to `retained`."""
    return replace(intervals, scores=_mixed(intervals.scores, scores, retained))


def update_sets(sets: ClassSets, probabilities: np.ndarray, classes: np.ndarray, retained: float) -> ClassSets:
    """Learn likewise from the probabilities that new rows got, within each class."""
    scores, fractions = class_scores(probabilities), np.bincount(classes, minlength=len(sets.scores)) / len(classes)
    new = [scores[classes == code, code] for code in range(len(sets.scores))]
    return ClassSets(list(map(_mixed, sets.scores, new, retained**fractions)))
