"""The models that are compared, and how each one's settings are chosen."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.estimators.robust_pca import RobustPCA
from rvnn.model.arrays import finite_or_nan, spread_over

LEARNING_RATES = 3e-3, 1e-2  # A plain VNN takes the better, as the RVNN searches its weights. More earned nothing.
BATCH_SIZE = 64  # of the published networks
PURSUIT_ROWS, PURSUIT_TOLERANCE = 3000, 1e-4


class Pursuit:
    """Robust PCA of standardised rows, or of the instants of recordings. Calling it gives the low-rank part."""

    def __init__(self, X: np.ndarray) -> None:
        rows = self._rows(X)
        self.steps = make_pipeline(StandardScaler(), RobustPCA(tol=PURSUIT_TOLERANCE))
        self.steps.fit(rows[spread_over(len(rows), PURSUIT_ROWS)])

    @staticmethod
    def _rows(X: np.ndarray) -> np.ndarray:
        return finite_or_nan(np.moveaxis(X, 1, -1).reshape(-1, X.shape[1]))

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.steps.transform(self._rows(X)).reshape(np.moveaxis(X, 1, -1).shape), -1, 1)


@dataclass(frozen=True)
class Baseline:
    description: str
    published: bool = True
    parameters: dict[str, Any] = field(default_factory=dict)
    sees_damage: bool = True
    after_pursuit: bool = False

    def candidates(self, *, classify: bool, **common: Any) -> list[Estimator]:
        """Return the unfitted estimators to choose from. The data's codes for missing are NaN already."""
        kind, common = RVNNClassifier if classify else RVNNRegressor, common | self.parameters | {"na_values": ()}
        if not self.published:
            return [kind(**common)]
        model = kind.published(batch_size=BATCH_SIZE, **common)
        if model.correction:
            return [model]
        return [kind.published(batch_size=BATCH_SIZE, learning_rate=rate, **common) for rate in LEARNING_RATES]

    def best(self, fitted: list[Estimator]) -> Estimator:
        """Return the one with the least held-out loss, with its automatic weights fixed as it chose them."""
        if not self.published:
            return fitted[0]
        best = min(fitted, key=lambda model: min(model.history_["held_out_loss"]))
        return best.set_params(gamma_sparse=best.gamma_sparse_, gamma_low_rank=best.gamma_low_rank_)


PLAIN = {"correction": False}
BASELINES = {
    "VNN-C": Baseline("the plain VNN, on the data before the damage", parameters=PLAIN, sees_damage=False),
    "VNN-P": Baseline("the plain VNN", parameters=PLAIN),
    "RPCA+VNN": Baseline("robust PCA, and then the plain VNN", parameters=PLAIN, after_pursuit=True),
    "RVNN": Baseline("the published RVNN"),
    "our default": Baseline("repair, and then several readouts", published=False),
}
