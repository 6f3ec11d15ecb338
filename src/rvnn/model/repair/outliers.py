"""Flag the cells that disagree with their row, by a likelihood ratio between two models of a cell's residual.

An inlier's residual follows a Student t, with its column's own width and tail, times the scale of its row. An
outlier's follows a wide Cauchy. A cell is flagged when its posterior odds of being an outlier pass 1. So a column
with heavy tails, or a noisy row, needs stronger evidence than a quiet one.
"""

import math
from dataclasses import dataclass
from functools import cached_property

from rvnn.model.arrays import Array, arange, kth_largest, like, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.marginals import LARGEST_Z, Scaling

OUTLIER_WIDTH = 5.0  # An outlier's residual follows a Cauchy this many standard deviations wide.
OUT_OF_RANGE_ODDS = 20.0  # The prior odds of an outlier are this many times higher outside a column's usual range.
SUSPECT_Z = 3.5  # Cells this far from their column's centre start hidden, so that they cannot mask each other.
FARTHEST_TRUSTED = 14.0  # A cell beyond this starts hidden, whatever the rest of its row does.
NEAR_WORST = 0.4  # A round flags only cells whose squared residual is this fraction of the row's worst...
CELLS_A_FLAG = 16  # ...and at most one more for every so many cells of the row.
ROUNDS = 4  # of flagging and conditioning again. Few rows still change after these.
CORROBORATING_R2 = 0.5  # Another feature is asked about a far value if it explains this much of its variance...
WEAKEST_CORROBORATION = 10.0  # ...and leaves at most this many times the variance that the best one does.
AGREEMENT, AGREEMENT_GROWTH = 3.0, 1.2  # It agrees within 3 conditional deviations, or within 1.2 times its own z.


@dataclass(frozen=True)
class ResidualModel:
    """The distribution of each column's residuals against the rest of the row. Arrays are (n_features,)."""

    size: Array  # mean absolute residual, in conditional standard deviations
    width: Array  # scale of the t
    tail: Array  # its degrees of freedom
    deviation: Array  # root mean square of the inliers' residuals, which calibrates the reported uncertainty
    low: Array  # the range of the inliers' z-scores, with a margin
    high: Array
    outlier_fraction: float  # prior probability that a cell is an outlier
    prior_count: float  # of `row_scale`

    @cached_property
    def log_peak(self) -> Array:
        return log_peak(self.tail)


@dataclass(frozen=True)
class Screening:
    """Each cell's flag, and its distribution given the row's other unflagged cells: (n_rows, n_features)."""

    flagged: Array
    mean: Array  # prediction from the row's other trusted cells
    deviation: Array  # its standard deviation
    inflation: Array  # how many times the Gaussian's own that is


def log_peak(tail: Array) -> Array:
    """Return the log density at 0 of standard Student t distributions with these degrees of freedom."""
    peaks = [math.lgamma((t + 1) / 2) - math.lgamma(t / 2) - math.log(math.pi * t) / 2 for t in tail.flatten().tolist()]
    return like(tail, peaks).reshape(tail.shape)


def log_inlier_density(residual: Array, width: Array, tail: Array, peak: Array) -> Array:
    """Return the log density of a Student t with this scale and these degrees of freedom. `peak` is its `log_peak`."""
    xp = namespace(residual)
    return peak - xp.log(width) - (tail + 1) / 2 * xp.log1p((residual / width) ** 2 / tail)


def log_outlier_density(residual: Array) -> Array:
    """Return the log density of a Cauchy whose scale is `OUTLIER_WIDTH`."""
    return -math.log(math.pi * OUTLIER_WIDTH) - namespace(residual).log1p((residual / OUTLIER_WIDTH) ** 2)


def row_scale(residuals: Array, unflagged: Array, typical_size: Array, prior_count: float) -> Array:
    """Estimate how noisy each cell's row is, from the row's other cells that are observed and not flagged.

    The estimate is the mean of |residual| / typical_size over those cells, shrunk towards 1 as if `prior_count` more
    cells had shown exactly 1. Leaving the cell itself out keeps an outlier from raising its own threshold.

    `residuals`, `unflagged` and the result are (n_rows, n_features).
    """
    sizes = namespace(residuals).where(unflagged, abs(residuals) / typical_size, 0.0)
    counted = like(residuals, unflagged)
    total = prior_count + sizes.sum(1, keepdims=True) - sizes
    return total / (prior_count + counted.sum(1, keepdims=True) - counted)


