"""Learn how healthy residuals look, from rows that the Gaussian has not seen."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.model.arrays import quantiles
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair.outliers import ResidualModel, log_inlier_density, log_outlier_density, log_peak, row_scale

MOST_SHARE = 0.35
TAILS = (2.0, 3.0, 5.0, 10.0, 100.0)  # Degrees of freedom on offer to each column.
TAIL_EVIDENCE = 200  # cells that columns lend each other; a short column cannot settle its tail alone
TAIL_CELLS = 60_000  # More would change the tails little.
RANGE_MARGIN = 0.5
CLEAR_RESIDUAL = 5.0  # mean absolute residuals. Only such flags set the share and the range, or flags would breed more.


@dataclass(frozen=True)
class Tails:
    width: Tensor  # (n_features,)
    tail: Tensor


def _prior_count(relative: Tensor, trusted: Tensor) -> float:
    """The variance of residual sizes within rows, over that between rows."""
    counts = trusted.sum(1).clamp(min=1)
    by_row = (relative * trusted).sum(1) / counts
    within = ((relative - by_row[:, None]).square() * trusted).sum() / (counts - 1).sum().clamp(min=1)
    between = by_row.var(correction=0) - (within / counts).mean()
    return float((within / between.clamp(min=1e-6)).clamp(2, 100))


def _fit_tails(residual: Tensor, broken: Tensor, seen: Tensor, size: Tensor, outlier_fraction: float) -> Tails:
    """EM for each column's width under each of `TAILS`, beside the log density `broken`. The likeliest tail wins."""
    tails = residual.new_tensor(TAILS)[:, None, None]
    width, peaks = size.expand(len(TAILS), 1, -1), log_peak(tails)
    for _ in range(4):
        healthy = log_inlier_density(residual, width, tails, peaks) + math.log(1 - outlier_fraction)
        belief = (healthy - broken - math.log(outlier_fraction)).sigmoid() * seen
        weighted = (tails + 1) * residual.square() / (tails + (residual / width).square())
        width = (((belief * weighted).sum(1, keepdim=True) + 2) / (belief.sum(1, keepdim=True) + 2)).sqrt()
    evidence = (torch.logaddexp(healthy, broken + math.log(outlier_fraction)) * seen).sum(1)
    best = (evidence + TAIL_EVIDENCE * evidence.sum(1, keepdim=True) / seen.sum().clamp(min=1)).argmax(0)
    return Tails(width[:, 0].gather(0, best[None])[0].double(), tails.flatten()[best].double())


def fit_residual_model(
    z: Tensor, flagged: Tensor, given: Conditional, least_fraction: float, *, screening: bool = False
) -> ResidualModel:
    """While `screening`, every flag counts: until most outliers are hidden, none has a clear residual."""
    observed = ~z.isnan()
    trusted = observed & ~flagged
    residual, sd = (z - given.mean).nan_to_num(0), given.variance.sqrt()
    size = ((((residual / sd).abs() * trusted).sum(0) + 0.8) / (trusted.sum(0) + 1)).clamp(min=0.05)
    prior_count = _prior_count((residual / sd).abs() / size, trusted)
    sd = sd * row_scale(residual / sd, trusted, size, prior_count)
    # Damage strikes most columns alike, and real extremes belong to a few, so the typical column tells the share.
    clear = flagged & ((residual / sd / size).abs() > CLEAR_RESIDUAL * (not screening))
    outlier_fraction = float((clear.sum(0) / observed.sum(0).clamp(min=1)).quantile(0.5))
    outlier_fraction = min(max(outlier_fraction, least_fraction), MOST_SHARE)
    rows = slice(None, None, max(1, len(z) // max(300, TAIL_CELLS // z.shape[1])))
    broken = log_outlier_density(residual[rows]) + sd[rows].log()
    tails = _fit_tails(
        (residual / sd)[rows].float(), broken.float(), observed[rows].float(), size.float(), outlier_fraction
    )
    low, high = quantiles(z.where(~clear, torch.nan), 0.005, 0.995).nan_to_num(0)
    return ResidualModel(
        size=size,
        width=tails.width,
        tail=tails.tail,
        deviation=((((residual / sd).square() * trusted).sum(0) + 10) / (trusted.sum(0) + 10)).sqrt(),
        low=low - RANGE_MARGIN,
        high=high + RANGE_MARGIN,
        outlier_fraction=outlier_fraction,
        prior_count=prior_count,
    )
