"""Decide which cells disagree with their row.

A healthy cell's residual follows a Student t, with each column's own width and tail, stretched by how restless
the whole row is. A broken cell lands anywhere: a Cauchy, five standard deviations wide. A cell is flagged when
broken is the likelier story. So a heavy-tailed column or a wild row needs stronger evidence than a quiet one.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.covariance.gaussian import Conditional, Gaussian
from rvnn.covariance.scaling import LARGEST_SCORE, Scaling, quantiles

BROKEN_WIDTH = 5.0
SHARE_RANGE = (0.01, 0.2)  # The floor keeps a model of clean data ready for damage that comes later.
TAILS = (2.0, 3.0, 5.0, 10.0, 100.0)  # Degrees of freedom on offer to each column.
OUT_OF_RANGE_ODDS = 20.0
SUSPECT_SCORE = 3.5  # Cells this far from their column's centre start hidden, so that they cannot mask each other.
ROUNDS = 4


@dataclass(frozen=True)
class ResidualModel:
    """How healthy residuals look. Tensors are (n_features,)."""

    size: Tensor  # mean absolute residual, in conditional standard deviations
    width: Tensor  # scale of the t
    tail: Tensor  # its degrees of freedom
    deviation: Tensor  # root mean square of healthy residuals, which calibrates the reported uncertainty
    low: Tensor  # the range of healthy scores, with a margin
    high: Tensor
    share: float  # prior probability that a cell is broken
    calm: float  # how many cells' worth of belief that a row is as restless as any other


@dataclass(frozen=True)
class Verdict:
    """What is known of each cell; all (n_rows, n_features), in scores."""

    flagged: Tensor
    mean: Tensor  # prediction from the row's other trusted cells
    deviation: Tensor  # its standard deviation
    stretch: Tensor  # how many times the Gaussian's own that is


def _log_healthy(residual: Tensor, width: Tensor, tail: Tensor) -> Tensor:
    constant = ((tail + 1) / 2).lgamma() - (tail / 2).lgamma() - (math.pi * tail).log() / 2
    return constant - width.log() - (tail + 1) / 2 * ((residual / width).square() / tail).log1p()


def _log_broken(miss: Tensor) -> Tensor:
    return -math.log(math.pi * BROKEN_WIDTH) - (miss / BROKEN_WIDTH).square().log1p()


def restlessness(residual: Tensor, trusted: Tensor, size: Tensor, calm: float) -> Tensor:
    """For each cell, how large the row's other trusted residuals are; 1 is usual."""
    relative = (residual.abs() / size).where(trusted, 0)
    return (calm + relative.sum(1, keepdim=True) - relative) / (calm + trusted.sum(1, keepdim=True) - trusted.double())


