"""Store an array in as few bytes as lose nothing: in a narrower type, and without what its structure repeats."""

import math

import numpy as np

LARGEST_DIAGONAL = 1024  # A longer one is stored as a triangle, so that no small file can unfold into a huge array.


def narrowed(array: np.ndarray) -> np.ndarray:
    """Return a copy in the narrowest type of float that holds every value exactly."""
    if array.dtype == np.float64:
        for dtype in np.float16, np.float32:
            with np.errstate(over="ignore"):
                if np.array_equal(narrow := array.astype(dtype, order="C"), array):
                    return narrow
    return np.array(array, order="C")


def folded(array: np.ndarray) -> tuple[str | None, np.ndarray]:
    """Return the structure that square matrices, (..., n, n), all have, and their entries that it leaves open."""
    if array.dtype.kind != "f" or array.ndim < 2 or not 1 < array.shape[-1] == array.shape[-2]:
        return None, array
    is_symmetric, is_upper = np.array_equal(array, array.mT), not np.tril(array, -1).any()
    if is_symmetric and is_upper and array.shape[-1] <= LARGEST_DIAGONAL:
        return "diagonal", array.diagonal(0, -2, -1)
    if is_symmetric or is_upper:
        return "symmetric" if is_symmetric else "upper", array[..., *np.triu_indices(array.shape[-1])]
    return None, array


def unfolded(structure: str | None, entries: np.ndarray) -> np.ndarray:
    """Undo `folded`."""
    if structure is None:
        return entries
    if structure == "diagonal" and entries.shape[-1] <= LARGEST_DIAGONAL:
        size = entries.shape[-1]
        rows, columns = np.diag_indices(size)
    elif structure in ("symmetric", "upper"):
        size = math.isqrt(2 * entries.shape[-1])
        rows, columns = np.triu_indices(size)
    else:
        raise ValueError("Unknown structure.")
    array = np.zeros((*entries.shape[:-1], size, size), entries.dtype)
    array[..., rows, columns] = entries
    if structure == "symmetric":
        array[..., columns, rows] = entries
    return array
