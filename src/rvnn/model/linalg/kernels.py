"""Distances and kernels between two sets of rows."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial.distance import cdist

from rvnn.model.arrays import Array, chunks, namespace
from rvnn.model.compiled import on_host
from rvnn.model.compiled.elementwise import decay, matern_of_squares
from rvnn.model.compiled.panels import Panel

CHUNK_ROWS = 120  # The similarities of so many rows stay in the processor's cache.


def distances(a: Array, b: Array) -> Array:
    """Return the Euclidean distances between the rows of (..., n, d) and of (..., m, d): (..., n, m)."""
    squared = a @ (-2 * b.mT)
    squared += (a * a).sum(-1)[..., :, None]
    squared += (b * b).sum(-1)[..., None, :]
    return namespace(a).sqrt(abs(squared))


def matern(a: Array, b: Array) -> Array:
    """Return the Matérn 3/2 kernel (1 + r) exp(-r) of those distances r."""
    r = distances(a, b)
    return (1 + r) * namespace(r).exp(-r)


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
            return decay(self.centres.less_distances(x))
        squared = self.centres.affine(np.concatenate([x, (x * x).sum(1, keepdims=True)], axis=1, dtype=np.float32))
        return matern_of_squares(squared)


@on_host
def similarities_to(x: np.ndarray, kernel: CentredKernel) -> np.ndarray:
    """Return the similarities of the rows x to the centres: (n_rows, n_centres), in float64."""
    result = np.empty((len(x), kernel.centres.n_columns))
    for rows in chunks(len(x), 1, CHUNK_ROWS):
        result[rows] = kernel(x[rows])
    return result


@on_host
def weighted_similarities(x: np.ndarray, kernel: CentredKernel, weights: Panel) -> np.ndarray:
    """Return those similarities times the `weights`, (n_centres, n_outputs), without ever holding them all."""
    result = np.empty((len(x), weights.n_columns))
    for rows in chunks(len(x), 1, CHUNK_ROWS):
        result[rows] = weights.affine(kernel(x[rows]))
    return result
