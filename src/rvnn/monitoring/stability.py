"""How far a filter can move when its covariance does."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.polynomial import polynomial

N_BOOTSTRAP = 20


@dataclass(frozen=True)
class Stability:
    """Each filter's change between the corrected and a clean covariance, and its bounds.

    The arrays have one entry a filter, in the order layer, input channel, output channel. Both matrices are
    standardised, and divided by the uncorrected one's largest eigenvalue.
    """

    readout: str  # whose matrix and filters these are: "network", or "kernel", which has one filter
    delta: float  # ‖C̃ - Ĉ - E_s - E_l‖
    uncorrected_delta: float  # ‖C̃ - Ĉ‖
    sampling_error: float  # a bootstrap estimate of ‖C̃ - C‖, the O(T^-1/2) term; 0 without clean rows
    lipschitz: np.ndarray  # P
    change: np.ndarray  # ‖H(Ĉ + E_s + E_l) - H(C̃)‖, measured
    bound: np.ndarray  # P ‖C̃ - Ĉ - E_s - E_l‖_F, which always holds
    published_bound: np.ndarray  # P √N (1 + √N) (sampling_error + δ)


class Filter(Protocol):
    def __call__(self, eigenvalues: np.ndarray) -> np.ndarray:
        """Return the frequency response h(λ)."""

    def lipschitz(self, low: float, high: float) -> float:
        """Return the largest |h'(λ)| for λ from low to high."""


@dataclass(frozen=True)
class PolynomialFilter:
    """h(λ) = Σ h_k λᵏ.

    >>> PolynomialFilter(np.array([0.0, 0.0, 1.0])).lipschitz(-3, 2)
    6.0
    """

    taps: np.ndarray

    def __call__(self, eigenvalues: np.ndarray) -> np.ndarray:
        return polynomial.polyval(eigenvalues, self.taps)

    def lipschitz(self, low: float, high: float) -> float:
        """The largest slope lies at an end, or where h'' is zero."""
        turns = polynomial.polyroots(polynomial.polytrim(polynomial.polyder(self.taps, 2))).real
        slopes = polynomial.polyval(np.r_[low, high, turns.clip(low, high)], polynomial.polyder(self.taps))
        return float(np.abs(slopes).max())


@dataclass(frozen=True)
class InverseRootFilter:
    """h(λ) = (slope λ + intercept)^-1/2, which is steepest at the least eigenvalue."""

    slope: float
    intercept: float

    def __call__(self, eigenvalues: np.ndarray) -> np.ndarray:
        return (self.slope * eigenvalues + self.intercept) ** -0.5

    def lipschitz(self, low: float, high: float) -> float:
        return float(abs(self.slope) / 2 * self(np.array([low, high])).max() ** 3)


def spectral_norm(symmetric: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvalsh(symmetric)).max())


def bootstrap_error(rows: np.ndarray, matrix_of: Callable[[np.ndarray], np.ndarray]) -> float:
    """Return how far the `matrix_of` a covariance moves when `rows`, (n_rows, n_features), are resampled."""
    rng, centred = np.random.default_rng(0), rows - rows.mean(0)
    counts = rng.multinomial(len(rows), np.full(len(rows), 1 / len(rows)), N_BOOTSTRAP)
    own = matrix_of(centred.T @ centred / len(rows))
    return float(np.mean([spectral_norm(matrix_of((centred.T * each) @ centred / len(rows)) - own) for each in counts]))


def compare(
    readout: str,
    filters: Sequence[Filter],
    base: np.ndarray,
    corrected: np.ndarray,
    clean: np.ndarray,
    sampling_error: float,
) -> Stability:
    """Compare a readout's filters on two matrices. P spans the spectra of both."""
    (ours, our_axes), (theirs, their_axes) = np.linalg.eigh(corrected), np.linalg.eigh(clean)
    overlap, root = our_axes.T @ their_axes, math.sqrt(len(clean))
    slopes = np.array([each.lipschitz(min(ours[0], theirs[0]), max(ours[-1], theirs[-1])) for each in filters])
    # In the two eigenbases, h(A) - h(B) is (h(a_i) - h(b_j)) times the overlap of their axes.
    gaps = (each(ours)[:, None] - each(theirs) for each in filters)
    delta = spectral_norm(clean - corrected)
    return Stability(
        readout=readout,
        delta=delta,
        uncorrected_delta=spectral_norm(clean - base),
        sampling_error=sampling_error,
        lipschitz=slopes,
        change=np.array([np.linalg.norm(gap * overlap, 2) for gap in gaps]),
        bound=slopes * np.linalg.norm(clean - corrected),
        published_bound=slopes * root * (1 + root) * (sampling_error + delta),
    )
