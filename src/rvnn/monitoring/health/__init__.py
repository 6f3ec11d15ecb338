"""Name the sensors that have failed in some rows, or say that the process has moved."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.model.fitted import Model
from rvnn.model.reference import Reference
from rvnn.monitoring.health.faults import LOST, Fault, describe, without_faults
from rvnn.monitoring.health.residuals import Sensors, as_rows, rows_a_case
from rvnn.monitoring.health.runs import is_sorted, new_levels, outages, stuck_runs
from rvnn.monitoring.health.search import Search


@dataclass(frozen=True)
class Health:
    faults: list[Fault]  # Their rows are X's rows or cases.
    moved: list[int]  # the columns that disagree although none of them is to blame, worst first

    def table(self, inputs: Inputs) -> pd.DataFrame:
        """Return one row for each of the inputs' columns, in order, with its longest fault."""
        longest = {each.column: each for each in sorted(self.faults, key=lambda each: each.n_rows)}
        found = [longest.get(index) for index in range(inputs.n_features)]
        columns = {
            "status": [each.status if each else "ok" for each in found],
            "size": [each.size if each else np.nan for each in found],
            "since": pd.array([each.rows.start if each else None for each in found], "Int64"),
            "until": pd.array([each.rows.stop - 1 if each else None for each in found], "Int64"),
            "effect": [each.effect if each else np.nan for each in found],
        }
        table = pd.DataFrame(columns, pd.Index(inputs.names, name="feature"))
        table.attrs["moved"] = [inputs.names[index] for index in self.moved]
        return table


def _own_faults(sensors: Sensors, reference: Reference, inputs: Inputs, cells: np.ndarray) -> list[Fault]:
    """Return the faults that the columns show by themselves. A date can only be lost."""
    faults, encoders, numeric = list(new_levels(cells, inputs)), sensors.encoders, inputs.numeric
    for column in np.unique(encoders.owners[sensors.repair.scaling.varying]).tolist():
        arguments = cells[:, column], column, reference, encoders.first_nodes[column]
        faults += outages(*arguments)
        faults += stuck_runs(*arguments) if numeric[column] and not is_sorted(cells[:, column]) else []
    return faults


def _overlap(a: slice, b: slice) -> bool:
    return a.start < b.stop and b.start < a.stop


def _disagreements(sensors: Sensors, reference: Reference, cells: np.ndarray) -> Health:
    """Search the cells' residuals. A category has one fault where several of its nodes do.

    A column that the rows are sorted by is judged as a whole, since its own ends are bound to stand out.
    """
    residuals, owners = sensors.residuals(cells), sensors.encoders.owners.tolist()
    keys = np.array([is_sorted(column) for column in cells.T])[owners]
    residuals[:, keys] = np.random.default_rng(0).permutation(residuals[:, keys])
    search = Search(sensors, reference, residuals)
    found, moved = list(search.faults()), search.moved()
    faults: list[Fault] = []
    for node, rows in found:
        others = [owners[other] for other, theirs in found if _overlap(rows, theirs)]
        if not search.confirms(node, rows, cells, others):
            moved[node] = max(moved[node], search.verdict.statistic[:, node].max())
        elif not any(each.column == owners[node] and _overlap(each.rows, rows) for each in faults):
            faults += filter(None, [describe(sensors, cells, owners[node], rows, others)])
    return Health(faults, list(dict.fromkeys(owners[node] for node in np.argsort(-moved) if moved[node])))


def examine(sensors: Sensors, reference: Reference, inputs: Inputs, X: Observations) -> Health:
    """Check X's cells, which are in the order of time."""
    cells, moved = as_rows(X), []
    faults = _own_faults(sensors, reference, inputs, cells)
    if sensors.repair.gaussian:
        found = _disagreements(sensors, reference, without_faults(Observations(cells), faults).values)
        faults += found.faults
        failed = {each.column for each in faults if each.status != LOST}
        moved = [column for column in found.moved if column not in failed]
    step = rows_a_case(X)
    cases = [replace(each, rows=slice(each.rows.start // step, -(-each.rows.stop // step))) for each in faults]
    return Health(sorted(cases, key=lambda each: (each.column, each.rows.start)), moved)


def sensors_of(model: Model) -> Sensors:
    return Sensors(model.encoders, model.predictor.repair)


def model_health(model: Model, X: Observations) -> Health:
    """Check X's cells with a model's own repair."""
    return examine(sensors_of(model), model.reference, model.inputs, X)
