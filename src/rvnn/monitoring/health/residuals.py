"""Measure how far each sensor disagrees with the rest of its row."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import row_chunks
from rvnn.model.encoders import Encoders
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.reference import GAUSSIAN_SIZE, ResidualSums
from rvnn.model.repair import Repair
from rvnn.model.repair.damage.search import FARTHEST_TRUSTED, SUSPECT_Z

BLOCK = 10  # rows. A block's medians ignore the odd spike, which is the repair's business and fails no sensor.
LARGEST_RESIDUAL = 30.0  # in standard deviations
INSTANTS_A_CASE = 5  # Recordings are checked on so many evenly spaced instants of each case.


def rows_a_case(X: Observations) -> int:
    """Return how many of the checks' rows each of X's rows or cases gives."""
    return INSTANTS_A_CASE if X.ndim == 3 else 1


def as_rows(X: Observations) -> np.ndarray:
    """Return the rows that the checks read, in order: a table's own, or `INSTANTS_A_CASE` instants of each case."""
    if X.ndim == 2:
        return X.substituted
    times = (2 * np.arange(INSTANTS_A_CASE) + 1) * X.shape[2] // (2 * INSTANTS_A_CASE)
    return X[:, :, times].substituted.swapaxes(1, 2).reshape(-1, X.shape[1])


def _medians(blocks: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Return the medians of (n_blocks, BLOCK, n_nodes) along axis 1, where `counts` of the values are not NaN."""
    ordered = np.sort(blocks, 1)
    low, high = (np.take_along_axis(ordered, middle.clip(min=0), 1) for middle in ((counts - 1) // 2, counts // 2))
    return (low + high) / 2


@dataclass(frozen=True)
class Sensors:
    """A repair's nodes, as sensors that check each other. The repair must have a Gaussian."""

    encoders: Encoders
    repair: Repair
    _signatures: dict[int, np.ndarray] = field(default_factory=dict)

    @property
    def gaussian(self) -> Gaussian:
        assert self.repair.gaussian, "A model that repairs nothing has no residuals."
        return self.repair.gaussian

    @cached_property
    def of_levels(self) -> np.ndarray:
        """Which nodes belong to categories."""
        return np.isin(self.encoders.owners, list(self.encoders.categories))

    @cached_property
    def judged(self) -> np.ndarray:
        """Which nodes can disagree. A date cannot, and nor can a constant."""
        return self.repair.scaling.varying & ~np.isin(self.encoders.owners, list(self.encoders.dates))

    @cached_property
    def predictability(self) -> np.ndarray:
        """Each node's R² given all the others."""
        centre = self.gaussian.location[None]
        return 1 - self.gaussian.condition(centre, np.zeros(centre.shape, bool)).variance[0] / self.gaussian.variance

    def z_scores(self, rows: np.ndarray) -> np.ndarray:
        """Return those of the nodes of some rows of cells."""
        return self.repair.scaling.transform(self.encoders.nodes(Observations(np.asarray(rows, float))).values)

    def _given_rest(self, z: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        """Return the Gaussian's residuals, given the row's other cells that are not `hidden`, allowing for leverage.

        A prediction from unusual values is an extrapolation. So its variance is multiplied by those values' squared
        Mahalanobis distance for each cell, where that is over 1. A cell does not count in its own distance.
        """
        given = self.gaussian.condition(z, hidden)
        residuals = (z - given.mean) / given.variance**0.5
        whole = np.where(hidden, 0, (z - self.gaussian.location) * (z - given.mean) / given.variance).sum(1)
        n_others = (~hidden).sum(1, keepdims=True) - ~hidden
        distance = (whole[:, None] - np.where(hidden, 0, residuals**2)) / n_others.clip(min=1)
        return residuals / distance.clip(min=1) ** 0.5

    def _of_nodes(self, z: np.ndarray) -> np.ndarray:
        """Return the smaller of a number's residuals by the repair and by `_given_rest`: a true fault shows in both.

        A level is judged by the numbers alone, since a category's own nodes would predict each other exactly.
        """
        own = self.repair.residuals(z)
        hidden = ~(np.abs(z) < FARTHEST_TRUSTED) | (np.abs(own) > SUSPECT_Z)
        residuals = self._given_rest(z, hidden).clip(np.minimum(own, 0), np.maximum(own, 0))
        if self.of_levels.any():
            return np.where(self.of_levels, self._given_rest(z, hidden | self.of_levels), residuals)
        return residuals

    @np.errstate(all="ignore")
    def residuals(self, rows: np.ndarray) -> np.ndarray:
        """Return each node's standardised residual in some rows of cells, or NaN if it has none: (n_rows, n_nodes)."""
        found = np.empty((len(rows), len(self.judged)), np.float32)
        for chunk in row_chunks(found):
            residuals = self._of_nodes(self.z_scores(rows[chunk]))
            found[chunk] = np.where(self.judged, residuals.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL), np.nan)
        return found

    def block_sums(self, residuals: np.ndarray, usual: np.ndarray | float) -> ResidualSums:
        """Return the sums of each `BLOCK` of rows, the last of which may be short.

        A number's statistics are the medians of its residuals and of their sizes. A level's is the mean residual
        alone, since a median would miss a change in the frequency of a rare one.
        """
        padded = np.pad(residuals, ((0, -len(residuals) % BLOCK), (0, 0)), constant_values=np.nan)
        blocks = padded.reshape(-1, BLOCK, residuals.shape[1])
        counts = (~np.isnan(blocks)).sum(1, keepdims=True)
        statistics = np.concatenate([_medians(blocks, counts), _medians(np.abs(blocks), counts)], 1).astype(float)
        statistics[:, 0, self.of_levels] = np.nansum(blocks[..., self.of_levels], 1)
        statistics[:, 0, self.of_levels] /= counts[:, 0, self.of_levels].clip(min=1)
        statistics[:, 1, self.of_levels] = GAUSSIAN_SIZE
        return ResidualSums(np.nan_to_num(statistics - usual) * counts, counts.astype(float))

    def signature(self, node: int) -> np.ndarray:
        """Return every node's residual when this one alone is off, in units of its own: (n_nodes,).

        For a number that is its row of the precision matrix, scaled to a correlation. A category's other nodes move
        with it, so they are taken for unknown.
        """
        if node not in self._signatures:
            own = np.arange(len(self.judged)) == node
            siblings = (self.encoders.owners == self.encoders.owners[node]) & ~own
            z = (self.gaussian.location + own)[None]
            given = self.gaussian.condition(z, siblings[None])
            residuals = np.where(siblings, 0, (z - given.mean) / given.variance**0.5)[0]
            self._signatures[node] = residuals / residuals[node]
        return self._signatures[node]
