"""Split conformal prediction intervals, normalised by how damaged each row is (Lei et al., 2018)."""

import math
from dataclasses import dataclass

import numpy as np

from rvnn.messages import InputError


def variance_terms(variance: np.ndarray) -> np.ndarray:
    """Return 1, v and v² for each row's variance v: (n_rows, 3)."""
    return np.stack([np.ones_like(variance), variance, variance**2], 1)


@dataclass(frozen=True)
class Intervals:
    """A row's squared error is modelled as a + b v + c v², where v is the mean posterior variance of its cells."""

    growth: np.ndarray  # a, b and c: (3, n_outputs)
    scores: np.ndarray  # held-out absolute errors over the modelled size, sorted: (n_scores, n_outputs)
    usual_novelty: float = math.inf  # Past this, a row's interval widens with its distance from the training rows.

    def size(self, variance: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        """Return the modelled size of each row's errors: (n_rows, n_outputs)."""
        unlike = (novelty / self.usual_novelty).clip(min=1)[:, None]
        return np.sqrt(variance_terms(variance) @ self.growth * unlike)

    def half_width(self, variance: np.ndarray, novelty: np.ndarray, coverage: float) -> np.ndarray:
        """Return that size times the ⌈(n + 1) coverage⌉-th of the n scores: (n_rows, n_outputs)."""
        rank = math.ceil((len(self.scores) + 1) * coverage - 1e-9)
        if rank > len(self.scores):
            most = math.floor(1000 * len(self.scores) / (len(self.scores) + 1)) / 1000
            raise InputError(f"The model's held-out rows support a coverage of at most {most}, not {coverage}.")
        return self.size(variance, novelty) * self.scores[max(rank, 1) - 1]
