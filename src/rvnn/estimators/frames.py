"""Put repaired cells back into the frame or array that they came from. Every column keeps its type."""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.cells import LARGEST_EXACT, read_cells, read_labels
from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations, with_nan
from rvnn.estimators.inputs import as_pandas


def _with_cells(column: pd.Series, rows: np.ndarray, cells: list[Any]) -> pd.Series:
    """Set some cells. A categorical type gains a level that it lacks, and a column with no text becomes one of text."""
    dtype = column.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        dtype = column.cat.add_categories([each for each in dict.fromkeys(cells) if each not in dtype.categories]).dtype
    elif pd.api.types.is_numeric_dtype(dtype) and any(isinstance(each, str) for each in cells):
        dtype = object
    values = column.to_numpy(object, copy=True)
    values[rows] = np.array(cells, object)
    return pd.Series(values, column.index, object).astype(dtype)


def _levels(column: pd.Series, indices: np.ndarray, names: list[str], codes: Sequence[str]) -> list[Any]:
    """Return levels as the column itself holds them, which need not be as text."""
    own = column.cat.categories if isinstance(column.dtype, pd.CategoricalDtype) else column.dropna().unique()
    spelt = dict(zip(read_labels(pd.Series(own), codes, names)[::-1], list(own)[::-1], strict=True))
    return [spelt.get(names[index], names[index]) for index in indices.astype(int)]


def _numbers(column: pd.Series, values: np.ndarray) -> list[Any]:
    """Return numbers as the column's type can hold them."""
    dtype = column.dtype
    if pd.api.types.is_bool_dtype(dtype):
        return (values > 0.5).tolist()
    if pd.api.types.is_integer_dtype(dtype):
        limits = np.iinfo(getattr(dtype, "numpy_dtype", dtype))
        return [min(max(round(each), limits.min), limits.max) for each in values.tolist()]
    return list(map(repr if pd.api.types.is_string_dtype(dtype) and dtype != "object" else float, values.tolist()))


def rebuilt_frame(given: Any, X: Observations, filled: np.ndarray, inputs: Inputs) -> Any:
    """Return the `given` frame, whose cells are X, with those that differ in `filled` replaced.

    A word among numbers stays as it is.
    """
    frame = as_pandas(given)
    frame = pd.DataFrame(with_nan(given), columns=inputs.names) if frame is None else frame.copy()
    changed, codes = (filled != X.values) & ~np.isnan(filled), inputs.feature_notation.given or ()
    for index in np.flatnonzero(changed.any(0)).tolist():
        column, rows = frame.iloc[:, index], changed[:, index]
        if names := inputs.level_names(index):
            cells = _levels(column, filled[rows, index], names, codes)
        else:
            rows = rows & ~read_cells(column.to_frame(), codes).word[:, 0]
            cells = _numbers(column, filled[rows, index])
        frame.isetitem(index, _with_cells(column, rows, cells))
    polars = sys.modules.get("polars")
    return polars.from_pandas(frame).cast(given.schema) if polars and isinstance(given, polars.DataFrame) else frame


def with_long_integers(repaired: np.ndarray, X: Any, values: np.ndarray) -> np.ndarray:
    """Put back the untouched whole numbers that a float would round. The result then holds objects."""
    if values.ndim != 2 or not (long := (np.abs(values) >= LARGEST_EXACT) & (repaired == values)).any():
        return repaired
    frame = as_pandas(X)
    if np.shape(X) != values.shape:
        return repaired
    cells = (np.asarray(X, object) if frame is None else frame.astype(object).to_numpy())[long]
    whole = np.array([str(cell).strip().lstrip("+-").isdecimal() for cell in cells])
    if whole.any():
        repaired = repaired.astype(object)
        repaired[tuple(np.argwhere(long)[whole].T)] = [int(cell) for cell in cells[whole]]
    return repaired
