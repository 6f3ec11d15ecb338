"""One spelling for NumPy arrays and torch tensors, where the array API standard has none or a slow one."""

import math
from collections.abc import Callable, Iterator
from dataclasses import fields, is_dataclass, replace
from functools import cache
from typing import Any, TypeVar

import array_api_compat
import numpy as np

Array = Any  # a NumPy array or a torch tensor
Stage = TypeVar("Stage")

CHUNK_CELLS = 2**17  # Rows are taken this many cells at a time, to stay in the processor's cache.


def namespace(x: Array) -> Any:
    """Return x's array library. NumPy is not wrapped, which would cost a quarter of one row's prediction."""
    return np if isinstance(x, np.ndarray) else array_api_compat.array_namespace(x)


def like(x: Array, values: Any) -> Array:
    """Return the values with x's library, dtype and device."""
    if isinstance(x, np.ndarray):
        return np.asarray(values, x.dtype)
    return values.to(x) if array_api_compat.is_torch_array(values) else x.new_tensor(np.ascontiguousarray(values))


def beside(tensor: Array, values: np.ndarray) -> Array:
    """Return the values as a tensor on that one's device. Floats take its dtype too."""
    found = namespace(tensor).from_numpy(values)
    return found.to(tensor) if values.dtype.kind == "f" else found.to(tensor.device)


def arange(count: int, x: Array) -> Array:
    return namespace(x).arange(count, device=x.device)


def copied(x: Array) -> Array:
    return x.copy() if isinstance(x, np.ndarray) else x.clone()


def mapped(stage: Stage, convert: Callable[[Array], Array]) -> Stage:
    """Return a copy of a record, or of a list of them, with every array converted."""
    if isinstance(stage, list):
        return [mapped(each, convert) for each in stage]  # type: ignore[return-value]
    if is_dataclass(stage) and not isinstance(stage, type):
        return replace(stage, **{field.name: mapped(getattr(stage, field.name), convert) for field in fields(stage)})
    return convert(stage) if hasattr(stage, "device") and not isinstance(stage, np.generic) else stage


def to_numpy(stage: Any) -> Any:
    if isinstance(stage, np.ndarray):
        return stage
    return mapped(stage, lambda x: x if isinstance(x, np.ndarray) else x.detach().cpu().contiguous().numpy())


