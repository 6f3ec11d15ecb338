"""What is missing from a data set, and what a model distrusts in it."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.fitted import Model

N_WORST = 15


@dataclass(frozen=True)
class Damage:
    """The arrays have X's shape, without the columns that are left out."""

    names: list[str]
    X: np.ndarray
    missing: np.ndarray
    repaired: np.ndarray
    flagged: np.ndarray
    outlyingness: np.ndarray
    looked: bool  # whether the model looks for outliers at all

    @classmethod
    def of(cls, X: Observations, model: Model) -> "Damage":
        found, used = model.column_repair.inspect(X), model.inputs.used
        arrays = X.values, np.isnan(X.substituted), found.filled, found.flagged, found.outlyingness
        values, missing, repaired, flagged, outlyingness = (each[:, used] for each in arrays)
        names = np.array(model.inputs.names, object)[used].tolist()
        return cls(names, values, missing, repaired, flagged, outlyingness, bool(model.predictor.repair.gaussian))

    def by_feature(self) -> tuple[np.ndarray, np.ndarray]:
        """The missing and the flagged fraction of each feature."""
        axes = (0, *range(2, self.X.ndim))
        return self.missing.mean(axes), self.flagged.mean(axes)

    def worst(self) -> list[tuple[int, ...]]:
        """The indices of the flagged cells that are furthest out."""
        indices = np.argwhere(self.flagged)
        return [tuple(index) for index in indices[np.argsort(-self.outlyingness[self.flagged])[:N_WORST]].tolist()]

    def example_traces(self, count: int = 3) -> list[tuple[int, int]]:
        """Cases and channels with a repair worth seeing: the worst spike first, then the longest partial gaps."""
        changed = (self.flagged | self.missing).mean(2)
        longest = np.argsort(-np.where(changed < 0.6, changed, changed * 1e-6), axis=None)[:count]
        indices = [index[:2] for index in self.worst()[:1]] + [divmod(int(each), changed.shape[1]) for each in longest]
        return [(case, channel) for case, channel in dict.fromkeys(indices) if changed[case, channel]][:count]
