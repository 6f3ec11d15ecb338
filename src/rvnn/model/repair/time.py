"""What a channel's own past and future say about a sample. Time is the last axis throughout."""

import math

from rvnn.model.arrays import Array, arange, kth_largest, like, namespace, running_max, shifted, zero_for_nan
from rvnn.model.repair.marginals import LARGEST_Z

SPIKE_RATIO = 4.5  # A spike stands this many of its window's own deviations from its neighbours...
SPIKE_FLOOR = 1.0  # ...and this many of its channel's deviations on top, so a quiet window keeps its small events.
SHARED_FRACTION = 0.25  # What this fraction of the other channels do at the same instant is signal.
SHORTEST_FLAT = 8  # Fewer equal samples than this can be chance.
LARGEST_SHARED = 100  # A jump of this many deviations is the amplifier's, even if all channels have it.
LARGEST_RESIDUAL, WINSOR_LIMIT = 10, 3  # A window's mean residual is clipped at 10, and then at 3 times itself.
MEAN_TO_DEVIATION = 1.35  # from that winsorised mean to a standard deviation; √(π / 2) is 1.25 with no clipping
QUIET = 0.1  # Channels are compared as if each had at least this deviation, so that a still one does not seem to jump.
INTERPOLATION_RIDGE = 1e-4  # In a smooth series, the two pairs of neighbours are all but collinear.
AUTOCORRELATIONS = 1e-3, 0.999  # the range allowed to a bridge's lag-one autocorrelation


def count(mask: Array, x: Array) -> Array:
    """Count the true values over time, with the axis kept, in x's dtype."""
    return like(x, mask).sum(-1, keepdims=True)


def masked_mean(x: Array, trusted: Array) -> Array:
    """Return the mean over time of the trusted samples, with the axis kept, or 0 where there are none."""
    return namespace(x).where(trusted, x, 0.0).sum(-1, keepdims=True) / count(trusted, x).clip(min=1)


def flat(z: Array) -> Array:
    """Mark the channels of z, (n_cases, n_channels, n_times), that hold one value throughout: (n_cases, n_channels)."""
    xp, seen = namespace(z), z == z
    same = xp.min(xp.where(seen, z, math.inf), axis=-1) == xp.max(xp.where(seen, z, -math.inf), axis=-1)
    return same & (seen.sum(-1) >= SHORTEST_FLAT)


def _middle_neighbours(z: Array) -> tuple[Array, Array]:
    """Return the lower and the upper median of the observed samples among each one's four nearest."""
    xp = namespace(z)
    known = xp.where(z == z, z, math.inf)
    around = [shifted(known, offset, math.inf) for offset in (-2, -1, 1, 2)]
    for i, j in (0, 1), (2, 3), (0, 2), (1, 3), (1, 2):  # a sorting network
        around[i], around[j] = xp.minimum(around[i], around[j]), xp.maximum(around[i], around[j])
    first, second, third, fourth = around
    first = xp.where(first < math.inf, first, math.nan)
    low = xp.where(third < math.inf, second, first)
    return low, xp.where(fourth < math.inf, third, xp.where(second < math.inf, second, first))


def heights(z: Array) -> Array:
    """Return how far each sample lies above the median of its four nearest neighbours."""
    low, high = _middle_neighbours(z)
    return z - (low + high) / 2


def are_pulses(heights: Array, pulses: Array) -> Array:
    """Mark the `heights`, (..., n_channels, n_times), within the range of their channels' `pulses`, (2, n_channels)."""
    low, high = like(heights, pulses)[:, :, None]
    return ((heights < 0) & (heights > low)) | ((heights > 0) & (heights < high))


def usual_size(size: Array, seen: Array) -> Array:
    """Return a robust standard deviation for each window: the winsorised mean of its absolute residuals, rescaled."""
    usual = masked_mean(size.clip(max=LARGEST_RESIDUAL), seen)
    for _ in range(2):
        usual = masked_mean(namespace(size).minimum(size, WINSOR_LIMIT * usual), seen)
    return MEAN_TO_DEVIATION * usual + 1e-3


