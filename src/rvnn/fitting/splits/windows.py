"""Cut the windows of one log into stretches of time that share no row."""

import numpy as np
import pandas as pd

from rvnn.fitting.splits import N_FOLDS


def window_stretches(classes: np.ndarray, *, events: bool) -> np.ndarray:
    """Cut each class's windows, which are in the order of time, into as many stretches as there are folds."""
    in_time = np.arange(len(classes)) * N_FOLDS // len(classes)
    if events and (pd.Series(in_time).groupby(classes).nunique() > 1).all():
        return in_time  # Events of all classes alternate, so stretches of one class would overlap everywhere.
    by_class = pd.Series(classes).groupby(classes)
    return classes * N_FOLDS + (by_class.cumcount() * N_FOLDS // by_class.transform("size")).to_numpy()


def apart(about: pd.DataFrame, stretch: np.ndarray) -> np.ndarray:
    """Mark the windows that share no row with an earlier window of another stretch.

    `about` has each window's file, first_row and last_row.
    """
    kept, last_file, last_row, last_stretch = np.ones(len(about), bool), None, 0, -1
    for index, (file, first, last) in enumerate(about[["file", "first_row", "last_row"]].to_numpy()):
        if file == last_file and first <= last_row and stretch[index] != last_stretch:
            kept[index] = False
        else:
            last_file, last_row, last_stretch = file, last, stretch[index]
    return kept
