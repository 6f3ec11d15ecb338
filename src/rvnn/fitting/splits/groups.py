"""Find what to hold out whole among the examples of some files: named groups, files, or stretches of time."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.fitting.splits import N_FOLDS
from rvnn.messages import notice


@dataclass(frozen=True)
class Grouping:
    kept: np.ndarray  # (n_examples,): those to train on
    groups: np.ndarray | None  # a code for each of those, or None if each stands alone
    name: str  # of what is held out


def _stretches(classes: np.ndarray, *, events: bool) -> np.ndarray:
    """Cut each class's examples, which are in the order of time, into as many stretches as there are folds."""
    in_time = np.arange(len(classes)) * N_FOLDS // len(classes)
    if events and (pd.Series(in_time).groupby(classes).nunique() > 1).all():
        return in_time  # Events of all classes alternate, so stretches of one class would overlap everywhere.
    by_class = pd.Series(classes).groupby(classes)
    return classes * N_FOLDS + (by_class.cumcount() * N_FOLDS // by_class.transform("size")).to_numpy()


def _apart(about: pd.DataFrame, stretch: np.ndarray) -> np.ndarray:
    """Mark the windows that share no row with an earlier window of another stretch."""
    kept, last_file, last_row, last_stretch = np.ones(len(about), bool), None, 0, -1
    for index, (file, first, last) in enumerate(about[["file", "first_row", "last_row"]].to_numpy()):
        if file == last_file and first <= last_row and stretch[index] != last_stretch:
            kept[index] = False
        else:
            last_file, last_row, last_stretch = file, last, stretch[index]
    return kept


def find_grouping(
    about: pd.DataFrame, column: str | None, unit: str, *, classify: bool, log: bool, events: bool = False
) -> Grouping:
    """Group the examples by the `column` that the user named, or else by file, or else, in a `log`, by time.

    `about` has each example's y, group, file, first_row and last_row. `unit` is the word for single examples.
    """
    everything = np.ones(len(about), bool)
    if column and about["group"].isna().any():
        notice(f"Rows with no {column!r} count as one more group.")
    groups = pd.factorize(about["group" if column else "file"], use_na_sentinel=False)[0]
    classes = pd.factorize(about["y"])[0] if classify else np.zeros(len(about), int)
    name, instead = f"groups of {column!r}" if column else "files", "stretches of time" if log else unit
    if (pd.Series(groups).groupby(classes).nunique() > 1).mean() > 0.5:  # Most classes then stay in training.
        return Grouping(everything, groups, name)
    if groups.any() or column:
        notice(
            f"There are too few {name} to hold any out: each class needs two. Holding out {instead} instead, "
            "which says nothing about a new group."
        )
    if not log:
        return Grouping(everything, None, instead)
    stretch = _stretches(classes, events=events)
    kept = _apart(about, stretch)
    return Grouping(kept, stretch[kept], instead)
