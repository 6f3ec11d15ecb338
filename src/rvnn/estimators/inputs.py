"""Arrays, frames and MNE epochs as one float array: (n_rows, n_features) or (n_cases, n_channels, n_times)."""

import sys
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_array, validate_data

from rvnn.data.cells import read_cells
from rvnn.data.columns import Columns
from rvnn.data.epochs import as_epochs, read_epochs
from rvnn.data.identifiers import names_rows
from rvnn.data.inputs import Inputs
from rvnn.data.kinds import (
    check_single_values,
    date_columns,
    find_columns,
    numeric_columns,
    warn_left_out,
    warn_of_row_numbers,
)
from rvnn.data.limits import check_columns
from rvnn.data.names import listed
from rvnn.data.notation import Notation, given_codes, guess_notation, guessed_rows
from rvnn.data.observations import Observations, with_nan
from rvnn.estimators.targets import target_numbers
from rvnn.messages import InputError, checking_input, notice
from rvnn.model.arrays import spread_over
from rvnn.model.encoders import Encoders
from rvnn.model.repair.marginals import Scaling
from rvnn.model.repair.recordings import instants

LAYOUTS = "a table, (rows, features)", "recordings, (cases, channels, time)"


class AcceptsGaps(BaseEstimator):
    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def _plain_type(dtype: Any) -> Any:
    """Return a column's type as a dense one in this machine's byte order."""
    dtype = dtype.subtype if isinstance(dtype, pd.SparseDtype) else dtype
    return dtype.newbyteorder("=") if isinstance(dtype, np.dtype) and not dtype.isnative else dtype


def as_pandas(X: Any) -> pd.DataFrame | None:
    """Return a pandas or polars frame as a pandas frame of ordinary columns, and None for anything else."""
    polars = sys.modules.get("polars")
    if polars and isinstance(X, polars.DataFrame):
        return X.to_pandas()
    if not isinstance(X, pd.DataFrame):
        return None
    check_single_values(X)
    if odd := [index for index, dtype in enumerate(X.dtypes) if _plain_type(dtype) is not dtype]:
        X = X.copy(deep=False)
        for index in odd:
            X.isetitem(index, np.asarray(X.iloc[:, index], _plain_type(X.dtypes.iloc[index])))
    return X


def _check_lengths(X: Any) -> None:
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1):
        shapes = {np.shape(case) for case in X} if len(X) and np.ndim(X[0]) == 2 else set()
        if len(shapes) > 1:
            raise InputError(
                f"The cases have unequal shapes (channels, length): {listed(sorted(shapes))}. "
                "Cut them to one length, or pad the short ones with NaN."
            )


def _as_floats(estimator: BaseEstimator, X: Any, fewest: int) -> np.ndarray:
    """X itself where it can be: memory maps and float32 are not copied."""
    _check_lengths(X)
    with checking_input():
        X = with_nan(X)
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


def _guess(
    estimator: BaseEstimator, sample: np.ndarray, percent: np.ndarray, inputs: Inputs, targets: np.ndarray
) -> Notation:
    """Guess the notation from a sample of the features' rows or instants, and from the targets."""
    targets = targets[spread_over(len(targets), len(sample))]
    targets = np.pad(targets, ((0, len(sample) - len(targets)), (0, 0)), constant_values=np.nan)
    return guess_notation(
        np.column_stack([sample, targets]),
        np.pad(percent, ((0, 0), (0, targets.shape[1]))),
        [*inputs.names, *["y"] * targets.shape[1]],
        given_codes(estimator.na_values),
        classes=is_classifier(estimator),
        log=inputs.n_times is not None,
    )


def _guess_for_array(estimator: BaseEstimator, X: np.ndarray, inputs: Inputs, y: Any) -> Notation:
    cases = X[spread_over(len(X), guessed_rows(X[0].size))]
    sample = instants(cases).astype(float)
    targets = np.empty((len(X), 0)) if y is None else target_numbers(y, len(X))
    return _guess(estimator, sample, np.zeros(sample.shape, bool), inputs, targets)


def _guess_for_frame(
    estimator: BaseEstimator, frame: pd.DataFrame, used: np.ndarray, inputs: Inputs, y: Any
) -> Notation:
    """The columns that are not `used` as numbers count as empty."""
    rows = spread_over(len(frame), guessed_rows(frame.shape[1]))
    cells = read_cells(frame.iloc[rows, used])
    sample, percent = np.full((len(rows), len(used)), np.nan), np.zeros((len(rows), len(used)), bool)
    sample[:, used], percent[:, used] = cells.values(cells.comma_votes > 0), cells.percent
    targets = np.empty((len(frame), 0)) if y is None else target_numbers(y, len(frame))
    return _guess(estimator, sample, percent, inputs, targets)


def _row_numbers(frame: pd.DataFrame, numeric: np.ndarray, names: list[str]) -> np.ndarray:
    """Mark the columns that only number the rows, unless the frame has no others."""
    marks = np.zeros(len(names), bool)
    head = read_cells(frame.iloc[: guessed_rows(len(names)), numeric]).values()
    marks[numeric] = [names_rows(name, each) for name, each in zip(compress(names, numeric), head.T, strict=True)]
    marks &= not marks.all()
    warn_of_row_numbers(list(compress(names, marks)), "Rename it to learn from it.")
    return marks


