"""Recognise the rows that a model was trained on, without keeping any."""

import numpy as np
import pandas as pd

SKETCH_SIZE = 2048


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


def fraction_seen(hashes: np.ndarray, seen: np.ndarray) -> float | None:
    """The fraction of these rows that the sketch `seen` was made from, or None if too few can be checked."""
    checkable = hashes if len(seen) < SKETCH_SIZE else hashes[hashes <= seen[-1]]
    return float(np.isin(checkable, seen).mean()) if len(checkable) >= min(5, len(hashes)) else None
