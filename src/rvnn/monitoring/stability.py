"""How far a filter can move when its covariance does."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.polynomial import polynomial

N_BOOTSTRAP = 20


@dataclass(frozen=True)
class Stability:
    """Each filter's change between the corrected and a clean covariance, and its bounds.

    The arrays have one entry a filter, in the order layer, input channel, output channel. Both matrices are in the
    network's units: standardised, and divided by the uncorrected one's largest eigenvalue.
    """

    delta: float  # ‖C̃ - Ĉ - E_s - E_l‖
    uncorrected_delta: float  # ‖C̃ - Ĉ‖
    sampling_error: float  # a bootstrap estimate of ‖C̃ - C‖, the O(T^-1/2) term; 0 without clean rows
    lipschitz: np.ndarray  # P
    change: np.ndarray  # ‖H(Ĉ + E_s + E_l) - H(C̃)‖, measured
    bound: np.ndarray  # P ‖C̃ - Ĉ - E_s - E_l‖_F, which always holds
    published_bound: np.ndarray  # P √N (1 + √N) (sampling_error + δ)


def lipschitz(taps: np.ndarray, low: float, high: float) -> float:
    """Return the largest |h'(λ)| for λ from low to high. It lies at an end, or where h'' is zero.

    >>> lipschitz(np.array([0.0, 0.0, 1.0]), -3, 2)
    6.0
    """
    turns = polynomial.polyroots(polynomial.polytrim(polynomial.polyder(taps, 2))).real
    return float(np.abs(polynomial.polyval(np.r_[low, high, turns.clip(low, high)], polynomial.polyder(taps))).max())


def spectral_norm(symmetric: np.ndarray) -> float:
    return float(np.abs(np.linalg.eigvalsh(symmetric)).max())


def bootstrap_error(rows: np.ndarray) -> float:
    """Return the mean distance of a resample's covariance from that of `rows`, (n_rows, n_features)."""
    rng, centred = np.random.default_rng(0), rows - rows.mean(0)
    counts = rng.multinomial(len(rows), np.full(len(rows), 1 / len(rows)), N_BOOTSTRAP)
    return float(np.mean([spectral_norm((centred.T * (each - 1)) @ centred / len(rows)) for each in counts]))


def compare(
    taps: np.ndarray, base: np.ndarray, corrected: np.ndarray, clean: np.ndarray, sampling_error: float
) -> Stability:
    """Compare the filters `taps`, (n_filters, order + 1), on two matrices. P spans the spectra of both."""
    (ours, our_axes), (theirs, their_axes) = np.linalg.eigh(corrected), np.linalg.eigh(clean)
    overlap, root = our_axes.T @ their_axes, math.sqrt(len(clean))
    slopes = np.array([lipschitz(each, min(ours[0], theirs[0]), max(ours[-1], theirs[-1])) for each in taps])
    # In the two eigenbases, h(A) - h(B) is (h(a_i) - h(b_j)) times the overlap of their axes.
    gaps = (polynomial.polyval(ours, each)[:, None] - polynomial.polyval(theirs, each) for each in taps)
    delta = spectral_norm(clean - corrected)
    return Stability(
        delta=delta,
        uncorrected_delta=spectral_norm(clean - base),
        sampling_error=sampling_error,
        lipschitz=slopes,
        change=np.array([np.linalg.norm(gap * overlap, 2) for gap in gaps]),
        bound=slopes * np.linalg.norm(clean - corrected),
        published_bound=slopes * root * (1 + root) * (sampling_error + delta),
    )
