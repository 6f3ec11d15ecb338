"""A covariance estimate that survives missing and outlying cells in nearly every row.

EM for a Gaussian, with flagged cells treated as missing. The estimate is shrunk towards a factor model, and for
wide data it is that factor model. Each fold of rows is judged by the other folds' estimate, so residuals are as
large as they will be on new rows, and the shrinkage is chosen on cells and rows that it has not seen.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.repair.residuals import fit_residual_model
from rvnn.fitting.splits import Splits
from rvnn.model.linalg.factors import leading_axes
from rvnn.model.linalg.gaussian import Conditional, DenseGaussian, FactorGaussian, Gaussian
from rvnn.model.linalg.graph import symmetric
from rvnn.model.repair.damage.residuals import ResidualModel
from rvnn.model.repair.damage.search import Search
from rvnn.model.repair.marginals import Scaling

WIDE = 300  # With more features than this, no N x N matrix is formed.
MAX_RANK = 48  # of a wide table's factor model. A row's posterior costs the cube of it.
SHRINKAGES = (0.003, 0.01, 0.03, 0.1, 0.25, 0.5, 0.75, 0.95)  # the weights on offer to the factor model
SHRINKAGE_ROWS = 200  # About so many rows choose among those.
LEAST_NOISE = 1e-7  # In units of a column's variance. It keeps exactly dependent columns invertible.
NOISE_PRIOR_ROWS = 2  # Each noise variance gets this many rows' worth of the typical one, so that none reaches zero.
START_VARIANCE = 0.5  # At the start, half of a column's variance is taken for noise, and for unknown in a hidden cell.
FILLED_VARIANCE = 0.01  # That of a hidden cell which an earlier estimate has imputed.
CYCLE = 3  # rounds. The first refits the residuals, flags strictly, and clears the far cells that agree.
FEWEST_ROUNDS, MOST_ROUNDS, WIDE_ROUNDS = 3 * CYCLE, 7 * CYCLE, 2 * CYCLE
ROUND_CELLS = 1e6  # Within those limits, EM visits about this many cells in all.
USUAL_OUTLIERS = 0.01  # the least fraction of outliers that is assumed where the flags are given


@dataclass(frozen=True)
class CovarianceEstimate:
    gaussian: Gaussian
    residuals: ResidualModel
    flagged: Tensor  # (n_rows, n_features)
    filled: Tensor
    given: Conditional  # each cell's, given the rest of its row, under the other folds' estimate
    by_fold: list[Gaussian]  # each fitted without one fold

    def held_out(self, z: Tensor, hidden: Tensor, splits: Splits) -> Conditional:
        """Condition the training rows, each under the Gaussian that has not seen it."""
        given = Conditional(torch.empty_like(z), torch.empty_like(z))
        for rows, gaussian in zip(torch.from_numpy(splits.test).to(z.device), self.by_fold, strict=True):
            part = gaussian.condition(z[rows], hidden[rows])
            given.mean[rows], given.variance[rows] = part.mean, part.variance
        return given


@dataclass(frozen=True)
class _Moments:
    """A completed sample's covariance, and its nearest factor model."""

    factors: FactorGaussian
    covariance: Tensor | None  # None for wide data

    def shrunk(self, shrinkage: float) -> Gaussian:
        """Return the Gaussian whose covariance lies this fraction of the way to the factor model's."""
        if self.covariance is None:
            return self.factors
        covariance = symmetric(torch.lerp(self.covariance, self.factors.dense(), shrinkage))
        covariance.diagonal().add_(LEAST_NOISE)
        return DenseGaussian(self.factors.location, covariance)


