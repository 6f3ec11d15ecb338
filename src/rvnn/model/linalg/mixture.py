"""Several Gaussian mixtures on one scale, conditioned together on each row's trusted cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvnn.model.arrays import CHUNK_CELLS, Array, chunks, to_numpy
from rvnn.model.compiled import compiled
from rvnn.model.compiled.components import GaussianLanes

TAIL = 8.0  # Rows are assigned as under Student t components with this many degrees of freedom.
LEAST_LOGIT = -40.0  # Smaller responsibilities would be subnormal in float32, which is slow.
TEMPER = 0.8  # Responsibilities are raised to this power: a fitted component is surer of itself than it should be.


@compiled
def _sum_runs(values: np.ndarray, ends: np.ndarray, sums: np.ndarray) -> None:
    """NumPy's `reduceat` is several times slower on such short runs."""
    start = 0
    for run, end in enumerate(ends):
        for row in range(len(values)):
            total = np.float32(0)
            for column in range(start, end):
                total += values[row, np.uint64(column)]
            sums[row, run] = total
        start = end


@dataclass(frozen=True)
class Posterior:
    """The distribution of the hidden cells under every component, for some rows that each have m of them."""

    rows: Array  # (n_rows,)
    columns: Array  # (m, n_rows)
    mean: Array  # (m, n_rows, n_components)
    variance: Array  # likewise
    covariance: Array  # (m, m, n_rows, n_components), if it was asked for
    responsibility: Array  # (n_rows, n_components); it sums to 1 within each mixture
    inflation: Array  # likewise: how much wider than the component's own the row's cells lie, as a variance


@dataclass(frozen=True)
class Mixtures:
    """Gaussian mixtures of several sizes, stored one after another so that they are conditioned together."""

    sizes: list[int]  # the number of components of each mixture, whose components follow each other
    log_weights: Array  # (n_components,)
    means: Array  # (n_components, n_features)
    covariances: Array  # (n_components, n_features, n_features)

    @cached_property
    def spans(self) -> list[slice]:
        return [slice(sum(self.sizes[:index]), sum(self.sizes[: index + 1])) for index in range(len(self.sizes))]

    @cached_property
    def _ends(self) -> np.ndarray:
        """Where the `spans` end, for a compiled loop. That checks no bounds, and a file's sizes may be forged."""
        return np.cumsum(self.sizes).clip(0, sum(self.sizes))

    @cached_property
    def _inverted(self) -> tuple[GaussianLanes, np.ndarray]:
        """The components, and the log of each one's weight over √|Σ|."""
        means, covariances = (np.asarray(to_numpy(each), float) for each in (self.means, self.covariances))
        log_heights = to_numpy(self.log_weights) - np.linalg.slogdet(covariances)[1] / 2
        return GaussianLanes.of(means, covariances), log_heights.astype(np.float32)

    def summed(self, values: np.ndarray) -> np.ndarray:
        """Sum the values of each mixture's components: (..., n_components) becomes (..., n_mixtures)."""
        sums = np.empty((math.prod(values.shape[:-1]), len(self.sizes)), np.float32)
        _sum_runs(np.ascontiguousarray(values, np.float32).reshape(len(sums), sum(self.sizes)), self._ends, sums)
        return sums.reshape(*values.shape[:-1], len(self.sizes))

    def _within_mixtures(self, logits: np.ndarray) -> np.ndarray:
        """Return the softmax of each mixture's own logits, (n_rows, n_components)."""
        largest = np.maximum.reduceat(logits, [span.start for span in self.spans], 1)
        grown = np.exp(np.maximum(logits - largest.repeat(self.sizes, 1), LEAST_LOGIT))
        return grown / self.summed(grown).repeat(self.sizes, 1)

    def _posterior(self, z: np.ndarray, hidden: np.ndarray, rows: np.ndarray, m: int, joint: bool) -> Posterior:
        """Condition each component on these rows, which have m hidden cells each.

        With d the Mahalanobis distance of a row's n observed cells, a component's evidence is that of a multivariate
        Student t, |Σ_oo|^-1/2 (1 + d / ν)^(-(ν + n) / 2), and its covariance is inflated by (ν + d) / (ν + n).
        """
        (components, log_heights), orders = self._inverted, np.argsort(~hidden[rows], axis=1, kind="stable")
        found = components.condition(z[rows], orders, m, joint=joint)
        freedom = TAIL + z.shape[1] - m
        inflation = (TAIL + found.distance) / freedom
        evidence = log_heights - (found.log_determinant + freedom * np.log(inflation)) / 2
        responsibility = self._within_mixtures(TEMPER * evidence)
        return Posterior(rows, orders[:, :m].T, found.mean, found.variance, found.covariance, responsibility, inflation)

    def posteriors(
        self, z: Array, hidden: Array, *, complete_rows: bool = False, joint: bool = False
    ) -> Iterator[Posterior]:
        """Yield the posteriors of z's rows that have `hidden` cells, and with `complete_rows` of the others too.

        Only `joint` ones have the covariances. They are NumPy arrays of float32, whatever z is.
        """
        z, hidden = np.asarray(to_numpy(z), float), to_numpy(hidden)
        counts = hidden.sum(1)
        for m in sorted(set(counts.tolist()) - (set() if complete_rows else {0})):
            rows = np.flatnonzero(counts == m)
            for part in chunks(len(rows), len(self.means) * (m + 1) ** (1 + joint), CHUNK_CELLS * (1 + 3 * joint)):
                yield self._posterior(z, hidden, rows[part], m, joint)
