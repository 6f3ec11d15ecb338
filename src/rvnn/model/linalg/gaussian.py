"""Multivariate Gaussians, and the conditional distribution of each cell of a row given the row's other cells.

The two kinds have the same methods. A dense one holds its covariance, and a factor model never forms it.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import numpy as np

from rvnn.model.arrays import Array, chunks, namespace, to_numpy
from rvnn.model.compiled.elimination import condition_rows, laid_out
from rvnn.model.linalg.factors import CHUNK_NUMBERS, BlockFactors, leading_axes
from rvnn.model.linalg.whitening import Spectrum


@dataclass(frozen=True)
class Conditional:
    """The mean and variance of each cell given the row's other cells that are not hidden, both (n_rows, n_features)."""

    mean: Array
    variance: Array


def _moved_rows(location: Array, filled: Array, weight: float) -> tuple[Array, Array]:
    """Mix a distribution with the rows `filled`, which get this `weight`. Returns the new mean, and rows R.

    The new covariance is (1 - weight) times the old one, plus RᵀR.
    """
    moved = location + weight * (filled.mean(0) - location)
    shift = (location - moved)[None] * (1 - weight) ** 0.5
    return moved, namespace(filled).concat([shift, (filled - moved) * (weight / len(filled)) ** 0.5])


