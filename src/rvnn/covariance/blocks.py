"""A factor model for features that go missing in blocks, as all the summaries of one lost channel do."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.robust import MAX_RANK, leading_axes


@dataclass(frozen=True)
class BlockFactors:
    """Covariance W Wᵀ + diag(noise) of centred features. A row costs n_blocks x rank², however large the blocks."""

    loadings: Tensor  # W, (n_blocks, block_size, rank)
    noise: Tensor  # (n_blocks, block_size)

    def fill(self, x: Tensor, lost: Tensor) -> Tensor:
        """Replace the `lost` blocks, (n_rows, n_blocks), of x, (n_rows, n_blocks, block_size), by their mean."""
        rank, rows = self.loadings.shape[2], lost.any(1).nonzero()[:, 0]
        loadings, weighted = self.loadings.to(x.dtype), (self.loadings / self.noise[:, :, None]).to(x.dtype)
        x = x.masked_fill(lost[:, :, None], 0)
        information = ((~lost[rows]).to(x.dtype) @ (weighted.mT @ loadings).flatten(1)).view(-1, rank, rank)
        information.diagonal(dim1=1, dim2=2).add_(1)
        pull = x[rows].flatten(1) @ weighted.flatten(0, 1)
        factors = torch.cholesky_solve(pull[:, :, None], torch.linalg.cholesky_ex(information).L)[:, :, 0]
        x[rows] += (factors @ loadings.flatten(0, 1).T).view(-1, *x.shape[1:]) * lost[rows, :, None]
        return x


def fit_block_factors(x: Tensor, lost: Tensor) -> BlockFactors:
    """Alternate between principal axes and filling the lost blocks. x has unit variance where it is observed."""
    rank = max(1, min(MAX_RANK, len(x) // 4, x[0].numel() // 4))
    filled, seen = x.masked_fill(lost[:, :, None], 0), ~lost[:, :, None]
    for _ in range(4):
        strength, axes = leading_axes(filled.flatten(1) / len(x) ** 0.5, rank)
        fitted = (filled.flatten(1) @ axes @ axes.T).view_as(x)
        noise = ((filled - fitted).square() * seen).sum(0) / seen.sum(0).clamp(min=1)
        model = BlockFactors((axes * strength.sqrt()).view(*x.shape[1:], -1), noise + 0.1)
        filled = model.fill(x, lost)
    return model
