"""Predict a log's holes from the steps before and after them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rvnn.data.time.timeline import Grid
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair import Imputation
from rvnn.model.repair.logs.autoregression import Autoregression, Smoothed
from rvnn.model.repair.logs.neighbours import Variogram, distances
from rvnn.model.repair.logs.seasons import Season, seasonal_part
from rvnn.model.repair.logs.stack import Holes, kinds_of_holes


@dataclass(frozen=True)
class Block:
    """The model of some columns: their seasons, and an autoregression of what those leave."""

    columns: np.ndarray  # their indices among the smoother's
    seasons: list[Season]
    first: Autoregression | None  # It fills the series for its profiles, if there are seasons.
    autoregression: Autoregression

    def smooth(self, x: np.ndarray, grid: Grid) -> tuple[np.ndarray, Smoothed]:
        """Return the conditional means of the block's series x, and the distribution of what the seasons leave."""
        seasonal = np.zeros_like(x)
        if self.first:
            filled = self.first.smooth(x, grid.inside).mean
            seasonal = seasonal_part(self.seasons, filled, (~np.isnan(x)).mean(1), grid.series)
        rest = self.autoregression.smooth(x - seasonal, grid.inside)
        return seasonal + rest.mean, rest


@dataclass(frozen=True)
class Smoother:
    """The imputers in time. They take the trusted z-scores of a grid's rows, (n_rows, n_columns), NaN elsewhere."""

    blocks: list[Block]
    variogram: Variogram

    def _regressed(self, x: np.ndarray, grid: Grid) -> Conditional:
        mean, variance = np.empty_like(x), np.empty_like(x)
        for block in self.blocks:
            mean[:, block.columns], rest = block.smooth(x[:, block.columns], grid)
            variance[:, block.columns] = rest.variance()
        return Conditional(mean, variance)

    def holes(self, z: np.ndarray, grid: Grid, by_rows: Imputation) -> Holes:
        """Return the holes in reading order, given what their rows make of them.

        Where another row of the same step has the value, that is what time predicts, as surely as from a step away.
        """
        x, (rows, columns) = grid.gather(z), np.nonzero(np.isnan(z))
        at, missing = (grid.steps[rows], columns), np.isnan(x)
        regressed, (back, ahead) = self._regressed(x, grid), distances(~missing, grid.series)
        joined = Conditional(x.copy(), np.broadcast_to(np.exp(self.variogram.log_changes[0]), x.shape).copy())
        lines = self.variogram.interpolate(x, back, ahead, missing)
        joined.mean[missing], joined.variance[missing] = lines.mean, lines.variance
        predictions = [
            Conditional(by_rows.values[rows, columns], by_rows.deviation[rows, columns] ** 2),
            Conditional(regressed.mean[at], np.where(missing[at], regressed.variance[at], joined.variance[at])),
            Conditional(joined.mean[at], joined.variance[at]),
        ]
        kinds = kinds_of_holes((back + ahead - 1)[at], (~np.isnan(z)).mean(1)[rows])
        return Holes.of(columns, kinds, predictions)

    def noises(self, z: np.ndarray, grid: Grid, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield standard Gaussian noise of z's shape without end. It is correlated as the holes' errors are."""
        x = grid.gather(z)
        posteriors = [block.autoregression.smooth(x[:, block.columns], grid.inside) for block in self.blocks]
        deviation = np.sqrt(np.hstack([each.variance() for each in posteriors]))[grid.steps]
        while True:
            errors = np.hstack([each.noise(rng) for each in posteriors])[grid.steps]
            yield np.divide(errors, deviation, rng.normal(size=z.shape), where=deviation > 0)
