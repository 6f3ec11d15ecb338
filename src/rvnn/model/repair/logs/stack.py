"""Weigh what a hole's row predicts for it against what time does."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.arrays import softmax
from rvnn.model.linalg.gaussian import Conditional
from rvnn.model.repair.logs.neighbours import LEAST_VARIANCE

SHORT_GAP, SENSOR_OUTAGE, LOGGER_OUTAGE = KINDS = range(3)
SHORT_GAP_STEPS = 3  # A short gap has at most so many.
FEW_OBSERVED = 0.25  # The logger is out in a step that has at most this fraction of its cells.


def kinds_of_holes(gap: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return each hole's kind, from the steps in its gap and from the `observed` fraction of its row."""
    return np.select([observed <= FEW_OBSERVED, gap > SHORT_GAP_STEPS], [LOGGER_OUTAGE, SENSOR_OUTAGE], SHORT_GAP)


@dataclass(frozen=True)
class Holes:
    """Some holes, as the imputers predict them: the row, the autoregression and the interpolation."""

    columns: np.ndarray  # (n_holes,)
    kinds: np.ndarray
    means: np.ndarray  # (n_holes, n_imputers), in z-scores
    variances: np.ndarray  # infinite where an imputer has nothing to go by

    @classmethod
    def of(cls, columns: np.ndarray, kinds: np.ndarray, predictions: list[Conditional]) -> "Holes":
        means, variances = (
            np.column_stack([vars(each)[name] for each in predictions]) for name in ("mean", "variance")
        )
        return cls(columns, kinds, means, variances.clip(min=LEAST_VARIANCE))


@dataclass(frozen=True)
class Stack:
    """Each imputer has a weight in proportion to exp(preference) / variance.

    So the weights follow a hole's own circumstances, such as its depth in an outage.
    """

    preferences: np.ndarray  # (n_kinds, n_columns, n_imputers)
    calibration: np.ndarray  # (n_kinds, n_columns): the real error over the one that the imputers expect
    useful: np.ndarray  # (n_columns,): whether time takes part at all

    def weights(self, holes: Holes) -> np.ndarray:
        return softmax(self.preferences[holes.kinds, holes.columns] - np.log(holes.variances))

    def helps(self, holes: Holes) -> np.ndarray:
        """Mark the holes in which time takes part. It does not where a series has none of the column's values."""
        return self.useful[holes.columns] & np.isfinite(holes.variances).all(1)

    def combined(self, holes: Holes) -> Conditional:
        """Return each hole's mean and variance, (n_holes,). Where time is of no use, they are the row's own."""
        weights, at = self.weights(holes), (holes.kinds, holes.columns)
        mean = (weights * holes.means).sum(1)
        variance = (weights * np.where(weights > 0, holes.variances, 0)).sum(1) * self.calibration[at] ** 2
        useful = self.helps(holes)
        return Conditional(np.where(useful, mean, holes.means[:, 0]), np.where(useful, variance, holes.variances[:, 0]))
