"""Name the sensors that have failed in a batch of rows.

Sound sensors move together, so a plant that runs high leaves their residuals small, and a failed sensor does not. It
also disturbs its neighbours' residuals. So the sensor whose removal shrinks the others' residuals most is blamed,
and then left out.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.columns import are_commoner
from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.model.encoders import Encoders
from rvnn.model.fitted import Model
from rvnn.model.reference import Reference, as_rows, longest_run, mean_of, residual_signs
from rvnn.model.repair import Repair

ALARM = 5.5  # standard errors
SLACK = np.array([0.1, 0.08])[:, None]  # in residuals and their sizes: what a sound sensor moves by as the plant does
LEAST_FAULT = 0.15  # of a column's standard deviation; a smaller disagreement fails no sensor, however sure it is
SHORTEST = 10  # rows in a fault
N_EDGES = 9  # The stretches that are searched start and end at so many even points of the batch.
N_SUSPECTS, NEAR_WORST = 3, 0.6  # The worst nodes are each tried left out, if their statistic is near the largest.
MOST_BLAMED = 12  # Each round blames one sensor, and scans the batch again.
CHANCE = 1e-5  # of a run of equal or missing values in a sound sensor
LEAST_MISSING = 0.05  # Any sensor may miss this fraction of its values, whatever it did in training.
LEAST_VARIANCE = 0.05  # of a residual, so that a sensor that was nearly exact in training raises no false alarm
IN_TIME = 0.25  # Rows follow each other in time if the typical column's lag-one autocorrelation is over this.
OTHER_UNITS, FOLLOWS = 1.5, 0.9  # Other units change the spread by this factor, but keep this correlation.
NEW_LEVELS = "new levels"


@dataclass(frozen=True)
class Fault:
    status: str  # lost, stuck, shifted, noisy, other units, or new levels
    size: float
    rows: slice


def _is_long(run: slice, n_rows: int, chance: float, usual: float) -> bool:
    """Whether a run is beyond chance and beyond training, and either goes on or takes a tenth of the batch."""
    length = run.stop - run.start
    counts = run.stop == n_rows or length >= n_rows / 10
    return counts and length >= max(SHORTEST, min(2 * usual, n_rows / 2 + usual)) and n_rows * chance**length < CHANCE


def _plain_fault(column: np.ndarray, reference: Reference, index: int) -> Fault | None:
    """Return the fault that a column shows by itself, if any: it is lost or stuck."""
    missing, usual = np.isnan(column), reference.missing[index]
    gap = longest_run(missing)
    mostly = missing.mean() > (1 + usual) / 2 + np.sqrt(usual / len(column)) and len(column) >= SHORTEST
    if mostly or _is_long(gap, len(column), max(usual, LEAST_MISSING) ** 0.5, 0):
        return Fault(
            "lost", missing.mean(), slice(0, len(column)) if mostly and gap.stop - gap.start < len(column) / 2 else gap
        )
    seen = np.flatnonzero(~missing)
    same = longest_run(column[seen][1:] == column[seen][:-1])
    if _is_long(slice(same.start, same.stop + 1), len(seen), reference.repeats[index], reference.longest_run[index]):
        return Fault("stuck", column[seen[same.start]], slice(seen[same.start], seen[same.stop] + 1))
    return None


def _follow_in_time(z: np.ndarray) -> bool:
    centred = np.nan_to_num(z.clip(-3, 3) - mean_of(z.clip(-3, 3), 0))
    return bool(np.median((centred[1:] * centred[:-1]).sum(0) / (np.square(centred).sum(0) + 1e-12)) > IN_TIME)


@dataclass(frozen=True)
class _Examiner:
    repair: Repair
    reference: Reference
    in_time: bool

    def _statistic(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return the larger z-statistic of a shift and of a growth in the residuals: (n_stretches, n_nodes).

        `sums` are those of the residuals and of their sizes, less their usual means: (2, n_stretches, n_nodes).
        """
        usual, counts = self.reference, np.maximum(counts, 1e-9)
        steady = usual.variance / usual.n_rows + SLACK**2
        block_variance = usual.block_variance_over(counts) if self.in_time else 0
        statistic = (
            sums
            / counts
            / np.sqrt((usual.variance[:, None] + LEAST_VARIANCE) / counts + steady[:, None] + block_variance)
        )
        return np.maximum(np.abs(statistic[0]), statistic[1]) * (counts[0] >= SHORTEST)

    def scan(self, rows: np.ndarray, edges: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return each node's largest statistic over the stretches between any two edges, and that stretch's ends."""
        signs = residual_signs(self.repair, rows) - self.reference.mean[:, None]
        edges = np.linspace(0, len(rows), N_EDGES).astype(int) if edges is None else edges
        ends = edges[np.stack(np.triu_indices(len(edges), 1))]
        totals = (np.pad(each.cumsum(1), ((0, 0), (1, 0), (0, 0))) for each in (np.nan_to_num(signs), ~np.isnan(signs)))
        statistic = self._statistic(*(total[:, ends[1]] - total[:, ends[0]] for total in totals))
        return statistic.max(0), ends[:, statistic.argmax(0)].T

    def onset(self, rows: np.ndarray, index: int, stop: int) -> int:
        """Return the start of the stretch, up to `stop`, whose residuals stand out the most: a CUSUM change point."""
        signs = (residual_signs(self.repair, rows[:stop]) - self.reference.mean[:, None])[:, ::-1, index]
        strength = np.nan_to_num(signs).cumsum(1) ** 2 / np.maximum((~np.isnan(signs)).cumsum(1), SHORTEST)
        return stop - 1 - int(strength.sum(0).argmax())

    def expected(self, rows: np.ndarray, index: int) -> tuple[np.ndarray, float]:
        """Return what the other nodes predict for this one, in its units, and the deviation that they leave."""
        scaling = self.repair.scaling
        given = self.repair.conditional(scaling.transform(_without(rows, index)))
        deviation = np.median(given.variance[:, index] ** 0.5) * scaling.spread[index]
        return scaling.inverse(given.mean)[:, index], float(deviation)

    def describe(self, rows: np.ndarray, index: int, span: slice) -> Fault | None:
        """Name the kind and the size of a node's disagreement, or return None if it is too small to matter."""
        expected, deviation = self.expected(rows[span], index)
        seen = np.isfinite(rows[span, index])
        if seen.sum() < 2:
            return Fault("lost", 1.0, span)
        measured, expected = rows[span, index][seen].clip(-1e100, 1e100), expected[seen]
        residual = measured - expected
        shift, noise, spread = np.median(residual), _deviation(residual), self.repair.scaling.spread[index]
        if np.quantile(np.abs(residual), 0.75) < LEAST_FAULT * spread:
            return None
        factor = _deviation(measured) / np.hypot(_deviation(expected), deviation)
        level = np.median(measured) / (np.median(expected) or np.nan)
        follows = np.ptp(measured) * np.ptp(expected) > 0 and np.corrcoef(measured, expected)[0, 1] > FOLLOWS
        if not 1 / OTHER_UNITS < factor < OTHER_UNITS and (follows or 0.5 < level / factor < 2 and not 0.5 < level < 2):
            return Fault("other units", level if 0.5 < level / factor < 2 else factor, span)
        return Fault("shifted", shift, span) if abs(shift) > noise / 2 else Fault("noisy", noise, span)


def _deviation(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.16, 0.84]))) / 2 + 1e-300


