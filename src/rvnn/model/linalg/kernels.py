"""Distances and kernels between two sets of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from rvnn.model.arrays import Array, chunks, namespace
from rvnn.model.compiled import on_host
from rvnn.model.compiled.panels import Panel

FARTHEST = 40.0  # Beyond this distance, products of similarities would be subnormal in float32, which is slow.
CHUNK_ROWS = 120  # The similarities of so many rows stay in the processor's cache.


def distances(a: Array, b: Array) -> Array:
    """Return the Euclidean distances between the rows of (..., n, d) and of (..., m, d): (..., n, m)."""
    squared = a @ (-2 * b.mT)
    squared += (a * a).sum(-1)[..., :, None]
    squared += (b * b).sum(-1)[..., None, :]
    return namespace(a).sqrt(abs(squared))


def _matern_of(r: Array) -> Array:
    similarity = namespace(r).exp(-r)
    r += 1
    similarity *= r
    return similarity


def matern(a: Array, b: Array) -> Array:
    """Return the Matérn 3/2 kernel (1 + r) exp(-r) of those distances r."""
    return _matern_of(distances(a, b))


@on_host
def exponential_product(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return exp(-‖a - b‖₁) between the rows of (n, d) and of (m, d): (n, m). It has no gradient."""
    return np.exp(-cdist(a, b, "cityblock"))


@dataclass(frozen=True)
class CentredKernel:
    """One of those two kernels with fixed centres. It computes in float32, several times as fast."""

    centres: Panel  # for Matérn's kernel, the map from (x, ‖x‖²) to the squared distances
    product: bool

    @classmethod
    def of(cls, centres: np.ndarray, *, product: bool) -> "CentredKernel":
        if product:
            return cls(Panel.of(centres.T), product)
        return cls(Panel.of(np.vstack([-2 * centres.T, np.ones(len(centres))]), (centres**2).sum(1)), product)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        if self.product:
            return np.exp(self.centres.less_distances(x).clip(min=-FARTHEST))
        squared = self.centres.affine(np.concatenate([x, (x * x).sum(1, keepdims=True)], axis=1, dtype=np.float32))
        return _matern_of(np.sqrt(squared.clip(0, FARTHEST**2)))


@on_host
def similarities_to(x: np.ndarray, kernel: CentredKernel) -> np.ndarray:
    """Return the similarities of the rows x to the centres: (n_rows, n_centres), in float64."""
    result = np.empty((len(x), kernel.centres.n_columns))
    for rows in chunks(len(x), 1, CHUNK_ROWS):
        result[rows] = kernel(x[rows])
    return result


@on_host
def weighted_similarities(x: np.ndarray, kernel: CentredKernel, weights: np.ndarray) -> np.ndarray:
    """Return those similarities times the `weights`, (n_centres, n_outputs), without ever holding them all."""
    result = np.empty((len(x), weights.shape[1]))
    for rows in chunks(len(x), 1, CHUNK_ROWS):
        result[rows] = kernel(x[rows]).astype(float) @ weights
    return result
