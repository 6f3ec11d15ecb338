"""Measure how sound sensors vary from one stretch of rows to the next, and keep that up to date."""

from dataclasses import replace

import numpy as np
from sklearn.model_selection import KFold

from rvnn.data.observations import Observations
from rvnn.fitting.splits import N_FOLDS, Splits, repair_splits
from rvnn.fitting.splits.dependence import Dependence
from rvnn.model.arrays import runs_over
from rvnn.model.reference import GAUSSIAN_SIZE, LENGTHS, Reference, ResidualSums
from rvnn.model.repair.damage.search import FARTHEST_TRUSTED
from rvnn.monitoring.health.residuals import BLOCK, LARGEST_RESIDUAL, Sensors, as_rows, rows_a_case
from rvnn.monitoring.health.runs import equal_runs

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 5000, 500, 400_000  # of the sample
N_RUNS = 5  # It is taken in so many runs of neighbouring rows, since thinning would hide how alike those are.
FEWEST_STRETCHES = 4  # Longer stretches than the rows hold so many of are taken to vary as those do.
REFIT_WEIGHT = 0.9  # A fold's Gaussian is the whole one, moved this far to the fold's training rows.
TRUSTED_RESIDUAL = 5.0  # Cells that are further off take no part in that.
LARGEST_SURPRISE = 3.0  # standard errors. A stretch that is further off widens the limits no more than one so far off.


def _sample(n_rows: int, X: Observations) -> np.ndarray:
    """Return some runs of indices from all over so many of X's rows or cases."""
    most = int(np.clip(MOST_CELLS // X.shape[1], FEWEST_ROWS, MOST_ROWS)) // rows_a_case(X)
    return runs_over(np.arange(n_rows), most, N_RUNS)


@np.errstate(all="ignore")
def _held_out_residuals(sensors: Sensors, cells: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return the residuals that the rows would have, had the Gaussian not learned their group or stretch.

    Each is the repair's own, plus the change in the cell's conditional mean when the Gaussian is fitted without it.
    """
    residuals, z = sensors.residuals(cells), sensors.z_scores(cells)
    if len(cells) < N_FOLDS * BLOCK:
        return residuals
    hidden = ~(np.abs(z) < FARTHEST_TRUSTED) | ((np.abs(residuals) > TRUSTED_RESIDUAL) & ~sensors.of_levels)
    splits = Splits.of(KFold(N_FOLDS), len(z)) if groups is None else repair_splits(len(z), groups)
    whole = sensors.gaussian.mixed_with(z, hidden, REFIT_WEIGHT).condition(z, hidden)
    deviation = sensors.gaussian.condition(z, hidden).variance ** 0.5
    for train, test in zip(splits.train, splits.test, strict=True):
        without = sensors.gaussian.mixed_with(z[train], hidden[train], REFIT_WEIGHT).condition(z[test], hidden[test])
        residuals[test] += (whole.mean[test] - without.mean) / deviation[test] * ~sensors.of_levels
    return residuals.clip(-LARGEST_RESIDUAL, LARGEST_RESIDUAL)


def _between(reference: Reference, blocks: ResidualSums, longest: int, *, tamed: bool) -> np.ndarray:
    """Return the mean square, beyond chance, of the statistics over all stretches of each of `LENGTHS`.

    No stretch is longer than `longest` blocks. With `tamed`, none counts for more than `LARGEST_SURPRISE`.
    """
    running = ResidualSums.running([blocks])
    found = []
    for length in np.clip(np.array(LENGTHS) // BLOCK, 1, max(longest, 1)):
        sums = running[length:] - running[:-length]
        squares = sums.means**2
        if tamed:
            squares = squares.clip(max=(LARGEST_SURPRISE * reference.standard_error(sums.counts)) ** 2)
        excess = (squares - reference.chance_variance(sums.counts.clip(min=1))) * sums.counts
        found.append(excess.sum(0) / sums.counts.sum(0).clip(min=1))
    return np.array(found)


def _repetition(column: np.ndarray) -> tuple[float, int]:
    """Return a column's `Reference.repeats` and `Reference.longest_run`."""
    values = column[np.isfinite(column)]
    if len(values) < 2:
        return 1.0, len(column)
    commonest = np.unique(values, return_counts=True)[1].max() / len(values)
    return max(np.mean(values[1:] == values[:-1]), commonest), np.diff(equal_runs(values)).max(initial=1)


def _habits(nodes: np.ndarray, orders: list[np.ndarray]) -> Reference:
    """Return the reference of Gaussian residuals that never wander, with these nodes' holes and repetitions."""
    repeats, runs = np.max([[_repetition(column) for column in nodes[each].T] for each in orders], 0).T
    usual = np.outer((0, GAUSSIAN_SIZE), np.ones(nodes.shape[1]))
    return Reference(len(nodes), usual, np.zeros((len(LENGTHS), *usual.shape)), np.isnan(nodes).mean(0), repeats, runs)


def learn_reference(
    sensors: Sensors,
    X: Observations,
    rows: np.ndarray | None = None,
    targets: np.ndarray | None = None,
    dependence: Dependence | None = None,
) -> Reference:
    """Measure how the sensors behave in these `rows` of X, to which the coded `targets` and the `dependence` belong.

    A sensor may also vary as it does between targets, so that a batch of one class fails none.
    """
    rows, groups = np.arange(len(X)) if rows is None else rows, dependence.groups if dependence else None
    sample = _sample(len(rows), X)
    sample = dependence.order(len(rows))[sample] if dependence else sample
    cells, repeat = as_rows(X[rows[sample]]), rows_a_case(X)
    orders = [np.arange(len(cells))]
    if targets is not None:
        orders.append(targets[sample].reshape(len(sample), -1)[:, 0].repeat(repeat).argsort(kind="stable"))
    reference = _habits(sensors.encoders.nodes(Observations(np.asarray(cells, float))).values, orders)
    if not sensors.repair.gaussian:
        return reference
    codes = None if groups is None else np.unique(groups[sample], return_inverse=True)[1].repeat(repeat)
    residuals = _held_out_residuals(sensors, cells, codes)
    usual = reference.usual + sensors.block_sums(residuals, reference.usual).added().means[0]
    reference, longest = replace(reference, usual=usual), len(cells) // (BLOCK * FEWEST_STRETCHES)
    found = [_between(reference, sensors.block_sums(residuals[each], usual), longest, tamed=False) for each in orders]
    return replace(reference, between=np.max(found, 0))


def update_reference(
    reference: Reference, before: Sensors, after: Sensors, X: Observations, weight: float
) -> Reference:
    """Move the reference towards that of the rows X, which have this `weight`. A few rows leave it as it is.

    The variation is that of their residuals `before` the repair learned them, and the usual values are those `after`.
    """
    cells = as_rows(X[_sample(len(X), X)])
    if len(cells) < LENGTHS[0] or not before.repair.gaussian:
        return reference
    unseen, seen = (each.block_sums(each.residuals(cells), reference.usual) for each in (before, after))
    weights = weight * unseen.counts.sum(0) / len(cells)
    between = _between(reference, unseen, len(unseen.totals), tamed=True)
    return replace(
        reference,
        usual=reference.usual + weights * seen.added().means[0],
        between=reference.between + weights * (between - reference.between),
    )
