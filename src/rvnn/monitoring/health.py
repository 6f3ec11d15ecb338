"""Name the sensors that have failed in a batch of rows.

Sound sensors move together, so a plant that runs high leaves their residuals calm, and a failed sensor does not. It
also disturbs its neighbours' residuals. So the sensor whose removal calms the rest most is blamed, and then left out.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.model.fitted import Model
from rvnn.model.reference import Reference, as_rows, longest_run, mean_of, residual_signs
from rvnn.model.repair import Repair

ALARM = 5.5  # standard errors
SLACK = np.array([0.1, 0.08])[:, None]  # in residuals and their sizes: what a sound sensor moves by as the plant does
LEAST_FAULT = 0.15  # of a column's standard deviation; a smaller disagreement fails no sensor, however sure it is
SHORTEST = 10  # rows in a fault
N_EDGES, N_SUSPECTS, MOST_BLAMED = 9, 3, 12
CHANCE = 1e-5  # of a run of equal or missing values in a sound sensor


@dataclass(frozen=True)
class Fault:
    status: str  # lost, stuck, shifted, noisy, or other units
    size: float
    rows: slice


def _is_long(run: slice, n_rows: int, chance: float, usual: float) -> bool:
    """Whether a run is beyond chance and beyond training, and either goes on or takes a tenth of the batch."""
    length = run.stop - run.start
    counts = run.stop == n_rows or length >= n_rows / 10
    return counts and length >= max(SHORTEST, min(2 * usual, n_rows / 2 + usual)) and n_rows * chance**length < CHANCE


def _plain_fault(column: np.ndarray, reference: Reference, place: int) -> Fault | None:
    """Lost or stuck, which the column shows by itself."""
    missing, usual = np.isnan(column), reference.missing[place]
    gap = longest_run(missing)
    mostly = missing.mean() > (1 + usual) / 2 + np.sqrt(usual / len(column)) and len(column) >= SHORTEST
    if mostly or _is_long(gap, len(column), max(usual, 0.05) ** 0.5, 0):
        return Fault(
            "lost", missing.mean(), slice(0, len(column)) if mostly and gap.stop - gap.start < len(column) / 2 else gap
        )
    seen = np.flatnonzero(~missing)
    same = longest_run(column[seen][1:] == column[seen][:-1])
    if _is_long(slice(same.start, same.stop + 1), len(seen), reference.repeats[place], reference.longest_run[place]):
        return Fault("stuck", column[seen[same.start]], slice(seen[same.start], seen[same.stop] + 1))
    return None


def _follow_in_time(z: np.ndarray) -> bool:
    centred = np.nan_to_num(z.clip(-3, 3) - mean_of(z.clip(-3, 3), 0))
    return bool(np.median((centred[1:] * centred[:-1]).sum(0) / (np.square(centred).sum(0) + 1e-12)) > 0.25)


@dataclass(frozen=True)
class _Examiner:
    repair: Repair
    reference: Reference
    in_time: bool

    def _surprise(self, sums: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """In standard errors, from sums of signs less their usual means: (2, n_stretches, n_nodes)."""
        usual, counts = self.reference, np.maximum(counts, 1e-9)
        steady = usual.variance / usual.n_rows + SLACK**2
        block_variance = usual.block_variance_over(counts) if self.in_time else 0
        surprise = sums / counts / np.sqrt((usual.variance[:, None] + 0.05) / counts + steady[:, None] + block_variance)
        return np.maximum(np.abs(surprise[0]), surprise[1]) * (counts[0] >= SHORTEST)

    def scan(self, rows: np.ndarray, edges: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Each node's largest surprise over the stretches between any two edges, and that stretch's ends."""
        signs = residual_signs(self.repair, rows) - self.reference.mean[:, None]
        edges = np.linspace(0, len(rows), N_EDGES).astype(int) if edges is None else edges
        ends = edges[np.stack(np.triu_indices(len(edges), 1))]
        totals = (np.pad(each.cumsum(1), ((0, 0), (1, 0), (0, 0))) for each in (np.nan_to_num(signs), ~np.isnan(signs)))
        surprise = self._surprise(*(total[:, ends[1]] - total[:, ends[0]] for total in totals))
        return surprise.max(0), ends[:, surprise.argmax(0)].T

    def onset(self, rows: np.ndarray, place: int, stop: int) -> int:
        """The start of the stretch, up to `stop`, whose residuals stand out the most."""
        signs = (residual_signs(self.repair, rows[:stop]) - self.reference.mean[:, None])[:, ::-1, place]
        strength = np.nan_to_num(signs).cumsum(1) ** 2 / np.maximum((~np.isnan(signs)).cumsum(1), SHORTEST)
        return stop - 1 - int(strength.sum(0).argmax())

    def expected(self, rows: np.ndarray, place: int) -> tuple[np.ndarray, float]:
        """What the other nodes say of this one, in its units, and the deviation that they leave."""
        scaling = self.repair.scaling
        given = self.repair.conditional(scaling.transform(_without(rows, place)))
        deviation = np.median(given.variance[:, place] ** 0.5) * scaling.spread[place]
        return scaling.inverse(given.mean)[:, place], float(deviation)

    def describe(self, rows: np.ndarray, place: int, span: slice) -> Fault | None:
        """None if the disagreement is too small to matter."""
        expected, deviation = self.expected(rows[span], place)
        seen = np.isfinite(rows[span, place])
        if seen.sum() < 2:
            return Fault("lost", 1.0, span)
        measured, expected = rows[span, place][seen].clip(-1e100, 1e100), expected[seen]
        residual = measured - expected
        shift, noise, spread = np.median(residual), _deviation(residual), self.repair.scaling.spread[place]
        if np.quantile(np.abs(residual), 0.75) < LEAST_FAULT * spread:
            return None
        factor = _deviation(measured) / np.hypot(_deviation(expected), deviation)
        level = np.median(measured) / (np.median(expected) or np.nan)
        follows = np.ptp(measured) * np.ptp(expected) > 0 and np.corrcoef(measured, expected)[0, 1] > 0.9
        if not 2 / 3 < factor < 1.5 and (follows or 0.5 < level / factor < 2 and not 0.5 < level < 2):
            return Fault("other units", level if 0.5 < level / factor < 2 else factor, span)
        return Fault("shifted", shift, span) if abs(shift) > noise / 2 else Fault("noisy", noise, span)


