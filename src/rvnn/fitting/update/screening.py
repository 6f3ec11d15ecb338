"""Keep failed sensors and mistyped targets out of an update, however few its rows."""

import math
from dataclasses import replace

import numpy as np

from rvnn.data.names import listed
from rvnn.data.observations import Observations
from rvnn.fitting.disclosure import secret_noise
from rvnn.fitting.targets.outliers import FAR, GAP
from rvnn.messages import notice
from rvnn.model.fitted import Model
from rvnn.model.reference import Reference, ResidualSums
from rvnn.monitoring.health import model_health, sensors_of
from rvnn.monitoring.health.chart import MEMORY, Chart, charted
from rvnn.monitoring.health.faults import NEW_LEVELS, NOISY, OTHER_UNITS, SHIFTED, SHIFTED_LEVELS, Fault, describe
from rvnn.monitoring.health.residuals import BLOCK, Sensors, as_rows

MOST_DRIFT, MOST_GAIN = 1.5, 4.0  # in standard deviations, and as a factor
FEWEST_ALONE = 50  # rows. A smaller update is judged together with the rows of the updates before it.
CHARTED_ROWS = 5 * MEMORY  # Earlier rows have faded from the chart.
MOST_TYPOS = 2.5  # More far targets than this, among the last `MEMORY` or so, are a true jump.


def _first_sums(reference: Reference, rows: np.ndarray) -> ResidualSums:
    """Return the chart's sums for a made-up sound block, so that the first row cannot be read back from them."""
    counts = np.full((2, 1, reference.usual.shape[1]), float(BLOCK))
    noise = secret_noise(rows, reference.usual.shape)
    return ResidualSums(counts * noise * reference.chance_variance(counts) ** 0.5, counts)


def _charted_faults(sensors: Sensors, chart: Chart, X: Observations) -> list[Fault]:
    """Return the numbers that have failed at the end of the chart, as faults of all its last rows X."""
    rows, failed = as_rows(X), np.flatnonzero(chart.failed[-1] & ~sensors.of_levels)
    columns, faults = sensors.encoders.owners[failed].tolist(), []
    for node, column in zip(failed, columns, strict=True):
        shift, growth = chart.sums[-1, 0].means[:, node]
        if fault := describe(sensors, rows, column, slice(0, len(rows)), columns):
            status = fault.status if abs(shift) > growth else NOISY  # A few rows cannot tell noise from a shift.
            faults.append(replace(fault, status=status, rows=slice(0, len(X))))
    return faults


def _is_drift(model: Model, fault: Fault) -> bool:
    """Whether a sensor is off by so little that targets can calibrate it again."""
    spread = model.predictor.repair.scaling.spread[model.encoders.first_nodes[fault.column]]
    if fault.status == OTHER_UNITS:
        return 1 / MOST_GAIN < fault.size < MOST_GAIN
    return fault.status == SHIFTED and abs(fault.size) < MOST_DRIFT * spread


def failed_sensors(model: Model, X: Observations, *, labelled: bool) -> tuple[Model, list[Fault]]:
    """Return the model with X's rows on its chart, and the faults that it is not to learn from them."""
    faults = [each for each in model_health(model, X).faults if each.status not in (NEW_LEVELS, SHIFTED_LEVELS)]
    if model.predictor.repair.gaussian:
        sensors, reference, rows = sensors_of(model), model.reference, as_rows(X[-CHARTED_ROWS:])
        chart = charted(sensors, reference, reference.recent or _first_sums(reference, rows), rows)
        model = replace(model, reference=replace(reference, recent=chart.sums[-1]))
        faults += _charted_faults(sensors, chart, X) if len(rows) < FEWEST_ALONE else []
    faults = [each for each in faults if not (labelled and _is_drift(model, each))]
    statuses = {each.column: each.status for each in reversed(faults)}
    if named := [f"{listed([model.inputs.names[column]])} ({status})" for column, status in sorted(statuses.items())]:
        notice(f"Not learning these sensors' faults as normal: {', '.join(named[:10])}.")
    return model, faults


def mistyped_targets(model: Model, X: Observations, targets: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the model with its count of recent far targets, and the rows of a small update whose targets are typos.

    A few targets cannot be judged by each other. So one is far if the model misses it by `FAR` standard deviations of
    the target, and by `GAP` times its worst error so far. The `targets` are standardised.
    """
    answers = model.answer(X)
    errors, limit = np.abs(answers.outputs - targets), np.full(targets.shape, FAR)
    if intervals := model.intervals:
        size = intervals.size(answers.variance, answers.novelty, answers.lead_time)
        limit = np.maximum(limit, GAP * size * intervals.scores.max(0, initial=0))
    far = np.flatnonzero((errors > limit).any(1))
    count = model.training.recent_typos * math.exp(-len(X) / MEMORY) + len(far)
    return replace(model, training=replace(model.training, recent_typos=count)), far if count < MOST_TYPOS else far[:0]
