"""The temporal front end: one bank of filters, shared by the channels and pooled over each window's trusted samples.

Every summary is a mean or a quantile over time, so a window may have any length.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from rvnn.covariance.scaling import quantiles
from rvnn.repair.time import bridge, masked_mean

KERNEL_LENGTH = 9
FEW_CHANNELS = 24  # Up to here there is room for each channel's shape, beside its level and its power.
FLOOR = 1e-3  # Power below this share of a channel's usual spread counts as none.


def _log(size: Tensor) -> Tensor:
    return (size + FLOOR).log()


def _mean(x: Tensor, trusted: Tensor) -> Tensor:
    """As `masked_mean`, but NaN where nothing is trusted."""
    return masked_mean(x, trusted).where(trusted.any(-1, keepdim=True), torch.nan)


def _responses(x: Tensor, kernels: Tensor, lag: int) -> Tensor:
    """Filter x, (n_cases, n_channels, n_times), with taps `lag` apart. Adds a last axis of kernels."""
    reach = lag * (KERNEL_LENGTH // 2)
    return functional.pad(x, (reach, reach)).unfold(2, 2 * reach + 1, 1)[..., ::lag] @ kernels.to(x.dtype)


@dataclass(frozen=True)
class TemporalBank:
    lags: list[int]
    partners: Tensor  # (n_channels, n_partners): each channel's nearest neighbours in the covariance graph
    kernels: Tensor  # (n_lags, KERNEL_LENGTH, n_kernels)
    levels: Tensor  # (n_lags, n_channels, n_kernels): a kernel's summary is the share of time it spends above this
    softness: Tensor  # likewise: the width of that threshold

    def summarize(self, z: Tensor) -> Tensor:
        """From scores, (n_cases, n_channels, n_times), to (n_cases, n_channels, n_summaries). NaN is unknown.

        The last summaries are the window's own correlations between each channel and its partners.
        """
        trusted = ~z.isnan()
        level = _mean(z, trusted)
        x = (z - level).where(trusted, 0)
        spread = _mean(x.square(), trusted).sqrt()
        shapely = self.kernels.shape[2] > 0
        levels = (0.1, 0.5, 0.9, 0.0, 0.25, 0.75, 1.0) if shapely else (0.1, 0.5, 0.9)
        marks = quantiles(z.flatten(0, 1).T, *levels).T.unflatten(0, z.shape[:2])
        parts = [level.asinh(), _log(spread), marks[..., :3].asinh()]
        if shapely:
            parts.append((marks - level) / (spread + FLOOR))
            whole = bridge(x, trusted)[0].where(~trusted, x)
            share = (trusted / trusted.sum(-1, keepdim=True).to(z.dtype))[:, :, None, :]
        for index, lag in enumerate(self.lags):
            step, both = x[..., lag:] - x[..., :-lag], trusted[..., lag:] & trusted[..., :-lag]
            size = _mean(step.abs(), both)
            parts.append(_log(size))
            if shapely:
                bend = _mean((step[..., lag:] - step[..., :-lag]).abs(), both[..., lag:] & both[..., :-lag])
                parts += [_log(size) - _log(spread), _log(bend) - _log(size)]
                parts.append(_mean(step * step.abs(), both) / (_mean(step.square(), both) + FLOOR**2))
                above = _responses(whole, self.kernels[index], lag).sub_(self.levels[index, :, None].to(z.dtype))
                parts.append((share @ above.div_(self.softness[index, :, None].to(z.dtype)).sigmoid_())[:, :, 0])
        for partner in self.partners.T:
            together = _mean(x * x[:, partner], trusted & trusted[:, partner])
            parts.append(together / ((spread + FLOOR) * (spread[:, partner] + FLOOR)))
        return torch.cat(parts, 2)


def design_bank(z: Tensor, covariance: Tensor, generator: torch.Generator) -> TemporalBank:
    """Choose the bank for scores z from their shape, and set its thresholds at values that its responses take."""
    _, n_channels, n_times = z.shape
    lags = [2**power for power in range(7) if 2**power <= max(1, n_times // 4)]
    spread = covariance.diagonal().clamp(min=1e-12).sqrt()
    closeness = (covariance / spread / spread[:, None]).abs().fill_diagonal_(-1)
    few = n_channels <= FEW_CHANNELS
    partners = closeness.topk(min(n_channels - 1, 5 if few else 2), dim=1).indices
    n_kernels = min(16, max(1, 400 // (n_channels * len(lags)))) if few else 0
    kernels = torch.randn(len(lags), KERNEL_LENGTH, n_kernels, generator=generator).to(z)
    kernels -= kernels.mean(1, keepdim=True)
    bank = TemporalBank(lags, partners, kernels, *[z.new_zeros(len(lags), n_channels, 0)] * 2)
    if not few:
        return bank
    z = z[:: max(1, z.numel() // 200_000)]
    x = (z - z.nanmean(-1, keepdim=True)).nan_to_num(0)
    responses = torch.stack([_responses(x, each, lag) for each, lag in zip(kernels, lags, strict=True)])
    typical = responses.abs().transpose(1, 2).flatten(2, 3).median(2).values + FLOOR
    levels = typical * 2 * torch.randn(typical.shape, generator=generator).to(z)
    return replace(bank, levels=levels, softness=typical / 4)