def _deviation(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.16, 0.84]))) / 2 + 1e-300


def _without(rows: np.ndarray, place: int, span: slice = slice(None)) -> np.ndarray:
    rows = rows.copy()
    rows[span, place] = np.nan
    return rows


def _blame(examiner: _Examiner, rows: np.ndarray, eligible: np.ndarray) -> dict[int, Fault]:
    def unrest(place: int) -> float:
        return float(np.square(examiner.scan(_without(rows, place))[0]).sum())

    faults, eligible = {}, eligible.copy()
    for _ in range(MOST_BLAMED):
        surprise, ends = examiner.scan(rows)
        if not (surprise := surprise * eligible).max() > ALARM:
            break
        suspects = [place for place in np.argsort(-surprise)[:N_SUSPECTS] if surprise[place] > 0.6 * surprise.max()]
        place = int(min(suspects, key=unrest) if len(suspects) > 1 else suspects[0])
        span = slice(examiner.onset(rows, place, ends[place, 1]), ends[place, 1])
        if fault := examiner.describe(rows, place, span):
            faults[place] = fault
        rows, eligible[place] = _without(rows, place), False
    return faults


def find_faults(repair: Repair, reference: Reference, inputs: Inputs, X: Observations) -> dict[int, Fault]:
    """By node. A fault's rows are X's rows or cases. A category can only be lost."""
    (rows, cases), faults = as_rows(X), {}
    numeric = np.array([not (inputs.columns and inputs.columns.levels[owner]) for owner in inputs.owners])
    for place in np.flatnonzero(repair.scaling.varying).tolist():
        if (fault := _plain_fault(rows[:, place], reference, place)) and (numeric[place] or fault.status == "lost"):
            faults[place] = fault
    if repair.gaussian:
        rows[:, list(faults)] = np.nan
        with np.errstate(all="ignore"):
            examiner = _Examiner(repair, reference, _follow_in_time(repair.scaling.transform(rows)))
            faults |= _blame(examiner, rows, numeric & repair.scaling.varying)
    return {
        place: Fault(
            each.status, float(each.size), slice(int(cases[each.rows.start]), int(cases[each.rows.stop - 1]) + 1)
        )
        for place, each in sorted(faults.items())
    }


def model_faults(model: Model, X: Observations) -> dict[int, Fault]:
    """Return the faults that `find_faults` finds with a model's own repair."""
    return find_faults(model.predictor.repair, model.reference, model.inputs, X)


def health_table(faults: dict[int, Fault], inputs: Inputs) -> pd.DataFrame:
    """One row for each of the inputs' columns, in order."""
    by_column = {inputs.owners[place]: fault for place, fault in faults.items()}
    found = [by_column.get(place) for place in range(inputs.n_features)]
    columns = {
        "status": [each.status if each else "ok" for each in found],
        "size": [each.size if each else np.nan for each in found],
        "since": pd.array([each.rows.start if each else None for each in found], "Int64"),
    }
    return pd.DataFrame(columns, pd.Index(inputs.names, name="feature"))
