"""Decide from sums of residuals whether a few sensors have failed, or the process has moved.

A failed sensor also disturbs the residuals of those that it helps to predict, in a pattern that the covariance gives.
So that pattern is taken out, as in reconstruction-based fault diagnosis (Dunia and Qin, 1998). A sensor has failed if
it then stands far out from the rest, by a test like Rosner's (1983) for several outliers.
"""

from dataclasses import dataclass

import numpy as np

from rvnn.model.reference import Reference, ResidualSums
from rvnn.monitoring.health.residuals import BLOCK, Sensors

LEAST_ALARM, MARGIN, TAIL_POWER = 3.5, 1.6, 0.4  # as in `alarm_level`
MOST_ALIKE = 20  # stretches. The limit is then over 11 standard errors, and need grow no more.
STANDS_OUT = 3.0  # A failed sensor's statistic is this many times the root mean square of the sound ones'.
DWARFS = 5.0  # While the others still disagree, only a sensor that is so many times further off has failed.
FEW_FRACTION, MOST_BLAMED = 1 / 3, 12  # No more of the sensors than these fail at once.
LEAST_PREDICTABILITY = 0.1  # Below this R², nothing tells a sensor's fault from a true change in what it measures...
IMPLAUSIBLE = 10.0  # ...unless it is off by so many standard deviations.
LEAST_DISAGREEMENT = 0.5  # in standard deviations of the residuals. Less fails no sensor, however sure it is.


@dataclass(frozen=True)
class Verdict:
    """Both are (n_stretches, n_nodes)."""

    statistic: np.ndarray  # over the `alarm_level`, apart from what the nodes that are further off explain
    failed: np.ndarray

    @property
    def moved(self) -> np.ndarray:
        """Which nodes disagree beyond their usual variation, but have not failed."""
        return (self.statistic > 1) & ~self.failed


def alarm_level(n_sensors: int, n_alike: np.ndarray) -> np.ndarray:
    """Return the limit, in standard errors, for so many sensors in each of `n_alike` stretches of one length.

    The largest of n Gaussians is about √(2 log n), and the limit for the sensors is a multiple of that. Short episodes
    in real logs have heavy tails, so it grows as a power of the number of stretches.
    """
    for_sensors = max(LEAST_ALARM, MARGIN * np.sqrt(2 * np.log(max(n_sensors, 1))))
    return for_sensors * n_alike.clip(max=MOST_ALIKE) ** TAIL_POWER


def most_failed(sensors: Sensors) -> int:
    """Return how many sensors may have failed at once."""
    return int(np.clip(FEW_FRACTION * sensors.judged.sum(), 1, MOST_BLAMED))


def disagreement(means: np.ndarray) -> np.ndarray:
    """Return the larger of the residuals' shift and of the growth in their size, from (..., 2, n_nodes)."""
    return np.maximum(np.abs(means[..., 0, :]), means[..., 1, :])


def _without_disturbances(sensors: Sensors, means: np.ndarray, n_rounds: int) -> np.ndarray:
    """Take out of the means, (n_stretches, 2, n_nodes), what the worst few nodes add to the others'.

    The repair sets a node aside once it is far enough off. So its disturbance lies anywhere between none and its whole
    signature, and no mean is taken past zero.
    """
    means, stretches = means.copy(), np.arange(len(means))
    pending = np.ones(means[:, 0].shape, bool)
    for _ in range(n_rounds):
        worst = (disagreement(means) * pending).argmax(1)
        pending[stretches, worst] = False
        signatures = np.array([sensors.signature(node) for node in worst.tolist()]) * pending
        shift, growth = (signatures * means[stretches, index, worst][:, None] for index in (0, 1))
        means[:, 0] -= means[:, 0].clip(np.minimum(shift, 0), np.maximum(shift, 0))
        means[:, 1] -= means[:, 1].clip(0, np.abs(growth))
    return means


def _standing_out(statistic: np.ndarray, n_observed: np.ndarray, most: int) -> np.ndarray:
    """Mark the k largest statistics of each stretch, for the largest k up to `most` at which all stand out."""
    ordered = -np.sort(-statistic, 1)
    rest = (statistic**2).sum(1, keepdims=True) - (ordered[:, :most] ** 2).cumsum(1)
    spread = np.sqrt(rest.clip(min=0) / (n_observed[:, None] - np.arange(1, most + 1)).clip(min=1))
    passes = ordered[:, :most] > np.maximum(1, STANDS_OUT * spread)
    return statistic >= np.where(passes, ordered[:, :most], np.inf).min(1, keepdims=True)


def _statistic(
    sensors: Sensors, reference: Reference, sums: ResidualSums, n_alike: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each node's disagreement over its limit, (n_stretches, n_nodes), and the limits of the sums' means."""
    limits = reference.standard_error(sums.counts) * alarm_level(sensors.judged.sum(), np.reshape(n_alike, (-1, 1, 1)))
    return disagreement(reference.excess(sums) / limits) * (sums.counts[:, 0] >= BLOCK), limits


def blame(sensors: Sensors, reference: Reference, sums: ResidualSums, n_alike: np.ndarray | float) -> Verdict:
    """Judge some stretches of rows by their sums, which are (n_stretches, 2, n_nodes).

    Each is one of `n_alike` of its length that are searched. So a short one must be further off than a long one.
    """
    observed = sums.counts[:, 0] >= BLOCK
    statistic, limits = _statistic(sensors, reference, sums, n_alike)
    means, failed = reference.excess(sums) * observed[:, None], np.zeros(observed.shape, bool)
    if (alarmed := (statistic > 1).any(1)).any():
        most = most_failed(sensors)
        own = _without_disturbances(sensors, means[alarmed], most)
        statistic[alarmed] = disagreement(own / limits[alarmed])
        checkable = sensors.of_levels | (sensors.predictability > LEAST_PREDICTABILITY)
        matters = disagreement(own) > np.where(checkable, LEAST_DISAGREEMENT, IMPLAUSIBLE)
        failed[alarmed] = _standing_out(statistic[alarmed], observed[alarmed].sum(1), most) & matters
    return Verdict(statistic, failed)


def confirmed(sensors: Sensors, reference: Reference, sums: ResidualSums, rest: ResidualSums) -> np.ndarray:
    """Mark the nodes that `blame` may keep, by the same rows' sums once all that it named are left out: the `rest`.

    The rest must agree again, or else the process has moved. A node has then failed only if it dwarfs what they still
    disagree by, and every node that does not.
    """
    own, others = (_statistic(sensors, reference, each, 1)[0] for each in (sums, rest))
    worst = others.max(1, keepdims=True)
    background = np.maximum(worst, (own * (own <= DWARFS * worst)).max(1, keepdims=True))
    return (worst <= 1) | (own > DWARFS * background)
