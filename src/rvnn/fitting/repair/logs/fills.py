"""Fit the fills in time, to a log or to the windows of a recording."""

from collections.abc import Callable

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.timeline import Grid, Tile, Timeline
from rvnn.fitting.repair.logs.smoother import autocorrelations, find_period, fit_smoother, least_correlation
from rvnn.fitting.repair.logs.stack import probe, weigh_imputers
from rvnn.model.arrays import mapped, spread_over
from rvnn.model.encoders import Encoders
from rvnn.model.repair import Imputation, Repair, Repaired
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.logs.fills import TimeFills, WindowFills, grid_of_windows
from rvnn.model.repair.logs.stack import Holes, Stack
from rvnn.model.repair.recordings import instants

FEWEST_ROWS = 12  # with neighbours. Fewer cannot show that they follow time.
SAMPLE_CELLS, SAMPLE_STEPS, N_STRETCHES = 2**18, (600, 18_000), 3  # A longer log is fitted on stretches of it.
SHORTEST_WINDOW = 32  # samples. A shorter one is mostly its own beginning, which has no lags.

Refit = Callable[[np.ndarray, Imputation], Holes]  # It fits imputers to z-scores, and returns their holes.


def _sample_steps(n_nodes: int) -> int:
    return int(np.clip(SAMPLE_CELLS // n_nodes, *SAMPLE_STEPS))


def sample_of(timeline: Timeline, n_nodes: int) -> Tile | None:
    """Return the rows that a fit in time learns from, or None if there are too few."""
    if len(timeline) < FEWEST_ROWS:
        return None
    return timeline.sample(_sample_steps(n_nodes), N_STRETCHES)


def nodes_in_time(encoders: Encoders, repair: Repair, left_out: np.ndarray) -> np.ndarray:
    """Return the indices of the nodes of the numbers that vary, but for the columns that are marked as `left_out`."""
    nodes = encoders.first_nodes[encoders.numbers[~left_out[encoders.numbers]]]
    return nodes[repair.scaling.varying[nodes]]


def follow_time(z: np.ndarray, grid: Grid) -> np.ndarray:
    """Mark the columns of z-scores, (n_rows, n_columns), that are correlated from step to step, or over a season."""
    x = grid.gather(z)
    n_pairs, period = (~np.isnan(x[1:] + x[:-1])).sum(0), find_period(x, grid)
    correlations = autocorrelations(np.asinh(x))[[1, period or 1]]
    return (np.abs(correlations) > least_correlation(n_pairs)).any(0)


def _with_hidden(rows: Repaired, nodes: np.ndarray, hidden: np.ndarray) -> Imputation:
    """Return what the rows or instants make of these nodes without the `hidden` cells, (n_rows, n_nodes).

    Only the Gaussians are asked. The mixtures and the kernels have seen those cells, and would remember them.
    """
    lost = np.zeros((len(hidden), rows.measured.shape[1]), bool)
    lost[:, nodes] = hidden
    lost = lost.reshape(rows.measured.swapaxes(1, -1).shape).swapaxes(1, -1)
    return mapped(rows.losing(lost).imputation, lambda each: instants(each)[:, nodes])


def fit_stack(
    rows: Repaired, known: np.ndarray, grid: Grid, nodes: np.ndarray, serial: np.ndarray, refit: Refit
) -> Stack:
    """Weigh the imputers of some `nodes`, whose `known` z-scores are (n_rows, n_nodes). `serial` ones follow time.

    The imputers are fitted again without each round's hidden cells, so that those can judge them.
    """

    def predict(hidden: np.ndarray) -> Holes:
        z = np.where(hidden, np.nan, known)
        return mapped(refit(z, _with_hidden(rows, nodes, hidden)), lambda each: each[hidden[np.isnan(z)]])

    return weigh_imputers(*probe(instants(rows.trusted)[:, nodes], grid, predict), serial)


def fit_time_fills(rows: Repaired, known: np.ndarray, grid: Grid, nodes: np.ndarray, serial: np.ndarray) -> TimeFills:
    """Fit the smoother and its stack. The arguments are as in `fit_stack`."""

    def refit(z: np.ndarray, by_rows: Imputation) -> Holes:
        return fit_smoother(grid.gather(z), grid).holes(z, grid, by_rows)

    return TimeFills(nodes, fit_smoother(grid.gather(known), grid), fit_stack(rows, known, grid, nodes, serial, refit))


@np.errstate(all="ignore")
def fit_window_fills(X: Observations, encoders: Encoders, repair: Repair) -> WindowFills | None:
    """Fit to the nodes of recordings, given their repair. Returns None if no channel follows time."""
    nodes, n_steps = nodes_in_time(encoders, repair, np.zeros(X.shape[1], bool)), _sample_steps(X.shape[1])
    if X.shape[2] < SHORTEST_WINDOW or not len(nodes):
        return None
    X = X[spread_over(len(X), max(1, n_steps // 2 // X.shape[2])), :, :n_steps]
    rows, grid = repair_observations(repair, X), grid_of_windows(len(X), X.shape[2])
    known = instants(rows.trusted)[:, nodes]
    serial = follow_time(known, grid)
    return WindowFills(fit_time_fills(rows, known, grid, nodes, serial)) if serial.any() else None
