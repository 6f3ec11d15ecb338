"""Predict each cell of a row from the row's other trusted cells, under a Gaussian."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from rvnn.model.arrays import Array, add_rows, chunks, like, namespace

N_CORRELATED = 6
CHUNK_NUMBERS = 2**19  # Size of the largest temporary, chosen to stay in the processor's cache.


@dataclass(frozen=True)
class Conditional:
    """Mean and variance of each cell given the row's other trusted cells, both (n_rows, n_features)."""

    mean: Array
    variance: Array


def hidden_sets(hidden: Array, cost: int, *, complete_rows: bool = False) -> Iterator[tuple[Array, Array]]:
    """Yield rows with one number of hidden cells, (n_rows,), and those cells' columns, (n_rows, n_hidden).

    `cost` is how many numbers of temporary memory each hidden cell needs.
    """
    xp, counts = namespace(hidden), hidden.sum(1)
    for count in sorted(set(counts.tolist()) - (set() if complete_rows else {0})):
        rows = xp.nonzero(counts == count)[0]
        for part in chunks(len(rows), max(count, 1) * cost, CHUNK_NUMBERS):
            yield rows[part], xp.nonzero(hidden[rows[part]])[1].reshape(len(rows[part]), count)


def _add_blocks(total: Array, columns: Array, blocks: Array) -> None:
    places = (columns[:, :, None] * len(total) + columns[:, None, :]).reshape(-1)
    add_rows(total.view(-1), places, blocks.reshape(-1))


@dataclass(frozen=True)
class DenseGaussian:
    """A Gaussian with a full covariance. A row with m hidden cells costs m² N."""

    location: Array  # (n_features,)
    covariance: Array  # (n_features, n_features), positive definite

    @cached_property
    def precision(self) -> Array:
        linalg = namespace(self.covariance).linalg
        root = linalg.inv(linalg.cholesky(self.covariance))
        return root.T @ root

    @cached_property
    def most_correlated(self) -> tuple[Array, Array]:
        """Each feature's most correlated others, best first, and those correlations: (n_features, n_witnesses)."""
        xp, sd = namespace(self.covariance), self.covariance.diagonal() ** 0.5
        correlation = (self.covariance - xp.diag(sd**2)) / sd / sd[:, None]
        others = xp.argsort(-abs(correlation), axis=1)[:, :N_CORRELATED]
        return others, xp.take_along_axis(correlation, others, axis=1)

    def dense(self) -> Array:
        return self.covariance

    def condition(
        self, z: Array, hidden: Array, *, every_cell: bool = True, scatter: Array | None = None
    ) -> Conditional:
        """Condition the rows of z, (n_rows, n_features), on their cells that are not `hidden`.

        With m the hidden cells, z_m = -(Θ_mm)⁻¹ Θ_mo z_o. A trusted cell j misses its own prediction by
        (Θ z)_j / d_j, with variance 1 / d_j, where d is the diagonal of Θ - Θ_·m (Θ_mm)⁻¹ Θ_m·.
        Without `every_cell`, only the hidden cells' results hold. The hidden cells' conditional covariances
        are added to the tensor `scatter`, (n_features, n_features), as the E step of EM needs.
        """
        xp, precision, n_features = namespace(z), self.precision, z.shape[1]
        centred = xp.where(hidden, 0.0, z - self.location)
        gradient = centred @ precision
        variance, lost_information = xp.zeros_like(centred), xp.zeros_like(centred)
        for rows, columns in hidden_sets(hidden, n_features):
            cells = rows[:, None], columns
            inverse = xp.linalg.inv(precision.take(columns[:, :, None] * n_features + columns[:, None, :]))
            centred[cells] = -(inverse @ gradient[cells][:, :, None])[:, :, 0]
            variance[cells] = inverse.diagonal(0, 1, 2)
            if every_cell:
                coupling = precision[columns]
                lost_information[rows] = ((inverse @ coupling) * coupling).sum(1)
            if scatter is not None:
                _add_blocks(scatter, columns, inverse)
        if every_cell:
            information = xp.maximum(precision.diagonal() - lost_information, 1 / self.covariance.diagonal())
            variance = xp.where(hidden, variance, 1 / information)
            centred = xp.where(hidden, centred, centred - (centred @ precision) * variance)
        return Conditional(centred + self.location, variance)


@dataclass(frozen=True)
class FactorGaussian:
    """A Gaussian with covariance W Wᵀ + diag(noise). No N x N matrix is formed, and cost is linear in N."""

    location: Array  # (n_features,)
    loadings: Array  # W, (n_features, rank)
    noise: Array  # (n_features,)

    def dense(self) -> Array:
        return self.loadings @ self.loadings.T + namespace(self.noise).diag(self.noise)

    def _pairs(self) -> Iterator[tuple[slice, Array]]:
        """Yield runs of features, with each one's w wᵀ flattened. Sums over features become matrix products."""
        for part in chunks(len(self.loadings), self.loadings.shape[1] ** 2, CHUNK_NUMBERS):
            loadings = self.loadings[part]
            yield part, (loadings[:, :, None] * loadings[:, None, :]).reshape(len(loadings), -1)

    def condition(self, z: Array, hidden: Array, *, every_cell: bool = True) -> Conditional:
        """As `DenseGaussian.condition`, through the posterior of each row's factors."""
        xp, loadings, rank = namespace(z), self.loadings, self.loadings.shape[1]
        centred, weight = xp.where(hidden, 0.0, z - self.location), ~hidden / self.noise
        mean, variance = xp.empty_like(z), xp.empty_like(z)
        for rows in chunks(len(z), max(rank * rank, z.shape[1]), 8 * CHUNK_NUMBERS):
            information: Array = sum(weight[rows, part] @ pairs for part, pairs in self._pairs())
            posterior = xp.linalg.inv(information.reshape(-1, rank, rank) + like(z, xp.eye(rank)))
            fitted = (posterior @ ((centred[rows] * weight[rows]) @ loadings)[:, :, None])[:, :, 0] @ loadings.T
            posterior_variance = xp.concat(
                [posterior.reshape(-1, rank * rank) @ pairs.T for _, pairs in self._pairs()], axis=1
            )
            if every_cell:
                kept = (1 - posterior_variance * weight[rows]).clip(
                    min=1e-12
                )  # One minus the cell's leverage on its own fit.
                fitted, posterior_variance = centred[rows] - (centred[rows] - fitted) / kept, posterior_variance / kept
            mean[rows], variance[rows] = fitted + self.location, posterior_variance + self.noise
        return Conditional(mean, variance)


Gaussian = DenseGaussian | FactorGaussian
