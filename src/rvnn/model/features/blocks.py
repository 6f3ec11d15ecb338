"""A factor model for features that go missing in blocks, as all the summaries of one lost channel do."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace


@dataclass(frozen=True)
class BlockFactors:
    """Covariance W Wᵀ + diag(noise) of centred features. A row costs n_blocks x rank², however large the blocks."""

    loadings: Array  # W, (n_blocks, block_size, rank)
    noise: Array  # (n_blocks, block_size)

    def fill(self, x: Array, lost: Array) -> Array:
        """Replace the `lost` blocks, (n_rows, n_blocks), of x, (n_rows, n_blocks, block_size), by their mean."""
        xp, rank = namespace(x), self.loadings.shape[2]
        x, rows = xp.where(lost[:, :, None], 0.0, x), xp.nonzero(lost.any(1))[0]
        if not len(rows):
            return x
        loadings, weighted = like(x, self.loadings), like(x, self.loadings / self.noise[:, :, None])
        information = like(x, ~lost[rows]) @ (weighted.mT @ loadings).reshape(-1, rank * rank)
        evidence = x[rows].reshape(len(rows), -1) @ weighted.reshape(-1, rank)
        factors = xp.linalg.solve(information.reshape(-1, rank, rank) + like(x, xp.eye(rank)), evidence[:, :, None])
        x[rows] += (factors[:, :, 0] @ loadings.reshape(-1, rank).T).reshape(-1, *x.shape[1:]) * lost[rows][:, :, None]
        return x
