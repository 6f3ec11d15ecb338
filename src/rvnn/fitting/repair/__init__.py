"""Fit and update the repair stages."""

import math
from dataclasses import dataclass

import numpy as np

from rvnn.data.observations import Observations
from rvnn.fitting.repair.given_covariance import CovarianceRule
from rvnn.model.arrays import spread_over

SAMPLE_CELLS = 2**23  # A repair of recordings is fitted to this many cells at most.
COVARIANCE_ROWS, COVARIANCE_CELLS = 3000, 200_000  # Past both, more data would cost time and change repair little.
UPDATE_INSTANTS, INSTANTS_A_CASE = 5000, 64  # An update's covariance is taken from no more than these.


@dataclass(frozen=True)
class RepairOptions:
    device: str = "cpu"
    rule: CovarianceRule | None = None  # None for the robust covariance
    mixture: bool = True  # warps and mixtures, beside the one Gaussian
    ready: bool = False  # whether it expects damage later, even after clean data
    most_work: float = 8e8  # products in a round of the mixtures' EM, roughly
    largest_mixture: float = math.inf  # in components
    wanted: bool = True  # If not, the stage serves only for its scaling and covariance.
    safe: np.ndarray | None = None  # the `Encoders.safe_ranges`


def enough_rows(n_features: int) -> int:
    """Return how many rows or instants a covariance is estimated from."""
    return max(COVARIANCE_ROWS, COVARIANCE_CELLS // n_features)


def sample_size(X: Observations) -> int:
    """Return how many of X's rows or cases a repair is fitted to."""
    return enough_rows(X.shape[1]) if X.ndim == 2 else max(2, SAMPLE_CELLS // X.row_size)


def sampled_instants(X: Observations) -> np.ndarray:
    """Return an even sample of a table's rows or of recordings' instants: (n_instants, n_features)."""
    length = X.shape[2] if X.ndim == 3 else 1
    cases, times = np.divmod(spread_over(len(X) * length, min(INSTANTS_A_CASE * len(X), UPDATE_INSTANTS)), length)
    return np.asarray((X[cases, :, times] if X.ndim == 3 else X[cases]).substituted, float)