def _without(rows: np.ndarray, index: int, span: slice = slice(None)) -> np.ndarray:
    rows = rows.copy()
    rows[span, index] = np.nan
    return rows


def _blame(examiner: _Examiner, rows: np.ndarray, eligible: np.ndarray) -> dict[int, Fault]:
    """Blame sensors greedily. Each round takes the one whose removal leaves the least sum of squared statistics."""

    def remaining(index: int) -> float:
        return float(np.square(examiner.scan(_without(rows, index))[0]).sum())

    faults, eligible = {}, eligible.copy()
    for _ in range(MOST_BLAMED):
        statistic, ends = examiner.scan(rows)
        if not (statistic := statistic * eligible).max() > ALARM:
            break
        suspects = [
            index for index in np.argsort(-statistic)[:N_SUSPECTS] if statistic[index] > NEAR_WORST * statistic.max()
        ]
        index = int(min(suspects, key=remaining) if len(suspects) > 1 else suspects[0])
        span = slice(examiner.onset(rows, index, ends[index, 1]), ends[index, 1])
        if fault := examiner.describe(rows, index, span):
            faults[index] = fault
        rows, eligible[index] = _without(rows, index), False
    return faults


def _new_levels(cells: np.ndarray, inputs: Inputs) -> dict[int, Fault]:
    """Return the categories whose unnamed levels are commoner than in training, with the fraction of those."""
    faults = {}
    for column, levels in inputs.columns.categories.items() if inputs.columns else ():
        if are_commoner(levels, cells[:, column]):
            unnamed = cells[:, column] == levels.unnamed
            faults[column] = Fault(NEW_LEVELS, unnamed.mean(), slice(unnamed.argmax(), len(cells)))
    return faults


def find_faults(
    encoders: Encoders, repair: Repair, reference: Reference, inputs: Inputs, X: Observations
) -> dict[int, Fault]:
    """Return the faults by column. A fault's rows are X's rows or cases.

    A category can only be lost or have new levels, and a date can only be lost.
    """
    cells, cases = as_rows(X)
    faults, owners, numeric = _new_levels(cells, inputs), encoders.owners, inputs.numeric
    for column in np.unique(owners[repair.scaling.varying]).tolist():
        fault = _plain_fault(cells[:, column], reference, encoders.first_nodes[column])
        if fault and (numeric[column] or fault.status == "lost"):
            faults[column] = fault
    if repair.gaussian:
        cells[:, list(faults)] = np.nan
        rows = encoders.nodes(Observations(cells)).values
        with np.errstate(all="ignore"):
            examiner = _Examiner(repair, reference, _follow_in_time(repair.scaling.transform(rows)))
            blamed = _blame(examiner, rows, numeric[owners] & repair.scaling.varying)
        faults |= {int(owners[node]): fault for node, fault in blamed.items()}
    return {
        index: Fault(
            each.status, float(each.size), slice(int(cases[each.rows.start]), int(cases[each.rows.stop - 1]) + 1)
        )
        for index, each in sorted(faults.items())
    }


def model_faults(model: Model, X: Observations) -> dict[int, Fault]:
    """Return the faults that `find_faults` finds with a model's own repair."""
    return find_faults(model.encoders, model.predictor.repair, model.reference, model.inputs, X)


def health_table(faults: dict[int, Fault], inputs: Inputs) -> pd.DataFrame:
    """Return one row for each of the inputs' columns, in order."""
    found = [faults.get(index) for index in range(inputs.n_features)]
    columns = {
        "status": [each.status if each else "ok" for each in found],
        "size": [each.size if each else np.nan for each in found],
        "since": pd.array([each.rows.start if each else None for each in found], "Int64"),
    }
    return pd.DataFrame(columns, pd.Index(inputs.names, name="feature"))
