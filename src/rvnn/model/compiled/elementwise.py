"""Functions of each number in an array of float32. NumPy would pass over it several times, and with a slower exp."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from rvnn.model.compiled import check_widths, compiled, inlined
from rvnn.model.compiled.lanes import LANES, at_least, in_lanes, load, power_of_two, root, rounded, store

FARTHEST = 40.0  # Beyond this distance, products of similarities would be subnormal in float32, which is slow.
LOG_2, LOG_2_HEAD = math.log(2), 355 / 512  # The head has so few digits that its multiples are exact.
SMALL_ANGLE = 0.5  # Under this, sinh's Taylor series is more exact than the difference of two exponentials.


@inlined
def _exp(x: Any) -> Any:
    """Return exp(x) for |x| < 87, as 2ᵏ exp(r) with |r| ≤ log(2) / 2, by Taylor's series. Its error is under 2e-7."""
    k = rounded(x * (1 / LOG_2))
    r = x - k * LOG_2_HEAD - k * (LOG_2 - LOG_2_HEAD)
    tail = 1 / 24 + r * (1 / 120 + r * (1 / 720 + r * (1 / 5040)))
    return (1 + r * (1 + r * (1 / 2 + r * (1 / 6 + r * tail)))) * power_of_two(k)


@inlined
def _at_most(x: Any, ceiling: float) -> Any:
    return 0 - at_least(0 - x, -ceiling)


@compiled
def _silu(values: np.ndarray) -> None:
    for i in range(0, len(values), LANES):
        x = at_least(load(values, (i,)), -FARTHEST)
        store(values, (i,), x / (1 + _exp(at_least(0 - x, -FARTHEST))))


@compiled
def _decay(values: np.ndarray) -> None:
    for i in range(0, len(values), LANES):
        store(values, (i,), _exp(at_least(load(values, (i,)), -FARTHEST)))


@compiled
def _matern(values: np.ndarray) -> None:
    for i in range(0, len(values), LANES):
        r = root(at_least(_at_most(load(values, (i,)), FARTHEST**2), 0))
        store(values, (i,), (1 + r) * _exp(0 - r))


@compiled
def _sinh(values: np.ndarray) -> None:
    for i in range(0, len(values), LANES):
        x = load(values, (i,))
        grown, squared = _exp(x), x * x
        series = x * (1 + squared * (1 / 6 + squared * (1 / 120 + squared * (1 / 5040))))
        large = _at_most(at_least((abs(x) - SMALL_ANGLE) * 1e30, 0), 1.0)  # 1 past the small angles, and 0 among them
        store(values, (i,), large * (grown - 1 / grown) * 0.5 + (1 - large) * series)


def _applied(loop: Callable[[np.ndarray], None], x: np.ndarray) -> np.ndarray:
    values = np.empty(in_lanes(x.size), np.float32)
    result = values[: x.size].reshape(x.shape)
    result[...], values[x.size :] = x, 0
    loop(values)
    return result


def silu(x: np.ndarray) -> np.ndarray:
    """Return x / (1 + exp(-x))."""
    return _applied(_silu, x)


def decay(x: np.ndarray) -> np.ndarray:
    """Return exp(x) for x ≤ 0, and at least exp(-`FARTHEST`)."""
    return _applied(_decay, x)


def matern_of_squares(x: np.ndarray) -> np.ndarray:
    """Return (1 + r) exp(-r) for the squared distances x = r², with r at most `FARTHEST`."""
    return _applied(_matern, x)


def sinh(x: np.ndarray) -> np.ndarray:
    """Return sinh(x) for |x| < 87."""
    return _applied(_sinh, x)


@compiled
def _gate(x: np.ndarray, gain: np.ndarray, bias: np.ndarray, slope: np.ndarray, result: np.ndarray) -> None:
    for member in range(len(result)):
        gains, biases = gain[member, 0], bias[member, 0]
        for row in range(x.shape[1]):
            given, found = x[member % len(x), row], result[member, row]
            for j in range(len(slope)):
                value = given[j] * gains[j] + biases[j]
                found[j] = value if value > 0 else value * slope[j]


def gated(x: np.ndarray, gain: np.ndarray, bias: np.ndarray, slope: np.ndarray) -> np.ndarray:
    """Return LeakyReLU(x gain + bias) for x, (members or 1, n_rows, n), and a gain and a bias of (members, 1, n)."""
    check_widths(x.shape[2], gain.shape[2], len(slope))
    result = np.empty((len(gain), *x.shape[1:]), np.float32)
    _gate(*(np.ascontiguousarray(each, np.float32) for each in (x, gain, bias.reshape(gain.shape), slope)), result)
    return result
