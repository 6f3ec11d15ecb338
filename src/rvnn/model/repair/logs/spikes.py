"""Give the model of damage a cell's neighbours in time as evidence.

Two series can predict a cell: its column's own values, and their residuals from what their rows predict. In either, the
two middle ones of the four nearest neighbours bracket every value of a ramp or of a step that lasts three rows, and one
spike among them does not move that bracket. A cell is judged by how far it lies outside the nearer bracket.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import median_filter

from rvnn.data.time.timeline import Grid
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair import Repaired, Suspicion
from rvnn.model.repair.damage import DamageModel, posterior
from rvnn.model.repair.damage.residuals import ResidualModel
from rvnn.model.repair.logs.neighbours import at_offset, distances
from rvnn.model.repair.marginals import LARGEST_Z
from rvnn.model.repair.table import TableRepair
from rvnn.model.repair.time import are_pulses

LOCAL_ROWS = 11  # The median residual of so many rows shows whether a stretch is livelier than usual.
MEDIAN_TO_DEVIATION = 1.48  # of a Gaussian


@dataclass(frozen=True)
class Bracket:
    """The lower and the upper median of each cell's four nearest neighbours, (n_rows, n_columns); NaN with none."""

    low: np.ndarray
    high: np.ndarray

    @classmethod
    def of(cls, x: np.ndarray, back: np.ndarray, ahead: np.ndarray, grid: Grid) -> "Bracket":
        """x is the series of the grid's steps, and `back` and `ahead` are its `distances`."""
        earlier, later = at_offset(x, -back), at_offset(x, ahead)
        around = np.sort([at_offset(earlier, -back), earlier, later, at_offset(later, ahead)], axis=0)[:, grid.steps]
        count = (~np.isnan(around)).sum(0, keepdims=True)
        return cls(*(np.take_along_axis(around, index, 0)[0] for index in ((count - 1) // 2, count // 2)))

    @property
    def centre(self) -> np.ndarray:
        return (self.low + self.high) / 2


def _distance(back: np.ndarray, ahead: np.ndarray) -> np.ndarray:
    """Return the mean number of steps to the nearest neighbours, or the root of that from them to the next if more."""
    further = np.nan_to_num([at_offset(back, -back), at_offset(ahead, ahead)], nan=1, posinf=1)
    return np.maximum((back + ahead) / 2, np.sqrt(further.mean(0)))


@dataclass(frozen=True)
class Neighbourhood:
    """What time predicts for each cell, on a repair's last scale. The arrays are (n_rows, n_nodes)."""

    values: np.ndarray
    by_row: Conditional
    own: Bracket  # of the column's values
    following: Bracket  # the row's prediction, plus the bracket of the column's residuals from it
    distance: np.ndarray  # to those neighbours: 1 with no gap near, and infinite if one side has none

    @classmethod
    def of(cls, repair: TableRepair, rows: Repaired, grid: Grid) -> "Neighbourhood":
        values, screening = repair.scales[-1].transform(rows.measured), repair.screening(rows)
        finite = np.where(np.abs(values) < LARGEST_Z, values, np.nan)
        series = grid.gather(finite)
        back, ahead = distances(~np.isnan(series), grid.series)
        residuals = Bracket.of(grid.gather(finite - screening.mean), back, ahead, grid)
        return cls(
            values,
            Conditional(screening.mean, (screening.deviation / screening.inflation) ** 2),
            Bracket.of(series, back, ahead, grid),
            Bracket(screening.mean + residuals.low, screening.mean + residuals.high),
            _distance(back, ahead)[grid.steps],
        )


@dataclass(frozen=True)
class Predictors:
    """How time predicts each node. The arrays are (n_nodes,)."""

    smooth: np.ndarray  # Its own values predict it, so a value that they bracket is no spike.
    by_own: np.ndarray  # They predict it better than its residuals do.
    decisive: np.ndarray  # Time predicts it better than its row alone, so time may also convict a cell.
    deviation: np.ndarray  # of the better prediction's errors

    def decides(self, around: Neighbourhood) -> np.ndarray:
        """Mark the cells that time may convict. At the end of a series, a spike could be the start of a step."""
        return self.decisive & np.isfinite(around.distance)

    def expected(self, around: Neighbourhood) -> Conditional:
        """Return each cell's better prediction in time where that `decides`, and its row's elsewhere."""
        centre = np.where(self.by_own, around.own.centre, around.following.centre)
        sizes = np.nan_to_num(np.abs(around.values - centre) / self.deviation)
        liveliness = np.column_stack([median_filter(each, LOCAL_ROWS, mode="reflect") for each in sizes.T])
        variance = self.deviation**2 * np.maximum(around.distance, MEDIAN_TO_DEVIATION * liveliness) ** 2
        decides = self.decides(around)
        return Conditional(
            np.where(decides, centre, around.by_row.mean), np.where(decides, variance, around.by_row.variance)
        )

    def nearest(self, around: Neighbourhood) -> np.ndarray:
        """Return the nearest value to each cell's own that its brackets hold."""
        own, following = (around.values.clip(each.low, each.high) for each in (around.own, around.following))
        nearest = np.where(self.smooth & (abs(around.values - own) < abs(around.values - following)), own, following)
        return np.where(np.isnan(nearest), around.by_row.mean, nearest)


@dataclass(frozen=True)
class SpikeTest:
    predictors: Predictors
    residual_model: ResidualModel  # of the `expected` predictions
    damage: DamageModel  # the rows' own, at the rates that time shows
    pulses: np.ndarray  # (2, n_nodes): the range of heights that come back at a steady rate, and are signal

    def reviewed(self, repair: TableRepair, rows: Repaired, grid: Grid) -> Repaired:
        """Return the rows with their flags revised. Where time does not decide, it can only acquit a cell."""
        around, in_time = Neighbourhood.of(repair, rows, grid), replace(repair, residual_model=self.residual_model)
        expected, decides = self.predictors.expected(around), self.predictors.decides(around)
        screening = in_time.search.calibrated(around.values, rows.flagged, expected)
        nearest = replace(screening, mean=self.predictors.nearest(around))
        densities = self.damage.densities(in_time, repair.screened(rows.measured, nearest))
        probability = posterior(densities, self.damage.rate, self.damage.row_damage)
        probability[~decides] = np.minimum(probability, rows.probability)[~decides]
        probability[are_pulses((around.values - around.own.centre).T, self.pulses).T] = 0
        probability[np.abs(rows.measured) >= LARGEST_Z] = 1
        residual = np.where(decides, (around.values - expected.mean) / screening.deviation, rows.residual)
        suspicion = Suspicion(probability, repair.scales[-1].inverse(expected.mean))
        return replace(rows, flagged=probability > 0.5, residual=residual, suspicion=suspicion)
