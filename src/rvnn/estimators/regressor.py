"""`RVNNRegressor`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_array

from rvnn.estimators.base import PARAMETERS, BaseRVNN
from rvnn.messages import InputError


class RVNNRegressor(MultiOutputMixin, RegressorMixin, BaseRVNN):
    __doc__ = f"""A robust covariance neural network for one or several quantities.
    {PARAMETERS}"""

    _saved = (*BaseRVNN._saved, "_target_mean", "_target_spread")
    class_weight: object

    def _encode(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if self.class_weight is not None:
            raise InputError("class_weight is for the classifier. To weigh rows, pass sample_weight to fit.")
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
        self._target_mean = np.asarray(np.average(y, 0, weights))  # Its shape is that of one row's prediction.
        reach = np.abs(y - self._target_mean)[weights > 0].max(0)
        centred = ((y - self._target_mean) / np.where(reach > 0, reach, 1)).clip(-1, 1)  # So that no square overflows.
        spread = np.sqrt(np.average(centred**2, 0, weights))
        self._target_spread = np.asarray(spread * reach)
        targets = (centred / np.where(spread > 0, spread, 1)).reshape(len(y), -1).astype(np.float32)
        return targets, weights, np.zeros(targets.shape[1])

    def _values(self, outputs: np.ndarray) -> np.ndarray:
        return outputs.reshape(len(outputs), *self._target_mean.shape) * self._target_spread + self._target_mean

    def _score_outputs(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
        return float(r2_score(targets, outputs, sample_weight=weights)) if len(targets) > 1 else 0.0

    def _loss(self, X: np.ndarray, y: Any, fold: np.ndarray | None) -> float:
        predicted = self._values(self._outputs(X, fold)[0])
        errors = predicted - check_array(y, ensure_2d=False, input_name="y").reshape(predicted.shape)
        return float(np.mean((errors / np.where(self._target_spread > 0, self._target_spread, 1)) ** 2))

    def predict(self, X: ArrayLike) -> np.ndarray:
        """(n_rows,) or (n_rows, n_targets), as y was."""
        return self._values(self._outputs(self._read(X, reset=False), warn=True)[0])

    def _with_interval(self, X: np.ndarray, coverage: float, *, warn: bool = True) -> tuple[np.ndarray, np.ndarray]:
        if not 0 < coverage < 1:
            raise InputError(f"The coverage must lie between 0 and 1, as in 0.9, not {coverage}.")
        if self._predictor.intervals is None:
            raise InputError(
                "Intervals come from held-out rows, and this fit held none out. Fit with early_stopping=True."
            )
        outputs, doubt = self._outputs(X, warn=warn)
        half = self._predictor.intervals.half_width(torch.from_numpy(doubt), coverage).numpy()
        return self._values(outputs), np.stack([self._values(outputs - half), self._values(outputs + half)], -1)

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Lower and upper ends, (n_rows, 2) or (n_rows, n_targets, 2), that hold about `coverage` of the targets.

        They are conformal, from the rows held out in `fit`, and wider for rows that needed more repair.
        """
        return self._with_interval(self._read(X, reset=False), coverage)[1]
