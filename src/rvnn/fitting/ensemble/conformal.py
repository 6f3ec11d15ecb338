"""Fit conformal intervals and sets to held-out answers."""

import math
from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from rvnn.model.ensemble.conformal import ClassSets, Intervals, class_scores, error_terms
from rvnn.model.fitted import Answers

MOST_SCORES = 1000  # So many quantiles resolve a coverage to a thousandth.
GROWTH_ROUNDS = 3  # of reweighted least squares
LEAST_GROWTH = 0.01, 0.01, 0, 0  # a to d, over the mean squared error. So no width is 0, and damage always widens it.
MEMORY = 300  # rows, after which an update's score counts e times less. Fewer would leave the quantiles too noisy.
GROWTH_MEMORY = 100  # rows of belief in the growth so far
LEAST_ADAPTED = 1e-20  # No run of exact answers takes a term of the growth below this.
LARGEST_SQUARE = 10  # times the usual one. No squared error counts for more in the growth.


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


def _mixed(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    """Mix in the nonconformity scores of rows that were predicted unseen, and let the old ones fade.

    The result is a systematic sample of the weighted scores (Kitagawa, 1996). That is unbiased, so no number of small
    updates moves a quantile by itself. Its offset is taken from the new scores' digits.
    """
    if not (len(old) and len(new)):
        return thinned(np.concatenate([old, new]))
    retained = math.exp(-len(new) / MEMORY)
    masses = retained * min(len(old), MEMORY) / len(old), (1 - retained) * MEMORY / len(new)
    scores, weights = np.concatenate([old, new]), np.repeat(masses, [len(old), len(new)])
    count, offset = min(len(scores), MOST_SCORES), float(np.sum(new * 1e3 % 1) % 1)
    return np.quantile(scores, (np.arange(count) + offset) / count, 0, method="inverted_cdf", weights=weights)


def _adapted_growth(intervals: Intervals, squared: np.ndarray, terms: np.ndarray) -> np.ndarray:
    """Scale each term of the squared errors' model by how far off it was, in the rows where that term counts.

    This is the multiplicative update of Févotte, Bertin and Durrieu (2009), with `GROWTH_MEMORY` rows of belief in
    the old value. `squared` is (n_rows, n_outputs), and `terms` is (n_rows, 4).
    """
    usual = np.square(intervals.scores).mean(0) + 1e-300
    usual_clipped = np.minimum(np.square(intervals.scores) / usual, LARGEST_SQUARE).mean(0).clip(min=0.1)
    growth = intervals.growth
    for _ in range(GROWTH_ROUNDS):
        sizes = terms @ growth
        ratios = np.minimum(squared / sizes / usual, LARGEST_SQUARE) / usual_clipped
        seen, expected = growth * (terms.T @ (ratios / sizes)), growth * (terms.T @ (1 / sizes))
        growth = (growth * seen + GROWTH_MEMORY * intervals.growth) / (expected + GROWTH_MEMORY)
    return np.maximum(growth, intervals.growth.clip(max=LEAST_ADAPTED))


def update_intervals(intervals: Intervals, errors: np.ndarray, answers: Answers) -> Intervals:
    """Learn from the errors, (n_rows, n_outputs), of some `answers` to rows that the model had not seen."""
    terms = error_terms(answers.variance, answers.lead_time) * intervals.unlikeness(answers.novelty)
    growth = _adapted_growth(intervals, errors**2, terms)
    sizes = replace(intervals, growth=growth).size(answers.variance, answers.novelty, answers.lead_time)
    return replace(intervals, growth=growth, scores=_mixed(intervals.scores, np.abs(errors) / sizes))


def update_sets(sets: ClassSets, probabilities: np.ndarray, classes: np.ndarray) -> ClassSets:
    """Learn likewise from the probabilities that new rows got, within each class."""
    scores = class_scores(probabilities)
    return ClassSets([_mixed(old, scores[classes == code, code]) for code, old in enumerate(sets.scores)])
