"""The corrected covariance Ĉ + E_s + E_l, as a dense matrix or in factors, and polynomial filters over it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from rvnn.model.arrays import Array, affine, arange, like, namespace
from rvnn.model.linalg.gaussian import FactorGaussian, Gaussian

FEW_CHANNELS = 8


def symmetric(matrix: Array) -> Array:
    return (matrix + matrix.mT) / 2  # Keeps the gradients symmetric, as the proximal steps assume.


@dataclass(frozen=True)
class LowRankPlusDiagonal:
    """axes @ core @ axesᵀ + diag(diagonal). A product with it costs N x rank for each column."""

    axes: Array  # (n_features, rank)
    core: Array  # (rank, rank)
    diagonal: Array  # (n_features,)

    def __matmul__(self, x: Array) -> Array:
        return affine(self.axes, self.core @ (self.axes.T @ x), self.diagonal[:, None] * x)

    def to(self, dtype: Any) -> "LowRankPlusDiagonal":
        return LowRankPlusDiagonal(self.axes.to(dtype), self.core.to(dtype), self.diagonal.to(dtype))


@dataclass(frozen=True)
class DenseGraph:
    """Ĉ, E_s and E_l, each (n_features, n_features)."""

    base: Array
    sparse: Array
    low_rank: Array

    @cached_property
    def shift(self) -> Array:
        return self.base + symmetric(self.sparse + self.low_rank)

    def parts(self) -> tuple[Array, Array, Array]:
        return self.base, symmetric(self.sparse), symmetric(self.low_rank)

    def eigenvalues(self) -> Array:
        return namespace(self.base).linalg.eigvalsh(self.shift)

    def rebased(self, gaussian: Gaussian, scale: float) -> "DenseGraph":
        """Return the same corrections, on the Gaussian's covariance over `scale`."""
        return replace(self, base=gaussian.dense() / scale)

    def mixed_with(self, rows: Array, weight: float) -> "DenseGraph":
        """Return the same corrections, on Ĉ mixed with the second moments of the `rows`, which get this `weight`."""
        return replace(self, base=(1 - weight) * self.base + weight * rows.T @ rows / len(rows))


@dataclass(frozen=True)
class FactoredGraph:
    """Ĉ = axes @ diag(strengths) @ axesᵀ + diag(noise); E_s = diag(sparse); E_l = axes @ low_rank @ axesᵀ."""

    axes: Array
    strengths: Array
    noise: Array
    sparse: Array
    low_rank: Array

    @cached_property
    def shift(self) -> LowRankPlusDiagonal:
        core = namespace(self.axes).diag(self.strengths) + symmetric(self.low_rank)
        return LowRankPlusDiagonal(self.axes, core, self.noise + self.sparse)

    def parts(self) -> tuple[Array, Array, Array]:
        diag = namespace(self.axes).diag
        base = (self.axes * self.strengths) @ self.axes.T + diag(self.noise)
        return symmetric(base), diag(self.sparse), symmetric(self.axes @ self.low_rank @ self.axes.T)

    def eigenvalues(self) -> Array:
        """Return the diagonal part's least entry, and the leading Ritz values from within the axes."""
        xp = namespace(self.axes)
        leading = xp.linalg.eigvalsh(self.axes.T @ (self.shift @ self.axes))
        return xp.sort(xp.concat([self.shift.diagonal.min().reshape(1), leading]))

    def rebased(self, gaussian: Any, scale: float) -> "FactoredGraph":
        """As `DenseGraph.rebased`, for a factor model. E_l is projected on to the new axes."""
        new = gaussian.spectrum()
        rotation, strengths = new.axes.T @ self.axes, (new.eigenvalues - new.rest) / scale
        return FactoredGraph(
            new.axes, strengths, gaussian.noise / scale, self.sparse, rotation @ self.low_rank @ rotation.T
        )

    def mixed_with(self, rows: Array, weight: float) -> "FactoredGraph":
        """As `DenseGraph.mixed_with`, by a step of online EM for the factor model."""
        old = FactorGaussian(0 * self.noise, self.axes * self.strengths**0.5, self.noise)
        return self.rebased(old.mixed_with(rows, rows != rows, weight), 1.0)


Graph = DenseGraph | FactoredGraph


def covariance_filter(x: Array, cov: Array | LowRankPlusDiagonal, taps: Array, bias: Array | None = None) -> Array:
    """The sum over k of Cᵏ x H_k, plus `bias`. No power of C is formed.

    Parameters
    ----------
    x : (n_features, n_samples, in_channels)
    cov : (n_features, n_features)
    taps : (order + 1, in_channels, out_channels)
    bias : (out_channels,), optional

    Returns
    -------
    (n_features, n_samples, out_channels)

    Examples
    --------
    >>> import torch
    >>> x, cov = torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.tensor([[2.0, 1.0], [1.0, 2.0]])
    >>> covariance_filter(x, cov, torch.ones(2, 1, 1)).flatten()
    tensor([3., 1.])
    """
    xp, (n_features, n_samples, n_in), (n_taps, _, n_out) = namespace(x), x.shape, taps.shape
    bias = xp.zeros_like(taps[0, 0]) if bias is None else bias

    def shift(signal: Array) -> Array:
        return (cov @ signal.reshape(n_features, -1)).reshape(signal.shape)

    def shifts_of(signal: Array) -> list[Array]:
        shifts = [signal]
        for _ in range(n_taps - 1):
            shifts.append(shift(shifts[-1]))
        return shifts

    if max(n_in * n_taps, n_out) <= FEW_CHANNELS:  # With the samples last, the products run along whole vectors.
        shifts = shifts_of(x.mT.reshape(n_features, -1).reshape(n_features, n_in, n_samples))
        weights = xp.broadcast_to(taps.reshape(-1, n_out).T, (n_features, n_out, n_in * n_taps))
        return (weights @ xp.concat(shifts, axis=1) + bias[:, None]).mT
    x = x.reshape(-1, n_in)
    if n_in > n_out and n_taps > 1:  # Horner's rule shifts the output, which is the narrower side.
        out = x @ taps[-1]
        for order in reversed(range(n_taps - 1)):
            out = affine(x, taps[order], shift(out))
        return (out + bias).reshape(n_features, n_samples, n_out)
    shifts = shifts_of(x)
    if n_in * n_taps <= n_out:  # Thin inputs are cheaper to copy side by side than the output is to revisit.
        weights = xp.concat([taps.reshape(-1, n_out), bias[None]])
        out = xp.concat([*shifts, xp.ones_like(x[:, :1])], axis=1) @ weights
    else:
        out = bias
        for signal, tap in zip(shifts, taps, strict=True):
            out = affine(signal, tap, out)
    return out.reshape(n_features, n_samples, n_out)


def frequency_response(taps: Array, eigenvalues: Array) -> Array:
    """h(λ) = Σ h_k λᵏ, the gain on each principal component. taps: (order + 1, ...); returns (n_eigenvalues, ...).

    >>> import torch
    >>> frequency_response(torch.tensor([1.0, -0.5]), torch.tensor([0.0, 2.0]))
    tensor([1., 0.])
    """
    powers = eigenvalues[:, None] ** like(eigenvalues, arange(len(taps), taps))
    return namespace(taps).tensordot(powers, taps, axes=1)
