"""Loops that Numba compiles, for the steps that differ from row to row and so have no fast array form.

A loop is compiled at its first call and cached on disk. The cache watches only the loop's own file, so a loop takes
whatever it needs from another file as an argument.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import numba
import numpy as np
from array_api_compat import is_torch_array

from rvnn.model.arrays import beside, to_numpy

# Fused multiply-adds are the only licence taken. NaN and infinity keep their meaning, and sums keep their order.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract"}, "nogil": True}


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a function of NumPy arrays and numbers."""
    try:
        return numba.njit(loop, cache=True, **OPTIONS)
    except RuntimeError:  # No folder is writable, so each process compiles for itself.
        return numba.njit(loop, **OPTIONS)


def inlined(step: Callable[..., Any]) -> Callable[..., Any]:
    """Compile a step into each loop that calls it."""
    return numba.njit(step, inline="always", **OPTIONS)


def on_host(function: Callable[..., Any]) -> Callable[..., Any]:
    """Let a function of NumPy arrays take tensors too, if its first argument is one.

    The array or the tuple of arrays that it returns then goes `beside` that tensor.
    """

    @wraps(function)
    def wrapper(first: Any, *others: Any) -> Any:
        if not is_torch_array(first):
            return function(first, *others)
        found = function(*map(to_numpy, (first, *others)))
        return beside(first, found) if isinstance(found, np.ndarray) else tuple(beside(first, each) for each in found)

    return wrapper


def check_widths(*widths: int) -> None:
    """Refuse arrays whose numbers of features differ. The loops check no bounds, and a model file may be forged."""
    if len(set(widths)) > 1:
        raise ValueError(f"Arrays of {widths} features do not fit each other.")


def doubles(*arrays: np.ndarray) -> list[np.ndarray]:
    """Return the arrays in float64 and in C order, since a loop is compiled anew for each type and layout."""
    return [np.ascontiguousarray(each, np.float64) for each in arrays]