def fit_residual_model(z: Tensor, flagged: Tensor, given: Conditional) -> ResidualModel:
    """Fit the mixture by EM, from rows that the Gaussian behind `given` has not seen."""
    observed = ~z.isnan()
    trusted = observed & ~flagged
    miss, sd = (z - given.mean).nan_to_num(0), given.variance.sqrt()
    residual = miss / sd
    size = (((residual.abs() * trusted).sum(0) + 0.8) / (trusted.sum(0) + 1)).clamp(min=0.05)
    relative, counts = residual.abs() / size * trusted, trusted.sum(1).clamp(min=1)
    by_row = relative.sum(1) / counts
    within = ((relative - by_row[:, None]).square() * trusted).sum() / (counts - 1).sum().clamp(min=1)
    between = by_row.var(correction=0) - (within / counts).mean()
    calm = float((within / between.clamp(min=1e-6)).clamp(2, 100))
    sd = sd * restlessness(residual, trusted, size, calm)

    rows = slice(None, None, max(1, len(z) // max(300, 60_000 // z.shape[1])))
    residual, seen = (miss / sd)[rows].float(), observed[rows].float()
    broken = (_log_broken(miss) + sd.log())[rows].float()
    tails = residual.new_tensor(TAILS)[:, None, None]
    width, share = (
        size.float().expand(len(TAILS), 1, -1),
        max(float(flagged.sum() / observed.sum().clamp(min=1)), 0.005),
    )
    share = min(share, SHARE_RANGE[1])
    for _ in range(4):
        healthy = _log_healthy(residual, width, tails) + math.log(1 - share)
        belief = (healthy - broken - math.log(share)).sigmoid() * seen
        pulled = (tails + 1) * residual.square() / (tails + (residual / width).square())
        width = (((belief * pulled).sum(1, keepdim=True) + 2) / (belief.sum(1, keepdim=True) + 2)).sqrt()
    evidence = (torch.logaddexp(healthy, broken + math.log(share)) * seen).sum(1)
    # Columns lend each other 200 cells' worth of evidence on the tail, which a short column cannot settle alone.
    best = (evidence + 200 * evidence.sum(1, keepdim=True) / seen.sum().clamp(min=1)).argmax(0)
    deviation = (((miss / sd).square() * trusted).sum(0) + 10) / (trusted.sum(0) + 10)
    low, high = quantiles(z.where(trusted, torch.nan), 0.005, 0.995).nan_to_num(0)
    return ResidualModel(
        size=size,
        width=width[:, 0].gather(0, best[None])[0].double(),
        tail=tails.flatten()[best].double(),
        deviation=deviation.sqrt(),
        low=low - 0.5,
        high=high + 0.5,
        share=max(share, SHARE_RANGE[0]),
        calm=calm,
    )


def suspects(z: Tensor, scaling: Scaling) -> Tensor:
    """Cells far enough out, in their column and in their row, to start hidden."""
    limit = (2 * z.abs().nanmedian(1, keepdim=True).values).clamp(SUSPECT_SCORE, 4 * SUSPECT_SCORE)
    return (z.abs() > limit) & ((z < scaling.safe_low) | (z > scaling.safe_high))


def revise_flags(
    z: Tensor, flagged: Tensor, given: Conditional, model: ResidualModel, scaling: Scaling, *, lenient: bool
) -> Tensor:
    """Clear the flags that no longer hold, and flag each row's worst other cells.

    One broken cell spoils its neighbours' residuals, so only the worst are flagged in a round. Until they are
    gone the row looks restless, which is why only the `lenient` rounds allow for that.
    """
    miss, sd = z - given.mean, given.variance.sqrt()
    residual = miss / sd
    if lenient:
        sd = sd * restlessness(residual, ~(flagged | z.isnan()), model.size, model.calm)
    odds = _log_broken(miss) - _log_healthy(miss, model.width * sd, model.tail)
    odds += math.log(OUT_OF_RANGE_ODDS) * ((z < model.low) | (z > model.high))
    broken = (odds > math.log(1 / model.share - 1)) & ((z < scaling.safe_low) | (z > scaling.safe_high))
    badness = residual.square().where(broken & ~flagged, 0)
    worst = badness.topk(1 + z.shape[1] // 16, dim=1).values
    newly = (badness > 0.4 * worst[:, :1]) & (badness >= worst[:, -1:])
    return (broken & flagged) | newly | (z.abs() >= LARGEST_SCORE)


def judge(z: Tensor, gaussian: Gaussian, model: ResidualModel, scaling: Scaling) -> Verdict:
    """Flag, condition again and repeat, on the rows of z, (n_rows, n_features), whose flags still move."""
    missing, flagged = z.isnan(), suspects(z, scaling)
    given = gaussian.condition(z, missing | flagged)
    for lenient in (False, True):
        rows = torch.arange(len(z), device=z.device)
        part, latest, before = z, given, flagged
        for _ in range(ROUNDS):
            revised = revise_flags(part, before, latest, model, scaling, lenient=lenient)
            moved = (revised != before).any(1).nonzero()[:, 0]
            if not len(moved):
                break
            rows, part, before = rows[moved], part[moved], revised[moved]
            latest = gaussian.condition(part, part.isnan() | before)
            flagged[rows], given.mean[rows], given.variance[rows] = before, latest.mean, latest.variance
    sd = given.variance.sqrt()
    stretch = model.deviation * restlessness((z - given.mean) / sd, ~(missing | flagged), model.size, model.calm)
    return Verdict(flagged, given.mean, sd * stretch, stretch)
