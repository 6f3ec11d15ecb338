"""Recognise the rows that a model was trained on, without keeping any."""

import numpy as np
import pandas as pd

SKETCH_SIZE = 2048
FEWEST_CHECKED, CHANCE_ERRORS = 5, 3.0  # rows; and the standard errors by which more of them must match than by chance


def row_hashes(X: np.ndarray) -> np.ndarray:
    """One 63-bit number for each row or case, from up to 256 of its cells. The order of its cells matters."""
    cells = X.reshape(len(X), -1)
    with np.errstate(over="ignore"):
        cells = np.nan_to_num(cells[:, :: 1 + cells.shape[1] // 256].astype(np.float32)) + np.float32(0)
    indices = pd.util.hash_array(np.arange(1, cells.shape[1] + 1))
    mixed = pd.util.hash_array((cells.view(np.uint32) ^ indices).ravel(), categorize=False).reshape(cells.shape)
    return (mixed.sum(1, dtype=np.uint64) >> np.uint64(1)).astype(np.int64)


def sketch(hashes: np.ndarray) -> np.ndarray:
    """The smallest hashes: a random sample of the rows that any other set of rows can be checked against."""
    return np.unique(hashes)[:SKETCH_SIZE]


def fraction_seen(hashes: np.ndarray, seen: np.ndarray, n_seen: int) -> float | None:
    """Return the fraction of these rows that are among the `n_seen` of the sketch `seen`, beyond chance.

    Rows of few values coincide anyway. So only those that stand once are checked, and by Good and Turing's rule each
    has a probability of 2 n₂ / (n₁ n), where n₁ rows stand once and n₂ twice. Returns None if too few can be checked.
    """
    distinct, counts = np.unique(hashes, return_counts=True)
    once = distinct[counts == 1]
    checkable = once if len(seen) < SKETCH_SIZE else once[once <= seen[-1]]
    if len(checkable) < max(1, min(FEWEST_CHECKED, len(hashes))):
        return None
    chance = -np.expm1(-n_seen * 2 * np.count_nonzero(counts == 2) / (len(once) * len(hashes)))
    excess = np.isin(checkable, seen).mean() - chance
    return (
        float(excess / (1 - chance))
        if excess > CHANCE_ERRORS * (chance * (1 - chance) / len(checkable)) ** 0.5
        else 0.0
    )
