"""Fit the repair of a log, on top of that of its rows."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.timeline import Grid, Tile, Timeline
from rvnn.fitting.repair.logs.smoother import autocorrelations, find_period, fit_smoother, least_correlation
from rvnn.fitting.repair.logs.spikes import fit_spike_test
from rvnn.fitting.repair.logs.stack import probe, weigh_imputers
from rvnn.fitting.runtime import fit_settings
from rvnn.model.arrays import mapped
from rvnn.model.encoders import Encoders
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.logs import LogRepair, known_values
from rvnn.model.repair.logs.levels import Persistence, levels_by_step
from rvnn.model.repair.logs.stack import Holes
from rvnn.model.repair.table import TableRepair

FEWEST_ROWS = 12  # with neighbours. Fewer cannot show that they follow time.
SAMPLE_CELLS, SAMPLE_STEPS, N_STRETCHES = 2**18, (600, 18_000), 3  # A longer log is fitted on stretches of it.
MOST_KEEPING = 0.999  # A level may always change.


def sample_of(timeline: Timeline, n_nodes: int) -> Tile | None:
    """Return the rows that a fit in time learns from, or None if there are too few."""
    if len(timeline) < FEWEST_ROWS:
        return None
    return timeline.sample(int(np.clip(SAMPLE_CELLS // n_nodes, *SAMPLE_STEPS)), N_STRETCHES)


def nodes_in_time(encoders: Encoders, repair: TableRepair, left_out: np.ndarray) -> np.ndarray:
    """Return the indices of the nodes of the numbers that vary, but for the columns that are marked as `left_out`."""
    nodes = encoders.first_nodes[encoders.numbers[~left_out[encoders.numbers]]]
    return nodes[repair.scaling.varying[nodes]]


def follow_time(z: np.ndarray, grid: Grid) -> np.ndarray:
    """Mark the columns of z-scores, (n_rows, n_columns), that are correlated from step to step, or over a season."""
    x = grid.gather(z)
    n_pairs, period = (~np.isnan(x[1:] + x[:-1])).sum(0), find_period(x, grid)
    correlations = autocorrelations(np.asinh(x))[[1, period or 1]]
    return (np.abs(correlations) > least_correlation(n_pairs)).any(0)


def with_hidden(rows: Repaired, nodes: np.ndarray, hidden: np.ndarray) -> Imputation:
    """Return what the rows make of these nodes without the `hidden` cells, (n_rows, n_nodes).

    Only the Gaussians are asked. The mixtures and the kernels have seen those cells, and would remember them.
    """
    lost = np.zeros(rows.measured.shape, bool)
    lost[:, nodes] = hidden
    return mapped(rows.losing(lost).imputation, lambda each: each[:, nodes])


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

    def predict(hidden: np.ndarray) -> Holes:
        z = np.where(hidden, np.nan, known)
        holes = fit_smoother(grid.gather(z), grid).holes(z, grid, with_hidden(rows, indices, hidden))
        return mapped(holes, lambda each: each[hidden[np.isnan(z)]])

    stack = weigh_imputers(*probe(rows.trusted[:, indices], grid, predict), sample.serial[indices])
    smoother = fit_smoother(grid.gather(known), grid)
    persistence = _persistence(sample.cells, columns.encoders, n_levels, grid)
    return LogRepair(columns, indices, spike_test, smoother, stack, persistence)
