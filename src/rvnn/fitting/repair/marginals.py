"""Fit each column's scale."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rvnn.model.arrays import finite_or_nan, quantiles
from rvnn.model.repair.marginals import Scaling, Support, Warp

SKEW_EVIDENCE, LEAST_SKEW = (
    4.0,
    0.003,
)  # A warp must lower the misfit by more than chance does, and by enough to matter.
NO_WARP = 1e6  # a width so far beyond any score that the warp is a line
TURNS = ((0, 360), (-180, 360), (0, math.tau), (-math.pi, math.tau))  # where an angle starts, and its period

CORE_REACH = 3.25  # A column's core is its cells within this many standard deviations, judged by its inner quantiles.
MOST_OVER_CORE = 1.25  # A column's spread is at most this many times its core's.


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


def _n_distinct(x: Tensor) -> Tensor:
    return 1 + (x.sort(0).values.diff(dim=0) > 0).sum(0)


def _turns(x: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's start and period, if it is an angle: its values reach both ends of a turn, and stop there."""
    least, low, high, most = quantiles(x, 0, 0.01, 0.99, 1)
    starts, periods = torch.zeros_like(low), torch.zeros_like(low)
    for start, period in TURNS:
        slack, near = period * 1e-3, period * 0.015
        inside = (least >= start - slack) & (most <= start + period + slack)
        reaches = (least < start + near) & (most > start + period - near) & (high - low > 0.9 * period)
        if (angle := inside & reaches).any():
            angle &= _n_distinct(x) > 30
            starts[angle], periods[angle] = start, period
    return starts, periods


def fit_scaling(x: Tensor, flagged: Tensor | None = None) -> Scaling:
    """As `quantile_scaling`, without the `flagged` cells. An angle is centred on its mean direction, and is safe."""
    x = finite_or_nan(x)
    start, turn = _turns(x)
    if flagged is not None:  # A column's flags count only if they leave it something to vary by.
        rest = x.masked_fill(flagged, torch.nan)
        x = rest.where(_varying(rest, *quantiles(rest, 0, 1)) & (turn == 0), x)
    if not turn.any():
        return quantile_scaling(x)
    phase = math.tau * x / turn
    middle = torch.atan2(phase.sin().nansum(0), phase.cos().nansum(0)) * turn / math.tau
    scaling = quantile_scaling(x.where(turn == 0, middle - turn / 2 + (x - middle + turn / 2) % turn))
    reach = turn / 2 / scaling.spread
    safe_low, safe_high = scaling.safe_low.where(turn == 0, -reach), scaling.safe_high.where(turn == 0, reach)
    return replace(scaling, safe_low=safe_low, safe_high=safe_high, turn=turn, turn_start=start)


def core_z_scores(z: Tensor) -> Tensor:
    """z over the deviation of each column's core: the cells that remain when far ones are dropped, again and again."""
    core = z
    for _ in range(3):
        centre = quantiles(core, 0.5)
        deviation = (1.5 * quantiles((core - centre).abs(), 0.5)).clamp(min=0.2)
        core = z.where((z - centre).abs() < 2.5 * deviation, torch.nan)
    return (z - centre) / deviation


