"""Fit a linear discriminant analysis to the summaries of recordings."""

import torch
from torch import Tensor
from torch.nn import functional

from rvnn.fitting.ensemble.stacking import fit_inverse_temperature
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.features import View
from rvnn.model.readouts.ridge import RidgeReadout

# What is added to the covariance within classes, of standardised summaries. A few held-out subjects can tell light
# shrinkage from heavy, but no finer than that. So they choose a row, whose discriminants are averaged.
SHRINKAGES = ((0.003, 0.01, 0.03, 0.1), (0.1, 0.3, 1.0, 3.0), (3.0, 10.0, 30.0, 100.0))
TAIL = 0.1  # as in `RidgeReadout`, for logits in which a class's mean lies about 1 above its nearest rival's


def discriminants(x: Tensor, indicators: Tensor, weights: Tensor, shrinkages: Tensor) -> tuple[Tensor, Tensor]:
    """Return the slopes, (n_shrinkages, n_inputs, n_classes), and the intercepts, for rows x with these `weights`.

    With W the covariance within classes, a class with the mean μ and the frequency π has the logit
    μᵀ (W + λI)⁻¹ (x - μ / 2) + log π. Each λ's logits are divided by one more than the usual gap between classes.
    """
    weights = weights / weights.sum()
    frequencies, centre = (weights @ indicators).clamp(min=1e-12), weights @ x.double()
    means = (indicators.T * weights) @ (x - centre) / frequencies[:, None]
    residuals = ((x - centre - indicators @ means) * weights.sqrt()[:, None]).to(x)
    variances, axes = torch.linalg.eigh((residuals.T @ residuals).double())
    slopes = axes @ (axes.T @ means.T / (variances.clamp(min=0)[:, None] + shrinkages[:, None, None]))

    at_means = means @ slopes
    halves = at_means.diagonal(dim1=1, dim2=2)[:, None] / 2
    gaps = halves + halves.mT - at_means + torch.diag(torch.full_like(frequencies, torch.inf))
    scales = (1 + gaps.amin(2) @ frequencies)[:, None, None]
    return slopes / scales, (frequencies.log() - halves - centre[None] @ slopes) / scales


def _test_losses(readout: RidgeReadout, x: Tensor, data: TrainingSet) -> Tensor:
    """Return each member's log loss on its tuning rows, at the temperature that suits them all: (members,)."""
    members, rows = data.tuning.nonzero().T
    losses = x.new_zeros(len(data.splits), dtype=torch.float64)
    if not len(rows):
        return losses
    logits, classes = readout.outputs(View(x, x))[members, rows], data.targets[rows]
    weights = data.weights[rows].double()
    logits = logits * fit_inverse_temperature(logits, classes, weights)
    return losses.index_add(0, members, functional.cross_entropy(logits, classes, reduction="none") * weights)


def _fit_rows(x: Tensor, data: TrainingSet, rows: Tensor) -> list[Tensor]:
    """Return the slopes and the intercepts that some rows give, averaged over each row of `SHRINKAGES`."""
    shrinkages = data.responses.new_tensor(SHRINKAGES)
    found = discriminants(x[rows], data.responses[rows], data.weights[rows].double(), shrinkages.flatten())
    return [each.unflatten(0, shrinkages.shape).mean(1) for each in found]


def fit_discriminant(x: Tensor, data: TrainingSet) -> tuple[RidgeReadout, RidgeReadout, RidgeReadout]:
    """Fit each member to its training rows of x, (n_rows, n_inputs). Returns the kept, tested and advised readouts.

    The model keeps the mean of their logits and of those from all their rows together. With few subjects, the members'
    mean is the steadier; with only two, each member has seen too little.
    """
    fits = [_fit_rows(x, data, rows) for rows in (*data.train, data.train.any(0))]
    slopes, intercepts = map(torch.stack, zip(*fits, strict=True))
    offers = [RidgeReadout(0, slopes[:-1, index], intercepts[:-1, index], TAIL) for index in range(len(SHRINKAGES))]
    losses = torch.stack([_test_losses(each, x, data) for each in offers], 1)

    best, own = int(losses.sum(0).argmin()), (torch.arange(len(losses)).to(x.device), data.advice(losses).argmin(1))
    kept = RidgeReadout(0, slopes[:, best].mean(0, keepdim=True), intercepts[:, best].mean(0, keepdim=True), TAIL)
    return kept, offers[best], RidgeReadout(0, slopes[own], intercepts[own], TAIL)
