"""What the levels before and after a category's hole say about it."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.time.timeline import Grid
from rvnn.model.repair.logs.neighbours import at_offset, distances


def levels_by_step(cells: np.ndarray, grid: Grid) -> np.ndarray:
    """Return one level of each step, (n_steps, 1), from the indices of the rows' levels, (n_rows,)."""
    levels, known = np.full((len(grid.series), 1), np.nan), ~np.isnan(cells)
    levels[grid.steps[known], 0] = cells[known]
    return levels


@dataclass(frozen=True)
class Persistence:
    """A Markov chain that keeps its level with the probability ρ, and otherwise draws one by the frequencies π."""

    keeping: float  # ρ
    frequencies: np.ndarray  # (n_levels,)

    def revised(self, probabilities: np.ndarray, cells: np.ndarray, grid: Grid) -> np.ndarray:
        """Return the probabilities of the levels in the holes of a column's `cells`, given their neighbours too.

        A neighbour a steps away has the likelihood 1 - ρ^a, and ρ^a / π more under its own level.
        """
        levels, holes = levels_by_step(cells, grid), grid.steps[np.isnan(cells)]
        back, ahead = distances(~np.isnan(levels), grid.series)
        for offset in -back, ahead:
            kept = self.keeping ** np.abs(offset[holes])
            same = at_offset(levels, offset)[holes] == np.arange(len(self.frequencies))
            probabilities = probabilities * (1 - kept + kept * same / self.frequencies)
        return probabilities / probabilities.sum(1, keepdims=True)
