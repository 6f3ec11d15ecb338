"""A model in service: failed sensors, moved processes, and updates."""

import copy
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.scoreboard import fit, part, show
from rvnn import RVNNRegressor
from rvnn.data.observations import Observations
from rvnn.monitoring.health import model_health
from rvnn.monitoring.health.faults import LOST, Fault

BATCH, N_BATCHES = 150, 12
ALWAYS_LOST = 1  # the air log's NMHC, which ends in its third month


def service() -> None:
    """Naming failed sensors, and keeping up with drift, as the scoreboard scores them."""
    script = part("service")
    show(script.health([script.drift_test, script.q_statistic, script.rvnn_health]))
    show(script.update())


def _faults(model: Any, X: np.ndarray) -> list[Fault]:
    """Return all that `check` lists but outages. The frame of `health` has only each sensor's longest fault."""
    return [each for each in model_health(model.model_, Observations(X)).faults if each.status != LOST]


def _failed(model: Any, X: np.ndarray) -> set[int]:
    return {each.column for each in _faults(model, X)}


def _shifts(spread: np.ndarray, smooth: np.ndarray, rng: np.random.Generator) -> dict[str, tuple[np.ndarray, set[int]]]:
    """Return some shifts of the columns, each with the sensors that have failed in it."""
    signs, order = rng.choice([-1, 1], len(spread)), rng.permutation(smooth)
    moved = {f"all move by {size} sd": (size * spread * rng.normal(size=len(spread)), set()) for size in (0.5, 1)}
    sizes = signs * spread * rng.uniform(1, 3, len(spread))
    return moved | {
        f"{n} fail": (sizes * np.isin(np.arange(len(spread)), order[:n]), set(order[:n].tolist())) for n in (2, 3)
    }


def moves() -> None:
    """The batches in which exactly the failed sensors are named: none if all have moved, or two or three at once."""
    field, found = part("field"), []
    suite = field.load(field.FOLDER)
    for name in part("service").PLANTS:
        fold, rng = next(part("tasks").folds(suite[name], "clean")), np.random.default_rng(0)
        model, spread = fit(suite[name], fold), np.nanstd(fold.X_train, 0)
        smooth = np.flatnonzero([len(np.unique(column)) > 20 for column in fold.X_train.T])
        for _ in range(N_BATCHES):
            rows = rng.permutation(fold.X_test)[:BATCH]
            for kind, (shift, failed) in _shifts(spread, smooth, rng).items():
                found.append((name, kind, _failed(model, rows + shift) == failed))
    show(pd.DataFrame(found, columns=["table", "kind", "right"]).pivot_table("right", "table", "kind", margins=True))


def _coverage_by_month(model: Any, months: list[tuple[np.ndarray, np.ndarray]], most_rows: int) -> list[float]:
    """Predict the rows in batches of `most_rows` at most, and learn each batch afterwards."""
    model, found = copy.copy(model), []
    for X, y in months:
        covered = []
        for rows in (slice(start, start + most_rows) for start in range(0, len(X), most_rows)):
            lower, upper = model.predict_interval(X[rows], 0.9).T
            covered += ((lower <= y[rows]) & (y[rows] <= upper)).tolist()
            model.update(X[rows], y[rows])
        found.append(np.mean(covered))
    return found


def months() -> None:
    """The air-quality log after its first three or four months: alarms, shifts that are named, and coverage."""
    task, month, _ = part("service").streams()["air_quality"]
    spread, columns = np.nanstd(task.X, 0), np.delete(np.arange(task.X.shape[1]), ALWAYS_LOST)
    for first in 3, 4:
        model = RVNNRegressor(random_state=0).fit(task.X[month < first], task.y[month < first])
        later = [(task.X[month == now], task.y[month == now]) for now in range(first, month.max() + 1)]
        cadences = {"monthly": len(task.X), "weekly": 168, "daily": 24}
        coverage = pd.DataFrame({name: _coverage_by_month(model, later, size) for name, size in cadences.items()})
        show(coverage.T.assign(within=((coverage >= 0.85) & (coverage <= 0.95)).sum()))
        named = []
        for now, (X, y) in enumerate(later, first):
            for each in _faults(model, X):
                print(f"Month {now}: column {each.column} is {each.status} ({each.size:.3g}) in {each.rows}.")
            named.append([each in _failed(model, X + spread * (np.arange(len(spread)) == each)) for each in columns])
            model.update(X, y)
        print(f"Of {len(later)} months, a shift of 1 sd in each sensor is named in", np.sum(named, 0).tolist())
