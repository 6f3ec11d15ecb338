"""Several Gaussian mixtures on one scale, conditioned together on each row's trusted cells."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvnn.model.arrays import CHUNK_CELLS, Array, chunks, to_numpy
from rvnn.model.compiled import check_widths, compiled
from rvnn.model.compiled.components import GaussianLanes, hidden_first

TAIL = 8.0  # Rows are assigned as under Student t components with this many degrees of freedom.
LEAST_LOGIT = -40.0  # Smaller responsibilities would be subnormal in float32, which is slow.
TEMPER = 0.8  # Responsibilities are raised to this power: a fitted component is surer of itself than it should be.


@compiled
def _softmax_in_runs(logits: np.ndarray, ends: np.ndarray) -> None:
    """Replace each run of a row by its softmax. NumPy's `reduceat` is several times slower on such short runs."""
    for row in logits:
        start = np.uint64(0)
        for end in ends:
            largest, total = np.float32(-np.inf), np.float32(0)
            for k in range(start, end):
                largest = max(largest, row[k])
            for k in range(start, end):
                row[k] = math.exp(max(row[k] - largest, np.float32(LEAST_LOGIT)))
                total += row[k]
            for k in range(start, end):
                row[k] /= total
            start = end


@compiled
def _pool(
    means: np.ndarray, variances: np.ndarray, weights: np.ndarray, ends: np.ndarray, cells: np.ndarray, out: np.ndarray
) -> None:
    for row in range(cells.shape[1]):
        for a in range(len(cells)):
            start = np.uint64(0)
            for run, end in enumerate(ends):
                mean = variance = np.float32(0)
                for k in range(start, end):
                    mean += weights[row, k] * means[a, row, k]
                for k in range(start, end):
                    variance += weights[row, k] * (variances[a, row, k] + (means[a, row, k] - mean) ** 2)
                out[0, cells[a, row], run], out[1, cells[a, row], run], start = mean, variance, end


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
        check_widths(sum(self.sizes), len(self.means))
        return np.cumsum(self.sizes).clip(0, len(self.means)).astype(np.uint64)

    @cached_property
    def _inverted(self) -> tuple[GaussianLanes, np.ndarray]:
        """The components, and the log of each one's weight over √|Σ|."""
        means, covariances = (np.asarray(to_numpy(each), float) for each in (self.means, self.covariances))
        log_heights = to_numpy(self.log_weights) - np.linalg.slogdet(covariances)[1] / 2
        return GaussianLanes.of(means, covariances), log_heights.astype(np.float32)

    def pool(
        self, found: Posterior, means: np.ndarray, variances: np.ndarray, cells: np.ndarray, out: np.ndarray
    ) -> None:
        """Weight some moments of a posterior's components by their responsibilities, by the law of total variance.

        `out` is (2, n_cells, n_mixtures). It gets each mixture's means and variances at these `cells`, (m, n_rows).
        """
        moments = (np.ascontiguousarray(each, np.float32) for each in (means, variances))
        _pool(*moments, found.responsibility, self._ends, np.ascontiguousarray(cells), out)

    def _posterior(self, z: np.ndarray, hidden: np.ndarray, rows: np.ndarray, m: int, joint: bool) -> Posterior:
        """Condition each component on these rows, which have m hidden cells each.

        With d the Mahalanobis distance of a row's n observed cells, a component's evidence is that of a multivariate
        Student t, |Σ_oo|^-1/2 (1 + d / ν)^(-(ν + n) / 2), and its covariance is inflated by (ν + d) / (ν + n).
        """
        (components, log_heights), orders = self._inverted, hidden_first(hidden[rows], m)
        found = components.condition(z[rows], orders, m, joint=joint)
        freedom = TAIL + z.shape[1] - m
        inflation = (TAIL + found.distance) / freedom
        evidence = log_heights - (found.log_determinant + freedom * np.log(inflation)) / 2
        responsibility = np.ascontiguousarray(TEMPER * evidence)
        _softmax_in_runs(responsibility, self._ends)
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
