"""One bank of temporal filters, shared by the channels and pooled over each window's trusted samples.

Every summary is a mean or a quantile over time, so a window may have any length.
"""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace, quantiles, shifted, sigmoid
from rvnn.model.repair.time import bridge, count

KERNEL_LENGTH = 9  # as in MiniRocket (Dempster, Schmidt and Webb, 2021)
LEVELS, SHAPE_LEVELS = (0.1, 0.5, 0.9), (0.0, 0.25, 0.75, 1.0)  # the quantiles of every channel, and of its shape
FLOOR = 1e-3  # Power below this fraction of a channel's usual spread counts as none.


def _log(size: Array) -> Array:
    return namespace(size).log(size + FLOOR)


def _mean(x: Array, trusted: Array) -> Array:
    """Return the mean over the trusted samples, with the axis kept; NaN where there are none."""
    return namespace(x).where(trusted, x, 0.0).sum(-1, keepdims=True) / count(trusted, x)


def responses(x: Array, kernels: Array, lag: int) -> Array:
    """Filter x, (n_cases, n_channels, n_times), with taps `lag` apart. Adds an axis of kernels before time."""
    taps = [shifted(x, lag * (tap - KERNEL_LENGTH // 2), 0) for tap in range(KERNEL_LENGTH)]
    return like(x, kernels).T @ namespace(x).stack(taps, axis=2)


@dataclass(frozen=True)
class TemporalBank:
    lags: list[int]
    partners: Array  # (n_channels, n_partners): each channel's nearest neighbours in the covariance graph
    kernels: Array  # (n_lags, KERNEL_LENGTH, n_kernels)
    levels: Array  # (n_lags, n_channels, n_kernels): a kernel's summary is the fraction of time it spends above this
    softness: Array  # likewise: the width of that threshold

    def summarize(self, z: Array) -> Array:
        """Pool z-scores, (n_cases, n_channels, n_times), into (n_cases, n_channels, n_summaries). NaN is unknown.

        The last summaries are the window's own correlations between each channel and its partners.
        """
        xp, trusted, with_shape = namespace(z), z == z, self.kernels.shape[2] > 0
        level = _mean(z, trusted)
        x = xp.where(trusted, z - level, 0.0)
        spread = _mean(x**2, trusted) ** 0.5
        levels = LEVELS + SHAPE_LEVELS if with_shape else LEVELS
        marks = quantiles(z.reshape(-1, z.shape[2]).T, *levels).T.reshape(*z.shape[:2], -1)
        parts = [xp.asinh(level), _log(spread), xp.asinh(marks[..., : len(LEVELS)])]
        if with_shape:
            parts.append((marks - level) / (spread + FLOOR))
            whole = x if trusted.all() else xp.where(trusted, x, bridge(x, trusted)[0])
        for index, lag in enumerate(self.lags):
            parts += _roughness(x, trusted, spread, lag, with_shape=with_shape)
            if with_shape:
                parts.append(self._time_above(whole, trusted, index))
        for partner in self.partners.T:
            together = _mean(x * x[:, partner], trusted & trusted[:, partner])
            parts.append(together / ((spread + FLOOR) * (spread[:, partner] + FLOOR)))
        return xp.concat(parts, axis=2)

    def _time_above(self, x: Array, trusted: Array, index: int) -> Array:
        """Return the fraction of the trusted time that each kernel's response spends above its soft threshold."""
        above = responses(x, self.kernels[index], self.lags[index])
        above -= like(x, self.levels[index, :, :, None])
        above /= like(x, self.softness[index, :, :, None])
        weights = trusted / count(trusted, x)
        return (sigmoid(above) @ weights[..., None])[..., 0]


def _roughness(x: Array, trusted: Array, spread: Array, lag: int, *, with_shape: bool) -> list[Array]:
    """Return the size of steps over `lag`; `with_shape`, also that against the spread, their bend and their skew."""
    if lag >= x.shape[2]:
        return [spread * math.nan] * (4 if with_shape else 1)
    step, both = x[..., lag:] - x[..., :-lag], trusted[..., lag:] & trusted[..., :-lag]
    size = _log(_mean(abs(step), both))
    if not with_shape:
        return [size]
    bend = _log(_mean(abs(step[..., lag:] - step[..., :-lag]), both[..., lag:] & both[..., :-lag]))
    skew = _mean(step * abs(step), both) / (_mean(step**2, both) + FLOOR**2)
    return [size, size - _log(spread), bend - size, skew]
