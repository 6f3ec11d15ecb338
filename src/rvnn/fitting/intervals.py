"""Conformal prediction intervals, scaled by how damaged each row is."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy.optimize import nnls
from torch import Tensor

from rvnn.messages import InputError

MOST_SCORES = 1000


def _terms(doubt: Tensor) -> Tensor:
    return torch.stack([torch.ones_like(doubt), doubt, doubt.square()], 1)


@dataclass(frozen=True)
class Intervals:
    """A row's squared error is modelled as a + b d + c d², where its doubt d is the mean variance of its cells."""

    growth: Tensor  # a, b and c: (3, n_outputs)
    scores: Tensor  # held-out absolute errors over the modelled size, sorted: (n_scores, n_outputs)

    def half_width(self, doubt: Tensor, coverage: float) -> Tensor:
        """(n_rows, n_outputs), in standardised targets."""
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            most = math.floor(1000 * len(self.scores) / (len(self.scores) + 1)) / 1000
            raise InputError(f"The model's held-out rows support a coverage of at most {most}, not {coverage}.")
        return (_terms(doubt) @ self.growth).sqrt() * self.scores[max(rank, 1) - 1]


def fit_intervals(errors: Tensor, doubt: Tensor) -> Intervals:
    """From held-out errors, (n_copies, n_rows, n_outputs), and doubts, (n_copies, n_rows).

    The damaged copies teach how the error grows. Only the rows as they came set the quantiles.
    """
    terms, growth = _terms(doubt.flatten()).cpu().numpy(), []
    for squared in errors.flatten(0, 1).square().T.cpu().numpy():
        size = np.ones_like(squared)
        for _ in range(3):  # A squared error's noise grows with its mean, so weigh each by the last fit.
            fit = nnls(terms / size[:, None], squared / size)[0]
            fit = np.maximum(fit, (squared.mean() + 1e-18) * np.array([0.01, 0.01, 0]))
            size = terms @ fit
        growth.append(fit)
    fitted = errors.new_tensor(np.array(growth).T)
    scores = (errors[0].abs() / (_terms(doubt[0]) @ fitted).sqrt()).sort(0).values
    count = min(len(scores), MOST_SCORES)
    ranks = (torch.arange(1, count + 1) * (len(scores) + 1) / (count + 1)).ceil().long().clamp(max=len(scores))
    return Intervals(fitted, scores[ranks - 1])
