"""Whitening: covariance filters with the response h(λ) = (λ + α)^-1/2, which no polynomial of low order comes near."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.linalg.factors import BlockFactors


@dataclass(frozen=True)
class Spectrum:
    """A covariance's leading principal axes. Every direction that they leave out has the variance `rest`."""

    axes: Array  # (n_features, rank)
    eigenvalues: Array  # (rank,), ascending
    rest: float

    @property
    def largest(self) -> float:
        """The largest eigenvalue, or 1 for a matrix of zeros."""
        return float(self.eigenvalues[-1]) or 1.0

    def response(self, eigenvalues: Array | float, alpha: float) -> Array:
        """Return h(λ) at these eigenvalues, scaled so that the features keep a mean variance of 1. α is finite."""
        n_features, rank = self.axes.shape
        kept = float((self.eigenvalues / (self.eigenvalues + alpha)).sum())
        kept += (n_features - rank) * self.rest / (self.rest + alpha)
        return ((eigenvalues + alpha) * (kept / n_features + 1e-12)) ** -0.5

    def whiten(self, x: Array, alpha: float) -> Array:
        """Return (C + αI)^-1/2 x, scaled as in `response`, for x of shape (n_features, ...). α = ∞ is no filter."""
        if math.isinf(alpha):
            return x
        axes, columns = like(x, self.axes), x.reshape(len(x), -1)
        gains = like(x, self.response(self.eigenvalues, alpha))[:, None]
        if axes.shape[1] == len(axes):
            return (axes @ (gains * (axes.T @ columns))).reshape(x.shape)
        rest = self.response(self.rest, alpha)
        return (rest * columns + axes @ ((gains - rest) * (axes.T @ columns))).reshape(x.shape)


@dataclass(frozen=True)
class Whitener:
    """The filter M^-1/2 of a band's mean covariance M, on M's leading axes, for signals that may lack channels."""

    filter: Array  # (rank, n_channels)
    mixing: Array  # its inverse, (n_channels, rank)
    noise: Array  # (n_channels,): what those axes leave of each channel's variance

    def __call__(self, x: Array, lost: Array) -> tuple[Array, Array]:
        """Whiten x, (n_cases, n_channels, n), without its `lost` channels, (n_cases, n_channels).

        The whitened signals are the factors of a factor model, so a case that lacks channels gets their posterior
        mean. Returns the signals, (n_cases, rank, n), and their posterior covariance, (n_cases, rank, rank).
        """
        xp, rank = namespace(x), len(self.filter)
        white, rows = like(x, self.filter) @ x, xp.nonzero(lost.any(1))[0]
        unknown = xp.zeros((len(x), rank, rank), dtype=x.dtype, device=x.device)
        if len(rows):
            model, observed = BlockFactors.of_features(self.mixing, self.noise), ~lost[rows]
            mean, unknown[rows] = model.posterior(x[rows].mT * observed[:, None], observed)
            white[rows] = mean.mT
        return white, unknown
