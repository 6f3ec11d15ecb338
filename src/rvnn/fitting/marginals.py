"""Fit each column's scale."""

import torch
from torch import Tensor

from rvnn.model.arrays import finite_or_nan, quantiles
from rvnn.model.marginals import Scaling

MOST_STUCK = 0.25
CORE_REACH = 3.25  # A column's core is its cells within this many standard deviations, judged by its inner quantiles.
MOST_OVER_CORE = 1.25  # A column's spread is at most this many times its core's.


def without_stuck_values(x: Tensor) -> Tensor:
    """Hide each column's stuck value, such as a 0 typed for missing, if at least half of the columns have one.

    It stands far more often than any other value, yet in too few rows to be the column's ordinary state.
    """
    ordered = x.T.sort().values.contiguous()
    ordered = ordered.nan_to_num(torch.inf, torch.inf, -torch.inf)
    counts = (
        torch.searchsorted(ordered, ordered, right=True) - torch.searchsorted(ordered, ordered)
    ) * ordered.isfinite()
    most, place = counts.max(1, keepdim=True)
    value = ordered.gather(1, place)
    runner_up = counts.masked_fill(ordered == value, 0).amax(1, keepdim=True)
    stuck = (most > 3 * runner_up) & (most < MOST_STUCK * ordered.isfinite().sum(1, keepdim=True))
    return x.masked_fill((x == value.T) & stuck.T, torch.nan) if stuck.sum() >= max(3, len(stuck) / 2) else x


def _varying(x: Tensor, least: Tensor, most: Tensor) -> Tensor:
    """Two values cannot give a column's spread, unless the table has no more rows."""
    return (most > least) & ((~x.isnan()).sum(0) >= min(3, len(x)))


def moment_scaling(x: Tensor) -> Scaling:
    """The published scaling: mean and standard deviation of each column's observed cells."""
    x = finite_or_nan(x)
    centre = x.nanmean(0).nan_to_num(0)
    reach = (x - centre).abs().nan_to_num(0).amax(0)
    spread = reach * ((x - centre) / reach).square().nanmean(0).sqrt()  # Dividing first keeps 1e300 from overflowing.
    low, high = quantiles(x, 0, 1)
    never = torch.full_like(centre, torch.inf)
    return Scaling(centre, spread.where(high > low, 1), _varying(x, low, high), never, -never)


def _spread(x: Tensor, centre: Tensor) -> Tensor:
    """From wide quantiles, which respect a skewed column, unless outliers are so many as to reach them."""
    low, lower, upper, high = quantiles(x, 0.07, 0.16, 0.84, 0.93).nan_to_num(0)
    near = (x - centre).abs() <= CORE_REACH * (upper - lower) / 2
    core = quantiles(x.where(near, torch.nan), 0.07, 0.93).diff(dim=0)[0]
    return (high - low).minimum(MOST_OVER_CORE * core.where(core > 0, torch.inf)) / 2.95


def quantile_scaling(x: Tensor) -> Scaling:
    """Median and a quantile spread that equals the standard deviation of a Gaussian column."""
    x = finite_or_nan(x)
    least, centre, most = quantiles(x, 0, 0.5, 1).nan_to_num(0)
    # Where one value holds most of a column, the other values set the scale and the ordinary range.
    middle = x.nanmedian(0).values
    others = x.masked_fill(x == middle, torch.nan)
    n_observed, n_others = (~x.isnan()).sum(0), (~others.isnan()).sum(0)
    first, third = quantiles(others, 0.25, 0.75)
    lumpy = (n_others <= 0.55 * n_observed) & (n_others > 0)
    spread = _spread(x, centre)
    spread = torch.where(lumpy, spread.maximum(quantiles((others - middle).abs(), 0.5)[0] / 2), spread)
    spread = spread.where(spread > 0, 1)
    fence = 3 * (third - first)
    safe_low = ((first - fence).maximum(least).minimum(middle) - centre) / spread
    safe_high = ((third + fence).minimum(most).maximum(middle) - centre) / spread
    return Scaling(
        centre, spread, _varying(x, least, most), safe_low.where(lumpy, torch.inf), safe_high.where(lumpy, -torch.inf)
    )
