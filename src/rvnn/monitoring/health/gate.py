"""Decide, as the rows arrive, which failed sensors the answers do without."""

from collections.abc import Sequence

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import chunks
from rvnn.model.reference import Reference, ResidualSums
from rvnn.monitoring.health.blame import disagreement, most_failed
from rvnn.monitoring.health.chart import charted
from rvnn.monitoring.health.residuals import BLOCK, Sensors, as_rows, rows_a_case
from rvnn.monitoring.health.runs import one_way, stuck_lengths

REPLACEABLE = 0.5  # The others can stand in for a sensor if they predict it with this R².
WORSE_THAN_NONE = 1.0  # Off by so many standard deviations of its residuals, a sensor says less than its imputation.
RELEASE = 0.5  # A sensor is trusted again when it has come down to this fraction of what condemned it.
NOMINAL_ROWS = 10_000  # A stream has no length, so a run of one value must be beyond chance among so many rows.


def _latched(on: np.ndarray, off: np.ndarray, before: np.ndarray) -> np.ndarray:
    """Return the state after each row of the marks: that of the last mark so far, or else the one `before`.

    >>> _latched(np.array([[0, 1, 0, 0]], bool).T, np.array([[0, 0, 0, 1]], bool).T, np.array([False])).T
    array([[False,  True,  True, False]])
    """
    last = np.maximum.accumulate(np.where(on | off, np.arange(len(on))[:, None], -1))
    return np.where(last < 0, before, np.take_along_axis(on, last.clip(min=0), 0))


def _is_replaceable(sensors: Sensors, node: int) -> bool:
    return bool(sensors.judged[node] and sensors.predictability[node] > REPLACEABLE)


class Gate:
    """Decides which sensors a stream's answers do without. The result is the same however the rows are batched.

    A row's verdict rests on the whole blocks before it, and on its own value if that prolongs a stuck run. Only
    numbers that the others can stand in for are left out, and none of the columns to `keep`. Nothing is while many
    columns stand still, as in a plant at rest or a table of scenarios.
    """

    def __init__(self, sensors: Sensors, reference: Reference, keep: Sequence[int] = ()) -> None:
        self.sensors, self.reference, encoders = sensors, reference, sensors.encoders
        columns = np.setdiff1d(encoders.numbers if sensors.repair.gaussian else [], keep).astype(int)
        self.columns = [each for each in columns.tolist() if _is_replaceable(sensors, encoders.first_nodes[each])]
        self.nodes, n_nodes = encoders.first_nodes[self.columns], len(encoders.owners)
        self.sums = ResidualSums(np.zeros((2, 2, n_nodes)), np.zeros((2, 1, n_nodes)))
        self.pending = np.empty((0, encoders.n_columns))  # the rows of a block that is not yet whole
        self.suspected, self.condemned = np.zeros((2, len(self.columns)), bool)
        self.n_steps = np.zeros((2, encoders.n_columns), int)  # up and down
        self.last_value, self.run_length = np.full(encoders.n_columns, np.nan), np.zeros(encoders.n_columns, int)
        numbers = encoders.numbers[sensors.judged[encoders.first_nodes[encoders.numbers]]]
        self.stuck_length = np.full(encoders.n_columns, np.inf)
        self.stuck_length[numbers] = stuck_lengths(reference, NOMINAL_ROWS)[encoders.first_nodes[numbers]]

    def _condemned_after(self, rows: np.ndarray) -> np.ndarray:
        """Chart some whole blocks. A sensor is condemned when it has failed at the end of two in a row."""
        chart = charted(self.sensors, self.reference, self.sums, rows)
        size = disagreement(chart.sums[:, 0].means)
        suspected = np.vstack([self.suspected, (chart.failed & (size > WORSE_THAN_NONE))[:, self.nodes]])
        cleared = (chart.statistic < RELEASE) | (size < RELEASE * WORSE_THAN_NONE) | (chart.blamed & ~chart.confirmed)
        states = _latched(suspected[1:] & suspected[:-1], cleared[:, self.nodes], self.condemned)
        self.sums, self.suspected, self.condemned = chart.sums[-1], suspected[-1], states[-1]
        return states

    def _disagreeing(self, rows: np.ndarray) -> np.ndarray:
        n_pending, rows = len(self.pending), np.concatenate([self.pending, rows])
        n_blocks, states = len(rows) // BLOCK, [self.condemned[None]]
        for part in chunks(n_blocks, BLOCK * rows.shape[1]):
            states.append(self._condemned_after(rows[part.start * BLOCK : min(part.stop, n_blocks) * BLOCK]))
        self.pending = rows[n_blocks * BLOCK :].copy()
        return np.concatenate(states)[np.arange(n_pending, len(rows)) // BLOCK]

    def _stuck(self, values: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Mark the values, (n_rows, n_columns), that come late in a long run. A hole ends a run."""
        indices = np.arange(len(values))[:, None]
        changed = values != previous
        lengths = indices + 1 - np.maximum.accumulate(np.where(changed, indices, -self.run_length))
        self.run_length = lengths[-1]
        return lengths >= self.stuck_length

    def _sorted_so_far(self, values: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Mark the values up to which a column has gone `one_way`."""
        counts = self.n_steps + np.stack([values > previous, values < previous], 1).cumsum(0)
        self.n_steps = counts[-1]
        return one_way(counts[:, 0], counts[:, 1])

    def left_out(self, X: Observations) -> np.ndarray:
        """Take the stream's next rows or cases, and mark the columns that each does without: (n_rows, n_columns)."""
        marks = np.zeros(X.shape[:2], bool)
        if len(self.columns) and len(X):
            rows = as_rows(X)
            previous = np.vstack([self.last_value, rows[:-1]])
            self.last_value = rows[-1]
            excused, stuck = self._sorted_so_far(rows, previous), self._stuck(rows, previous)
            excused |= stuck.sum(1, keepdims=True) > most_failed(self.sensors)
            found = (self._disagreeing(rows) | stuck[:, self.columns]) & ~excused[:, self.columns]
            marks[:, self.columns] = found.reshape(len(X), rows_a_case(X), -1).all(1)
        return marks
