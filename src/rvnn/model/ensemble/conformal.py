"""Split conformal prediction: intervals for quantities, and sets for classes."""

import math
from dataclasses import dataclass

import numpy as np

from rvnn.messages import InputError


def error_terms(variance: np.ndarray, lead_time: np.ndarray) -> np.ndarray:
    """Return 1, v, v² and h for each row's variance v and lead time h: (n_rows, 4)."""
    return np.stack([np.ones_like(variance), variance, variance**2, lead_time], 1)


def class_scores(probabilities: np.ndarray) -> np.ndarray:
    """Return the nonconformity score of each class: minus the log of its probability."""
    return -np.log(probabilities + 1e-300)


def _rank(n_scores: int, coverage: float) -> int:
    return max(1, math.ceil((n_scores + 1) * coverage - 1e-9))


@dataclass(frozen=True)
class Intervals:
    """Intervals that are normalised by how damaged each row is (Lei et al., 2018).

    A row's squared error is modelled as a + b v + c v² + d h. There v is the mean posterior variance of its cells, and
    h the days by which it lies past the training rows: a level that wanders drifts off as a random walk does.
    """

    growth: np.ndarray  # a, b, c and d: (4, n_outputs)
    scores: np.ndarray  # held-out absolute errors over the modelled size, sorted: (n_scores, n_outputs)
    usual_novelty: float = math.inf  # Past this, a row's interval widens with its distance from the training rows.

    def unlikeness(self, novelty: np.ndarray) -> np.ndarray:
        """Return the factor on each row's squared errors for lying far from the training rows: (n_rows, 1)."""
        return (novelty / self.usual_novelty).clip(min=1)[:, None]

    def size(self, variance: np.ndarray, novelty: np.ndarray, lead_time: np.ndarray) -> np.ndarray:
        """Return the modelled size of each row's errors: (n_rows, n_outputs)."""
        return np.sqrt(error_terms(variance, lead_time) @ self.growth * self.unlikeness(novelty))

    def supports(self, coverage: float) -> bool:
        """Whether there are enough scores for this coverage."""
        return _rank(len(self.scores), coverage) <= len(self.scores)

    def quantile(self, coverage: float) -> np.ndarray:
        """Return the ⌈(n + 1) coverage⌉-th of the n scores, (n_outputs,). Times a row's size, it is the half width."""
        if not self.supports(coverage):
            most = math.floor(1000 * len(self.scores) / (len(self.scores) + 1)) / 1000
            raise InputError(f"The model's held-out rows support a coverage of at most {most}, not {coverage}.")
        return self.scores[_rank(len(self.scores), coverage) - 1]


@dataclass(frozen=True)
class ClassSets:
    """Conformal sets of classes that hold within each class (Vovk, 2012; Sadinle, Lei and Wasserman, 2019)."""

    scores: list[np.ndarray]  # for each class, -log of the probability that its held-out rows got for it, sorted

    def contain(self, probabilities: np.ndarray, coverage: float) -> np.ndarray:
        """Mark the classes whose score is within the ⌈(n + 1) coverage⌉-th of their n: (n_rows, n_classes).

        A class with too few scores to have that one is always in the set.
        """
        ranks = [_rank(len(each), coverage) for each in self.scores]
        limits = [np.append(each, np.inf)[rank - 1] for each, rank in zip(self.scores, ranks, strict=True)]
        return class_scores(probabilities) <= np.array(limits)
