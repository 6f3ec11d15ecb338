"""Name the kind and the size of a fault."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import spread_over
from rvnn.monitoring.health.residuals import Sensors

LOST, STUCK, SHIFTED, NOISY, OTHER_UNITS = "lost", "stuck", "shifted", "noisy", "other units"
NEW_LEVELS, SHIFTED_LEVELS = "new levels", "shifted levels"
DESCRIBED_ROWS = 300  # So many rows of a fault tell its size.
LEAST_FAULT = 0.15  # of a column's standard deviation; a smaller disagreement fails no sensor, however sure it is
LEAST_FACTOR, FOLLOWS = 1.5, 0.9  # Other units change the spread by this factor, but keep this correlation.


@dataclass(frozen=True)
class Fault:
    column: int
    status: str
    size: float  # as `health` documents it for each status
    rows: slice
    level: int | None = None  # with shifted levels, the index of the one that has grown the most
    effect: float = np.nan  # on the answers, in the target's units or in probability

    @property
    def n_rows(self) -> int:
        return self.rows.stop - self.rows.start


def without_faults(X: Observations, faults: list[Fault]) -> Observations:
    """Return X with each failed sensor missing from the rows in which it had failed."""
    marks = np.zeros(X.shape[:2], bool)
    for fault in faults:
        marks[fault.rows, fault.column] |= fault.status != LOST
    return X.without_sensors(marks)


def _deviation(values: np.ndarray) -> float:
    return float(np.ptp(np.quantile(values, [0.16, 0.84]))) / 2 + 1e-300


def _factor(measured: np.ndarray, expected: np.ndarray, deviation: float) -> float | None:
    """Return the factor between the units of a sensor and of what the others predict for it, if they differ."""
    spreads = _deviation(measured) / np.hypot(_deviation(expected), deviation)
    levels = np.median(measured) / (np.median(expected) or np.nan)
    follows = np.ptp(measured) * np.ptp(expected) > 0 and np.corrcoef(measured, expected)[0, 1] > FOLLOWS
    agree = 0.5 < levels / spreads < 2 and abs(np.median(expected)) > deviation  # A level near 0 has no ratio.
    factor = float(levels if agree else spreads)
    large = not any(1 / LEAST_FACTOR < each < LEAST_FACTOR for each in (spreads, factor))
    return factor if large and (follows or (agree and not 0.5 < levels < 2)) else None


def _of_number(sensors: Sensors, cells: np.ndarray, column: int, rows: slice, others: list[int]) -> Fault | None:
    scaling, node = sensors.repair.scaling, sensors.encoders.first_nodes[column]
    measured = (
        scaling.inverse(sensors.z_scores(cells))[:, node] if column in sensors.encoders.angles else cells[:, column]
    )
    hidden = np.isin(np.arange(cells.shape[1]), [column, *others])
    given = sensors.repair.conditional(sensors.z_scores(np.where(hidden, np.nan, cells)))
    measured, expected = measured.clip(-1e100, 1e100), scaling.inverse(given.mean)[:, node]
    residual, spread = measured - expected, scaling.spread[node]
    if np.quantile(np.abs(residual), 0.75) < LEAST_FAULT * spread:
        return None
    if factor := len(cells) > 2 and _factor(measured, expected, np.median(given.variance[:, node] ** 0.5) * spread):
        return Fault(column, OTHER_UNITS, factor, rows)
    shift, noise = float(np.median(residual)), _deviation(residual)
    return Fault(column, SHIFTED, shift, rows) if abs(shift) > noise / 2 else Fault(column, NOISY, noise, rows)


def _of_category(sensors: Sensors, cells: np.ndarray, column: int, rows: slice) -> Fault:
    """Find the level whose cells add the most to the mean residual of the category's nodes."""
    residuals = np.nan_to_num(sensors.residuals(cells)[:, sensors.encoders.span(column)])
    levels = cells[:, column].astype(int)
    level = int(np.bincount(levels, residuals @ residuals.mean(0)).argmax())
    return Fault(column, SHIFTED_LEVELS, float(np.mean(levels == level)), rows, level)


@np.errstate(all="ignore")
def describe(sensors: Sensors, cells: np.ndarray, column: int, rows: slice, others: list[int]) -> Fault | None:
    """Describe a column's disagreement in these rows of the cells, or return None if it is too small to matter.

    The `others` are the columns that have failed there too, and so have no say.
    """
    observed = rows.start + np.flatnonzero(~np.isnan(cells[rows, column]))
    if not len(observed):
        return None
    sample = np.asarray(cells[observed[spread_over(len(observed), DESCRIBED_ROWS)]], float)
    if column in sensors.encoders.categories:
        return _of_category(sensors, sample, column, rows)
    if np.isinf(sample[:, column]).mean() > 0.5:
        return Fault(column, LOST, float(np.isinf(sample[:, column]).mean()), rows)
    return _of_number(sensors, sample[np.isfinite(sample[:, column])], column, rows, others)
