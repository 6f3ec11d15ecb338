"""Damage that instruments and typing produce, in the form that the scoreboard's folds take."""

import numpy as np


def saturation(X: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """5% of the cells stick at their column's largest value."""
    return np.where(rng.random(X.shape) < 0.05, np.nanmax(X, 0), X)


def zeros(X: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """10% of the cells read 0 instead of missing."""
    return np.where(rng.random(X.shape) < 0.1, 0, X)


def typing(X: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """2% of the cells have a slipped decimal point, and 3% come from another row."""
    slipped = X * np.where(rng.random(X.shape) < 0.02, rng.choice([0.1, 10, 100], X.shape), 1)
    return np.where(rng.random(X.shape) < 0.03, rng.permutation(X), slipped)


def blocks(X: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each row loses a run of neighbouring columns, up to half of them."""
    start, length = rng.random((2, len(X), 1))
    return np.where((np.arange(X.shape[1]) / X.shape[1] - start) % 1 < length / 2, np.nan, X)


def censoring(X: np.ndarray, spread: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The lowest fifth of each column is missing, so that being missing says something."""
    return np.where(np.nanquantile(X, 0.2, 0) > X, np.nan, X)


FAULTS = [saturation, zeros, typing, blocks, censoring]
