"""Covariance filters with the response h(λ) = (λ + α)^-1/2, which no polynomial of low order comes near."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.linalg.gaussian import FactorGaussian


@dataclass(frozen=True)
class Spectrum:
    """A covariance's leading principal axes. Every direction that they leave out has the variance `rest`."""

    axes: Array  # (n_features, rank)
    eigenvalues: Array  # (rank,), ascending
    rest: float

    @classmethod
    def of(cls, covariance: Array | FactorGaussian) -> "Spectrum":
        if not isinstance(covariance, FactorGaussian):
            eigenvalues, axes = namespace(covariance).linalg.eigh(covariance)
            return cls(axes, eigenvalues.clip(min=0), 0.0)
        xp, rest = namespace(covariance.noise), float(covariance.noise.mean())
        axes, values, _ = xp.linalg.svd(covariance.loadings, full_matrices=False)
        return cls(xp.flip(axes, axis=1), xp.flip(values, axis=0) ** 2 + rest, rest)

    @property
    def largest(self) -> float:
        return float(self.eigenvalues[-1]) or 1.0

    def response(self, eigenvalues: Array | float, alpha: float) -> Array:
        """The gain at these eigenvalues, scaled so that the features keep a mean variance of 1. α is finite."""
        n_features, rank = self.axes.shape
        kept = float((self.eigenvalues / (self.eigenvalues + alpha)).sum())
        kept += (n_features - rank) * self.rest / (self.rest + alpha)
        return ((eigenvalues + alpha) * (kept / n_features + 1e-12)) ** -0.5

    def whiten(self, x: Array, alpha: float) -> Array:
        """Filter x, (n_features, ...). α = ∞ is no filter."""
        if math.isinf(alpha):
            return x
        axes, columns = like(x, self.axes), x.reshape(len(x), -1)
        gains = like(x, self.response(self.eigenvalues, alpha))[:, None]
        if axes.shape[1] == len(axes):
            return (axes @ (gains * (axes.T @ columns))).reshape(x.shape)
        rest = self.response(self.rest, alpha)
        return (rest * columns + axes @ ((gains - rest) * (axes.T @ columns))).reshape(x.shape)
