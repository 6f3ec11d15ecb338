"""Factor models: x = W f + noise, with a few standard normal factors f and independent noise."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rvnn.model.arrays import Array, chunks, like, namespace

CHUNK_NUMBERS = 2**19  # Size of the largest temporary, chosen to stay in the processor's cache.
OVERSAMPLING, POWER_ITERATIONS = 16, 2  # of the randomised eigensolver; its authors advise about 10, and 1 or 2


def leading_axes(rows: Array, rank: int) -> tuple[Array, Array]:
    """Return the leading eigenvalues of rowsᵀ rows, ascending, and their eigenvectors, (n_columns, rank).

    This is randomised subspace iteration (Halko, Martinsson and Tropp, 2011), from a fixed start.
    """
    xp = namespace(rows)
    basis = like(rows, np.random.default_rng(0).standard_normal((len(rows), min(rank + OVERSAMPLING, *rows.shape))))
    for _ in range(POWER_ITERATIONS):
        basis = xp.linalg.qr(rows @ (rows.T @ basis)).Q
    vectors, values, _ = xp.linalg.svd(rows.T @ basis, full_matrices=False)
    return xp.flip(values[:rank] ** 2, axis=0), xp.flip(vectors[:, :rank], axis=1)


@dataclass(frozen=True)
class BlockFactors:
    """A factor model of centred features that go missing in blocks, as all the summaries of one lost channel do.

    The covariance is W Wᵀ + diag(noise). A row's posterior costs n_blocks x rank², however large the blocks are.
    """

    loadings: Array  # W, (n_blocks, block_size, rank)
    noise: Array  # (n_blocks, block_size)

    @classmethod
    def of_features(cls, loadings: Array, noise: Array) -> "BlockFactors":
        """Return the model in which each feature is a block, from (n_features, rank) and (n_features,)."""
        return cls(loadings[:, None], noise[:, None])

    def information(self) -> Iterator[tuple[slice, Array]]:
        """Yield runs of blocks with each one's Wᵀ diag(noise)⁻¹ W, flattened: (n_blocks, rank²).

        A sum over blocks then becomes one matrix product.
        """
        xp, (n_blocks, block_size, rank) = namespace(self.noise), self.loadings.shape
        product = xp.multiply if block_size == 1 else xp.matmul  # They agree there, and the first is faster.
        for part in chunks(n_blocks, rank**2, CHUNK_NUMBERS):
            loadings = self.loadings[part]
            yield part, product((loadings / self.noise[part, :, None]).mT, loadings).reshape(-1, rank**2)

    def posterior(self, x: Array, observed: Array) -> tuple[Array, Array]:
        """Return the mean and the covariance of each row's factors, given its `observed` blocks, (n_rows, n_blocks).

        With o those blocks and Ψ the noise, the covariance is Σ = (I + W_oᵀ Ψ_o⁻¹ W_o)⁻¹, (n_rows, rank, rank), and
        the mean is Σ W_oᵀ Ψ_o⁻¹ x_o. x is (n_rows, n_samples, n_features), with 0 in the other blocks, so that a
        row's samples share one inverse. The mean is (n_rows, n_samples, rank).
        """
        xp, rank = namespace(x), self.loadings.shape[2]
        observed, weighted = like(self.noise, observed), (self.loadings / self.noise[:, :, None]).reshape(-1, rank)
        information: Array = sum(observed[:, part] @ blocks for part, blocks in self.information())
        covariance = like(x, xp.linalg.inv(information.reshape(-1, rank, rank) + like(self.noise, xp.eye(rank))))
        evidence = x.reshape(-1, len(weighted)) @ like(x, weighted)
        return evidence.reshape(len(x), -1, rank) @ covariance, covariance

    def fill(self, x: Array, lost: Array) -> Array:
        """Replace the `lost` blocks, (n_rows, n_blocks), of x, (n_rows, n_blocks, block_size), by their mean W E[f]."""
        xp = namespace(x)
        x, rows = xp.where(lost[:, :, None], 0.0, x), xp.nonzero(lost.any(1))[0]
        if len(rows):
            factors = self.posterior(x[rows].reshape(len(rows), 1, -1), ~lost[rows])[0][:, 0]
            expected = factors @ like(x, self.loadings).reshape(-1, factors.shape[1]).T
            x[rows] += expected.reshape(-1, *x.shape[1:]) * lost[rows][:, :, None]
        return x
