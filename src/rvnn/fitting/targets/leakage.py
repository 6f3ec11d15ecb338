"""Warn of columns that all but give the target away, as a copy of it or a label filled in afterwards would."""

import numpy as np
import pandas as pd

from rvnn.data.inputs import Inputs
from rvnn.data.names import listed
from rvnn.messages import notice

LEAKAGE_ROWS = 2000  # are looked at
FEWEST_ROWS = 30  # Fewer can agree by chance.
LEAKING = 0.02  # A column leaks if it leaves under this fraction of the trivial baseline's error.


def _neighbours_agree(keys: np.ndarray, targets: np.ndarray) -> bool:
    """Whether rows that are next to each other in the order of `keys` nearly always have the same target."""
    present = np.flatnonzero(~np.isnan(keys))
    if len(present) < max(FEWEST_ROWS, len(keys) / 2):
        return False
    # Shuffled first: in a file sorted by its target, tied keys would otherwise agree.
    shuffled = np.random.default_rng(0).permutation(present)
    ordered, chance = targets[shuffled[keys[shuffled].argsort(kind="stable")]], targets[shuffled]
    if targets.ndim == 1:  # Perfectly sorted classes still differ at each border.
        borders = len(np.unique(ordered)) - 1
        return bool(
            np.count_nonzero(np.diff(ordered)) - borders < LEAKING * (np.count_nonzero(np.diff(chance)) - borders)
        )
    return bool((np.diff(ordered, axis=0) ** 2).sum() < LEAKING / 2 * (np.diff(chance, axis=0) ** 2).sum())


def _categories_decide(levels: np.ndarray, targets: np.ndarray) -> bool:
    """Whether each combination of categories has one target, while holding several rows."""
    cell = np.unique(np.nan_to_num(levels, nan=-1), axis=0, return_inverse=True)[1]
    if len(cell) < max(FEWEST_ROWS, 5 * (cell.max() + 1)):
        return False
    if targets.ndim == 1:
        counts = pd.crosstab(cell, targets).to_numpy()
        return bool(len(cell) - counts.max(1).sum() < LEAKING * (len(cell) - counts.sum(0).max()))
    frame = pd.DataFrame(targets)
    return bool(
        ((frame - frame.groupby(cell).transform("mean")) ** 2).sum().sum() < LEAKING / 2 * frame.var().sum() * len(cell)
    )


def warn_of_leakage(X: np.ndarray, targets: np.ndarray, inputs: Inputs) -> None:
    """Warn of target leakage. `targets` are class codes, (n_rows,), or quantities, (n_rows, n_targets).

    A date is suspected only with classes, since a quantity may well change slowly.
    """
    names, columns = inputs.names, inputs.columns
    text = list(columns.categories) if columns else []
    dates = list(columns.dates) if columns and targets.ndim == 1 else []
    sortable = sorted([*np.flatnonzero(inputs.numeric).tolist(), *dates])
    culprits, verb = [names[index] for index in sortable if _neighbours_agree(X[:, index], targets)], "each"
    culprits += [names[index] for index in text if _categories_decide(X[:, [index]], targets)]
    if text and not culprits and _categories_decide(X[:, text], targets):
        culprits, verb = [names[index] for index in text], "together"
    if culprits:
        subject = (
            f"{listed(culprits)} {verb} all but give" if len(culprits) > 1 else f"{listed(culprits)} all but gives"
        )
        notice(f"{subject} away the target. If that will not be known at prediction, leave it out (--drop).")
