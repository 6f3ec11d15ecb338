"""Covariances that trust every observed cell, or that the user supplies."""

from collections.abc import Callable

import torch
from torch import Tensor

from rvnn.covariance.gaussian import DenseGaussian
from rvnn.covariance.outliers import ROUNDS, fit_residual_model, revise_flags, suspects
from rvnn.covariance.robust import CovarianceEstimate
from rvnn.covariance.scaling import Scaling

CovarianceRule = Callable[[Tensor, Scaling], Tensor]  # From scores, (n_rows, n_features), to their covariance.
LEAST_EIGENVALUE = 1e-6


def mean_filled(z: Tensor) -> Tensor:
    return z.where(~z.isnan(), z.nanmean(0).nan_to_num(0))


def sample_covariance(z: Tensor, scaling: Scaling) -> Tensor:
    """The published Ĉ = X Xᵀ / T, of centred columns whose gaps are filled with zero."""
    centred = (z - z.nanmean(0)).nan_to_num(0)
    return centred.T @ centred / len(z)


def estimate_around(covariance: Tensor, z: Tensor, scaling: Scaling) -> CovarianceEstimate:
    """Make a given covariance positive definite, and learn how the scores z miss its predictions."""
    eigenvalues, axes = torch.linalg.eigh(covariance)
    floor = LEAST_EIGENVALUE * eigenvalues[-1].clamp(min=1)
    flagged = suspects(z, scaling)
    location = z.masked_fill(flagged, torch.nan).nanmean(0).nan_to_num(0)
    gaussian = DenseGaussian(location, (axes * eigenvalues.maximum(floor)) @ axes.T)
    for _ in range(ROUNDS):
        given = gaussian.condition(z, z.isnan() | flagged)
        residuals = fit_residual_model(z, flagged, given)
        flagged = revise_flags(z, flagged, given, residuals, scaling, lenient=True)
    return CovarianceEstimate(gaussian, residuals, shrinkage=0.0, n_iter=ROUNDS)
