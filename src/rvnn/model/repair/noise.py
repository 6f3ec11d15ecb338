"""Find the stretches and the channels of a recording that are noise, by the power of their steps in time.

Each power is taken over its channel's usual one, and over the other channels' at that moment: what they share is
signal. A channel's limit is higher the more its power varied in training, as that of a muscle or a limb does.
"""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, arange, copied, kth_largest, like, namespace, spread_over, zero_for_nan
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.repair.time import interpolate, masked_mean

FLOOR = 1e-6  # A smaller step than this, in z-scores, counts as none.
LARGEST_STEP = 1e3  # Steps are clipped here, so that a running sum keeps its digits.
PROBED_STEPS = 24  # of each case, on which a channel is judged against the others
PREDICTABLE = 0.15  # Interpolation leaves under this fraction of a signal's step power, and half of white noise's.
ROUGH = 1.3  # the size of second differences over that of first ones; white noise has 1.73
LOUDER = 2.0  # A noisy channel's own steps have at least this many times their usual power.


def steps(z: Array) -> Array:
    """Return the first differences along time. The first is NaN."""
    return namespace(z).concat([z[..., :1] * math.nan, z[..., 1:] - z[..., :-1]], axis=-1)


def running_sum(x: Array, reach: int) -> Array:
    """Return the sum over the samples within `reach` of each one."""
    xp, total = namespace(x), x.cumsum(-1)
    total, time = xp.concat([0 * total[..., :1], total], axis=-1), arange(x.shape[-1], x)
    return total[..., (time + reach + 1).clip(max=x.shape[-1])] - total[..., (time - reach).clip(min=0)]


def running_power(z: Array, reach: int) -> Array:
    """Return twice the log of the mean absolute step near each sample, or NaN where too few steps are known."""
    xp, step = namespace(z), steps(z)
    known = running_sum(like(z, step == step), reach)
    size = running_sum(zero_for_nan(abs(step)).clip(max=LARGEST_STEP), reach) / known
    return xp.where(known > reach / 2, 2 * xp.log(abs(size) + FLOOR), math.nan)


def over_the_others(excess: Array) -> Array:
    """Return log ratios of power, (n_cases, n_channels, ...), less the excess that half of the channels have."""
    known = zero_for_nan(excess)
    return known - kth_largest(known, excess.shape[1] // 2 + 1, axis=1).clip(min=0)


def unexplained_power(z: Array, gaussian: Gaussian) -> Array:
    """Return the log power of what the other channels' steps leave of each one's: (n_cases, n_channels)."""
    xp = namespace(z)
    probes = steps(z)[:, :, 1:][:, :, spread_over(z.shape[2] - 1, PROBED_STEPS)]
    rows = like(gaussian.location, probes.mT.reshape(-1, z.shape[1])) + gaussian.location
    given = gaussian.condition(rows, rows != rows)
    sizes = (abs(rows - given.mean) / given.variance**0.5).reshape(len(z), -1, z.shape[1]).mT
    return like(
        z, xp.where((sizes == sizes).any(2), 2 * xp.log(masked_mean(sizes, sizes == sizes)[:, :, 0] + FLOOR), math.nan)
    )


def _rough(x: Array, where: Array) -> Array:
    """Mark the series, (n_series, n_times), whose second differences are as large as noise has them in those samples.

    A true burst of activity is loud, but smooth.
    """
    step = steps(x)
    turn = steps(step)
    where = where & (turn == turn)
    return masked_mean(abs(turn), where) >= ROUGH * masked_mean(abs(step), where)


def _predictable(x: Array) -> Array:
    """Mark the series, (n_series, n_times), whose neighbouring samples predict them far better than in noise."""
    variance = namespace(x).min(interpolate(x, x == x)[1], axis=-1)
    return variance < PREDICTABLE * masked_mean(steps(x) ** 2, steps(x) == steps(x))[:, 0]


@dataclass(frozen=True)
class NoiseModel:
    """Each channel's usual power, and how far above it noise starts. The arrays are logs of powers, (n_channels,)."""

    reach: int  # of the running power, in samples
    usual: Array
    limit: Array  # on the excess over the usual
    usual_unexplained: Array
    limit_unexplained: Array

    def _bursts(self, z: Array, excess: Array) -> Array:
        """Mark the loud stretches. A loud channel that its own past predicts carries a hum or a tremor, and is kept."""
        bursts = over_the_others(excess) > like(excess, self.limit)[:, None]
        if (series := bursts.any(2)).any():
            bursts[series] &= _rough(z[series], bursts[series]) & ~_predictable(z[series])[:, None]
        return bursts

    def _noisy(self, z: Array, excess: Array, gaussian: Gaussian) -> Array:
        """Mark each case's worst channel, if the others are as usual once it is gone: (n_cases, n_channels)."""
        xp, usual = namespace(z), like(z, self.usual_unexplained)
        louder = masked_mean(excess, (z == z) & (excess == excess))[:, :, 0] > math.log(LOUDER)
        if louder.any():
            louder[copied(louder)] = ~_predictable(z[louder]) & _rough(z[louder], z[louder] == z[louder])[:, 0]
        rows = xp.nonzero(louder.any(1))[0]
        if len(rows) and z.shape[1] > 2:
            before = zero_for_nan(unexplained_power(z[rows], gaussian) - usual)
            worst = (before == xp.max(before, axis=1, keepdims=True)) & (before > like(z, self.limit_unexplained))
            after = unexplained_power(xp.where(worst[:, :, None], math.nan, z[rows]), gaussian) - usual
            louder[rows] &= worst & (over_the_others(xp.where(worst, before, after)) > like(z, self.limit_unexplained))
        return louder & (z.shape[1] > 2)

    def flags(self, measured: Array, spikes: Array, gaussian: Gaussian) -> Array:
        """Flag the bursts and the noisy channels.

        Powers are taken without the `spikes`. Roughness is not, since a burst is smoother without its own.
        """
        z = namespace(measured).where(spikes, math.nan, measured)
        if z.shape[2] <= 2 * self.reach:
            return z > math.inf
        excess = running_power(z, self.reach) - like(z, self.usual)[:, None]
        bursts = self._bursts(measured, excess)
        between = masked_mean(excess, ~bursts & (excess == excess))
        bursts |= bursts.any(2, keepdims=True) & (between > like(z, self.limit)[:, None] / 2)  # It never subsides.
        if bursts.any():  # Inside a burst, so many samples can be taken for spikes that the rest have no steps.
            bursts |= (excess != excess) & (running_sum(like(z, bursts), 3 * self.reach) > 0.5)
        noisy = self._noisy(namespace(z).where(bursts, math.nan, z), excess, gaussian)
        return (bursts | noisy[:, :, None]) & (z == z)
