"""From an estimator and the arguments of its `transfer` to a new fitted estimator."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.estimators.inputs import LAYOUTS, as_pandas, note_odd_columns, read_first, read_later
from rvnn.estimators.training import settings_of
from rvnn.fitting.memory import check_memory
from rvnn.fitting.transfer import tie_to_columns, transfer_model
from rvnn.messages import InputError
from rvnn.model.fitted import Model

FEWEST_ROWS = 10  # or instants


def _unfitted(estimator: Any) -> Any:
    """Return a clone without the parameters that name the old columns. A given matrix gives way to the sample's."""
    new = clone(estimator).set_params(detection_limits=None)
    return new.set_params(covariance="sample") if np.ndim(new.covariance) == 2 else new


def _check_new(model: Model, X: Observations) -> None:
    n_times = model.inputs.n_times
    if (X.ndim == 3) != bool(n_times):
        raise InputError(f"X_new has shape {X.shape}, but the model was fitted on {LAYOUTS[bool(n_times)]}.")
    if n_times and X.shape[2] != n_times:
        raise InputError(f"The cases of X_new have {X.shape[2]} samples. Cut them to the model's {n_times}.")
    if X.n_instants < FEWEST_ROWS:
        raise InputError(f"X_new has {len(X)} rows. At least {FEWEST_ROWS} are needed to learn how its columns vary.")


def _are_reordered(first: pd.DataFrame | None, second: pd.DataFrame | None) -> bool:
    if first is None or second is None or first.index.equals(second.index):
        return False
    return bool(first.index.is_unique and first.index.isin(second.index).all())


def _read_paired(estimator: Any, paired: Any, X_new: Any, X: Observations) -> Observations:
    try:
        old = read_later(estimator, paired, estimator.model_.inputs)
    except InputError as error:
        raise InputError(f"paired must hold the model's own columns. {error}") from None
    if len(old) != len(X) or old.shape[2:] != X.shape[2:]:
        raise InputError(
            f"paired must hold the same rows as X_new, but they have the shapes {old.shape} and {X.shape}."
        )
    if _are_reordered(as_pandas(X_new), as_pandas(paired)):
        raise InputError("X_new and paired have one index in two orders. Give paired.loc[X_new.index].")
    return old


def _with_old_targets(inputs: Inputs, old: Inputs) -> Inputs:
    """Keep how the targets are written, and a sampling rate that the new data does not state."""
    targets = old.notation and old.notation.of(slice(old.n_features, None))
    notation = inputs.feature_notation.followed_by(targets) if targets else inputs.notation
    return replace(inputs, notation=notation, sampling_rate=inputs.sampling_rate or old.sampling_rate)


def transferred(estimator: Any, X_new: Any, paired: Any) -> Any:
    """Return a fitted estimator for X_new's columns. The given one stays as it is."""
    model = estimator.model_
    if paired is None and (tie := tie_to_columns(model)):
        raise InputError(
            f"This model has learned {tie}, so it needs `paired`: the rows of X_new in its own columns, with no "
            "targets. Only a plain VNN, as from published(correction=False), moves by its filters alone."
        )
    new = _unfitted(estimator)
    settings, (X, inputs) = settings_of(new.get_params(deep=False)), read_first(new, X_new)
    _check_new(model, X)
    old = None if paired is None else _read_paired(estimator, paired, X_new, X)
    check_memory(X.shape, 1, settings)
    new.model_ = transfer_model(model, X, _with_old_targets(inputs, model.inputs), old, settings)
    note_odd_columns(new.model_.encoders, new.model_.predictor.repair.scaling, inputs)
    return new
