"""Fit the repair of a log, on top of that of its rows."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.timeline import Grid, Timeline
from rvnn.fitting.repair.logs.fills import fit_time_fills, follow_time, nodes_in_time, sample_of
from rvnn.fitting.repair.logs.smoother import least_correlation
from rvnn.fitting.repair.logs.spikes import fit_spike_test
from rvnn.fitting.runtime import fit_settings
from rvnn.model.encoders import Encoders
from rvnn.model.repair import Repaired
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.logs import LogRepair, known_values
from rvnn.model.repair.logs.levels import Persistence, levels_by_step
from rvnn.model.repair.table import TableRepair

MOST_KEEPING = 0.999  # A level may always change.


def _persistence(X: Observations, encoders: Encoders, n_levels: dict[int, int], grid: Grid) -> dict[int, Persistence]:
    """Fit a chain to each category that keeps its level more often than chance: ρ is Cohen's κ between steps."""
    found = {}
    for column in encoders.categories:
        levels = levels_by_step(X.values[:, column], grid)[:, 0]
        paired = ~np.isnan(levels[1:] + levels[:-1])
        counts = (levels[:, None] == np.arange(n_levels[column])).sum(0) + 1
        frequencies = counts / counts.sum()
        by_chance = frequencies @ frequencies
        keeping = ((levels[1:] == levels[:-1]).sum() / (paired.sum() + 1) - by_chance) / (1 - by_chance + 1e-12)
        if keeping > least_correlation(paired.sum()):
            found[column] = Persistence(min(float(keeping), MOST_KEEPING), frequencies)
    return found


@dataclass(frozen=True)
class _Sample:
    """The part of a log that is learned from, as the repair of its rows finds it."""

    cells: Observations
    nodes: Observations
    grid: Grid
    rows: Repaired
    indices: np.ndarray  # of the nodes in time
    serial: np.ndarray  # (n_nodes,): those that follow time


@np.errstate(all="ignore")
def _sample(columns: ColumnRepair, X: Observations, timeline: Timeline, left_out: np.ndarray) -> _Sample | None:
    """Return the sample, or None if no column of numbers follows time."""
    encoders, repair = columns.encoders, cast(TableRepair, columns.repair)
    tile, indices = sample_of(timeline, len(encoders.owners)), nodes_in_time(encoders, repair, left_out)
    if not (tile and len(indices)):
        return None
    nodes, serial = encoders.nodes(X[tile.rows]), np.zeros(len(encoders.owners), bool)
    rows = repair_observations(repair, nodes)
    for z in rows.trusted, rows.measured:  # Spikes may hide that a column follows time, and its flags may hide a step.
        serial[indices] |= follow_time(z[:, indices], tile.grid)
    return _Sample(X[tile.rows], nodes, tile.grid, rows, indices, serial) if serial.any() else None


def is_log(columns: ColumnRepair, X: Observations, timeline: Timeline, left_out: np.ndarray) -> bool:
    """Whether any of X's columns of numbers follows time."""
    return _sample(columns, X, timeline, left_out) is not None


@fit_settings()
@np.errstate(all="ignore")
def fit_log_repair(
    columns: ColumnRepair, X: Observations, timeline: Timeline, left_out: np.ndarray, n_levels: dict[int, int]
) -> LogRepair | None:
    """Fit to a log's cells X, given the repair of its rows. Returns None if no column of numbers follows time.

    `left_out` marks the columns that take no part, and `n_levels` has the number of each category's named levels.
    """
    if not (sample := _sample(columns, X, timeline, left_out)):
        return None
    repair, grid, indices = cast(TableRepair, columns.repair), sample.grid, sample.indices
    spike_test = fit_spike_test(repair, sample.rows, grid, sample.serial)
    rows = spike_test.reviewed(repair, sample.rows, grid)
    known = known_values(rows, rows.imputation, sample.nodes)[:, indices]
    fills = fit_time_fills(rows, known, grid, indices, sample.serial[indices])
    return LogRepair(columns, spike_test, fills, _persistence(sample.cells, columns.encoders, n_levels, grid))
