"""Decide which cells disagree with their row.

A healthy cell's residual follows a Student t, with each column's own width and tail, stretched by how restless
the whole row is. A broken cell lands anywhere: a Cauchy, five standard deviations wide. A cell is flagged when
broken is the likelier story. So a heavy-tailed column or a wild row needs stronger evidence than a quiet one.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from rvnn.model.arrays import Array, arange, kth_largest, like, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.marginals import LARGEST_Z, Scaling

OUTLIER_WIDTH = 5.0
OUT_OF_RANGE_ODDS = 20.0
SUSPECT_Z = 3.5  # Cells this far from their column's centre start hidden, so that they cannot mask each other.
WORST_SHARE = 0.4  # A round flags only cells whose squared residual is this share of the row's worst.
FARTHEST_TRUSTED = 14.0  # A cell beyond this starts hidden, whatever the rest of its row does.
CORROBORATING_R2 = 0.5
WEAKEST_CORROBORATION = (
    10.0  # A witness counts if it leaves at most this many times the variance that the best one does.
)
ROUNDS = 4


@dataclass(frozen=True)
class ResidualModel:
    """How healthy residuals look. Arrays are (n_features,)."""

    size: Array  # mean absolute residual, in conditional standard deviations
    width: Array  # scale of the t
    tail: Array  # its degrees of freedom
    deviation: Array  # root mean square of healthy residuals, which calibrates the reported uncertainty
    low: Array  # the range of healthy scores, with a margin
    high: Array
    outlier_fraction: float  # prior probability that a cell is broken
    prior_count: float  # how many cells' worth of belief that a row is as restless as any other

    @cached_property
    def log_peak(self) -> Array:
        return log_peak(self.tail)


@dataclass(frozen=True)
class Screening:
    """What is known of each cell; all (n_rows, n_features), in scores."""

    flagged: Array
    mean: Array  # prediction from the row's other trusted cells
    deviation: Array  # its standard deviation
    inflation: Array  # how many times the Gaussian's own that is


def log_peak(tail: Array) -> Array:
    """The log density of a Student t at its centre."""
    peaks = [math.lgamma((t + 1) / 2) - math.lgamma(t / 2) - math.log(math.pi * t) / 2 for t in tail.flatten().tolist()]
    return like(tail, peaks).reshape(tail.shape)


def log_inlier_density(residual: Array, width: Array, tail: Array, peak: Array) -> Array:
    xp = namespace(residual)
    return peak - xp.log(width) - (tail + 1) / 2 * xp.log1p((residual / width) ** 2 / tail)


def log_outlier_density(residual: Array) -> Array:
    return -math.log(math.pi * OUTLIER_WIDTH) - namespace(residual).log1p((residual / OUTLIER_WIDTH) ** 2)


def row_scale(residual: Array, trusted: Array, size: Array, prior_count: float) -> Array:
    """For each cell, how large the row's other trusted residuals are; 1 is usual."""
    relative, counted = namespace(residual).where(trusted, abs(residual) / size, 0.0), like(residual, trusted)
    return (prior_count + relative.sum(1, keepdims=True) - relative) / (
        prior_count + counted.sum(1, keepdims=True) - counted
    )


