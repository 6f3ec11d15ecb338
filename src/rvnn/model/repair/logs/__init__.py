"""Repair a log, whose rows follow each other in time: each row is repaired as in a table, and then in time's light."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.data.time.timeline import Grid, Tile, Timeline
from rvnn.model.arrays import Array, chunks, to_numpy
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.draws.regressions import drawn_indices
from rvnn.model.repair.inspection import Inspection, completed, repair_observations
from rvnn.model.repair.logs.fills import TimeFills, cautious_deviation
from rvnn.model.repair.logs.levels import Persistence
from rvnn.model.repair.logs.neighbours import across_seam
from rvnn.model.repair.logs.spikes import SpikeTest
from rvnn.model.repair.marginals import Support
from rvnn.model.repair.table import TableRepair

TILE_CELLS, TILE_STEPS = 2**18, (1024, 2**15)  # A tile has about so many cells, within these numbers of steps.
MARGIN_STEPS, MARGIN_SEASONS = 512, 3  # Its margins have so many steps, or so many seasons if that is more.


def known_values(rows: Repaired, imputed: Imputation, nodes: Observations) -> Array:
    """Return the z-scores that time goes by: the trusted ones, and what their rows make of the censored ones."""
    return np.where(nodes.censored, imputed.values, to_numpy(rows.trusted))


def _reaching(support: Support, values: np.ndarray) -> Support:
    """Widen the support to hold these trusted values, (n_rows, n_nodes), since a trend may have left it."""
    low, high = np.fmin(support.low, np.fmin.reduce(values)), np.fmax(support.high, np.fmax.reduce(values))
    return replace(support, low=low, high=high)


@dataclass(frozen=True)
class _Tiled:
    """A tile's cells, and how far their repair has come."""

    X: Observations
    nodes: Observations
    rows: Repaired
    known: np.ndarray  # the z-scores that time goes by, with NaN in the holes
    imputed: Imputation


@dataclass(frozen=True)
class LogRepair:
    """It works on NumPy arrays. A row with no neighbours in time is repaired as in a table."""

    columns: ColumnRepair
    spike_test: SpikeTest
    fills: TimeFills
    persistence: dict[int, Persistence]  # of the categories that keep their levels, by column

    def _tiles(self, timeline: Timeline) -> Iterator[Tile]:
        length = int(np.clip(TILE_CELLS // len(self.columns.encoders.owners), *TILE_STEPS))
        periods = [season.period for block in self.fills.smoother.blocks for season in block.seasons]
        return timeline.tiles(length, max(min(MARGIN_STEPS, length // 4), MARGIN_SEASONS * max(periods, default=0)))

    def _repaired(self, X: Observations, grid: Grid) -> _Tiled:
        repair, nodes = cast(TableRepair, self.columns.repair), self.columns.encoders.nodes(X)
        rows = self.spike_test.reviewed(repair, repair_observations(repair, nodes), grid)
        support = _reaching(repair.support, np.where(rows.untrusted, np.nan, nodes.values))
        rows = replace(rows, stage=replace(repair, support=support))
        by_rows = self.columns.imputed(rows, nodes)
        known = known_values(rows, by_rows, nodes)
        imputed = self.fills.imputed(known, grid, by_rows, cautious_deviation(rows))
        self._cross_seams(nodes, grid, imputed)
        return _Tiled(X, nodes, rows, known, imputed)

    def _cross_seams(self, nodes: Observations, grid: Grid, imputed: Imputation) -> None:
        """Fill again, in place, the holes in which an angle that follows time has wrapped round."""
        encoders, scaling = self.columns.encoders, self.columns.repair.scaling
        for column, angle in encoders.angles.items():
            node = encoders.first_nodes[column]
            if self.spike_test.predictors.smooth[node]:
                joined = across_seam(grid.gather(nodes.values[:, [node]]), grid.series, angle.turn)[grid.steps, 0]
                z = (angle.encode(angle.decode(joined))[:, 0] - scaling.centre[node]) / scaling.spread[node]
                imputed.values[:, node] = np.where(np.isnan(z), imputed.values[:, node], z)

    def _described(self, tiled: _Tiled, grid: Grid, probabilities: dict[int, np.ndarray]) -> Inspection:
        """Return the inspection. The revised `probabilities` of each persistent category's holes are noted."""

        def evidence(column: int, by_rows: np.ndarray) -> np.ndarray:
            if column in self.persistence:
                probabilities[column] = self.persistence[column].revised(by_rows, tiled.X.values[:, column], grid)
            return probabilities.get(column, by_rows)

        return self.columns.described(tiled.X, tiled.nodes, tiled.rows, tiled.imputed, evidence)

    def _single_rows(self, X: Observations, timeline: Timeline) -> Iterator[np.ndarray]:
        rows = timeline.others(len(X))
        return (rows[part] for part in chunks(len(rows), X.row_size, TILE_CELLS))

    def inspections(self, X: Observations, timeline: Timeline) -> Iterator[tuple[np.ndarray, Inspection]]:
        """Yield the indices of some of X's rows, with what the repair finds in them, until each row has come once."""
        for tile in self._tiles(timeline):
            with np.errstate(all="ignore"):
                found = self._described(self._repaired(X[tile.rows], tile.grid), tile.grid, {})
            yield tile.rows[tile.own], Inspection(*(each[tile.own] for each in vars(found).values()))
        for rows in self._single_rows(X, timeline):
            yield rows, self.columns.inspect(X[rows])

    def _completions(self, X: Observations, grid: Grid, n: int, rng: np.random.Generator) -> np.ndarray:
        """Draw as in a table, and then draw again what time knows better."""
        tiled, probabilities, columns = self._repaired(X, grid), dict[int, np.ndarray](), self.columns
        found, repair = self._described(tiled, grid, probabilities), cast(TableRepair, tiled.rows.stage)
        tables = np.where(found.replaced, columns.completions(X.without(found.flagged), n, rng), X.values)
        in_time, nodes = np.zeros(X.shape, bool), self.fills.nodes
        in_time[:, columns.encoders.owners[nodes]] = np.isnan(tiled.known[:, nodes]) & self.fills.stack.useful
        rows = replace(tiled.rows, stage=replace(repair, support=repair.support.for_draws()))
        for table, z in zip(tables, self.fills.draws(tiled.known, grid, tiled.imputed, rng), strict=False):
            table[in_time] = columns.decoded(completed(rows, tiled.nodes, z), X, in_time)[in_time]
            for column, each in probabilities.items():
                table[np.isnan(X.values[:, column]), column] = drawn_indices(each, rng)
        return tables

    def completions(
        self, X: Observations, timeline: Timeline, n: int, rng: np.random.Generator
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield the indices of some of X's rows, with n copies of them in which the untrusted cells are drawn."""
        for tile in self._tiles(timeline):
            with np.errstate(all="ignore"):
                tables = self._completions(X[tile.rows], tile.grid, n, rng)
            yield tile.rows[tile.own], tables[:, tile.own]
        for rows in self._single_rows(X, timeline):
            yield rows, self.columns.completions(X[rows], n, rng)
