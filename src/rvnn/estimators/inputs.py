"""Arrays, frames and MNE epochs as one float array: (n_rows, n_features) or (n_cases, n_channels, n_times)."""

import sys
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, validate_data

from rvnn.data.columns import Columns
from rvnn.data.epochs import as_epochs, read_epochs
from rvnn.data.inputs import Inputs
from rvnn.data.limits import check_columns
from rvnn.data.names import listed
from rvnn.messages import InputError, checking_input, notice
from rvnn.model.marginals import Scaling

LAYOUTS = "a table, (rows, features)", "recordings, (cases, channels, time)"


class AcceptsGaps(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def _as_pandas(X: Any) -> pd.DataFrame | None:
    polars = sys.modules.get("polars")
    return X.to_pandas() if polars and isinstance(X, polars.DataFrame) else X if isinstance(X, pd.DataFrame) else None


def _check_lengths(X: Any) -> None:
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1):
        shapes = {np.shape(case) for case in X} if len(X) and np.ndim(X[0]) == 2 else set()
        if len(shapes) > 1:
            raise InputError(
                f"The cases have unequal shapes (channels, length): {listed(sorted(shapes))}. "
                "Cut them to one length, or pad the short ones with NaN."
            )


def _with_nan(X: Any) -> Any:
    """With NaN for each of NumPy's and pandas' other marks of missing."""
    if np.ma.isMaskedArray(X):
        return np.ma.filled(X if X.dtype.kind == "f" else X.astype(float), np.nan)
    if isinstance(X, list | tuple | np.ndarray) and (cells := np.asarray(X)).dtype == object:
        return np.where(pd.isna(cells), np.nan, cells)
    return X


def _as_floats(estimator: BaseEstimator, X: Any, fewest: int) -> np.ndarray:
    """X itself where it can be: memory maps and float32 are not copied."""
    _check_lengths(X)
    with checking_input():
        X = _with_nan(X)
        X = check_array(
            X,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            allow_nd=True,
            ensure_min_samples=fewest,
            estimator=estimator,
        )
    if X.ndim > 3 or not X.size:
        raise InputError(f"X has shape {X.shape}. Give {LAYOUTS[0]}, or {LAYOUTS[1]}.")
    check_columns(X.shape[1])
    return X


def _check_names(estimator: BaseEstimator, X: Any, *, reset: bool) -> None:
    with checking_input():
        validate_data(estimator, X, reset=reset, skip_check_array=True)


def _text_columns(frame: pd.DataFrame) -> list[Any]:
    return [name for name, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]


def _read_first_frame(estimator: BaseEstimator, frame: pd.DataFrame, *, categorical: bool) -> tuple[np.ndarray, Inputs]:
    names = list(getattr(estimator, "feature_names_in_", [])) or None
    if not (text := _text_columns(frame)):
        return _as_floats(estimator, frame, 2), Inputs(frame.shape[1], names)
    columns = Columns.of(frame)
    all_numbers = all(levels is None for levels in columns.levels)
    if not (all_numbers or categorical):
        raise InputError(f"Only numbers can be repaired, but {listed(text)} hold text. Leave those out.")
    return _as_floats(estimator, columns.encode(frame), 2), Inputs(
        frame.shape[1], names, None if all_numbers else columns
    )


def _read_first(estimator: BaseEstimator, X: Any, *, categorical: bool) -> tuple[np.ndarray, Inputs]:
    if (frame := _as_pandas(X)) is not None:
        check_columns(frame.shape[1])
        _check_names(estimator, X, reset=True)
        return _read_first_frame(estimator, frame, categorical=categorical)
    names = rate = None
    if epochs := as_epochs(X):
        X, names, rate = read_epochs(epochs, None, None)
    X = _as_floats(estimator, X, 2)
    _check_names(estimator, X, reset=True)
    return X, Inputs(X.shape[1], None, None, X.shape[2] if X.ndim == 3 else None, names, rate)


def read_first(estimator: BaseEstimator, X: Any, *, categorical: bool = True) -> tuple[np.ndarray, Inputs]:
    """The nodes' values of the data given to `fit`, and how to read later data the same way."""
    values, inputs = _read_first(estimator, X, categorical=categorical)
    inputs = inputs.with_limits(estimator.detection_limits)
    return inputs.censoring(values), inputs


def _check_axes(X: np.ndarray, inputs: Inputs) -> None:
    if (X.ndim == 3) != (inputs.n_times is not None):
        raise InputError(
            f"X has shape {X.shape}, but the model was fitted on {LAYOUTS[X.ndim == 2]}. Give it the same."
        )
    if X.ndim == 3 and X.shape[1] != inputs.n_features:
        raise InputError(
            f"X has {X.shape[1]} channels, but the model was fitted on {inputs.n_features}. Give (cases, "
            "channels, time) with the same channels in the same order, and NaN for any that are lost."
        )


def _is_ready(X: Any, inputs: Inputs) -> bool:
    """Whether X is a plain table of floats, as the one given to `fit` was."""
    plain = not (inputs.columns or inputs.n_times or inputs.feature_names) and type(X) is np.ndarray
    return plain and X.dtype == np.float64 and X.shape[1:] == (inputs.n_features,) and len(X) > 0


def _read_later(estimator: BaseEstimator, X: Any, inputs: Inputs) -> np.ndarray:
    if _is_ready(X, inputs):  # scikit-learn's checks would be a quarter of the time to predict one row.
        return X
    if epochs := as_epochs(X):
        X = read_epochs(epochs, inputs.channel_names, inputs.sampling_rate)[0]
    frame = _as_pandas(X)
    if frame is None and not (inputs.columns and np.ndim(X) == 2):
        X = _as_floats(estimator, X, 1)
        _check_axes(X, inputs)
        _check_names(estimator, X, reset=False)
        return X
    _check_names(estimator, X, reset=False)
    frame = pd.DataFrame(X) if frame is None else frame
    if not inputs.columns and _text_columns(frame):
        inputs = replace(inputs, columns=Columns(inputs.names, [None] * frame.shape[1]))
    X = _as_floats(estimator, inputs.columns.encode(frame) if inputs.columns else frame, 1)
    _check_axes(X, inputs)
    return X


def read_later(estimator: BaseEstimator, X: Any, inputs: Inputs) -> np.ndarray:
    """The nodes' values of data given to a fitted estimator."""
    return inputs.censoring(_read_later(estimator, X, inputs))


def show_inputs(estimator: BaseEstimator, inputs: Inputs) -> None:
    """Set scikit-learn's attributes on an estimator that `fit` did not."""
    estimator.n_features_in_ = inputs.n_features
    if inputs.feature_names:
        estimator.feature_names_in_ = np.array(inputs.feature_names, object)


def note_odd_columns(scaling: Scaling, inputs: Inputs) -> None:
    if scaling.turn is not None:
        angles = listed(np.array(inputs.nodes, object)[scaling.turn > 0].tolist())
        notice(f"Taking {angles} for an angle that wraps round. Its measured values are never flagged.")
    if unusable := np.array(inputs.nodes, object)[~scaling.varying].tolist():
        notice(f"No use can be made of {listed(unusable, most=20)}: constant, empty, or with only one or two values.")
