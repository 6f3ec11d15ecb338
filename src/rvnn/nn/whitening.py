"""Covariance filters with the response h(λ) = (λ + α)^-1/2, which no polynomial of low order comes near."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.gaussian import FactorGaussian


@dataclass(frozen=True)
class Spectrum:
    """A covariance's leading principal axes. Every direction that they leave out has the variance `rest`."""

    axes: Tensor  # (n_features, rank)
    eigenvalues: Tensor  # (rank,), ascending
    rest: float

    @classmethod
    def of(cls, covariance: Tensor | FactorGaussian) -> "Spectrum":
        if isinstance(covariance, Tensor):
            eigenvalues, axes = torch.linalg.eigh(covariance)
            return cls(axes, eigenvalues.clamp(min=0), 0.0)
        axes, values, _ = torch.linalg.svd(covariance.loadings, full_matrices=False)
        rest = float(covariance.noise.mean())
        return cls(axes.flip(1), values.flip(0).square() + rest, rest)

    @property
    def largest(self) -> float:
        return float(self.eigenvalues[-1]) or 1.0

    def response(self, eigenvalues: Tensor, alpha: float) -> Tensor:
        """The gain at these eigenvalues, scaled so that the features keep a mean variance of 1. α = ∞ is no filter."""
        if math.isinf(alpha):
            return torch.ones_like(eigenvalues)
        n_features, rank = self.axes.shape
        kept = (self.eigenvalues / (self.eigenvalues + alpha)).sum() + (n_features - rank) * self.rest / (
            self.rest + alpha
        )
        return ((eigenvalues + alpha) * (kept / n_features + 1e-12)).rsqrt()

    def whiten(self, x: Tensor, alpha: float) -> Tensor:
        """Filter x, (n_features, ...)."""
        if math.isinf(alpha):
            return x
        gains = self.response(torch.cat([self.eigenvalues, self.eigenvalues.new_tensor([self.rest])]), alpha).to(
            x.dtype
        )
        axes, columns = self.axes.to(x.dtype), x.reshape(len(x), -1)
        rest = gains[-1] * (axes.shape[1] < len(axes))
        return torch.addmm(rest * columns, axes, (gains[:-1, None] - rest) * (axes.T @ columns)).view(x.shape)