def spikes(z: Array) -> tuple[Array, Array]:
    """Flag samples that leave their neighbours in time while the other channels do not, as a Hampel filter would.

    Returns the flags, and each sample's distance from its neighbours in standard deviations, both of z's shape.
    """
    xp = namespace(z)
    # The two middle neighbours bracket every sample of a ramp or a step, and one other spike cannot move them.
    low, high = _middle_neighbours(z)
    residual = z - (low + high) / 2
    size = zero_for_nan(abs(residual))
    deviation = usual_size(size, residual == residual)
    if n_others := min(max(2, round(SHARED_FRACTION * z.shape[1])), z.shape[1] - 1):
        shared = kth_largest(size / (deviation + QUIET), n_others + 1, axis=1)
        deviation = xp.maximum(deviation, (deviation + QUIET) * (shared - 1) / 2)
    outside = xp.maximum(low - z, z - high)
    flagged = (outside > (SPIKE_RATIO * deviation + SPIKE_FLOOR).clip(max=LARGEST_SHARED)) | (abs(z) >= LARGEST_Z)
    return flagged, residual / deviation


def nearest_trusted(trusted: Array) -> tuple[Array, Array]:
    """Return the time of the nearest trusted sample on each side, or -1 and n_times where there is none."""
    xp, n_times = namespace(trusted), trusted.shape[-1]
    time = arange(n_times, trusted)
    backwards = running_max(xp.where(xp.flip(trusted, axis=-1), time, -1))
    return running_max(xp.where(trusted, time, -1)), n_times - 1 - xp.flip(backwards, axis=-1)


def interpolate(x: Array, trusted: Array) -> tuple[Array, Array]:
    """Predict each sample from the two on each side, by each series' own least-squares weights for doing so.

    Returns mean and variance. The variance is infinite where one of those four is not trusted, or the series has
    too few whole runs of five to learn from.
    """
    xp, level = namespace(x), masked_mean(x, trusted)
    x = xp.where(trusted, x - level, math.nan)
    sums = xp.stack([shifted(x, -lag, math.nan) + shifted(x, lag, math.nan) for lag in (1, 2)], axis=-1)
    flanked = (sums == sums).all(-1)
    whole, sums, x = flanked & trusted, zero_for_nan(sums), zero_for_nan(x)
    inputs = sums * whole[..., None]
    gram = inputs.mT @ inputs
    ridge = (INTERPOLATION_RIDGE * gram[..., :1, :1] + 1e-12) * like(x, xp.eye(2))
    mean = (sums @ xp.linalg.solve(gram + ridge, inputs.mT @ x[..., None]))[..., 0]
    variance = masked_mean((x - mean) ** 2, whole) + 1e-12
    return level + mean, xp.where(flanked & (count(whole, x) >= SHORTEST_FLAT), variance, math.inf)


def bridge(x: Array, trusted: Array) -> tuple[Array, Array]:
    """Predict each untrusted sample from the nearest trusted one on each side. Returns the mean and the variance.

    Each series is taken for a first-order autoregression about its own mean, with variance σ² and autocorrelation ρ.
    With l = ρ^(lag to the sample a before) and r = ρ^(lag to the sample b after), this is its Gaussian bridge:

        mean = (l (1 - r²) a + r (1 - l²) b) / (1 - l² r²),    variance = σ² (1 - l²) (1 - r²) / (1 - l² r²)

    So a short gap gets a straight line, and a long one relaxes to the mean. A series with under two trusted samples
    gets an infinite variance.
    """
    xp, n_times = namespace(x), x.shape[-1]
    level = masked_mean(x, trusted)
    x = xp.where(trusted, x - level, 0.0)
    power = masked_mean(x**2, trusted) + 1e-12
    step = masked_mean((x[..., 1:] - x[..., :-1]) ** 2, trusted[..., 1:] & trusted[..., :-1])
    memory = xp.log((1 - step / (2 * power)).clip(*AUTOCORRELATIONS))
    time, (before, after) = arange(n_times, x), nearest_trusted(trusted)
    left = xp.exp(like(x, time - before) * memory) * (before >= 0)
    right = xp.exp(like(x, after - time) * memory) * (after < n_times)
    shared = (1 - (left * right) ** 2).clip(min=1e-12)
    mean = left * (1 - right**2) * xp.take_along_axis(x, before.clip(min=0), axis=-1)
    mean += right * (1 - left**2) * xp.take_along_axis(x, after.clip(max=n_times - 1), axis=-1)
    variance = power * (1 - left**2) * (1 - right**2) / shared
    return level + mean / shared, xp.where(count(trusted, x) < 2, math.inf, variance)
