"""What a fitted network offers in service: health, explanations and updates."""

from numbers import Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from rvnn.data.names import listed
from rvnn.data.observations import Observations, with_nan
from rvnn.estimators.diagnostics import Diagnostics
from rvnn.estimators.targets import judged_targets, missing_targets
from rvnn.messages import InputError, notice
from rvnn.model.fitted import Model
from rvnn.monitoring.health.effects import health_with_effects
from rvnn.monitoring.shapley import explain, ranking


def _coded_targets(model: Model, y: Any, n_rows: int) -> np.ndarray:
    if pd.isna(np.asarray(with_nan(y))).any():
        raise InputError("Some targets are missing. Leave those rows out, or update with them and no y.")
    targets = model.targets.encode(y)
    if len(targets) != n_rows or not np.isfinite(targets).all():
        raise InputError(f"y must hold a finite target for each of the {n_rows} rows.")
    if model.targets.classify and (targets < 0).any():
        unknown = pd.unique(np.asarray(y).reshape(-1)[targets < 0]).tolist()
        raise InputError(f"The model has never seen the label {listed(unknown)}. To add a class, fit it again.")
    return targets


def _without_typos(model: Model, X: Observations, y: Any, targets: np.ndarray) -> tuple[Model, np.ndarray]:
    """Return the rows whose targets are to be learned. Enough targets are judged by each other, as in a fit."""
    from rvnn.estimators.training import screened_rows
    from rvnn.fitting.encoders.covariates import plain_table
    from rvnn.fitting.targets.outliers import FEWEST_ROWS
    from rvnn.fitting.update.screening import mistyped_targets

    if len(X) >= FEWEST_ROWS:
        typos = screened_rows(plain_table(X, model.inputs.columns), X.values, y, None)
        return model, np.delete(np.arange(len(X)), typos)
    model, rows = mistyped_targets(model, X, targets)
    if len(rows):
        values = np.asarray(y, float)[rows].ravel().tolist()
        notice(f"Left out the rows {listed(rows.tolist())}: their targets, {listed(values)}, lie far from the answers.")
    return model, np.delete(np.arange(len(X)), rows)


def _row_weights(model: Model, targets: np.ndarray, class_weight: Any) -> np.ndarray:
    """Return the weights that the fit would have given these rows."""
    from rvnn.fitting.targets.coding import class_factors

    if not model.targets.classify:
        return np.ones(len(targets))
    factors = class_factors(class_weight, model.targets)
    return factors[targets] / (factors @ model.targets.prior)


def updated(model: Model, X: Observations, y: Any, memory: float | None, parameters: dict[str, Any]) -> Model:
    """Learn from X's cells, with an estimator's `parameters`. The model is frozen, so a failure changes nothing."""
    from rvnn.fitting.update import check_learns, update_model

    if memory is not None and not (isinstance(memory, Real) and memory > 0):
        raise InputError(f"memory must be None or a positive number of rows, not {memory!r}.")
    if y is None:
        return update_model(model, X, None, np.ones(len(X)), memory)
    y = judged_targets(model, X, y)
    if np.shape(y)[:1] == (len(X),) and (missing := missing_targets(y, model.inputs)).any():
        model = updated(model, X[missing], None, memory, parameters)
        if missing.all():
            return model
        X, y = X[~missing], np.asarray(y)[~missing]
    check_learns(model, X)
    targets = _coded_targets(model, y, len(X))
    if parameters["screen_targets"] and not model.targets.classify:
        model, kept = _without_typos(model, X, y, targets)
        X, targets = X[kept], targets[kept]
    weights = _row_weights(model, targets, parameters.get("class_weight"))
    return update_model(model, X, targets, weights, memory) if len(X) else model


class InService(Diagnostics):
    def health(self, X: ArrayLike) -> pd.DataFrame:
        """Which sensors have failed in this batch, which should be in the order of time and have 50 rows or more.

        Returns a frame with one row for each feature, in order. `status` is "ok", "lost", "stuck", "shifted",
        "noisy", "other units", "new levels" or "shifted levels". `size` is then the fraction missing, the stuck value,
        the shift, the noise's standard deviation, the factor, or the fraction of the cells with those levels. `since`
        and `until` are the indices of the fault's first and last row. `effect` is the mean change that it makes to the
        answers there, in the target's units or in probability. Of a sensor's several faults, this is the longest.

        If the process has moved, no sensor is to blame, and `attrs["moved"]` names those that disagree.
        """
        return health_with_effects(self._fitted(), self._read(X)).table(self.model_.inputs)

    def update(self, X: ArrayLike, y: ArrayLike | None = None, *, memory: float | None = None) -> Self:
        """Learn from new rows, in place and on the CPU. If that fails, the model stays as it was.

        Without y, the covariance follows the rows, apart from sensors that have failed. With y, the kernel readouts,
        the stacking and the intervals do too, and a sensor that has only drifted is learned. The rows may come one by
        one or all at once. An old row's weight falls by a factor of e with every `memory` new rows: by default half as
        many as `fit` had, and at most 2,500. `math.inf` forgets nothing.
        """
        self.model_ = updated(self._fitted(), self._read(X), y, memory, self.get_params(deep=False))
        return self

    def explain(self, X: ArrayLike, output: Any = None) -> pd.DataFrame:
        """Each feature's Shapley value in each row's answer, as a frame with X's rows and columns.

        The answer is the probability of the class `output`, by default the predicted one; or the target at the
        index `output`, by default the first. A row's values add up to its answer less its baseline, which is in
        `attrs["baseline"]`: the class's frequency in training, or the mean target. An absent feature is taken
        as missing. The values are exact up to five observed features, and estimated beyond.
        """
        values, targets = self._read(X), self.model_.targets
        choices = targets.labels.tolist() if targets.classify else list(range(len(targets.prior)))
        if output is not None and output not in choices:
            raise InputError(f"output must be one of {listed(choices)}, not {output!r}.")
        found = explain(self._placed(), values, None if output is None else choices.index(output))
        frame = pd.DataFrame(found.shapley, X.index if isinstance(X, pd.DataFrame) else None, self.model_.inputs.names)
        frame.attrs["baseline"] = found.baseline.tolist()
        return frame

    def feature_ranking(self, X: ArrayLike) -> pd.DataFrame:
        """The features by their mean absolute Shapley value, largest first: `importance`, and its `error`.

        Correlated features share the credit, so the order is steadier than that of `feature_importance`. The error
        is the standard error over at most 300 of these rows; it does not cover fitting the model again.
        """
        return ranking(self._placed(), self._read(X))
