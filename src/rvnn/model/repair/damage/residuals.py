"""The densities of a cell's residual against the rest of its row: a sound cell's, and a damaged one's."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.compiled import compiled, doubles, on_host
from rvnn.model.linalg.student import log_inlier_density, log_peak

OUTLIER_WIDTH = 5.0  # A damaged cell's residual follows a Cauchy this many standard deviations wide.
LIGHT_TAIL = 30.0  # So many degrees of freedom make a t all but Gaussian.
USUAL_Z = 3.0  # A prediction beyond this is an extrapolation.


def log_outlier_density(residual: Array) -> Array:
    """Return the log density of a Cauchy whose scale is `OUTLIER_WIDTH`."""
    return -math.log(math.pi * OUTLIER_WIDTH) - namespace(residual).log1p((residual / OUTLIER_WIDTH) ** 2)


@compiled
def _row_scale(sizes: np.ndarray, unflagged: np.ndarray, prior_count: float) -> None:
    for row in range(len(sizes)):
        own, counted, total, count = sizes[row], unflagged[row], prior_count, prior_count
        for j in range(len(own)):
            own[j] = own[j] if counted[j] else 0.0
        for j in range(len(own)):
            total += own[j]
            count += counted[j]
        for j in range(len(own)):
            own[j] = (total - own[j]) / (count - counted[j])


@on_host
def row_scale(residuals: Array, unflagged: Array, typical_size: Array, prior_count: float) -> Array:
    """Estimate how noisy each cell's row is, from the row's other cells that are observed and not flagged.

    The estimate is the mean of |residual| / typical_size over those cells, shrunk towards 1 as if `prior_count` more
    cells had shown exactly 1. Leaving the cell itself out keeps an outlier from raising its own threshold.

    `residuals`, `unflagged` and the result are (n_rows, n_features).
    """
    (sizes,) = doubles(abs(residuals) / typical_size)
    _row_scale(sizes, np.ascontiguousarray(unflagged), float(prior_count))
    return sizes


@dataclass(frozen=True)
class ResidualModel:
    """The distribution of each column's residuals against the rest of the row. Arrays are (n_features,)."""

    size: Array  # mean absolute residual, in conditional standard deviations
    width: Array  # scale of the t
    tail: Array  # its degrees of freedom
    deviation: Array  # root mean square of the inliers' residuals, which calibrates the reported uncertainty
    low: Array  # the usual range: that of the inliers' z-scores, with a margin
    high: Array
    outlier_fraction: float  # the prior probability with which the search sets a cell aside
    prior_count: float  # of `row_scale`
    extrapolation: float = 0.0  # The t widens by this fraction for each z-score of a prediction past `USUAL_Z`.

    @cached_property
    def log_peak(self) -> Array:
        return log_peak(self.tail)

    def out_of_range(self, z: Array) -> Array:
        return (z < self.low) | (z > self.high)

    def widened(self, mean: Array, sd: Array) -> Array:
        """Return the standard deviation, with what a prediction's extrapolation adds to it."""
        return sd * (1 + self.extrapolation * (abs(mean) - USUAL_Z).clip(min=0))

    def log_density(self, z: Array, mean: Array, sd: Array) -> Array:
        """Return the log density of sound cells z, whose rows predict this `mean` with this standard deviation."""
        return log_inlier_density(z - mean, self.width * self.widened(mean, sd), self.tail, self.log_peak)

    def log_light_density(self, z: Array, mean: Array, sd: Array, columns: Array) -> Array:
        """Return the same for residuals of the same size, but with no heavy tails. The cells lie in these `columns`."""
        width = namespace(z).maximum(self.width, self.deviation)[columns] * self.widened(mean, sd)
        return log_inlier_density(z - mean, width, LIGHT_TAIL, log_peak(like(z, [LIGHT_TAIL])))