def _moments(filled: Tensor, scatter: Tensor, noise: Tensor) -> _Moments:
    """Take the M step. `scatter` sums the imputed cells' conditional covariances, or for wide data their variances.

    The factor model takes one step of principal factor analysis from the last `noise`.
    """
    n_rows, n_features = filled.shape
    location = filled.mean(0)
    centred, unit = filled - location, noise.sqrt()
    if scatter.ndim == 2:
        covariance = (centred.T @ centred + scatter) / n_rows
        variance = covariance.diagonal()
        strength, axes = torch.linalg.eigh(covariance / unit / unit[:, None])
    else:
        covariance, variance = None, (centred.square().sum(0) + scatter) / n_rows
        strength, axes = leading_axes(centred / (unit * n_rows**0.5), MAX_RANK)
    # Factors are the axes above the Marchenko-Pastur edge, the largest eigenvalue that noise alone would give.
    rank = int((strength > (1 + (n_features / n_rows) ** 0.5) ** 2).sum())
    rank = max(1, min(rank, n_features // 2, n_rows // 3))
    loadings = unit[:, None] * axes[:, -rank:] * (strength[-rank:] - 1).clamp(min=0).sqrt()
    unexplained = (variance - loadings.square().sum(1)).clamp(min=0)
    noise = unexplained + (unexplained.median() + noise.median()) / 2 * NOISE_PRIOR_ROWS / n_rows + LEAST_NOISE
    return _Moments(FactorGaussian(location, loadings, noise), covariance)


def _best_shrinkage(z: Tensor, hidden: Tensor, moments: _Moments, level: int) -> int:
    """Of this level of shrinkage and its neighbours, return the one that best predicts unseen rows' trusted cells.

    The loss is the sum over the columns of the log of their absolute errors, so that every column counts alike.
    """

    def error(candidate: int) -> float:
        given = moments.shrunk(SHRINKAGES[candidate]).condition(z, hidden)
        total = (z - given.mean).abs().masked_fill(hidden, 0).sum(0)
        return float((total + 1e-3 * total.mean() + 1e-9).log().sum())

    return min(range(max(level - 1, 0), min(level + 2, len(SHRINKAGES))), key=error)


class _FoldwiseEM:
    """The state of EM, in which each fold's cells are filled by the other folds' estimate."""

    def __init__(self, z: Tensor, hidden: Tensor, varying: Tensor, splits: Splits, start: Tensor | None) -> None:
        self.z, self.wide = z, z.shape[1] > WIDE
        self.folds = [torch.from_numpy(np.flatnonzero(rows)).to(z.device) for rows in splits.test]
        self.filled = z.masked_fill(hidden, 0) if start is None else start.where(hidden, z)
        variance = varying.to(z.dtype) * (START_VARIANCE if start is None else FILLED_VARIANCE)
        variances = [hidden[rows].sum(0) * variance for rows in self.folds]
        self.scatters = torch.stack([variance if self.wide else variance.diag() for variance in variances])
        self.noises = [z.new_full(z.shape[1:], START_VARIANCE)] * len(self.folds)

    def maximise(self, first: int) -> list[_Moments]:
        """Return, for each fold, the moments of the other folds from `first` on."""
        moments = []
        for index, noise in enumerate(self.noises):
            used = [other for other in range(first, len(self.folds)) if other != index]
            rows = torch.cat([self.folds[other] for other in used])
            moments.append(_moments(self.filled[rows], self.scatters[used].sum(0), noise))
        self.noises = [each.factors.noise for each in moments]
        return moments

    def expect(self, gaussians: list[Gaussian], hidden: Tensor) -> Conditional:
        """Take the E step for each fold under its own Gaussian, and return all the rows' conditionals."""
        given = Conditional(torch.empty_like(self.z), torch.empty_like(self.z))
        for rows, gaussian, scatter in zip(self.folds, gaussians, self.scatters, strict=True):
            part, scatter[...] = gaussian.e_step(self.z[rows], hidden[rows])
            given.mean[rows], given.variance[rows] = part.mean, part.variance
        self.filled = torch.where(hidden, given.mean, self.z)
        return given

    def pooled(self) -> _Moments:
        return _moments(self.filled, self.scatters.sum(0), torch.stack(self.noises).mean(0))


def usual_rounds(z: Tensor) -> int:
    """Return the rounds of EM for a table. Few rows converge slowly, but cost little."""
    return WIDE_ROUNDS if z.shape[1] > WIDE else int(min(MOST_ROUNDS, max(FEWEST_ROUNDS, ROUND_CELLS / z.numel())))


def robust_covariance(
    z: Tensor,
    scaling: Scaling,
    splits: Splits,
    flagged: Tensor,
    rounds: int,
    least_fraction: float | None,
    start: Tensor | None = None,
    *,
    screening: bool = False,
) -> CovarianceEstimate:
    """Estimate the location and the covariance of the z-scores z, (n_rows, n_features), in which NaN is missing.

    The test sets of the `splits` must cover each row once. The `flagged` cells start hidden, and imputed as in `start`.
    The flags are revised with a prior probability of at least `least_fraction`, or stay as they are if that is None.
    """
    missing = z.isnan()
    em, level = _FoldwiseEM(z, missing | flagged, scaling.varying, splits, start), len(SHRINKAGES) // 2
    for iteration in range(rounds):
        # The first fold chooses the shrinkage, so until the end it must not reach the others' filled cells either.
        choosing = not em.wide and len(em.folds) > 2 and iteration < rounds - 2
        moments = em.maximise(first=int(choosing))
        if choosing and (iteration % 2 or start is not None):
            rows = em.folds[0][:: max(1, len(em.folds[0]) // SHRINKAGE_ROWS)]
            level = _best_shrinkage(z[rows], (missing | flagged)[rows], moments[0], level)
        gaussians, last = [each.shrunk(SHRINKAGES[level]) for each in moments], iteration == rounds - 1
        given = em.expect(gaussians, missing | flagged)
        if last or (least_fraction and iteration % CYCLE == 0):
            residuals = fit_residual_model(z, flagged, given, least_fraction or USUAL_OUTLIERS, screening=screening)
        if least_fraction:
            search = Search(residuals, scaling)
            flagged = search.revised(z, flagged, given, lenient=iteration % CYCLE > 0 or last)
            if iteration % CYCLE == 0 and iteration < rounds - 2:
                flagged = search.without_agreeing(z, flagged, gaussians[0])
    return CovarianceEstimate(em.pooled().shrunk(SHRINKAGES[level]), residuals, flagged, em.filled, given, gaussians)
