"""The models that are compared, and how each one's settings are chosen."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.estimators.robust_pca import RobustPCA
from rvnn.fitting.splits import N_FOLDS
from rvnn.model.arrays import finite_or_nan, spread_over
from rvnn.model.repair.recordings import instants

# With `published()`'s own schedule, a plain VNN was still learning when it stopped: on the synthetic task this longer
# and faster one halved its error, and twice as many steps again earned nothing.
LONG_STEPS, LONG_LEARNING_RATE = 2000, 1e-2
BATCH_SIZE = 64  # of the published networks
PURSUIT_ROWS, PURSUIT_TOLERANCE = 3000, 1e-4


def long_schedule(n_rows: int, batch_size: int, max_epochs: int | None = None) -> dict[str, Any]:
    """Return the parameters for `LONG_STEPS` on a fit of so many rows, unless `max_epochs` is given."""
    epochs = math.ceil(LONG_STEPS / math.ceil(n_rows * (1 - 1 / N_FOLDS) / batch_size))
    return {"learning_rate": LONG_LEARNING_RATE, "max_epochs": max_epochs or epochs}


class Pursuit:
    """Robust PCA of standardised rows, or of the instants of recordings. Calling it gives the low-rank part."""

    def __init__(self, X: np.ndarray) -> None:
        rows = finite_or_nan(instants(X))
        self.steps = make_pipeline(StandardScaler(), RobustPCA(tol=PURSUIT_TOLERANCE))
        self.steps.fit(rows[spread_over(len(rows), PURSUIT_ROWS)])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        low_rank = self.steps.transform(finite_or_nan(instants(X)))
        return low_rank.reshape(X.swapaxes(1, -1).shape).swapaxes(1, -1)


@dataclass(frozen=True)
class Baseline:
    description: str
    published: bool = True
    parameters: dict[str, Any] = field(default_factory=dict)
    sees_damage: bool = True
    after_pursuit: bool = False

    def estimator(self, *, classify: bool, **common: Any) -> Estimator:
        """Return the model, unfitted. The data's codes for missing are NaN already."""
        kind, common = RVNNClassifier if classify else RVNNRegressor, common | self.parameters | {"na_values": ()}
        return kind.published(batch_size=BATCH_SIZE, **common) if self.published else kind(**common)

    def tuned(self, fitted: Estimator, fit: Callable[[Estimator], Estimator], n_rows: int) -> Estimator:
        """Fix a published model's γ as it chose them, and `fit` it on the long schedule too.

        Returns the one with the lower held-out loss. `n_rows` is how many both are given.
        """
        if not self.published:
            return fitted
        fitted.set_params(gamma_sparse=fitted.gamma_sparse_, gamma_low_rank=fitted.gamma_low_rank_)
        schedule = long_schedule(n_rows, BATCH_SIZE, fitted.max_epochs)
        long = fit(clone(fitted).set_params(**schedule))
        return min(fitted, long, key=lambda model: min(model.history_["held_out_loss"]))


PLAIN = {"correction": False}
BASELINES = {
    "VNN-C": Baseline("the plain VNN, on the data before the damage", parameters=PLAIN, sees_damage=False),
    "VNN-P": Baseline("the plain VNN", parameters=PLAIN),
    "RPCA+VNN": Baseline("robust PCA, and then the plain VNN", parameters=PLAIN, after_pursuit=True),
    "RVNN": Baseline("the published RVNN"),
    "our default": Baseline("repair, and then several readouts", published=False),
}
