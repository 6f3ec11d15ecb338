"""NumPy's and pandas' other marks of missing, as NaN."""

from typing import Any

import numpy as np
import pandas as pd


def _holds_masks(X: Any) -> bool:
    """Whether X is a list that has masked arrays or cells in it, at any depth."""
    if not isinstance(X, list | tuple) or not X:
        return False
    kinds = set(map(type, X))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(map(_holds_masks, X))


def with_nan(X: Any) -> Any:
    """Return X with NaN for each masked cell, None, `pd.NA` and `pd.NaT`. Anything that has none stays as it is."""
    if _holds_masks(X):
        X = [with_nan(each) for each in X]
    if np.ma.isMaskedArray(X):
        if not np.ma.getmaskarray(X).any():
            return X.data
        return np.ma.filled(X if X.dtype.kind == "f" else X.astype(float if X.dtype.kind in "iub" else object), np.nan)
    if isinstance(X, list | tuple | np.ndarray) and (cells := np.asarray(X)).dtype == object:
        return np.where(pd.isna(cells), np.nan, cells)
    return X