def _steps(x: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """1 for whole numbers, and the distance between the values of any other binary column."""
    binary = ((x == low) | (x == high) | x.isnan()).all(0) & ((~x.isnan()).sum(0) >= 8)
    return (high - low).where(binary, ((x % 1 == 0) | x.isnan()).all(0).to(x.dtype)).nan_to_num(0)


def measured_range(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return each column's smallest and largest finite value, or 0 where it has none."""
    least, greatest = quantiles(finite_or_nan(x), 0, 1).nan_to_num(0, 0, 0)
    return least, greatest


def fit_support(measured: Tensor, trusted: Tensor, plausible: Tensor, reach: float) -> Support:
    """A column ends where its values pile up, where a scale or a share does, and before it would change sign.

    The first three are the table, with NaN in its censored cells, in its flagged ones, and in its wildest.
    Where nothing says that a column ends, a fill may pass its range by `reach` times that range.
    """
    trusted = finite_or_nan(trusted)
    low, high = quantiles(trusted, 0, 1).nan_to_num(0, 0, 0)
    step = _steps(measured.where(~trusted.isnan(), torch.nan), low, high)
    margin, scale = reach * (high - low), (step > 0) & (high - low <= 10 * step)
    lowest, highest = quantiles(finite_or_nan(plausible), 0, 1).nan_to_num(0, 0, 0)
    floor = (lowest - margin).maximum((low / 2).where(low >= 0, -torch.inf))
    ceiling = (highest + margin).minimum((high / 2).where(high <= 0, torch.inf))
    for full in 100, 1:
        ceiling = ceiling.where((low < 0) | (high > full), ceiling.clamp(max=full))
    piled = [scale | ((trusted == end).sum(0) >= max(3, 0.02 * len(trusted))) for end in (low, high)]
    floor, ceiling = low.where(piled[0], floor), high.where(piled[1], ceiling)
    whole = (step == 1) & ~scale
    least, greatest = measured_range(measured)
    greatest = greatest.minimum(highest)  # A wild spike says nothing of where an assay's range ends.
    return Support(floor.ceil().where(whole, floor), ceiling.floor().where(whole, ceiling), step, least, greatest)


def _gaussian_misfit(marks: Tensor, normal: Tensor) -> Tensor:
    """One minus the squared correlation of quantiles, (..., n_levels, n_features), with a Gaussian's."""
    centred = marks - marks.mean(-2, keepdim=True)
    return 1 - (normal @ centred).square() / (centred.square().sum(-2) * normal.square().sum() + 1e-300)


def fit_warp(z: Tensor, scaling: Scaling, reach: float) -> Warp | None:
    """Make each column's quantiles from `reach` to 1 - `reach` nearest to a Gaussian's. None if no column is skewed."""
    levels = torch.linspace(reach, 1 - reach, 15).to(z)
    marks, normal = quantiles(z, *levels.tolist()).nan_to_num(0), torch.special.ndtri(levels)
    distances = (marks[-1] - marks[0]).clamp(min=0.1) * torch.logspace(-3, 0.25, 14).to(z)[:, None]
    origins, widths = torch.cat([marks[0] - distances, marks[-1] + distances]), distances.repeat(2, 1) / 2
    misfit = _gaussian_misfit(((marks - origins[:, None]) / widths[:, None]).asinh(), normal)
    least = misfit.amin(0)
    # Of the warps that fit about as well as the best, the mildest.
    best = torch.where(misfit <= 1.2 * least + 1e-4, widths, 0).argmax(0, keepdim=True)
    unwarped = _gaussian_misfit(marks, normal)
    needed = (SKEW_EVIDENCE / (~z.isnan()).sum(0).clamp(min=1) + LEAST_SKEW).maximum(unwarped / 4)
    skewed = unwarped - misfit.gather(0, best)[0] > needed
    if scaling.turn is not None:
        skewed &= scaling.turn == 0
    if not skewed.any():
        return None
    origin, width = origins.gather(0, best)[0] * skewed, widths.gather(0, best)[0].where(skewed, NO_WARP)
    warp = Warp(origin, width, quantile_scaling(((z - origin) / width).asinh()))
    spread = warp.scaling.spread.where(skewed, 1 / NO_WARP)
    warp = replace(warp, scaling=replace(warp.scaling, centre=warp.scaling.centre * skewed, spread=spread))
    safe_low, safe_high = warp.transform(scaling.safe_low) - 1e-6, warp.transform(scaling.safe_high) + 1e-6
    return replace(warp, scaling=replace(warp.scaling, safe_low=safe_low, safe_high=safe_high))
