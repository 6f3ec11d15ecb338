"""Bayes' rule for each cell's probability of being damaged, summed over the states that its row may be in."""

import math
from dataclasses import dataclass

import numpy as np

from rvnn.model.arrays import Array
from rvnn.model.compiled import check_widths, compiled, doubles, on_host

ROW_RATES = (0.03, 0.1, 0.3, 0.9)  # of unusual cells, in a row that was hit harder than its table or is of a new kind
NEW_KIND = 1e-3  # the fraction of cells that are expected to be far out in rows of a new kind
TINY = 1e-300

# By state: an ordinary row, those that were hit harder, and those of a new kind
_LEAST_DAMAGE = np.concatenate([[0], ROW_RATES, np.zeros(len(ROW_RATES))])
_NEW_VALUES = np.concatenate([[0], np.zeros(len(ROW_RATES)), ROW_RATES])


@dataclass(frozen=True)
class Densities:
    """The terms of the odds for each cell: (n_rows, n_features). They hold only where the cell is judged."""

    judged: Array  # observed, and not of a kind that is never damaged
    far: Array
    damaged: Array  # d
    following: Array  # f
    extreme: Array  # ω g
    new_kind: Array  # in a row of a new kind


@compiled
def _over_row_states(
    judged: np.ndarray,
    far: np.ndarray,
    damaged: np.ndarray,
    ordinary: np.ndarray,
    new_kind: np.ndarray,
    states: np.ndarray,
    result: np.ndarray,
    work: np.ndarray,
) -> None:
    """Write the far cells' probabilities. `states` is (3, n_features + 1, n_states), as `_states` makes it."""
    n_features, n_states = far.shape[1], states.shape[2]
    rates, new, log_sound, weights = states[0], states[1, 0], states[2], work[n_features]
    for row in range(len(far)):
        for k in range(n_states):
            weights[k] = log_sound[n_features, k]
        for j in range(n_features):
            if far[row, j]:
                for k in range(n_states):
                    true = new[k] * new_kind[row, j] + (1 - new[k]) * ordinary[row, j]
                    total = rates[j, k] * damaged[row, j] + (1 - rates[j, k]) * true + TINY
                    work[j, k] = rates[j, k] * damaged[row, j] / total
                    weights[k] += math.log(total)
            elif judged[row, j]:
                for k in range(n_states):
                    weights[k] += log_sound[j, k]
        best, total = -math.inf, 0.0
        for k in range(n_states):
            best = max(best, weights[k])
        for k in range(n_states):
            weights[k] = math.exp(weights[k] - best)
            total += weights[k]
        for j in range(n_features):
            if far[row, j]:
                result[row, j] = 0.0
                for k in range(n_states):
                    result[row, j] += weights[k] / total * work[j, k]


def _states(rate: np.ndarray, row_damage: float) -> np.ndarray:
    """By column and state, return the rates of damage and of values of a new kind, and the log chance of neither.

    After the columns' log chances come the states' log prior odds.
    """
    states = np.zeros((3, len(rate) + 1, len(_LEAST_DAMAGE)))
    states[0, :-1], states[1] = np.maximum(rate[:, None], _LEAST_DAMAGE), _NEW_VALUES
    chances = (1 - states[0]) * (1 - _NEW_VALUES)
    chances[-1] = [1, *(part / len(ROW_RATES) / each for part in (row_damage, NEW_KIND) for each in ROW_RATES)]
    states[2] = np.log(chances)
    return states


@on_host
def _posterior(rate: np.ndarray, found: Densities, row_damage: float) -> np.ndarray:
    check_widths(len(rate), found.far.shape[1])
    ordinary, damaged = found.following + found.extreme, rate * found.damaged
    result = np.fmax(damaged / (damaged + (1 - rate) * ordinary + TINY) * found.judged, 0)
    if len(rows := np.flatnonzero(found.far.any(1))):
        own, states = result[rows], _states(rate, row_damage)
        terms = doubles(found.damaged[rows], ordinary[rows], found.new_kind[rows])
        _over_row_states(found.judged[rows], found.far[rows], *terms, states, own, np.empty(states.shape[1:]))
        result[rows] = own
    return result


def posterior(found: Densities, rate: Array, row_damage: float) -> Array:
    """Return each cell's probability of being damaged, given the columns' rates of damage, (n_features,).

    A row is ordinary, or has one of `ROW_RATES` of damage, or one of those of true values of a new kind. The prior odds
    give each such state an equal part of `row_damage` or of `NEW_KIND`. The row's far cells tell its state, and only
    they are judged by it: a row whose ordinary values disagree is new, not broken.
    """
    return _posterior(rate, found, row_damage)
