"""Find the targets that are missing though they are not NaN: masked ones, and codes for missing."""

from typing import Any

import numpy as np

from rvnn.data.inputs import Inputs
from rvnn.data.names import fold
from rvnn.data.observations import with_nan
from rvnn.messages import InputError, notice


def target_numbers(y: Any, n_rows: int) -> np.ndarray:
    """Return the targets as (n_rows, n_targets). They are NaN if they are text, or not one for each row."""
    try:
        targets = np.asarray(with_nan(y))
        if targets.dtype.kind in "iufO" and len(targets) == n_rows:
            return targets.astype(float).reshape(n_rows, -1)
    except (TypeError, ValueError):
        pass
    return np.full((n_rows, 1), np.nan)


def missing_targets(y: Any, inputs: Inputs) -> np.ndarray:
    """Mark the rows whose target is masked, or is one of the model's codes or words for missing."""
    n_rows = len(np.asarray(y))
    marks = inputs.coded_targets(target_numbers(y, n_rows))
    if np.ma.isMaskedArray(y):
        marks |= np.ma.getmaskarray(y).reshape(n_rows, -1).any(1)
    if inputs.notation and inputs.notation.given and np.ndim(y) == 1 and np.asarray(y).dtype.kind in "OU":
        words = [fold(code) for code in inputs.notation.given if code != "0"]
        marks |= np.isin([fold(str(label)) for label in np.asarray(y)], words)
    return marks


def weighted_targets(y: Any, weights: Any, inputs: Inputs) -> tuple[Any, Any]:
    """Give no weight to the rows with `missing_targets`, and give them another row's target in place of theirs."""
    if not (missing := missing_targets(y, inputs)).any():
        return y, weights
    if missing.all():
        raise InputError("Every target is masked or a code for missing. If they are true values, give na_values=().")
    notice(f"Left out {missing.sum():,} rows whose target is missing.")
    y = np.array(y)
    y[missing] = y[missing.argmin()]
    return y, ~missing * (1.0 if weights is None else np.asarray(weights))
