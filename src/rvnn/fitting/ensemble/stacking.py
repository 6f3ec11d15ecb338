"""Calibrate each readout, and stack them, on held-out rows."""

import math
from dataclasses import replace

import numpy as np
import torch
from scipy.optimize import minimize_scalar, nnls
from torch import Tensor
from torch.nn import functional

from rvnn.model.arrays import softmax
from rvnn.model.ensemble.stacking import Stacking

EVENNESS = 0.05  # Pulls the weights towards equal, since few held-out rows cannot tell close readouts apart.
COPIES_WEIGHT = 0.3  # of all a row's damaged copies together, beside the row as it came
LEAST_WEIGHT = 0.03  # A readout with less is not worth its time at prediction.
LOG_TEMPERATURES = -8, 5  # the range searched for the log of an inverse temperature
EVIDENCE_ROWS = 100  # With so many new rows, the weights come e times nearer to those that the rows prefer.


def simplex_weights(gram: np.ndarray, evenness: float) -> np.ndarray:
    """Return the weights w ≥ 0, summing to 1, that minimise wᵀ (G + evenness diag(G)) w, for the errors' Gram matrix G.

    Up to a factor, that is the non-negative least squares solution of Lᵀ w = L⁻¹ 1, with L the Cholesky factor.
    """
    root = np.linalg.cholesky(gram + np.diag(evenness * gram.diagonal() + 1e-12))
    chosen = nnls(root.T, np.linalg.solve(root, np.ones(len(gram))))[0]
    return chosen / chosen.sum()


def fit_inverse_temperature(outputs: Tensor, classes: Tensor, weights: Tensor) -> float:
    """Return the factor on the logits with the least log loss: temperature scaling (Guo et al., 2017).

    The labels are smoothed by one row's worth, so that a perfect fit gets a finite factor.
    """

    def loss(log_factor: float) -> float:
        scaled = outputs * math.exp(log_factor)
        each = functional.cross_entropy(scaled, classes, reduction="none", label_smoothing=1 / (len(classes) + 1))
        return float(each @ weights)

    return math.exp(minimize_scalar(loss, bounds=LOG_TEMPERATURES, options={"xatol": 0.01}).x)


def fit_stacking(
    outputs: list[Tensor], targets: Tensor, weights: Tensor, *, calibrate: bool, keep_first: bool = False
) -> Stacking:
    """Return the stacking with the least squared error, from the held-out outputs, each (n_copies, n_rows, n_outputs).

    A readout that would get very little weight gets none, and costs no time at prediction, unless it is to be kept.
    With no rows, all weigh the same.
    """
    if not len(targets):
        return Stacking(
            [1 / len(outputs)] * len(outputs), None if targets.is_floating_point() else [1.0] * len(outputs)
        )
    n_copies, inverse_temperatures = len(outputs[0]), None
    outputs, targets = [each.flatten(0, 1) for each in outputs], torch.cat([targets] * n_copies)

    weights = torch.cat(
        [weights.double() * (COPIES_WEIGHT / (n_copies - 1) if copy else 1) for copy in range(n_copies)]
    )
    if not targets.is_floating_point():
        inverse_temperatures = [
            fit_inverse_temperature(each, targets, weights) if index or calibrate else 1.0
            for index, each in enumerate(outputs)
        ]
        outputs = [(each * factor).softmax(1) for each, factor in zip(outputs, inverse_temperatures, strict=True)]
        targets = functional.one_hot(targets, outputs[0].shape[1])
    errors = ((torch.stack(outputs) - targets) * weights.sqrt()[:, None]).flatten(1).cpu().numpy()
    chosen = simplex_weights(errors @ errors.T, EVENNESS)
    chosen = np.where(chosen >= min(LEAST_WEIGHT, chosen.max()), chosen, 0)
    chosen[0] = max(chosen[0], LEAST_WEIGHT * keep_first)
    return Stacking((chosen / chosen.sum()).tolist(), inverse_temperatures)


def update_stacking(stacking: Stacking, squared_errors: np.ndarray, retained: float, counts: np.ndarray) -> Stacking:
    """Move the weights towards the inverse of the product of each readout's two `squared_errors`, (2, n_readouts).

    Those are summed over new rows, before and after it learned. As in Bates and Granger (1969), the errors'
    correlations are ignored: weights that cancel one period's errors against each other fail in the next.

    `counts` has the number of new rows in each class, or else in all. A class's weights move by its own rows alone,
    since the readouts that learn forget a class that they do not see.
    """
    sums = squared_errors + (0 if stacking.squared_errors is None else retained * stacking.squared_errors)
    preferred = softmax(-np.log(sums + 1e-12).sum(0))[:, None]
    preferred = np.where(preferred >= min(LEAST_WEIGHT, preferred.max()), preferred, 0)
    old = np.array(stacking.weights)[:, None] if stacking.by_class is None else stacking.by_class
    weights = old - np.expm1(-counts * len(counts) / EVIDENCE_ROWS) * (preferred / preferred.sum() - old)
    weights[(preferred == 0) & (weights < LEAST_WEIGHT / 3)] = 0
    weights /= weights.sum(0)
    by_class = weights if stacking.inverse_temperatures else None
    return replace(stacking, weights=weights.mean(1).tolist(), squared_errors=sums, by_class=by_class)