def runs_over(order: np.ndarray, most: int, n_runs: int) -> np.ndarray:
    """Return at most so many of the `order`'s items, in runs of neighbours from all over it.

    >>> runs_over(np.arange(10), 4, 2)
    array([0, 1, 5, 6])
    """
    return np.concatenate([part[: most // n_runs] for part in np.array_split(order, n_runs)])


def chunks(n_rows: int, row_size: int, cells: int = CHUNK_CELLS) -> Iterator[slice]:
    size = max(1, cells // max(1, row_size))
    return (slice(start, start + size) for start in range(0, n_rows, size))


def row_chunks(X: Array, n_rows: int | None = None) -> Iterator[slice]:
    return chunks(len(X) if n_rows is None else n_rows, max(32, math.prod(X.shape[1:])))


@cache
def keep_freed_memory() -> None:
    """Free one large block, so that glibc keeps the memory of one chunk's arrays for the next chunk.

    Otherwise it gives that back, and up to a sixth of a prediction goes on page faults. The rule is the dynamic
    threshold of mallopt(3). The block is never written, so it takes no memory.
    """
    np.empty(16 * CHUNK_CELLS)


def spread_over(n_rows: int, most: int) -> np.ndarray:
    """Return at most this many row numbers, in order: a seeded random one from each of as many equal stretches."""
    if n_rows <= most:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, most + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def zero_for_nan(x: Array) -> Array:
    return namespace(x).where(x == x, x, 0.0)


def finite_or_nan(x: Array) -> Array:
    xp = namespace(x)
    return xp.where(xp.isinf(x), math.nan, x)


def quantiles(x: Array, *levels: float) -> Array:
    """Return the quantiles of each column of x, (n_rows, n_columns), without NaN: (n_levels, n_columns)."""
    xp, seen = namespace(x), x == x
    ordered = xp.sort(xp.where(seen, x, math.inf).T, axis=1, stable=False)  # On CUDA, a negative NaN would sort first.
    position = like(x, levels) * (seen.sum(0) - 1).clip(min=0)[:, None]
    below, above = (
        xp.take_along_axis(ordered, xp.astype(rounded(position), xp.int64), axis=1) for rounded in (xp.floor, xp.ceil)
    )
    return (below + (above - below) * (position % 1)).T


def kth_largest(x: Array, k: int, axis: int) -> Array:
    """Return the k-th largest along an axis, which is kept. The largest is the first."""
    if isinstance(x, np.ndarray):
        return np.sort(x, axis).take([-k], axis)
    return x.topk(k, dim=axis, sorted=False).values.amin(axis, keepdim=True)


def running_max(x: Array) -> Array:
    return np.maximum.accumulate(x, -1) if isinstance(x, np.ndarray) else x.cummax(-1).values


def shifted(x: Array, offset: int, fill: float) -> Array:
    """Return what lies `offset` further along the last axis, and `fill` past the ends.

    >>> shifted(np.arange(3.0), 1, 9)
    array([1., 2., 9.])
    """
    result, kept = namespace(x).full_like(x, fill), max(0, x.shape[-1] - abs(offset))
    result[..., max(0, -offset) : max(0, -offset) + kept] = x[..., max(0, offset) : max(0, offset) + kept]
    return result


def add_rows(total: Array, indices: Array, rows: Array) -> None:
    """Do total[indices] += rows, with repeats. On CUDA, only `index_put_` adds them in a fixed order."""
    if isinstance(total, np.ndarray):
        np.add.at(total, indices, rows)
    elif total.is_cuda:
        total.index_put_((indices,), rows, accumulate=True)
    else:
        total.index_add_(0, indices, rows)


def affine(x: Array, weight: Array, bias: Array) -> Array:
    """Return x @ weight + bias, for two matrices or two batches of them."""
    if isinstance(x, np.ndarray):
        product = x @ weight
        product += bias
        return product
    x = x.expand(len(weight), -1, -1) if weight.ndim == 3 else x
    return bias.addmm(x, weight) if weight.ndim == 2 else bias.baddbmm(x, weight)


def asinh(x: Array) -> Array:
    """NumPy's own is not vectorised on most processors. This is twice as fast, with an absolute error of 1e-16."""
    if not isinstance(x, np.ndarray):
        return x.asinh()
    return np.copysign(np.log(abs(x) + np.sqrt(x * x + 1)), x)


def leaky_relu(x: Array, slope: Array | float = 0.01) -> Array:
    """Apply LeakyReLU, with a slope for each index of the last axis, or with one for all."""
    if isinstance(x, np.ndarray):
        return np.maximum(x, x * slope)
    if isinstance(slope, float):
        return namespace(x).nn.functional.leaky_relu(x, slope)
    return x * x.detach().sign().clamp_(min=slope)  # `prelu` would work out the slopes' gradient too, and slowly.


def sigmoid(x: Array) -> Array:
    return 1 / (1 + np.exp(-x)) if isinstance(x, np.ndarray) else x.sigmoid()


def softmax(x: Array, axis: int = -1) -> Array:
    if not isinstance(x, np.ndarray):
        return (grown := (x - x.amax(axis, keepdim=True)).exp()) / grown.sum(axis, keepdim=True)
    first = np.ascontiguousarray(x.swapaxes(0, axis))  # NumPy reduces a short last axis slowly.
    grown = np.exp(first - first.max(0))
    return (grown / grown.sum(0)).swapaxes(0, axis)