def suspects(z: Array, scaling: Scaling) -> Array:
    """Mark the cells that start hidden: those far out in their column, and over twice as far as their row's median."""
    xp, size = namespace(z), abs(z)
    far = (size > SUSPECT_Z) & scaling.unsafe(z)
    if len(rows := xp.nonzero(far.any(1))[0]):
        size = size[rows]
        ordered = xp.sort(xp.where(size == size, size, math.inf), axis=1, stable=False)
        median = ordered[arange(len(rows), z), ((size == size).sum(1) - 1) // 2]
        far[rows] &= size > (2 * median[:, None]).clip(max=FARTHEST_TRUSTED)
    return far


def corroborated(z: Array, cells: Array, gaussian: Gaussian) -> Array:
    """Mark those of the `cells` that agree with at least half of their strongly correlated features.

    Two sound sensors that read far out together would otherwise both start hidden, and neither could predict the
    other. A feature agrees if its simple regression lands near the cell, and at least half as far out.
    """
    xp = namespace(z)
    agreed = xp.zeros_like(cells)
    if gaussian.wide or not cells.any():
        return agreed
    (rows, columns), (others, correlation) = xp.nonzero(cells), gaussian.most_correlated
    standard = (z - gaussian.location) / gaussian.covariance.diagonal() ** 0.5
    own, theirs, correlation = standard[cells][:, None], standard[rows[:, None], others[columns]], correlation[columns]
    predicted, unexplained = correlation * theirs, 1 - correlation**2
    asked = (theirs == theirs) & (correlation**2 > CORROBORATING_R2)
    asked &= unexplained < WEAKEST_CORROBORATION * unexplained[:, :1] + 1e-3
    near = abs(own - predicted) < unexplained**0.5 * (AGREEMENT_GROWTH * abs(theirs)).clip(min=AGREEMENT)
    agrees = asked & near & (own * predicted > own**2 / 2)
    agreed[cells] = agrees.any(1) & (2 * agrees.sum(1) >= asked.sum(1)) & (abs(own[:, 0]) < FARTHEST_TRUSTED)
    return agreed


def log_threshold(z: Array, model: ResidualModel) -> Array:
    """Return each cell's prior log odds against being an outlier, which its log likelihood ratio must pass."""
    out_of_range = like(z, (z < model.low) | (z > model.high))
    return math.log(1 / model.outlier_fraction - 1) - math.log(OUT_OF_RANGE_ODDS) * out_of_range


def _likelier_outlier(z: Array, residual: Array, sd: Array, model: ResidualModel) -> Array:
    odds = log_outlier_density(residual) - log_inlier_density(residual, model.width * sd, model.tail, model.log_peak)
    return odds > log_threshold(z, model)


def _worst_in_row(standardised: Array, candidates: Array) -> Array:
    """Return the worst of each row's `candidates`. One outlier spoils the residuals of the cells correlated with it."""
    if not candidates.any():
        return candidates
    xp = namespace(standardised)
    squared = xp.where(candidates, standardised**2, 0.0)
    near_worst = squared > NEAR_WORST * xp.max(squared, axis=1, keepdims=True)
    return near_worst & (squared >= kth_largest(squared, 1 + squared.shape[1] // CELLS_A_FLAG, axis=1))


def revise_flags(
    z: Array, flagged: Array, given: Conditional, model: ResidualModel, scaling: Scaling, *, lenient: bool
) -> Array:
    """Clear the flags that no longer hold, and flag each row's worst other cells. Returns the new flags.

    A row looks noisy until its outliers are gone, so only the `lenient` rounds allow for the row's scale.
    """
    residual, sd = z - given.mean, given.variance**0.5
    standardised = residual / sd
    if lenient:
        sd = sd * row_scale(standardised, ~flagged & (z == z), model.size, model.prior_count)
    outlying = _likelier_outlier(z, residual, sd, model) & scaling.unsafe(z)
    return (outlying & flagged) | _worst_in_row(standardised, outlying & ~flagged) | (abs(z) >= LARGEST_Z)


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
    """Where most of a row is beyond `FARTHEST_TRUSTED`, as when an amplifier jolts, flag its other far cells too."""
    wild = 2 * (abs(z) > FARTHEST_TRUSTED).sum(1) > (z == z).sum(1)
    if wild.any():
        z = z[wild]
        flagged[wild] |= (abs(z) > SUSPECT_Z) & scaling.unsafe(z) & (2 * flagged[wild].sum(1) > z.shape[1])[:, None]
        latest = gaussian.condition(z, (z != z) | flagged[wild])
        given.mean[wild], given.variance[wild] = latest.mean, latest.variance


def screen_cells(
    z: Array, gaussian: Gaussian, model: ResidualModel, scaling: Scaling, *, corroborate: bool = False
) -> Screening:
    """Flag the outliers of z, (n_rows, n_features), by turns of flagging and conditioning on the unflagged cells.

    With `corroborate`, a row's far cells also count as evidence on each other.
    """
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
