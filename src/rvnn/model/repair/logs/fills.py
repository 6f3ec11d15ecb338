"""The fills in time, which a log and the windows of a recording share."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import repeat

import numpy as np

from rvnn.data.time.timeline import Grid
from rvnn.model.arrays import mapped, to_numpy
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.logs.smoother import Smoother
from rvnn.model.repair.logs.stack import Stack
from rvnn.model.repair.recordings import instants


@dataclass(frozen=True)
class TimeFills:
    """The arrays that it takes are of a grid's rows, (n_rows, n_nodes). Those `known` have NaN in their holes."""

    nodes: np.ndarray  # the indices of those that it fills: the numbers that vary
    smoother: Smoother
    stack: Stack

    def imputed(self, known: np.ndarray, grid: Grid, by_rows: Imputation, deviation: np.ndarray) -> Imputation:
        """Return the imputation `by_rows`, stacked with those in time. It is weighed as if it had this `deviation`."""
        z, imputed = known[:, self.nodes], mapped(by_rows, np.copy)
        rows, columns = np.nonzero(np.isnan(z))
        if len(rows):
            holes = self.smoother.holes(z, grid, Imputation(by_rows.values[:, self.nodes], deviation[:, self.nodes]))
            found, helped = self.stack.combined(holes), self.stack.helps(holes)
            cells = rows[helped], self.nodes[columns[helped]]
            imputed.values[cells], imputed.deviation[cells] = found.mean[helped], np.sqrt(found.variance[helped])
        return imputed

    def draws(
        self, known: np.ndarray, grid: Grid, imputed: Imputation, rng: np.random.Generator
    ) -> Iterator[np.ndarray]:
        """Yield z-scores about the `imputed` ones without end. Their errors are correlated over steps and nodes."""
        for noise in self.smoother.noises(known[:, self.nodes], grid, rng):
            z = imputed.values.copy()
            z[:, self.nodes] += imputed.deviation[:, self.nodes] * noise
            yield z


def cautious_deviation(rows: Repaired) -> np.ndarray:
    """Return each hole's standard deviation by its row, or that by the Gaussians alone if it is larger.

    A mixture can follow the path that a log happened to take, and is then too sure of a row in an outage.
    """
    return np.maximum(rows.imputation.deviation, rows.losing(rows.untrusted).imputation.deviation)


def grid_of_windows(n_cases: int, n_times: int) -> Grid:
    """Return the grid of some windows' instants. Each window is a series of its own."""
    instant = np.arange(n_cases * n_times)
    return Grid.of(instant, instant // n_times)


@dataclass(frozen=True)
class WindowFills:
    """The same for recordings, (n_cases, n_channels, n_times). Only the cases that have holes are looked at."""

    fills: TimeFills

    def _damaged(self, rows: Repaired, imputed: Imputation) -> tuple[np.ndarray, np.ndarray, Grid, Imputation]:
        cases = np.flatnonzero(to_numpy(rows.untrusted).any((1, 2)))
        grid = grid_of_windows(max(1, len(cases)), rows.measured.shape[2])
        return cases, instants(to_numpy(rows.trusted)[cases]), grid, mapped(imputed, lambda each: instants(each[cases]))

    def refined(self, rows: Repaired, imputed: Imputation) -> Imputation:
        """Return the windows' own imputation, stacked with those of a log."""
        (cases, known, grid, damaged), result = self._damaged(rows, imputed), mapped(imputed, np.copy)
        found, shape = self.fills.imputed(known, grid, damaged, damaged.deviation), result.values[cases].mT.shape
        result.values[cases], result.deviation[cases] = (
            each.reshape(shape).mT for each in (found.values, found.deviation)
        )
        return result

    def draws(self, rows: Repaired, imputed: Imputation, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield z-scores about the `imputed` ones without end."""
        cases, known, grid, damaged = self._damaged(rows, imputed)
        for drawn in self.fills.draws(known, grid, damaged, rng) if len(cases) else repeat(damaged.values):
            z = imputed.values.copy()
            z[cases] = drawn.reshape(z[cases].mT.shape).mT
            yield z
