"""`RVNNRegressor`."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin

from rvnn.estimators.base import PARAMETERS, BaseRVNN
from rvnn.estimators.targets import judged_targets, split_limits, weighted_targets
from rvnn.model.targets import Quantities


class RVNNRegressor(MultiOutputMixin, RegressorMixin, BaseRVNN):
    __doc__ = f"""A robust covariance neural network for one or several quantities.
    {PARAMETERS}"""

    def predict(self, X: ArrayLike) -> np.ndarray:
        """(n_rows,) or (n_rows, n_targets), as y was."""
        return cast(Quantities, self._fitted().targets).values(self._outputs(X))

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper ends, (n_rows, 2) or (n_rows, n_targets, 2), that hold about `coverage` of the targets.

        They are conformal, from the rows held out in `fit`, and wider for rows that needed more repair.
        """
        return self._fitted().interval(self._answer(X), coverage)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """R² on the rows whose target is neither masked nor a code for missing.

        A target such as "<95" is drawn beyond its limit, about the model's answer.
        """
        y = judged_targets(self._placed(), self._read(X), y) if split_limits(y)[1] is not None else y
        return super().score(X, *weighted_targets(y, sample_weight, self._fitted().inputs))
