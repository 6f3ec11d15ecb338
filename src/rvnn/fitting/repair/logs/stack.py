"""Weigh the imputers on cells that were hidden on purpose, singly and in outages."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import minimize

from rvnn.data.time.timeline import Grid
from rvnn.model.arrays import softmax
from rvnn.model.repair.logs.stack import KINDS, SHORT_GAP_STEPS, Holes, Stack

HIDDEN_FRACTION = 0.1  # of the cells, in each round
WANTED_HOLES, MOST_ROUNDS = 1200, 8  # Rounds go on until each column has had so many cells hidden...
MOST_CELLS = 2**18  # ...or they have passed over this many in all.
SENSOR_STEPS, LOGGER_STEPS = 64, 16  # the longest outages, in a log that is at least ten times as long
START = (-1.5, 0.0, -1.5)  # the preferences before any evidence, for the row, the autoregression and the interpolation
# Gaussian priors pull a kind's preferences to that start, and a column's to its kind's, by so many holes' worth of
# error. The cells of an outage err together, so each of them is less evidence.
SHARED_PULL, COLUMN_PULL, DEPENDENCE = 3.0, 5.0, (1.0, 12.0, 10.0)
MOST_ITERATIONS = 60  # of L-BFGS
CALIBRATION_HOLES = 50  # A column's calibration leans on that of all columns by so many holes' worth.
LEAST_GAIN = 0.05  # A column that does not follow time itself must gain this fraction from the others' lags.

Predict = Callable[[np.ndarray], Holes]  # It hides some cells, (n_rows, n_columns), and returns those holes alone.


def _outages(n_steps: int, shortest: int, longest: int, rng: np.random.Generator) -> np.ndarray:
    """Mark about `HIDDEN_FRACTION` of the steps, in runs whose lengths are uniform on a log scale."""
    longest = max(shortest, min(longest, n_steps // 10))
    lengths = np.exp(rng.uniform(np.log(shortest), np.log(longest + 1), n_steps)).astype(int)
    hidden = rng.random(n_steps) < HIDDEN_FRACTION
    return hidden[lengths.cumsum().searchsorted(np.arange(n_steps), "right")]


def hidden_cells(grid: Grid, n_columns: int, turn: int, rng: np.random.Generator) -> np.ndarray:
    """Mark cells of the grid's rows. Each third of the steps has one kind of hole, and the thirds take turns."""
    n_steps = len(grid.series)
    patterns = [
        rng.random((n_steps, n_columns)) < HIDDEN_FRACTION,
        np.column_stack([_outages(n_steps, SHORT_GAP_STEPS + 1, SENSOR_STEPS, rng) for _ in range(n_columns)]),
        _outages(n_steps, 1, LOGGER_STEPS, rng)[:, None],
    ]
    kinds = (np.arange(n_steps) * len(KINDS) // n_steps + turn) % len(KINDS)
    return np.choose(kinds[:, None], patterns)[grid.steps]


def _group_means(values: np.ndarray, groups: np.ndarray, n_groups: int, prior: np.ndarray, weight: float) -> np.ndarray:
    """Return each group's mean, as if it also had `weight` values at its `prior`."""
    return (np.bincount(groups, values, n_groups) + weight * prior) / (np.bincount(groups, None, n_groups) + weight)


def _fit_preferences(holes: Holes, errors: np.ndarray, n_columns: int) -> np.ndarray:
    """Return the preferences with the least squared error. `errors` are (n_holes, n_imputers).

    A preference is a part for the kind of hole, plus one for the kind and the column.
    """
    groups, shape = holes.kinds * n_columns + holes.columns, (len(KINDS), 1 + n_columns, len(START))
    pull = np.outer(DEPENDENCE, np.r_[SHARED_PULL, [COLUMN_PULL] * n_columns])[:, :, None]
    log_variances = np.log(holes.variances)

    def preferences(parts: np.ndarray) -> np.ndarray:
        return np.add(START, parts[:, :1] + parts[:, 1:])

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        parts = flat.reshape(shape)
        weights = softmax(preferences(parts)[holes.kinds, holes.columns] - log_variances)
        error = (weights * errors).sum(1, keepdims=True)
        by_hole = 2 * error * weights * (errors - error)
        by_column = np.stack([np.bincount(groups, each, len(KINDS) * n_columns) for each in by_hole.T], 1)
        by_column = by_column.reshape(len(KINDS), n_columns, -1)
        gradient = np.concatenate([by_column.sum(1, keepdims=True), by_column], 1) + 2 * pull * parts
        return (error**2).sum() + (pull * parts**2).sum(), gradient.ravel()

    best = minimize(loss, np.zeros(shape).ravel(), method="L-BFGS-B", jac=True, options={"maxiter": MOST_ITERATIONS})
    return preferences(best.x.reshape(shape))


def weigh_imputers(holes: Holes, truth: np.ndarray, serial: np.ndarray) -> Stack:
    """Fit the stack to holes whose true z-scores are known. `serial` marks the columns that follow time.

    Errors count in standard deviations, or a few long outages would decide, and every column counts alike.
    """
    n_columns, errors = len(serial), holes.means - truth[:, None]
    groups, shape, n_groups = holes.kinds * n_columns + holes.columns, (len(KINDS), n_columns), len(KINDS) * n_columns
    standardised = errors / np.sqrt(holes.variances.min(1, keepdims=True))
    typical = np.min([_group_means(each**2, groups, n_groups, np.zeros(1), 1e-9) for each in standardised.T], 0) + 1e-12
    preferences = _fit_preferences(holes, standardised / np.sqrt(typical[groups, None]), n_columns)
    stack = Stack(preferences, np.ones(shape), np.ones(n_columns, bool))

    found = stack.combined(holes)
    squares = (found.mean - truth) ** 2
    by_column = _group_means(squares / found.variance, groups, n_groups, np.ones(1), 1)
    by_kind = np.median(by_column.reshape(shape), 1).repeat(n_columns)
    calibration = np.sqrt(_group_means(squares / found.variance, groups, n_groups, by_kind, CALIBRATION_HOLES))
    gains = np.bincount(holes.columns, (1 - LEAST_GAIN) * errors[:, 0] ** 2 - squares, n_columns)
    return Stack(preferences, calibration.reshape(shape), serial | (gains > 0))


def probe(z: np.ndarray, grid: Grid, predict: Predict) -> tuple[Holes, np.ndarray]:
    """Hide some of the trusted z-scores, (n_rows, n_columns), in some rounds. Returns those holes and their truth."""
    rng, parts, truths = np.random.default_rng(0), [], []
    wanted = int(np.ceil(WANTED_HOLES / (HIDDEN_FRACTION * len(z))))
    n_rounds = max(1, min(wanted, MOST_ROUNDS, MOST_CELLS // z.size))
    for turn in range(n_rounds):
        hidden = hidden_cells(grid, z.shape[1], turn, rng) & ~np.isnan(z)
        parts.append(vars(predict(hidden)).values())
        truths.append(z[hidden])
    return Holes(*map(np.concatenate, zip(*parts, strict=True))), np.concatenate(truths)
