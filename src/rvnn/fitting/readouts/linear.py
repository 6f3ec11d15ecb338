"""A linear readout of a view that may have more numbers than there are cases."""

import math

import torch
from torch import Tensor

from rvnn.fitting.readouts.cholesky import jittered_cholesky
from rvnn.model.readouts.ridge import RidgeReadout

RIDGES = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)  # per case, for a view of unit total variance
TOLERANCE = 1.02  # The strongest ridge whose held-out error is within this factor of the least is taken.


def ridge_path(x: Tensor, y: Tensor) -> Tensor:
    """For centred x and y, the weights at each of `RIDGES`: (n_ridges, n_inputs, n_outputs), by the smaller Gram."""
    wide = x.shape[1] > len(x)
    gram = (x @ x.T if wide else x.T @ x).double()
    right = (y if wide else x.T @ y).double()
    identity = (gram.trace() + 1e-12) * torch.eye(len(gram)).to(gram)
    solutions = [torch.cholesky_solve(right, jittered_cholesky(gram + ridge * identity)) for ridge in RIDGES]
    return x.T.double() @ torch.stack(solutions) if wide else torch.stack(solutions)


def fit_linear(
    front_end: int, x: Tensor, y: Tensor, weights: Tensor, allowed: Tensor, used: Tensor | None = None
) -> RidgeReadout:
    """Each member learns from its `allowed` cases, (members, n_cases), and its `used` inputs, (members, n_inputs)."""
    paths, intercepts, errors = [], [], x.new_zeros(len(RIDGES), dtype=torch.float64)
    for member, rows in enumerate(allowed):
        share = weights[rows, None] / weights[rows].sum()
        x_mean, y_mean = (share * x[rows]).sum(0, keepdim=True), (share * y[rows]).sum(0, keepdim=True)
        centred = (x[rows] - x_mean) * share.sqrt()
        paths.append(ridge_path(centred if used is None else centred * used[member], (y[rows] - y_mean) * share.sqrt()))
        intercepts.append(y_mean - x_mean.double() @ paths[-1])
        errors += (x[~rows].double() @ paths[-1] + intercepts[-1] - y[~rows]).square().sum(2) @ weights[~rows].double()
    level = int((errors <= TOLERANCE * errors.min()).nonzero().max())
    linear, intercept = torch.stack(paths)[:, level], torch.stack(intercepts)[:, level]
    return RidgeReadout(front_end, math.inf, linear[0, :, :0], linear, linear[:, :0], intercept)
