"""The covariance across columns and lags, as a vector autoregression, and the distribution of missing cells under it.

A series is (n_steps, n_columns), with NaN in its missing cells.
"""

from dataclasses import dataclass

import numpy as np

from rvnn.model.linalg.banded import BandedPrecision
from rvnn.model.linalg.gaussian import DenseGaussian

LEAST_PRECISION = 1e-6  # With this, a random walk that nothing pins down still has a distribution.
ROUNDING = 1e-11  # This fraction of the diagonal is added to it, so that exact relations can be factored.


def lagged(x: np.ndarray, order: int) -> np.ndarray:
    """Put each step beside the `order` before it, the latest first. The first steps have none, and are left out.

    >>> lagged(np.array([[1], [2], [3]]), 1)
    array([[2, 1],
           [3, 2]])
    """
    return np.hstack([x[order - lag : len(x) - lag] for lag in range(order + 1)])


@dataclass(frozen=True)
class Smoothed:
    """The joint distribution of a series' missing cells, given all its others."""

    mean: np.ndarray  # the series, with the conditional mean in each missing cell
    missing: np.ndarray
    precision: BandedPrecision  # of the missing cells, in reading order

    def _in_place(self, cells: np.ndarray) -> np.ndarray:
        result = np.zeros_like(self.mean)
        result[self.missing] = cells
        return result

    def variance(self) -> np.ndarray:
        """Return each cell's variance, which is 0 where it was observed."""
        return self._in_place(self.precision.variances())

    def noise(self, rng: np.random.Generator) -> np.ndarray:
        """Return one joint draw of the cells' deviations from the mean."""
        return self._in_place(self.precision.sample(rng))


@dataclass(frozen=True)
class Autoregression:
    """The innovations e_t = Σ_l M_l x_{t-l} - offset, for lags l from 0 to the order, are standard Gaussian noise."""

    filters: np.ndarray  # M: (order + 1, n_columns, n_columns)
    offset: np.ndarray  # (n_columns,)
    start: DenseGaussian  # of the `order` steps before a series begins, the latest first

    @property
    def order(self) -> int:
        return len(self.filters) - 1

    def _start_lags(self, inside: np.ndarray) -> np.ndarray:
        """Return each step's index among those of the `start` of a series, and -1 if it is none of them."""
        lags, first = np.full(len(inside), -1), np.flatnonzero(inside[1:] & ~inside[:-1]) + 1
        lags[first[:, None] - 1 - np.arange(self.order)] = np.arange(self.order)
        return lags

    def _gradient(self, x: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Return the gradient of the negative log density by the cells of a series that has zeros in its holes."""
        order, n_steps = self.order, len(x)
        parts = (x[order - lag : n_steps - lag] @ each.T for lag, each in enumerate(self.filters))
        innovations, gradient = (sum(parts) - self.offset) * inside[order:, None], np.zeros_like(x)
        for lag, each in enumerate(self.filters):
            gradient[order - lag : n_steps - lag] += innovations @ each
        pull = (self.start.precision @ self.start.location).reshape(order, -1)
        lags = self._start_lags(inside)
        gradient[lags >= 0] -= pull[lags[lags >= 0]]
        return gradient

    def _band(self, missing: np.ndarray, inside: np.ndarray) -> np.ndarray:
        """Return the lower band of the missing cells' precision.

        Cells at the steps s ≤ t share the innovations at t + l, so their entry is one of Σ_l M_{l+t-s}ᵀ M_l. The sum
        ends with t's series. The steps before a series also have the precision of the `start`.
        """
        order, (steps, columns) = self.order, np.nonzero(missing)
        counts = steps.searchsorted(steps + order, "right") - np.arange(len(steps))
        earlier = np.repeat(np.arange(len(steps)), counts)
        distance = np.arange(len(earlier)) - np.repeat(counts.cumsum() - counts, counts)
        later = earlier + distance

        padded = np.r_[self.filters, np.zeros_like(self.filters)]
        terms = np.array([padded[lag : lag + order + 1].mT @ each for lag, each in enumerate(self.filters)])
        ahead = np.lib.stride_tricks.sliding_window_view(np.r_[inside, np.zeros(order, bool)], order + 1)
        codes = ahead[steps] @ 2 ** np.arange(order + 1)  # Only the cells near a series' end differ in this.
        distinct, pattern = np.unique(codes, return_inverse=True)
        sums = np.tensordot(1.0 * (distinct[:, None] >> np.arange(order + 1) & 1), terms, 1)

        band = np.zeros((counts.max(), len(steps)), order="F")
        band[distance, earlier] = sums[pattern[later], steps[later] - steps[earlier], columns[earlier], columns[later]]
        lags = self._start_lags(inside)[steps]
        in_start = lags * missing.shape[1] + columns
        both = (
            (lags[earlier] >= 0) & (lags[later] >= 0) & (steps[later] - steps[earlier] == lags[earlier] - lags[later])
        )
        band[distance[both], earlier[both]] += self.start.precision[in_start[earlier[both]], in_start[later[both]]]
        band[0] = band[0] * (1 + ROUNDING) + LEAST_PRECISION
        return band

    def smooth(self, x: np.ndarray, inside: np.ndarray) -> Smoothed:
        """Condition all missing cells at once. The innovations are linear in them, so this is one least squares.

        `inside` marks the steps that belong to a series. At least `order` empty steps must lie before each.
        """
        missing = np.isnan(x)
        mean, precision = np.where(missing, 0.0, x), BandedPrecision.of(self._band(missing, inside))
        mean[missing] = -precision.solve(self._gradient(mean, inside)[missing])
        return Smoothed(mean, missing, precision)
