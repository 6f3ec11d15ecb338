"""A covariance estimate that survives missing and outlying cells in nearly every row.

EM for a Gaussian, with flagged cells treated as missing. The estimate is shrunk towards a factor model, and for
wide data it is that factor model. Each fold of rows is judged by the other folds' estimate, so residuals are as
large as they will be on new rows, and the shrinkage is chosen on cells and rows that it has not seen.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.gaussian import Conditional, DenseGaussian, FactorGaussian, Gaussian
from rvnn.covariance.outliers import ResidualModel, fit_residual_model, revise_flags, suspects
from rvnn.covariance.scaling import Scaling

WIDE = 300  # With more features than this, no N x N matrix is formed.
MAX_RANK = 48
SHRINKAGES = (0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.95)
LEAST_NOISE = 1e-7  # In units of a column's variance. It keeps exactly dependent columns invertible.


@dataclass(frozen=True)
class CovarianceEstimate:
    gaussian: Gaussian
    residuals: ResidualModel
    shrinkage: float  # weight of the factor model
    n_iter: int


@dataclass(frozen=True)
class _Moments:
    """A completed sample's covariance, and its nearest factor model."""

    factors: FactorGaussian
    covariance: Tensor | None  # None for wide data

    def shrunk(self, shrinkage: float) -> Gaussian:
        if self.covariance is None:
            return self.factors
        blend = torch.lerp(self.covariance, self.factors.dense(), shrinkage)
        blend.diagonal().add_(LEAST_NOISE)
        return DenseGaussian(self.factors.location, blend)


def leading_axes(rows: Tensor, rank: int) -> tuple[Tensor, Tensor]:
    """Leading eigenvalues (ascending) and eigenvectors of rowsᵀ rows, by randomised subspace iteration."""
    generator = torch.Generator().manual_seed(0)
    basis = torch.randn(len(rows), min(rank + 16, *rows.shape), generator=generator, dtype=rows.dtype).to(rows.device)
    for _ in range(2):
        basis = torch.linalg.qr(rows @ (rows.T @ basis)).Q
    vectors, values, _ = torch.linalg.svd(rows.T @ basis, full_matrices=False)
    return values[:rank].square().flip(0), vectors[:, :rank].flip(1)


def _moments(filled: Tensor, scatter: Tensor, noise: Tensor, max_rank: int) -> _Moments:
    """The M step. `scatter` sums the filled cells' conditional covariances; for wide data, their variances."""
    n_rows, n_features = filled.shape
    location = filled.mean(0)
    centred, unit = filled - location, noise.sqrt()
    if scatter.ndim == 2:
        covariance = (centred.T @ centred + scatter) / n_rows
        variance = covariance.diagonal()
        strength, axes = torch.linalg.eigh(covariance / unit / unit[:, None])
    else:
        covariance, variance = None, (centred.square().sum(0) + scatter) / n_rows
        strength, axes = leading_axes(centred / (unit * n_rows**0.5), max_rank)
    # Factors are the axes above the Marchenko-Pastur edge, the largest eigenvalue that noise alone would give.
    rank = int((strength > (1 + (n_features / n_rows) ** 0.5) ** 2).sum())
    rank = max(1, min(rank, n_features // 2, n_rows // 3))
    loadings = unit[:, None] * axes[:, -rank:] * (strength[-rank:] - 1).clamp(min=0).sqrt()
    unexplained = (variance - loadings.square().sum(1)).clamp(min=0)
    noise = unexplained + (0.5 * unexplained.median() + 0.5 * noise.median()) * 2 / n_rows + LEAST_NOISE
    return _Moments(FactorGaussian(location, loadings, noise), covariance)


def _best_shrinkage(z: Tensor, hidden: Tensor, moments: _Moments, level: int) -> int:
    """Of this level of shrinkage and its neighbours, the one that best predicts the trusted cells of unseen rows."""

    def error(candidate: int) -> float:
        given = moments.shrunk(SHRINKAGES[candidate]).condition(z, hidden)
        total = (z - given.mean).abs().masked_fill(hidden, 0).sum(0)
        return float((total + 1e-3 * total.mean() + 1e-9).log().sum())

    return min(range(max(level - 1, 0), min(level + 2, len(SHRINKAGES))), key=error)


def robust_covariance(
    z: Tensor, scaling: Scaling, fold: Tensor, *, flag: bool = True, max_rank: int = MAX_RANK
) -> CovarianceEstimate:
    """Estimate location and covariance from scores z, (n_rows, n_features), where NaN is missing.

    `fold`, (n_rows,), numbers at least two sets of rows. Without `flag`, every observed cell is trusted.
    """
    n_rows, n_features = z.shape
    wide = n_features > WIDE
    folds = [(fold == index).nonzero()[:, 0] for index in fold.unique()]
    missing = z.isnan()
    flagged = suspects(z, scaling) & flag
    filled = z.masked_fill(missing | flagged, 0)
    doubts = [(missing | flagged)[rows].sum(0) * scaling.varying.to(z.dtype) / 2 for rows in folds]
    scatters = torch.stack([doubt if wide else doubt.diag() for doubt in doubts])
    noises = [z.new_full((n_features,), 0.5)] * len(folds)
    given = Conditional(torch.empty_like(z), torch.empty_like(z))
    level = len(SHRINKAGES) // 2
    n_iter = 6 if wide else int(min(24, max(10, 1.2e6 / z.numel())))  # Few rows converge slowly, but cost little.

    for iteration in range(n_iter):
        # The first fold chooses the shrinkage, so until the end it must not reach the others' filled cells either.
        choosing = not wide and len(folds) > 2 and iteration < n_iter - 2
        moments = []
        for index, noise in enumerate(noises):
            used = [other for other in range(int(choosing), len(folds)) if other != index]
            rows = torch.cat([folds[other] for other in used])
            moments.append(_moments(filled[rows], scatters[used].sum(0), noise, max_rank))
        noises = [each.factors.noise for each in moments]
        hidden = missing | flagged
        if choosing and iteration % 2:
            rows = folds[0][:: max(1, len(folds[0]) // 200)]
            level = _best_shrinkage(z[rows], hidden[rows], moments[0], level)
        for rows, others, scatter in zip(folds, moments, scatters, strict=True):
            gaussian = others.shrunk(SHRINKAGES[level])
            if isinstance(gaussian, DenseGaussian):
                part = gaussian.condition(z[rows], hidden[rows], scatter=scatter.zero_())
            else:
                part = gaussian.condition(z[rows], hidden[rows])
                scatter.copy_((part.variance * hidden[rows]).sum(0))
            given.mean[rows], given.variance[rows] = part.mean, part.variance
        filled = torch.where(hidden, given.mean, z)
        if iteration % 3 == 0 or iteration == n_iter - 1:
            residuals = fit_residual_model(z, flagged, given)
        if flag:
            flagged = revise_flags(z, flagged, given, residuals, scaling, lenient=iteration % 3 > 0)

    final = _moments(filled, scatters.sum(0), torch.stack(noises).mean(0), max_rank)
    shrinkage = 1.0 if wide else SHRINKAGES[level]
    return CovarianceEstimate(final.shrunk(shrinkage), residuals, shrinkage, n_iter)
