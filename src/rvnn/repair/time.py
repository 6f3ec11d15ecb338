"""What a channel's own past and future say about a sample. Time is the last axis throughout."""

import torch
from torch import Tensor
from torch.nn import functional

from rvnn.covariance.scaling import LARGEST_SCORE

SPIKE_RATIO = 4.5  # A spike stands this many of its window's own deviations from its neighbours...
SPIKE_FLOOR = 1.0  # ...and this many of its channel's deviations on top, so a quiet window keeps its small events.
BURST_SHARE = 0.25  # What this share of the other channels do at the same instant is signal.
SHORTEST_FLAT = 8  # Fewer equal samples than this can be chance.


def masked_mean(x: Tensor, trusted: Tensor) -> Tensor:
    """Mean over time of the trusted samples, with the axis kept; 0 where there are none."""
    return x.where(trusted, 0).sum(-1, keepdim=True) / trusted.sum(-1, keepdim=True).clamp(min=1)


def flat(z: Tensor) -> Tensor:
    """Which channels of z, (n_cases, n_channels, n_times), hold one value throughout. (n_cases, n_channels)."""
    missing = z.isnan()
    same = z.masked_fill(missing, torch.inf).amin(-1) == z.masked_fill(missing, -torch.inf).amax(-1)
    return same & ((~missing).sum(-1) >= SHORTEST_FLAT)


def _shifted(z: Tensor, reach: int) -> list[Tensor]:
    """The signal at each offset up to `reach`, but not 0; NaN past the ends."""
    padded = functional.pad(z, (reach, reach), value=torch.nan)
    return [padded[..., start : start + z.shape[-1]] for start in range(2 * reach + 1) if start != reach]


def spikes(z: Tensor) -> tuple[Tensor, Tensor]:
    """Flag samples that leave their neighbours in time while the other channels stay calm.

    Returns the flags, and each sample's distance from its neighbours in standard deviations, both of z's shape.
    """
    around = torch.stack(_shifted(z, 2), -1)
    # The two middle neighbours bracket every sample of a ramp or a step, and one other spike cannot move them.
    low, high = around.nanmedian(-1).values, -(-around).nanmedian(-1).values
    miss = z - (low + high) / 2
    seen = ~miss.isnan()
    size = miss.abs().nan_to_num(0)
    usual = masked_mean(size.clamp(max=10), seen)
    for _ in range(2):
        usual = masked_mean(size.minimum(3 * usual), seen)
    deviation = 1.35 * usual + 1e-3
    n_others = min(max(2, round(BURST_SHARE * z.shape[1])), z.shape[1] - 1)
    if n_others:
        shared = (size / (deviation + 0.1)).topk(n_others + 1, dim=1, sorted=False).values.amin(1, keepdim=True)
        deviation = deviation.maximum((deviation + 0.1) * (shared - 1) / 2)
    outside = (z - z.clamp(low, high)).abs()
    # A shared jump a hundred times the channel's spread is the amplifier, not the subject.
    flagged = (outside > (SPIKE_RATIO * deviation + SPIKE_FLOOR).clamp(max=100)) | (z.abs() >= LARGEST_SCORE)
    return flagged, miss / deviation


def bridge(x: Tensor, trusted: Tensor) -> tuple[Tensor, Tensor]:
    """Predict each untrusted sample from the nearest trusted one on each side. Returns mean and variance.

    Each series is taken for a first-order autoregression about its own mean. So a short gap gets a straight line,
    and a long one relaxes to the mean. A series with under two trusted samples gets infinite variance.
    """
    n_times = x.shape[-1]
    level = masked_mean(x, trusted)
    x = (x - level).where(trusted, 0)
    power = masked_mean(x.square(), trusted) + 1e-12
    step = masked_mean(x.diff(dim=-1).square(), trusted[..., 1:] & trusted[..., :-1])
    memory = (1 - step / (2 * power)).clamp(1e-3, 0.999).log()
    time = torch.arange(n_times, device=x.device)
    before = time.where(trusted, -1).cummax(-1).values
    after = time.where(trusted, n_times).flip(-1).cummin(-1).values.flip(-1)
    left = ((time - before) * memory).exp() * (before >= 0)
    right = ((after - time) * memory).exp() * (after < n_times)
    shared = (1 - (left * right).square()).clamp(min=1e-12)
    mean = left * (1 - right.square()) * x.gather(-1, before.clamp(min=0))
    mean += right * (1 - left.square()) * x.gather(-1, after.clamp(max=n_times - 1))
    variance = power * (1 - left.square()) * (1 - right.square()) / shared
    return level + mean / shared, variance.masked_fill(trusted.sum(-1, keepdim=True) < 2, torch.inf)
