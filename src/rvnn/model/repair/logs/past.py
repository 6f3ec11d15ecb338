"""Fill each row of a log from its own cells and the rows before it, never from later ones."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, Times
from rvnn.data.time.timeline import LONGEST_ABSENCE, steps_between
from rvnn.model.arrays import mapped, row_chunks, to_numpy
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair import Imputation, Repair
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.repair.logs import known_values
from rvnn.model.repair.logs.kalman import KalmanFilter, State
from rvnn.model.repair.logs.neighbours import Variogram
from rvnn.model.repair.logs.stack import Holes, Stack, kinds_of_holes


@dataclass
class _Series:
    """What the rows so far of one series have left."""

    states: list[State]  # one for each filter
    last: np.ndarray  # (n_columns,): the latest trusted z-scores
    age: np.ndarray  # the steps since those; infinite where there was none
    time: float = np.nan  # of the latest row


History = dict[Any, _Series]  # by the series' labels. It starts empty, and goes from one batch of rows to the next.


@dataclass(frozen=True)
class Forecaster:
    """The imputers that look back: a Kalman filter for each block of neighbouring columns, and the last value."""

    filters: list[KalmanFilter]
    variogram: Variogram

    def _continued(self, history: History, label: Any, time: float, n_columns: int) -> tuple[_Series, int]:
        """Return a row's series, and the steps since its last row. A clock that jumps or goes back starts it afresh."""
        series = history.get(label)
        elapsed = time - series.time if series else np.nan
        n_steps = 1 if np.isnan(elapsed) else max(1, int(steps_between(np.array(min(elapsed, 1e9)))))
        if series is None or elapsed < 0 or n_steps > LONGEST_ABSENCE:
            series = _Series([each.start() for each in self.filters], np.zeros(n_columns), np.full(n_columns, np.inf))
            history[label], n_steps = series, 1
        series.time = series.time + 1 if np.isnan(time) else time
        return series, n_steps

    def holes(self, z: np.ndarray, times: Times, by_rows: Imputation, history: History) -> Holes:
        """Return the holes of the z-scores z, (n_rows, n_columns), in reading order. The `history` moves on."""
        mean, variance, last, age = (np.empty_like(z) for _ in range(4))
        steps = np.full(len(z), np.nan) if times.steps is None else times.steps
        edges = np.cumsum([0, *(len(each.intercept) for each in self.filters)])
        blocks = list(map(slice, edges, edges[1:]))
        for row, (cells, label, time) in enumerate(zip(z, times.labels(len(z)), steps.tolist(), strict=True)):
            series, n_steps = self._continued(history, label, time, len(cells))
            for index, (each, block) in enumerate(zip(self.filters, blocks, strict=True)):
                state = series.states[index] = each.advanced(series.states[index], cells[block], n_steps)
                mean[row, block], variance[row, block] = state.latest(block.stop - block.start)
            missing = np.isnan(cells)
            last[row] = series.last = np.where(missing, series.last, cells)
            age[row] = series.age = np.where(missing, series.age + n_steps, 0)

        holes = rows, columns = np.nonzero(np.isnan(z))
        known = np.isfinite(age[holes])
        held = self.variogram(np.where(known, age[holes], 1), columns)
        predictions = [
            Conditional(by_rows.values[holes], by_rows.deviation[holes] ** 2),
            Conditional(mean[holes], variance[holes]),
            Conditional(last[holes], np.where(known, held, np.inf)),
        ]
        return Holes.of(columns, kinds_of_holes(age[holes], (~np.isnan(z)).mean(1)[rows]), predictions)


@dataclass(frozen=True)
class PastRepair:
    """The stage that makes a model sequential. The rows' own repair still sets the flags."""

    clock: LogClock
    nodes: np.ndarray  # the indices of those that the imputers in time take: the numbers that vary
    forecaster: Forecaster
    stack: Stack

    def filled(self, repair: Repair, X: Observations, times: Times, history: History) -> Observations:
        """Return the nodes X with the fills of their untrusted numbers, as far as the past helps with those."""
        fills, scaling = np.full((2, *X.shape), np.nan), mapped(to_numpy(repair.scaling), lambda each: each[self.nodes])
        for chunk in row_chunks(X):
            rows = repair_observations(repair, X[chunk])
            imputed = to_numpy(rows.imputation)
            z = known_values(rows, imputed, X[chunk])[:, self.nodes]
            by_rows = mapped(imputed, lambda each: each[:, self.nodes])
            holes = self.forecaster.holes(z, times[chunk], by_rows, history)
            found, columns = self.stack.combined(holes), holes.columns
            spread = np.where(self.stack.helps(holes), scaling.spread[columns], np.nan)
            moments = scaling.centre[columns] + found.mean * spread, np.sqrt(found.variance) * spread
            fills[:, chunk][:, np.nonzero(np.isnan(z))[0], self.nodes[columns]] = moments
        return replace(X, fill=fills[0], fill_deviation=fills[1])
