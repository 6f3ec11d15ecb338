"""Ridge regression for every fold at once, from sums of squares and products.

`moments` are the weighted sums of r rᵀ over rows r = (features, 1, targets). A solution is (n_features + 1,
n_outputs), and ends in the intercept, which is not shrunk.
"""

from functools import cache

import torch
from torch import Tensor

from rvnn.fitting.training_set import Sample

RIDGES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)  # per example, for features of unit total variance


def moments_by_fold(features: Tensor, sample: Sample) -> Tensor:
    """Each member's own fold, and last the rows that no member leaves out: (members + 1, size, size)."""
    rows = torch.cat([features, torch.ones_like(features[:, :1]), sample.targets], 1) * sample.weights.sqrt()[:, None]
    numbers, counts = sample.fold.unique_consecutive(return_counts=True)
    moments = rows.new_zeros(sample.members + 1, rows.shape[1], rows.shape[1], dtype=torch.float64)
    for number, part in zip(numbers.tolist(), rows.split(counts.tolist()), strict=True):
        moments[number if 0 <= number < sample.members else -1] += part.T @ part
    return moments


def solve(moments: Tensor, n_outputs: int, ridge: float) -> Tensor:
    """For a batch of moments. A solution is NaN where the ridge is too weak to give one."""
    gram, cross = moments[:, :-n_outputs, :-n_outputs].clone(), moments[:, :-n_outputs, -n_outputs:]
    diagonal = gram.diagonal(dim1=1, dim2=2)
    diagonal[:, :-1] += ridge * diagonal[:, -1:]
    diagonal += 1e-12
    factor, failed = torch.linalg.cholesky_ex(gram.mT)
    half = torch.linalg.solve_triangular(factor, cross, upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).masked_fill(failed[:, None, None] > 0, torch.nan)


def misfit(solution: Tensor, moments: Tensor) -> float:
    """The squared error on the rows behind `moments`, less a constant."""
    size = solution.shape[1]
    errors = solution * (moments[:, :size, :size] @ solution - 2 * moments[:, :size, size:])
    return float(errors.sum().nan_to_num(torch.inf))


def best_ridge(others: Tensor, own: Tensor, n_outputs: int) -> tuple[float, Tensor]:
    """The ridge whose solutions on `others` have the least error on `own`, and those solutions."""
    solved = cache(lambda level: solve(others, n_outputs, RIDGES[level]))
    error = cache(lambda level: misfit(solved(level), own))
    level = len(RIDGES) // 2
    while True:  # Walk downhill: the error is smooth in the ridge, and each try is a factorisation.
        step = min((level, min(level + 1, len(RIDGES) - 1), max(level - 1, 0)), key=error)
        if step == level:
            return RIDGES[level], solved(level)
        level = step


def discriminant(solution: Tensor, moments: Tensor) -> Tensor:
    """Turn a ridge regression on class indicators into penalised discriminant analysis (Hastie, Buja and
    Tibshirani, 1995): whiten its outputs by their covariance within classes, and find the nearest class mean.

    Least squares alone lets a class that lies between others be masked by them.
    """
    n_features = solution.shape[1]
    counts, cross = moments[:, n_features - 1, n_features:, None], moments[:, n_features:, :n_features] @ solution
    mass = counts.sum(1, keepdim=True).clamp(min=1e-12)
    means = (cross + 1e-6 * counts.mT / mass) / (counts + 1e-6)  # A class with no rows sits at the centre.
    within = (cross - means.mT @ (counts * means)) / mass  # By the normal equations, this includes the ridge.
    within.add_(1).diagonal(dim1=1, dim2=2).add_(1e-6)  # The outputs' sum never varies, so any variance serves there.
    directions = torch.linalg.solve(within, means.mT)
    solution = solution @ directions
    solution[:, -1] += (counts[..., 0] + 1e-3).log() - (means.mT * directions).sum(1) / 2
    return solution - solution.mean(2, keepdim=True)


def solve_by_fold(features: Tensor, sample: Sample) -> Tensor:
    """Each member's solution, at the ridge with the least held-out error."""
    moments = moments_by_fold(features, sample)
    others = moments.sum(0) - moments[:-1]
    solution = best_ridge(others, moments[:-1], sample.targets.shape[1])[1]
    return discriminant(solution, others) if sample.classify else solution
