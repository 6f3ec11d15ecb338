"""Fit the front end that pools each channel over time."""

from dataclasses import replace

import torch
from torch import Tensor

from rvnn.fitting.repair.covariance import MAX_RANK
from rvnn.fitting.repair.marginals import moment_scaling
from rvnn.model.features.summaries import Summaries, lost_channels, summarize
from rvnn.model.features.temporal import FLOOR, KERNEL_LENGTH, TemporalBank, responses
from rvnn.model.linalg.factors import BlockFactors, leading_axes

FEW_CHANNELS = 24  # Up to here there is room for each channel's shape, beside its level and its power.
MOST_LAGS = 7  # They double from 1, up to a quarter of the window.
N_PARTNERS, N_PARTNERS_OF_MANY = 5, 2  # the channels whose correlation with each channel is a summary
MOST_KERNELS, MOST_RESPONSES = 16, 400  # random kernels at each lag, and their responses over all lags and channels
FACTOR_ROUNDS = 4  # of imputing the lost blocks
LEAST_NOISE = 0.1  # of a standardised summary. Its residual in training is too small, since the axes have seen it.


def fit_bank(z: Tensor, covariance: Tensor, generator: torch.Generator) -> TemporalBank:
    """Choose the bank for z-scores z from their shape, and set its thresholds at values that its responses take."""
    _, n_channels, n_times = z.shape
    lags = [2**power for power in range(MOST_LAGS) if 2**power <= max(1, n_times // 4)]
    spread = covariance.diagonal().clamp(min=1e-12).sqrt()
    closeness = (covariance / spread / spread[:, None]).abs().fill_diagonal_(-1)
    few = n_channels <= FEW_CHANNELS
    partners = closeness.topk(min(n_channels - 1, N_PARTNERS if few else N_PARTNERS_OF_MANY), dim=1).indices
    n_kernels = min(MOST_KERNELS, max(1, MOST_RESPONSES // (n_channels * len(lags)))) if few else 0
    kernels = torch.randn(len(lags), KERNEL_LENGTH, n_kernels, generator=generator).to(z)
    kernels -= kernels.mean(1, keepdim=True)
    bank = TemporalBank(lags, partners, kernels, *[z.new_zeros(len(lags), n_channels, 0)] * 2)
    if not few:
        return bank
    z = z[:: max(1, z.numel() // 200_000)]
    x = (z - z.nanmean(-1, keepdim=True)).nan_to_num(0)
    filtered = torch.stack([responses(x, each, lag) for each, lag in zip(kernels, lags, strict=True)])
    typical = filtered.abs().movedim(1, 3).flatten(3).median(3).values + FLOOR
    levels = typical * 2 * torch.randn(typical.shape, generator=generator).to(z)
    return replace(bank, levels=levels, softness=typical / 4)


def fit_block_factors(x: Tensor, lost: Tensor) -> BlockFactors:
    """Fit a factor model by iterated PCA: find the axes, impute the lost blocks, and repeat. x is standardised."""
    rank = max(1, min(MAX_RANK, len(x) // 4, x[0].numel() // 4))
    filled, seen = x.masked_fill(lost[:, :, None], 0), ~lost[:, :, None]
    for _ in range(FACTOR_ROUNDS if lost.any() else 1):
        strength, axes = leading_axes(filled.flatten(1) / len(x) ** 0.5, rank)
        fitted = (filled.flatten(1) @ axes @ axes.T).view(x.shape)
        noise = ((filled - fitted).square() * seen).sum(0) / seen.sum(0).clamp(min=1)
        model = BlockFactors((axes * strength.sqrt()).view(*x.shape[1:], -1), noise + LEAST_NOISE)
        filled = model.fill(x, lost)
    return model


def fit_summaries(z: Tensor, covariance: Tensor, generator: torch.Generator, *, fill: bool) -> Summaries:
    """Fit to z-scores that have NaN in every untrusted sample. Without `fill`, a lost channel's summaries are zero."""
    bank, lost = fit_bank(z, covariance, generator), lost_channels(z)
    summaries = summarize(z, bank).masked_fill(lost[:, :, None], torch.nan)
    plain = Summaries(bank, moment_scaling(summaries.flatten(1).double()), None)
    return replace(plain, factors=fit_block_factors(plain.standardised(summaries), lost)) if fill else plain
