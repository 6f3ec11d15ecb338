"""What a column's own nearest observations say about a cell. A series is (n_steps, n_columns), NaN in its holes."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair.time import nearest_trusted

LEAST_VARIANCE = 1e-12


def distances(seen: np.ndarray, series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the steps back to each cell's nearest other one that is `seen`, and those ahead. It is infinity to none.

    `series` has each step's series, and a neighbour in another does not count.
    """
    n_steps, steps = len(seen), np.arange(len(seen))[:, None]
    before, after = (each.T for each in nearest_trusted(seen.T))
    before = np.r_[np.full_like(before[:1], -1), before[:-1]]
    after = np.r_[after[1:], np.full_like(after[:1], n_steps)]
    own = np.r_[series, np.nan]
    return (
        np.where(own[before] == series[:, None], steps - before, np.inf),
        np.where(own[after] == series[:, None], after - steps, np.inf),
    )


def at_offset(x: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the value that lies so many steps from each cell, and NaN where that is infinitely many."""
    known = np.isfinite(offset)
    steps = np.arange(len(x))[:, None] + np.where(known, offset, 0).astype(int)
    return np.where(known, np.take_along_axis(x, steps, 0), np.nan)


@dataclass(frozen=True)
class Variogram:
    """Each column's mean squared change V over 1, 2, 4, ... steps. It goes on as between its last two lags."""

    log_changes: np.ndarray  # (n_lags, n_columns), of at least two lags

    def __call__(self, lags: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return V at lags from 1, by a power law between those that are known."""
        octaves = np.log2(lags)
        below = octaves.astype(int).clip(max=len(self.log_changes) - 2)
        low, high = self.log_changes[below, columns], self.log_changes[below + 1, columns]
        return np.exp(low + (octaves - below) * (high - low))

    def interpolate(self, x: np.ndarray, back: np.ndarray, ahead: np.ndarray, cells: np.ndarray) -> Conditional:
        """Join the neighbours of some cells by straight lines, given the `distances` to them: (n_cells,).

        With the weight λ on the later neighbour, which is b steps away while the earlier is a, the error has the
        variance (1 - λ) V(a) + λ V(b) - λ (1 - λ) V(a + b). A lone neighbour is held. With none, it is infinite.
        """
        (steps, columns), back, ahead = np.nonzero(cells), back[cells], ahead[cells]
        has_earlier, has_later = np.isfinite(back), np.isfinite(ahead)
        back, ahead = np.where(has_earlier, back, 1).astype(int), np.where(has_later, ahead, 1).astype(int)
        weight = np.where(has_earlier & has_later, back / (back + ahead), has_later)
        earlier, later = (np.nan_to_num(x[at.clip(0, len(x) - 1), columns]) for at in (steps - back, steps + ahead))
        apart = (1 - weight) * self(back, columns) + weight * self(ahead, columns)
        variance = apart - weight * (1 - weight) * self(back + ahead, columns)
        variance = np.maximum(variance, 1e-4 * apart + LEAST_VARIANCE)  # An estimate of V need not be a valid one.
        return Conditional(earlier + weight * (later - earlier), np.where(has_earlier | has_later, variance, np.inf))


def across_seam(x: np.ndarray, series: np.ndarray, turn: float) -> np.ndarray:
    """Join an angle's neighbours the short way round, where that crosses its seam. It is NaN in all other steps.

    >>> across_seam(np.array([[350], [np.nan], [np.nan], [20], [np.nan], [40]]), np.zeros(6), 360)[1:5, 0]
    array([360., 370.,  nan,  nan])
    """
    back, ahead = distances(~np.isnan(x), series)
    earlier = at_offset(x, -back)
    change = at_offset(x, ahead) - earlier
    crossing = np.isnan(x) & (np.abs(change) > turn / 2)
    return earlier + np.where(crossing, change - turn * np.sign(change), np.nan) * back / (back + ahead)
