"""Fit the stage that lets a model repair each row from the rows before it."""

from dataclasses import replace
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, Times
from rvnn.data.time.timeline import Grid, Timeline
from rvnn.fitting.disclosure import covariance_rows, without_rare_cells
from rvnn.fitting.repair.logs.autoregression import choose_order, fit_autoregression
from rvnn.fitting.repair.logs.fills import fit_stack, follow_time, nodes_in_time, sample_of
from rvnn.fitting.repair.logs.smoother import column_blocks, fit_variogram
from rvnn.model.arrays import to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.repair import Imputation, Repair
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.logs import known_values
from rvnn.model.repair.logs.kalman import KalmanFilter
from rvnn.model.repair.logs.past import Forecaster, PastRepair
from rvnn.model.repair.logs.stack import Holes
from rvnn.model.repair.table import TableRepair

MOST_LAGS = 4  # Every row of a prediction pays for them.


def fit_forecaster(z: np.ndarray, grid: Grid) -> Forecaster:
    """Fit to the z-scores of a grid's rows, (n_rows, n_columns)."""
    x = grid.gather(z)
    blocks = (x[:, columns] for columns in column_blocks(x.shape[1]))
    models = (fit_autoregression(each, grid, choose_order(grid, each.shape[1], MOST_LAGS)) for each in blocks)
    return Forecaster(list(map(KalmanFilter.of, models)), fit_variogram(x, grid))


def _discreet(X: Observations) -> Observations:
    """Blank the cells and the rows that could be read back from the filters' covariances."""
    X = without_rare_cells(X)
    return X.without(~covariance_rows(X.values)[:, None])


@np.errstate(all="ignore")
def fit_past_repair(
    repair: Repair, X: Observations, encoders: Encoders, clock: LogClock, times: Times, used: np.ndarray
) -> PastRepair | None:
    """Fit to the `used` rows of a log's nodes X, given the rows' own repair. Returns None if no number follows time."""
    table = cast(TableRepair, to_numpy(repair))
    tile = sample_of(Timeline.of(len(used), times[used].steps, times[used].codes), X.shape[1])
    indices = nodes_in_time(encoders, table, np.zeros(encoders.n_columns, bool))
    if not (tile and len(indices)):
        return None
    nodes, grid = _discreet(X[used[tile.rows]]), tile.grid
    rows, on_grid = repair_observations(table, nodes), Times(1.0 * grid.steps, grid.series[grid.steps])
    known = known_values(rows, rows.imputation, nodes)[:, indices]
    if not (serial := follow_time(known, grid)).any():
        return None

    def refit(z: np.ndarray, by_rows: Imputation) -> Holes:
        return fit_forecaster(z, grid).holes(z, on_grid, by_rows, {})

    stack = fit_stack(rows, known, grid, indices, serial, refit)
    return PastRepair(clock, indices, fit_forecaster(known, grid), stack)


@np.errstate(all="ignore")
def filled_in_order(past: PastRepair, repair: Repair, X: Observations, times: Times) -> Observations:
    """Return the training rows' nodes with their fills. Unlike later rows, they are first put in the order of time."""
    order = np.arange(len(X)) if times.steps is None else times.steps.argsort(kind="stable")
    if (np.diff(order) == 1).all():
        return past.filled(repair, X, times, {})
    filled = past.filled(repair, X[order], times[order], {})[order.argsort()]
    return replace(X, fill=filled.fill, fill_deviation=filled.fill_deviation)
