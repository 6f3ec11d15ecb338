"""Find the targets that are not plain numbers: masked ones, codes for missing, and limits such as "<95"."""

from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.cells import read_cells
from rvnn.data.inputs import Inputs
from rvnn.data.names import fold
from rvnn.data.observations import Observations, with_nan
from rvnn.messages import InputError, notice
from rvnn.model.fitted import Model


def split_limits(y: Any) -> tuple[Any, np.ndarray | None]:
    """Return quantities with each censored one at its limit, and its side as in `Observations`; or y and None.

    A limit with no number, such as "n.d.", is the least or the greatest of the other targets.
    """
    if not isinstance(y, Observations):
        given = np.asarray(y)
        if given.dtype.kind not in "OUT" or given.ndim not in (1, 2) or np.ma.isMaskedArray(y):
            return y, None
        cells = read_cells(pd.DataFrame(given.astype(object)))
        if not cells.bound.any() or cells.word.any():
            return y, None
        y = cells.observations(cells.comma_votes > 0).map(lambda each: each.reshape(given.shape))
    return y.at_limits, y.side if y.any_censored else None


def judged_targets(model: Model, X: Observations, y: Any) -> Any:
    """Return the targets by which the model is scored or updated. A censored one is drawn beyond its limit."""
    y, side = (y, None) if model.targets.classify else split_limits(y)
    if side is None or len(y) != len(X):
        return y
    from rvnn.fitting.targets.censoring import censored_truth

    predicted, y = model.targets.values(model.outputs(X)).reshape(len(X), -1), np.array(y)
    known = ~missing_targets(y, model.inputs) & np.isfinite(y).reshape(len(X), -1).all(1)
    for answers, column, sides in zip(predicted.T, y.reshape(len(X), -1).T, side.reshape(len(X), -1).T, strict=False):
        column[known] = censored_truth(answers[known], column[known], sides[known])
    return y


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