@dataclass(frozen=True)
class DenseGaussian:
    """A Gaussian with a full covariance. A row of N cells, of which m are hidden, costs m² N."""

    location: Array  # (n_features,)
    covariance: Array  # (n_features, n_features), positive definite
    wide: ClassVar[Literal[False]] = False  # whether an n_features x n_features matrix is too large to be worth forming

    @cached_property
    def precision(self) -> Array:
        linalg = namespace(self.covariance).linalg
        root = linalg.inv(linalg.cholesky(self.covariance))
        return root.T @ root

    @cached_property
    def _padded_precision(self) -> np.ndarray:
        return laid_out(to_numpy(self.precision), to_numpy(self.variance))

    @property
    def variance(self) -> Array:
        return self.covariance.diagonal()

    def dense(self) -> Array:
        return self.covariance

    def spectrum(self) -> Spectrum:
        eigenvalues, axes = namespace(self.covariance).linalg.eigh(self.covariance)
        return Spectrum(axes, eigenvalues.clip(min=0), 0.0)

    def sample(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        return self.location + rng.normal(size=(n_rows, len(self.location))) @ np.linalg.cholesky(self.covariance).T

    def condition(self, z: Array, hidden: Array) -> Conditional:
        """Condition the rows of z, (n_rows, n_features), on their cells that are not `hidden`.

        With Θ the precision, m the hidden cells and o the others, z_m = -(Θ_mm)⁻¹ Θ_mo z_o. An observed cell j misses
        its own prediction by (Θ z)_j / d_j, with variance 1 / d_j, where d is the diagonal of
        Θ - Θ_·m (Θ_mm)⁻¹ Θ_m·.
        """
        return Conditional(*condition_rows(z, hidden, self.location, self._padded_precision, self.variance, False)[:2])

    def e_step(self, z: Array, hidden: Array) -> tuple[Conditional, Array]:
        """Return what `condition` does, and the sum of the hidden cells' conditional covariances, as EM needs it."""
        mean, variance, scatter = condition_rows(z, hidden, self.location, self._padded_precision, self.variance, True)
        return Conditional(mean, variance), scatter

    def mixed_with(self, z: Array, hidden: Array, weight: float) -> "DenseGaussian":
        """Take one step of online EM (Cappé and Moulines, 2009), in which the rows z have this `weight`, from 0 to 1.

        A column that is hidden throughout keeps its correlations.
        """
        given, scatter = self.e_step(z, hidden)
        location, rows = _moved_rows(self.location, namespace(z).where(hidden, given.mean, z), weight)
        unseen = weight / len(z) * (scatter + scatter.T) / 2
        return DenseGaussian(location, (1 - weight) * self.covariance + rows.T @ rows + unseen)


@dataclass(frozen=True)
class FactorGaussian:
    """A Gaussian with covariance W Wᵀ + diag(noise). No N x N matrix is formed, and the cost is linear in N."""

    location: Array  # (n_features,)
    loadings: Array  # W, (n_features, rank)
    noise: Array  # (n_features,)
    wide: ClassVar[Literal[True]] = True

    @cached_property
    def variance(self) -> Array:
        return (self.loadings**2).sum(1) + self.noise

    def dense(self) -> Array:
        return self.loadings @ self.loadings.T + namespace(self.noise).diag(self.noise)

    def spectrum(self) -> Spectrum:
        """Return the spectrum that the covariance has if every feature's noise is the mean one."""
        xp, rest = namespace(self.noise), float(self.noise.mean())
        axes, values, _ = xp.linalg.svd(self.loadings, full_matrices=False)
        return Spectrum(xp.flip(axes, axis=1), xp.flip(values, axis=0) ** 2 + rest, rest)

    def sample(self, n_rows: int, rng: np.random.Generator) -> np.ndarray:
        noise = rng.normal(size=(n_rows, len(self.noise))) * self.noise**0.5
        return self.location + noise + rng.normal(size=(n_rows, self.loadings.shape[1])) @ self.loadings.T

    def condition(self, z: Array, hidden: Array) -> Conditional:
        """As `DenseGaussian.condition`, through the posterior of each row's factors.

        With μ and Σ that posterior's mean and covariance, a hidden cell has the mean wᵀμ and the variance
        wᵀΣw + noise. An observed cell is taken out of its own prediction by its leverage, wᵀΣw / noise.
        """
        xp, model = namespace(z), BlockFactors.of_features(self.loadings, self.noise)
        centred = xp.where(hidden, 0.0, z - self.location)
        mean, variance = xp.empty_like(z), xp.empty_like(z)
        for rows in chunks(len(z), max(self.loadings.shape[1] ** 2, z.shape[1]), 8 * CHUNK_NUMBERS):
            factors, covariance = model.posterior(centred[rows, None], ~hidden[rows])
            fitted, covariance = factors[:, 0] @ self.loadings.T, covariance.reshape(len(factors), -1)
            leverage = xp.concat([covariance @ blocks.T for _, blocks in model.information()], axis=1)
            kept = (1 - leverage * ~hidden[rows]).clip(min=1e-12)
            fitted, leverage = centred[rows] - (centred[rows] - fitted) / kept, leverage / kept
            mean[rows], variance[rows] = fitted + self.location, (1 + leverage) * self.noise
        return Conditional(mean, variance)

    def e_step(self, z: Array, hidden: Array) -> tuple[Conditional, Array]:
        """As `DenseGaussian.e_step`, but with the diagonal of the sum alone: (n_features,)."""
        given = self.condition(z, hidden)
        return given, (given.variance * hidden).sum(0)

    def mixed_with(self, z: Array, hidden: Array, weight: float) -> "FactorGaussian":
        """As `DenseGaussian.mixed_with`. The rank stays, and what it leaves of each variance is the noise."""
        xp, (given, scatter) = namespace(z), self.e_step(z, hidden)
        location, rows = _moved_rows(self.location, xp.where(hidden, given.mean, z), weight)
        rows, old_noise = xp.concat([self.loadings.T * (1 - weight) ** 0.5, rows]), (1 - weight) * self.noise
        strengths, axes = leading_axes(rows, self.loadings.shape[1])
        loadings = axes * strengths**0.5
        unexplained = (rows**2).sum(0) + weight / len(z) * scatter - (loadings**2).sum(1)
        return FactorGaussian(location, loadings, old_noise + unexplained.clip(min=0))


Gaussian = DenseGaussian | FactorGaussian
