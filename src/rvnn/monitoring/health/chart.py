"""Follow the sensors as their rows arrive, with an exponentially weighted control chart (Roberts, 1959)."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.reference import Reference, ResidualSums
from rvnn.monitoring.health.blame import blame, confirmed
from rvnn.monitoring.health.residuals import BLOCK, Sensors

MEMORY = 40  # rows, after which one counts e times less. More would find smaller faults, but later.
N_LOOKS = 2.5  # A stream has no end, so its alarms are set as for so many stretches of that length.
LARGEST_CHARTED = 6.0  # Residuals are clipped here, so that a sensor that recovers is soon trusted again.


@dataclass(frozen=True)
class Chart:
    """The chart at the end of each `BLOCK` of some rows. The marks are (n_blocks, n_nodes)."""

    sums: ResidualSums  # fading: (n_blocks, 2, ...), for all the sensors and for the rest once the blamed are left out
    statistic: np.ndarray  # as in a `Verdict`
    blamed: np.ndarray
    confirmed: np.ndarray

    @property
    def failed(self) -> np.ndarray:
        return self.blamed & self.confirmed


def _faded(sensors: Sensors, reference: Reference, before: ResidualSums, residuals: np.ndarray) -> ResidualSums:
    """Return the fading sums after each block of the residuals, from those `before` them."""
    blocks = sensors.block_sums(residuals.clip(-LARGEST_CHARTED, LARGEST_CHARTED), reference.usual)
    lengths = np.minimum(BLOCK, len(residuals) - np.arange(0, len(residuals), BLOCK))
    totals, counts = before.totals, before.counts
    for index, retained in enumerate(np.exp(-lengths / MEMORY)):
        totals = blocks.totals[index] = retained * totals + blocks.totals[index]
        counts = blocks.counts[index] = retained * counts + blocks.counts[index]
    return blocks


def charted(sensors: Sensors, reference: Reference, before: ResidualSums, rows: np.ndarray) -> Chart:
    """Chart some rows of cells, going on from the two sums `before` them."""
    residuals = sensors.residuals(rows)
    sums = _faded(sensors, reference, before[0], residuals)
    verdict = blame(sensors, reference, sums, N_LOOKS)
    hidden = np.zeros((len(verdict.failed), rows.shape[1]), bool)
    blocks, nodes = np.nonzero(verdict.failed)
    hidden[blocks, sensors.encoders.owners[nodes]] = True
    by_row = hidden.repeat(BLOCK, 0)[: len(rows)]
    residuals[by_row.any(1)] = sensors.residuals(np.where(by_row, np.nan, rows)[by_row.any(1)])
    rest = _faded(sensors, reference, before[1], residuals)
    others = ResidualSums(rest.totals, rest.counts * ~hidden[:, None, sensors.encoders.owners])
    both = ResidualSums(np.stack([sums.totals, rest.totals], 1), np.stack([sums.counts, rest.counts], 1))
    return Chart(both, verdict.statistic, verdict.failed, confirmed(sensors, reference, sums, others))
