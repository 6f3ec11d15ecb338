"""Search a log of any length for the stretches in which a sensor has failed, and for a process that has moved."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from rvnn.model.arrays import chunks, spread_over
from rvnn.model.reference import Reference, ResidualSums
from rvnn.monitoring.health.blame import Verdict, blame, confirmed
from rvnn.monitoring.health.residuals import BLOCK, Sensors

FEWEST_BLOCKS = 2  # in a stretch
MOST_FAULTS = 20  # of one sensor. A sensor with more is described well enough by its worst.
CONFIRMING_CELLS, FEWEST_CONFIRMING = 50_000, 200  # of the sample of a fault's rows that is checked without it
LEVELS_OVERALL = 0.7  # A level's shift must show this much over all the rows, or they may only be grouped by it.
MOVED_FRACTION = 0.25  # The process has moved if it has over this fraction of the rows.


@dataclass(frozen=True)
class Stretches:
    starts: np.ndarray  # in blocks
    stops: np.ndarray

    @classmethod
    def covering(cls, n_blocks: int) -> "Stretches":
        """Return stretches of every length that is a power of two, which overlap by half. The whole comes first."""
        starts, lengths, length = [[0]], [[n_blocks]], FEWEST_BLOCKS
        while length < n_blocks:
            starts.append([*range(0, n_blocks - length, length // 2), n_blocks - length])
            lengths.append([length] * len(starts[-1]))
            length *= 2
        return cls(np.concatenate(starts), np.concatenate(starts) + np.concatenate(lengths))


def heaviest_run(gains: np.ndarray, anchor: int) -> slice:
    """Return the run of the gains with the largest sum, among those that hold the index `anchor`.

    >>> heaviest_run(np.array([1, -2, 1, 1, -0.5, 1, -1]), 3)
    slice(2, 6, None)
    """
    totals = np.r_[0, gains.cumsum()]
    return slice(int(totals[: anchor + 1].argmin()), len(gains) - int(totals[anchor + 1 :][::-1].argmax()))


class Search:
    """The search of one log's `Sensors.residuals`."""

    def __init__(self, sensors: Sensors, reference: Reference, residuals: np.ndarray) -> None:
        self.sensors, self.reference, self.residuals = sensors, reference, residuals
        n_rows, n_nodes = residuals.shape
        parts = [
            sensors.block_sums(residuals[each.start * BLOCK : each.stop * BLOCK], reference.usual)
            for each in chunks(-(-n_rows // BLOCK), BLOCK * n_nodes)
        ]
        self.running = ResidualSums.running(parts)
        self.stretches = Stretches.covering(len(self.running.totals) - 1)
        self.verdict = self._judge(self.stretches.starts, self.stretches.stops)

    def _judge(self, starts: np.ndarray, stops: np.ndarray) -> Verdict:
        n_alike = stops.max() / (stops - starts)
        parts = [
            blame(self.sensors, self.reference, self.running[stops[each]] - self.running[starts[each]], n_alike[each])
            for each in chunks(len(starts), self.residuals.shape[1])
        ]
        statistic = np.concatenate([each.statistic.astype(np.float32) for each in parts])
        return Verdict(statistic, np.concatenate([each.failed for each in parts]))

    def _extent(self, node: int, start: int, stop: int) -> slice:
        """Return the rows of the fault that shows between these blocks. Each end is a CUSUM change point (Page, 1954).

        A row counts for the fault if its residual is nearer to the fault's than to a sound sensor's. A number's rows
        count for 1 at most, so that a spike is no start.
        """
        shift, growth = (self.running[stop] - self.running[start]).means[:, node]
        residuals, usual = self.residuals[:, node].astype(float), self.reference.usual[:, node]
        fraction = (residuals - usual[0]) / shift if abs(shift) > growth else (np.abs(residuals) - usual[1]) / growth
        gains = np.nan_to_num((fraction if self.sensors.of_levels[node] else fraction.clip(-0.5, 1.5)) - 0.5)
        inside = gains[start * BLOCK : stop * BLOCK].cumsum()
        best_end = int((inside - np.minimum.accumulate(np.minimum(inside, 0))).argmax())
        return heaviest_run(gains, start * BLOCK + best_end)

    def _holds(self, node: int, rows: slice) -> bool:
        """Whether the node stands out over all these rows too, and not only where the search happened to look."""
        if rows.stop - rows.start < min(FEWEST_BLOCKS * BLOCK, len(self.residuals) * 0.75):
            return False
        sums = self.sensors.block_sums(self.residuals[rows], self.reference.usual).added()
        n_alike = len(self.residuals) / (rows.stop - rows.start)
        return bool(blame(self.sensors, self.reference, sums, n_alike).failed[0, node])

    def faults(self) -> Iterator[tuple[int, slice]]:
        """Yield each failed node with the rows of its fault. A node's faults come surest first, and do not overlap."""
        starts, stops = self.stretches.starts * BLOCK, self.stretches.stops * BLOCK
        plausible = ~self.sensors.of_levels | (self.verdict.statistic[0] > LEVELS_OVERALL)
        for node in np.flatnonzero(self.verdict.failed.any(0) & plausible).tolist():
            pending, taken = self.verdict.failed[:, node].copy(), np.zeros(len(self.residuals), bool)
            for _ in range(MOST_FAULTS):
                if not pending.any():
                    break
                surest = (self.verdict.statistic[:, node] * pending).argmax()
                rows = self._extent(node, self.stretches.starts[surest], self.stretches.stops[surest])
                pending &= (stops <= rows.start) | (starts >= rows.stop)
                if not taken[rows].any() and self._holds(node, rows):
                    taken[rows] = True
                    yield node, rows

    def confirms(self, node: int, rows: slice, cells: np.ndarray, failed: list[int]) -> bool:
        """Whether the node's fault is `confirmed` when the `failed` columns of the log's cells are left out."""
        most = max(FEWEST_CONFIRMING, CONFIRMING_CELLS // cells.shape[1])
        some = rows.start + spread_over(rows.stop - rows.start, most)
        rest = self.sensors.residuals(np.where(np.isin(np.arange(cells.shape[1]), failed), np.nan, cells[some]))
        sums = [self.sensors.block_sums(each, self.reference.usual).added() for each in (self.residuals[some], rest)]
        return bool(confirmed(self.sensors, self.reference, sums[0], sums[1])[0, node])

    def moved(self) -> np.ndarray:
        """Return each node's largest statistic in the long stretches in which it has moved, or 0: (n_nodes,)."""
        lengths = self.stretches.stops - self.stretches.starts
        long = lengths >= MOVED_FRACTION * lengths.max()
        return (self.verdict.statistic[long] * self.verdict.moved[long]).max(0)
