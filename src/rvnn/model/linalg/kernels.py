"""Distances and kernels between two sets of rows."""

import numpy as np
from scipy.spatial.distance import cdist

from rvnn.model.arrays import Array, namespace


def distances(a: Array, b: Array) -> Array:
    """Return the Euclidean distances between the rows of (..., n, d) and of (..., m, d): (..., n, m)."""
    squared = a @ (-2 * b.mT)
    squared += (a * a).sum(-1)[..., :, None]
    squared += (b * b).sum(-1)[..., None, :]
    return namespace(a).sqrt(abs(squared))


def matern(a: Array, b: Array) -> Array:
    """Return the Matérn 3/2 kernel (1 + r) exp(-r) of those distances r."""
    r = distances(a, b)
    similarity = namespace(r).exp(-r)
    r += 1
    similarity *= r
    return similarity


def exponential_product(a: Array, b: Array) -> Array:
    """Return exp(-‖a - b‖₁) between the rows of (..., n, d) and of (..., m, d): (..., n, m)."""
    if not isinstance(a, np.ndarray):
        return (-namespace(a).cdist(a, b, p=1)).exp()
    if a.ndim > 2:
        return np.stack([exponential_product(*pair) for pair in zip(a, b, strict=True)])
    return np.exp(-cdist(a, b, "cityblock"))
