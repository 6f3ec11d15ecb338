"""Plain numeric versions of a mixed table, which need no target and no splits."""

from dataclasses import replace

import numpy as np

from rvnn.data.columns import Columns
from rvnn.data.levels import Levels
from rvnn.data.observations import Observations
from rvnn.fitting.splits.normal_scores import NormalScores
from rvnn.model.arrays import finite_or_nan, spread_over
from rvnn.model.encoders import Encoders

MOST_SEARCHED_LEVELS = 50  # of a category, in the table that is searched for dependence and for outlying targets
MOST_COVARIATE_LEVELS = 8  # of a category, among the covariates
RANKED_ROWS = 5000  # So many give the ranks.


def _indicators(cells: np.ndarray, levels: Levels, most: int) -> np.ndarray:
    """Return the indicators of a category's commonest levels, with NaN where it is missing. Two levels give one."""
    known = cells < levels.unnamed + levels.pooled
    counts = np.bincount(cells[known].astype(int), minlength=1)
    commonest = np.sort(np.argsort(-counts, kind="stable")[:most])
    return np.where(known[:, None], cells[:, None] == commonest[len(commonest) == 2 :], np.nan)


def plain_table(X: Observations, columns: Columns | None) -> np.ndarray:
    """Return the numbers, and the indicators of the categories that have few levels. Recordings stay as they are.

    Dates are left out: in their order, any rows would look alike.
    """
    if not columns:
        return X.values
    parts = {index: X.values[:, [index]] for index in np.flatnonzero(columns.numeric).tolist()}
    for index, levels in columns.categories.items():
        if levels.unnamed <= MOST_SEARCHED_LEVELS:
            parts[index] = _indicators(X.values[:, index], levels, levels.unnamed + 1)
    return np.hstack([parts[index] for index in sorted(parts)]) if parts else np.zeros((len(X), 1))


def covariates_of(cells: np.ndarray, columns: Columns, encoders: Encoders) -> tuple[np.ndarray, np.ndarray]:
    """Return standardised covariates with zeros in their gaps, (n_rows, n_covariates), and the column of each.

    They are the normal scores of the numbers and of the dates' nodes, an ordered category's rank, and any other
    category's commonest indicators.
    """
    parts, owners = [np.empty((len(cells), 0))], []
    others = replace(encoders, left_out=[*encoders.left_out, *columns.categories])
    if columns.categories and len(others.owners):
        nodes = finite_or_nan(others.nodes(Observations(cells)).values)
        scores = NormalScores.of(nodes[spread_over(len(nodes), RANKED_ROWS)])
        parts.append(scores.of_ranks(nodes))
        owners += others.owners[scores.columns].tolist()
    for index, levels in columns.categories.items():
        rank = np.where(cells[:, [index]] < levels.unnamed, cells[:, [index]], np.nan)
        parts.append(rank if levels.ordered else _indicators(cells[:, index], levels, MOST_COVARIATE_LEVELS))
        owners += [index] * parts[-1].shape[1]
    table = np.ma.masked_invalid(np.hstack(parts))
    return ((table - table.mean(0)) / table.std(0)).filled(0), np.array(owners, int)
