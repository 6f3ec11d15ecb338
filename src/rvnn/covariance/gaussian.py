"""Predict each cell of a row from the row's other trusted cells, under a Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

CHUNK_NUMBERS = 2**20  # Size of the largest temporary, chosen to stay in the processor's cache.


@dataclass(frozen=True)
class Conditional:
    """Mean and variance of each cell given the row's other trusted cells, both (n_rows, n_features)."""

    mean: Tensor
    variance: Tensor


@dataclass(frozen=True)
class DenseGaussian:
    """A Gaussian with a full covariance. A row with m hidden cells costs m² N."""

    location: Tensor  # (n_features,)
    covariance: Tensor  # (n_features, n_features), positive definite

    @cached_property
    def precision(self) -> Tensor:
        return torch.cholesky_inverse(torch.linalg.cholesky(self.covariance)).contiguous()

    def dense(self) -> Tensor:
        return self.covariance

    def _hidden_blocks(self, hidden: Tensor) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Yield rows with like numbers of hidden cells, those cells' columns, and R with RᵀR = (Θ_mm)⁻¹.

        Rows with fewer hidden cells are padded with other columns, on which R is zero.
        """
        n_features = hidden.shape[1]
        counts, order = hidden.sum(1).sort(descending=True)
        start, sizes = 0, counts.tolist()
        while start < len(sizes) and (size := sizes[start]):
            rows = order[start : start + max(1, CHUNK_NUMBERS // (size * n_features))]
            start += len(rows)
            real, columns = hidden[rows].to(self.precision.dtype).topk(size, dim=1, sorted=False)
            block = self.precision.take(columns[:, :, None] * n_features + columns[:, None, :])
            block.mul_(real[:, :, None]).mul_(real[:, None, :]).diagonal(dim1=1, dim2=2).add_(1 - real)
            factor = torch.linalg.cholesky_ex(block).L
            yield rows, columns, torch.linalg.solve_triangular(factor, real.diag_embed(), upper=False)

    def condition(
        self, z: Tensor, hidden: Tensor, *, every_cell: bool = True, scatter: Tensor | None = None
    ) -> Conditional:
        """Condition the rows of z, (n_rows, n_features), on their cells that are not `hidden`.

        With m the hidden cells, z_m = -(Θ_mm)⁻¹ Θ_mo z_o. A trusted cell j misses its own prediction by
        (Θ z)_j / d_j, with variance 1 / d_j, where d is the diagonal of Θ - Θ_·m (Θ_mm)⁻¹ Θ_m·.
        Without `every_cell`, only the hidden cells' results hold. The hidden cells' conditional covariances
        are added to `scatter`, (n_features, n_features), as the E step of EM needs.
        """
        centred = (z - self.location).masked_fill(hidden, 0)
        pull = centred @ self.precision
        variance = torch.zeros_like(centred)
        information = self.precision.diagonal().repeat(len(z), 1)
        for rows, columns, root in self._hidden_blocks(hidden):
            cells = rows[:, None], columns
            centred[cells] -= (root * (root * pull[cells][:, None, :]).sum(2, keepdim=True)).sum(1)
            variance[cells] = root.square().sum(1)
            if every_cell:
                coupling = self.precision.index_select(0, columns.flatten()).view(*columns.shape, -1)
                information[rows] -= (root @ coupling).square_().sum(1)
            if scatter is not None:
                places = columns[:, :, None] * len(scatter) + columns[:, None, :]
                scatter.view(-1).scatter_add_(0, places.flatten(), (root.mT @ root).flatten())
        if every_cell:
            variance = torch.where(hidden, variance, 1 / information.maximum(1 / self.covariance.diagonal()))
            centred = torch.where(hidden, centred, centred - (centred @ self.precision) * variance)
        return Conditional(centred + self.location, variance)


@dataclass(frozen=True)
class FactorGaussian:
    """A Gaussian with covariance W Wᵀ + diag(noise). No N x N matrix is formed, and cost is linear in N."""

    location: Tensor  # (n_features,)
    loadings: Tensor  # W, (n_features, rank)
    noise: Tensor  # (n_features,)

    @cached_property
    def _pairs(self) -> Tensor:
        """Each feature's w wᵀ, flattened: (n_features, rank²). Sums over features become one matrix product."""
        return (self.loadings[:, :, None] * self.loadings[:, None, :]).flatten(1)

    def dense(self) -> Tensor:
        return self.loadings @ self.loadings.T + self.noise.diag()

    def condition(self, z: Tensor, hidden: Tensor, *, every_cell: bool = True) -> Conditional:
        """As `DenseGaussian.condition`, through the posterior of each row's factors."""
        rank = self.loadings.shape[1]
        step = max(1, CHUNK_NUMBERS // max(rank * rank, z.shape[1]))
        mean, variance = torch.empty_like(z), torch.empty_like(z)
        for start in range(0, len(z), step):
            rows = slice(start, start + step)
            centred = (z[rows] - self.location).masked_fill(hidden[rows], 0)
            weight = ~hidden[rows] / self.noise
            information = (weight @ self._pairs).view(-1, rank, rank)
            information.diagonal(dim1=1, dim2=2).add_(1)
            posterior = torch.cholesky_inverse(torch.linalg.cholesky_ex(information).L)
            fitted = (posterior @ ((centred * weight) @ self.loadings)[:, :, None])[:, :, 0] @ self.loadings.T
            doubt = posterior.flatten(1) @ self._pairs.T
            if every_cell:
                kept = (1 - doubt * weight).clamp(min=1e-12)  # One minus the cell's leverage on its own fit.
                fitted, doubt = centred - (centred - fitted) / kept, doubt / kept
            mean[rows], variance[rows] = fitted + self.location, doubt + self.noise
        return Conditional(mean, variance)


Gaussian = DenseGaussian | FactorGaussian
