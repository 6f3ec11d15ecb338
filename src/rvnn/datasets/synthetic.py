"""Regression on low-rank data whose true covariance is known."""

from dataclasses import dataclass

import numpy as np

from rvnn.datasets.damage import Seed
from rvnn.messages import InputError


@dataclass(frozen=True)
class LowRankRegression:
    X: np.ndarray  # (n_samples, n_features)
    y: np.ndarray  # (n_samples,)
    covariance: np.ndarray  # the population's, (n_features, n_features), with a diagonal of ones


def make_low_rank_regression(
    n_samples: int = 1000,
    n_features: int = 50,
    *,
    rank: int = 5,
    noise: float = 0.1,
    target_noise: float = 0.1,
    random_state: Seed = None,
) -> LowRankRegression:
    """Draw `rank` Gaussian factors for each row. X mixes them, and y is a linear function of them.

    The loadings have a positive mean, as those of real sensors often do. Without that, an average over the nodes,
    which is all that the published readout sees, would carry nearly no signal.

    Parameters
    ----------
    noise, target_noise
        The standard deviation of the part of each feature, and of y, that no factor explains. Each feature and y have a
        variance of 1.

    Examples
    --------
    >>> int(np.linalg.matrix_rank(make_low_rank_regression(rank=3, noise=0).X))
    3
    """
    if min(n_samples, n_features, rank) < 1 or not (0 <= noise <= 1 and 0 <= target_noise <= 1):
        raise InputError("n_samples, n_features and rank must be at least 1, and each noise from 0 to 1.")
    rng = np.random.default_rng(random_state)
    mixing = rng.normal(0.5, 1, (rank, n_features + 1))
    noises = np.r_[np.full(n_features, noise), target_noise]
    mixing *= np.sqrt(1 - noises**2) / np.linalg.norm(mixing, axis=0)
    draws = rng.normal(size=(n_samples, rank + n_features + 1))
    both = draws[:, :rank] @ mixing + draws[:, rank:] * noises
    covariance = mixing.T @ mixing + np.diag(noises**2)
    return LowRankRegression(both[:, :-1].copy(), both[:, -1].copy(), covariance[:-1, :-1])
