"""A table's cells as normal scores: warped towards a Gaussian by their ranks."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvnn.model.arrays import Array, asinh, like, namespace, to_numpy
from rvnn.model.compiled import check_widths, compiled, doubles, on_host
from rvnn.model.features import LARGEST_SIGNAL, View
from rvnn.model.repair import Repaired

TAIL_SLOPE = 0.25  # Ranks alone would lose how far out a value lies, so this multiple of its asinh is added.
INDICATOR_SIZE = 2  # An indicator of being missing then varies at most as much as a standardised column.


@compiled
def _add_rises(z: np.ndarray, segments: np.ndarray, total: np.ndarray) -> None:
    for row in range(len(z)):
        for k in range(len(segments)):
            for j in range(z.shape[1]):
                total[row, j] += min(max(z[row, j] - segments[k, 0, j], 0.0), segments[k, 1, j]) * segments[k, 2, j]


@on_host
def _rise(z: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """Return how far each column's broken line has risen from its first knot to z."""
    check_widths(z.shape[1], segments.shape[2])
    total = np.zeros(z.shape)
    _add_rises(*doubles(z, segments), total)
    return total


@dataclass(frozen=True)
class Ranks:
    """The warp is a broken line through each column's quantiles."""

    knots: Array  # (n_features, n_knots), in z-scores
    levels: Array  # likewise: the Gaussian's quantile at each knot's rank
    informative_flags: Array  # (n_features,): where flags predicted the target, a flagged cell keeps its measured value
    informative_gaps: Array  # the indices of the columns whose being missing predicted it; each adds a node
    n_times = None

    @cached_property
    def _segments(self) -> np.ndarray:
        """Their starts, lengths and slopes: (n_knots - 1, 3, n_features)."""
        knots, levels = to_numpy(self.knots).T, to_numpy(self.levels).T
        lengths = np.diff(knots, axis=0)
        return np.stack([knots[:-1], lengths, np.diff(levels, axis=0) / lengths.clip(min=1e-9)], axis=1).copy()

    def warp(self, z: Array) -> Array:
        """Interpolate the levels between the knots at z, (n_rows, n_features), and add a gentle tail."""
        return self.levels[:, 0] + _rise(z, self._segments) + TAIL_SLOPE * asinh(z)

    def view(self, repaired: Repaired) -> View:
        xp, z = namespace(repaired.measured), repaired.measured
        found, kept = repaired.averaged(self.warp), (z == z) & repaired.flagged & self.informative_flags
        values = xp.where(kept, self.warp(z), found.values) if kept.any() else found.values
        missing = INDICATOR_SIZE * like(z, z[:, self.informative_gaps] != z[:, self.informative_gaps])
        uncertainty = found.deviation.clip(max=LARGEST_SIGNAL)
        return View(xp.concat([values, missing], axis=1)[:, :, None], xp.concat([uncertainty, 0 * missing], axis=1))

    def describe(self, rate: float | None) -> list[str]:
        return ["ranks"]
