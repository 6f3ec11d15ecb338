"""The density of Student's t, for NumPy arrays and torch tensors."""

import math

from rvnn.model.arrays import Array, like, namespace


def log_peak(tail: Array) -> Array:
    """Return the log density at 0 of standard Student t distributions with these degrees of freedom."""
    peaks = [math.lgamma((t + 1) / 2) - math.lgamma(t / 2) - math.log(math.pi * t) / 2 for t in tail.flatten().tolist()]
    return like(tail, peaks).reshape(tail.shape)


def log_inlier_density(residual: Array, width: Array, tail: Array, peak: Array) -> Array:
    """Return the log density of a Student t with this scale and these degrees of freedom. `peak` is its `log_peak`."""
    xp = namespace(residual)
    return peak - xp.log(width) - (tail + 1) / 2 * xp.log(1 + (residual / width) ** 2 / tail)
