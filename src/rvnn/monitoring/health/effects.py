"""Measure what a fault does to a model's answers, in the target's units or in probability."""

from dataclasses import replace

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import spread_over
from rvnn.model.fitted import Model
from rvnn.monitoring.health import Health, model_health
from rvnn.monitoring.health.faults import without_faults

MOST_ROWS, FEWEST_ROWS, MOST_CELLS = 200, 20, 50_000  # of the sample behind one effect
MOST_MEASURED = 40  # faults, the longest first. Any others keep an effect of NaN.


def _sample(X: Observations, rows: slice) -> np.ndarray:
    most = int(np.clip(MOST_CELLS // X.row_size, FEWEST_ROWS, MOST_ROWS))
    return rows.start + spread_over(rows.stop - rows.start, most)


def _answers(model: Model, X: Observations) -> np.ndarray:
    return model.targets.values(model.outputs(X)).reshape(len(X), -1)


def _effect(model: Model, given: Observations, sound: Observations, column: int) -> float:
    """Return the mean distance between the answers to the `given` rows and those with a sound reading in the column.

    That reading is drawn from what the `sound` cells predict for it. So a lost sensor has an effect too, as does one
    that the repair replaces. Of several classes or targets, the one that moves the most counts.
    """
    drawn = model.column_repair.completions(sound.without_columns(column), 1, np.random.default_rng(0), chained=False)
    restored = given.without_columns(column)
    restored.values[:, column] = drawn[0, :, column]
    return float(np.abs(_answers(model, given) - _answers(model, restored)).max(1).mean())


def health_with_effects(model: Model, X: Observations) -> Health:
    """Check X's cells, and give the faults their effects, largest first."""
    health = model_health(model, X)
    sound, faults = without_faults(X, health.faults), sorted(health.faults, key=lambda each: -each.n_rows)
    for index, fault in enumerate(faults[:MOST_MEASURED]):
        if fault.column not in model.encoders.dates:
            rows = _sample(X, fault.rows)
            faults[index] = replace(fault, effect=_effect(model, X[rows], sound[rows], fault.column))
    return replace(health, faults=sorted(faults, key=lambda each: -np.nan_to_num(each.effect)))
