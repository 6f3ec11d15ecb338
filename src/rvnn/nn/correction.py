"""The corrected covariance Ĉ + E_s + E_l, as a dense matrix or in factors."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn


def _symmetric(matrix: Tensor) -> Tensor:
    return (matrix + matrix.mT) / 2  # Keeps the gradients symmetric, as the proximal steps assume.


@dataclass(frozen=True)
class LowRankPlusDiagonal:
    """axes @ core @ axesᵀ + diag(diagonal). A product with it costs N x rank for each column."""

    axes: Tensor  # (n_features, rank)
    core: Tensor  # (rank, rank)
    diagonal: Tensor  # (n_features,)

    def __matmul__(self, x: Tensor) -> Tensor:
        return torch.addmm(self.diagonal[:, None] * x, self.axes, self.core @ (self.axes.T @ x))

    def to(self, dtype: torch.dtype) -> "LowRankPlusDiagonal":
        return LowRankPlusDiagonal(self.axes.to(dtype), self.core.to(dtype), self.diagonal.to(dtype))


class CorrectedCovariance(nn.Module):
    """A fixed matrix `base`, (n_features, n_features), plus learned symmetric `sparse` and `low_rank` parts.

    Both start at zero. Only their penalties, `L1Norm` and `SymmetricNuclearNorm`, give them their structure.
    """

    base: Tensor

    def __init__(self, base: Tensor) -> None:
        super().__init__()
        self.register_buffer("base", base.detach().clone())
        self.sparse = nn.Parameter(torch.zeros_like(base))
        self.low_rank = nn.Parameter(torch.zeros_like(base))

    def forward(self) -> Tensor:
        if self.sparse.requires_grad or self.low_rank.requires_grad:
            return self.base + _symmetric(self.sparse + self.low_rank)
        return self.base + self.sparse + self.low_rank

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ĉ, E_s and E_l."""
        return self.base, _symmetric(self.sparse), _symmetric(self.low_rank)

    def eigenvalues(self) -> Tensor:
        """Those of the corrected matrix, ascending."""
        return torch.linalg.eigvalsh(self())


class FactoredCovariance(nn.Module):
    """Ĉ = axes @ diag(strengths) @ axesᵀ + diag(noise), corrected with no n_features x n_features matrix.

    `axes`, (n_features, rank), are orthonormal. E_s is diagonal, and E_l is axes @ `low_rank` @ axesᵀ, whose
    nuclear norm is that of `low_rank`. So the dense form's penalties serve unchanged.
    """

    axes: Tensor
    strengths: Tensor
    noise: Tensor

    def __init__(self, axes: Tensor, strengths: Tensor, noise: Tensor) -> None:
        super().__init__()
        for name, value in {"axes": axes, "strengths": strengths, "noise": noise}.items():
            self.register_buffer(name, value.detach().clone())
        self.sparse = nn.Parameter(torch.zeros_like(noise))
        self.low_rank = nn.Parameter(torch.zeros_like(strengths.diag()))

    def forward(self) -> LowRankPlusDiagonal:
        """An operator that the filters take in place of a matrix."""
        core = self.strengths.diag() + _symmetric(self.low_rank)
        return LowRankPlusDiagonal(self.axes, core, self.noise + self.sparse)

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ĉ, E_s and E_l, as dense matrices."""
        base = (self.axes * self.strengths) @ self.axes.T + self.noise.diag()
        return _symmetric(base), self.sparse.diag(), _symmetric(self.axes @ self.low_rank @ self.axes.T)

    def eigenvalues(self) -> Tensor:
        """The least entry of the diagonal part, then estimates of the leading eigenvalues from within the axes."""
        matrix = self()
        leading = torch.linalg.eigvalsh(self.axes.T @ (matrix @ self.axes))
        return torch.cat([matrix.diagonal.min()[None], leading]).sort().values


Covariance = CorrectedCovariance | FactoredCovariance
