"""The corrected covariance Ĉ + E_s + E_l, as a dense matrix or in factors."""

import torch
from torch import Tensor, nn

from rvnn.model.linalg.graph import DenseGraph, FactoredGraph, LowRankPlusDiagonal


def sample_covariance(x: Tensor) -> Tensor:
    """Return the published Ĉ = Xᵀ X / T, of centred columns whose gaps are filled with zero.

    x is (n_samples, n_features), with NaN in the gaps. Divide Ĉ by its largest eigenvalue before filtering on it.
    """
    centred = (x - x.nanmean(0)).nan_to_num(0)
    return centred.T @ centred / len(x)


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

    def stage(self) -> DenseGraph:
        """The record that computes for this module, over the module's own tensors."""
        return DenseGraph(self.base, self.sparse, self.low_rank)

    def forward(self) -> Tensor:
        if self.sparse.requires_grad or self.low_rank.requires_grad:
            return self.stage().shift
        return self.base + self.sparse + self.low_rank

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ĉ, E_s and E_l."""
        return self.stage().parts()

    def eigenvalues(self) -> Tensor:
        """Those of the corrected matrix, ascending."""
        return self.stage().eigenvalues()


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

    def stage(self) -> FactoredGraph:
        """The record that computes for this module, over the module's own tensors."""
        return FactoredGraph(self.axes, self.strengths, self.noise, self.sparse, self.low_rank)

    def forward(self) -> LowRankPlusDiagonal:
        """An operator that the filters take in place of a matrix."""
        return self.stage().shift

    def parts(self) -> tuple[Tensor, Tensor, Tensor]:
        """Ĉ, E_s and E_l, as dense matrices."""
        return self.stage().parts()

    def eigenvalues(self) -> Tensor:
        """The least entry of the diagonal part, then estimates of the leading eigenvalues from within the axes."""
        return self.stage().eigenvalues()


Covariance = CorrectedCovariance | FactoredCovariance