def _read_first_frame(
    estimator: BaseEstimator, frame: pd.DataFrame, y: Any, notation: Notation | None, *, learns: bool
) -> tuple[Observations, Inputs]:
    inputs = Inputs(frame.shape[1], list(getattr(estimator, "feature_names_in_", [])) or None)
    if not frame.size:
        return Observations(_as_floats(estimator, frame, 2)), inputs
    codes = given_codes(estimator.na_values) or []
    numeric = numeric_columns(frame, codes)
    dates = date_columns(frame, numeric, codes) if learns or notation or not numeric.all() else {}
    dated = np.isin(np.arange(len(numeric)), list(dates))
    numbers, text = numeric & ~dated, np.flatnonzero(~numeric & ~dated).tolist()
    if learns and inputs.feature_names and not notation:
        numbers &= ~_row_numbers(frame, numbers, inputs.feature_names)
    inputs = replace(inputs, notation=notation or _guess_for_frame(estimator, frame, numbers, inputs, y))
    if not numbers.all():
        keys = np.reshape(y, (len(frame), -1)) if np.shape(y)[:1] == (len(frame),) else np.empty((len(frame), 0))
        columns = find_columns(frame, numbers, text, dates, codes, pd.DataFrame(keys))
        warn_left_out([columns.names[index] for index in text if index in columns.left_out])
        inputs = replace(inputs, columns=columns)
    return _frame_values(estimator, frame, inputs, 2), inputs


def _frame_values(estimator: BaseEstimator, frame: pd.DataFrame, inputs: Inputs, fewest: int) -> Observations:
    if not (inputs.columns or _text_columns(frame)):
        return inputs.feature_notation.blanked(Observations(_as_floats(estimator, frame, fewest)))
    cells = (inputs.columns or Columns(inputs.names)).read(frame, inputs.feature_notation)
    return replace(cells, values=_as_floats(estimator, cells.values, fewest))


def _read_first_array(
    estimator: BaseEstimator, X: Any, y: Any, notation: Notation | None
) -> tuple[Observations, Inputs]:
    names = rate = None
    if epochs := as_epochs(X):
        X, names, rate = read_epochs(epochs, None, None)
    X = _as_floats(estimator, X, 2)
    _check_names(estimator, X, reset=True)
    inputs = Inputs(X.shape[1], None, None, X.shape[2] if X.ndim == 3 else None, names, rate)
    inputs = replace(inputs, notation=notation or _guess_for_array(estimator, X, inputs, None if epochs else y))
    return inputs.feature_notation.blanked(Observations(X)), inputs


def read_first(
    estimator: BaseEstimator, X: Any, y: Any = None, notation: Notation | None = None, *, learns: bool = True
) -> tuple[Observations, Inputs]:
    """Return the cells of the data given to `fit`, and how to read later data the same way.

    A caller that gives the `notation` has chosen the columns too, so none is left out as a row number. Nor is one
    unless the estimator `learns` a target. To one that does not, a table of numbers alone has no dates either.
    """
    given = Observations.of(X)
    if (frame := as_pandas(given.values)) is None:
        values, inputs = _read_first_array(estimator, given.values, y, notation)
    else:
        check_columns(frame.shape[1])
        _check_names(estimator, given.values, reset=True)
        values, inputs = _read_first_frame(estimator, frame, y, notation, learns=learns)
    inputs = inputs.with_limits(estimator.detection_limits)
    return inputs.with_bounds(values, given), inputs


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


def _read_later(estimator: BaseEstimator, X: Any, inputs: Inputs) -> Observations:
    if _is_ready(X, inputs):  # scikit-learn's checks would be a quarter of the time to predict one row.
        return inputs.feature_notation.blanked(Observations(X))
    if epochs := as_epochs(X):
        X = read_epochs(epochs, inputs.channel_names, inputs.sampling_rate)[0]
    frame = as_pandas(X)
    if frame is None and not (inputs.columns and np.ndim(X) == 2):
        X = _as_floats(estimator, X, 1)
        _check_axes(X, inputs)
        _check_names(estimator, X, reset=False)
        return inputs.feature_notation.blanked(Observations(X))
    _check_names(estimator, X, reset=False)
    X = _frame_values(estimator, pd.DataFrame(with_nan(X)) if frame is None else frame, inputs, 1)
    _check_axes(X.values, inputs)
    return X


def read_later(estimator: BaseEstimator, X: Any, inputs: Inputs) -> Observations:
    """Return the cells of data given to a fitted estimator."""
    return inputs.with_bounds(_read_later(estimator, X, inputs))


def show_inputs(estimator: BaseEstimator, inputs: Inputs) -> None:
    """Set scikit-learn's attributes on an estimator that `fit` did not."""
    estimator.n_features_in_ = inputs.n_features
    if inputs.feature_names:
        estimator.feature_names_in_ = np.array(inputs.feature_names, object)


def note_odd_columns(encoders: Encoders, scaling: Scaling, inputs: Inputs, *, learns: bool = True) -> None:
    """Name the angles, and the columns that have no node which varies. A repair may still fill a category with none."""
    names = np.array(inputs.names, object)
    if angles := listed(names[list(encoders.angles)].tolist()):
        notice(f"Taking {angles} for an angle that wraps round. Its measured values are never flagged.")
    unused = inputs.used & ~np.isin(np.arange(len(names)), encoders.owners[scaling.varying])
    plain = np.isin(np.arange(len(names)), list(encoders.categories)) & (encoders.widths == 0)
    if learns and (alike := names[plain].tolist()):
        notice(f"No use is made of {listed(alike)}: its levels tell nothing that holds in other rows.")
    if constant := names[unused & ~plain].tolist():
        notice(f"No use can be made of {listed(constant, most=20)}: empty, or constant in all but a few rows.")