def suspects(z: Array, scaling: Scaling) -> Array:
    """Cells far enough out, in their column and in their row, to start hidden."""
    xp, size = namespace(z), abs(z)
    far = (size > SUSPECT_Z) & scaling.unsafe(z)
    if len(rows := xp.nonzero(far.any(1))[0]):
        size = size[rows]
        ordered = xp.sort(xp.where(size == size, size, math.inf), axis=1, stable=False)
        median = ordered[arange(len(rows), z), ((size == size).sum(1) - 1) // 2]
        far[rows] &= size > (2 * median[:, None]).clip(max=FARTHEST_TRUSTED)
    return far


def corroborated(z: Array, cells: Array, gaussian: Gaussian) -> Array:
    """Which of these `cells` agree with half of their strongly correlated columns, and so need not start hidden.

    Two sound sensors that read far out together would otherwise both be hidden, and neither could speak for the other.
    """
    xp = namespace(z)
    agreed = xp.zeros_like(cells)
    if not gaussian.wide and cells.any():
        (rows, columns), (others, correlation) = xp.nonzero(cells), gaussian.most_correlated
        standard = (z - gaussian.location) / gaussian.covariance.diagonal() ** 0.5
        transformed, theirs, correlation = (
            standard[cells][:, None],
            standard[rows[:, None], others[columns]],
            correlation[columns],
        )
        allowed = (1 - correlation**2) ** 0.5 * (1.2 * abs(theirs)).clip(min=3)
        unexplained = 1 - correlation**2
        heard = (
            (theirs == theirs)
            & (correlation**2 > CORROBORATING_R2)
            & (unexplained < WEAKEST_CORROBORATION * unexplained[:, :1] + 1e-3)
        )
        agrees = (
            heard
            & (abs(transformed - correlation * theirs) < allowed)
            & (transformed * theirs * correlation > transformed**2 / 2)
        )
        agreed[cells] = (
            agrees.any(1) & (2 * agrees.sum(1) >= heard.sum(1)) & (abs(transformed[:, 0]) < FARTHEST_TRUSTED)
        )
    return agreed


def log_threshold(z: Array, model: ResidualModel) -> Array:
    """The log likelihood ratio past which each cell is likelier broken than healthy."""
    return math.log(1 / model.outlier_fraction - 1) - math.log(OUT_OF_RANGE_ODDS) * like(
        z, (z < model.low) | (z > model.high)
    )


def _likelier_outlier(z: Array, residual: Array, sd: Array, model: ResidualModel) -> Array:
    odds = log_outlier_density(residual) - log_inlier_density(residual, model.width * sd, model.tail, model.log_peak)
    return odds > log_threshold(z, model)


def _worst_in_row(standardised: Array, candidates: Array) -> Array:
    """One broken cell spoils its neighbours' residuals, so only the worst are flagged in a round."""
    if not candidates.any():
        return candidates
    xp = namespace(standardised)
    badness = xp.where(candidates, standardised**2, 0.0)
    near_worst = badness > WORST_SHARE * xp.max(badness, axis=1, keepdims=True)
    return near_worst & (badness >= kth_largest(badness, 1 + badness.shape[1] // 16, axis=1))


def revise_flags(
    z: Array, flagged: Array, given: Conditional, model: ResidualModel, scaling: Scaling, *, lenient: bool
) -> Array:
    """Clear the flags that no longer hold, and flag each row's worst other cells.

    Until its broken cells are gone a row looks restless, which is why only the `lenient` rounds allow for that.
    """
    residual, sd = z - given.mean, given.variance**0.5
    standardised = residual / sd
    if lenient:
        sd = sd * row_scale(standardised, ~flagged & (z == z), model.size, model.prior_count)
    broken = _likelier_outlier(z, residual, sd, model) & scaling.unsafe(z)
    return (broken & flagged) | _worst_in_row(standardised, broken & ~flagged) | (abs(z) >= LARGEST_Z)


def _settle_flags(
    z: Array,
    flagged: Array,
    given: Conditional,
    gaussian: Gaussian,
    model: ResidualModel,
    scaling: Scaling,
    lenient: bool,
) -> None:
    """Revise `flagged` and `given` in place, going on with the rows whose flags still move."""
    rows, latest, before = arange(len(z), z), given, flagged
    for _ in range(ROUNDS):
        revised = revise_flags(z, before, latest, model, scaling, lenient=lenient)
        moved = (revised != before).any(1)
        if not moved.any():
            return
        rows, z, before = rows[moved], z[moved], revised[moved]
        latest = gaussian.condition(z, (z != z) | before)
        flagged[rows] = before
        given.mean[rows] = latest.mean
        given.variance[rows] = latest.variance


def _flag_wild_rows(z: Array, flagged: Array, given: Conditional, gaussian: Gaussian, scaling: Scaling) -> None:
    """Where most of a row is wild, as when an amplifier jolts, its other far cells have nothing to bear them out."""
    wild = 2 * (abs(z) > FARTHEST_TRUSTED).sum(1) > (z == z).sum(1)
    if wild.any():
        z = z[wild]
        flagged[wild] |= (abs(z) > SUSPECT_Z) & scaling.unsafe(z) & (2 * flagged[wild].sum(1) > z.shape[1])[:, None]
        latest = gaussian.condition(z, (z != z) | flagged[wild])
        given.mean[wild], given.variance[wild] = latest.mean, latest.variance


def screen_cells(
    z: Array, gaussian: Gaussian, model: ResidualModel, scaling: Scaling, *, corroborate: bool = False
) -> Screening:
    """Flag, condition again and repeat, on the rows of z, (n_rows, n_features)."""
    missing, flagged = z != z, suspects(z, scaling)
    if corroborate:
        flagged &= ~corroborated(z, flagged, gaussian)
    given = gaussian.condition(z, missing | flagged)
    for lenient in (False, True):
        _settle_flags(z, flagged, given, gaussian, model, scaling, lenient)
    if corroborate:
        _flag_wild_rows(z, flagged, given, gaussian, scaling)
    sd = given.variance**0.5
    inflation = model.deviation * row_scale((z - given.mean) / sd, ~(missing | flagged), model.size, model.prior_count)
    return Screening(flagged, given.mean, sd * inflation, inflation)
