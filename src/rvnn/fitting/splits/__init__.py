"""Deal rows into the folds that are held out in turn."""

import numpy as np
import pandas as pd
from sklearn.model_selection import StratifiedGroupKFold

from rvnn.messages import notice

N_FOLDS = 5
MANY_GROUPS = 2000  # So many spread the classes evenly by chance, and the splitter is slow on them.
NEVER = -1  # The fold of a row that every member trains on.


def _deal_rows(stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Go through the strata, and give each row to the next fold."""
    fold = np.empty(len(stratum), int)
    fold[np.lexsort((rng.random(len(stratum)), stratum))] = np.arange(len(stratum)) % N_FOLDS
    return fold


def _deal_groups(group: np.ndarray, stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    n_groups = len(np.unique(group))
    if n_groups > MANY_GROUPS:
        return _deal_rows(np.zeros(group.max() + 1), rng)[group]
    if n_groups <= N_FOLDS:
        return np.unique(group, return_inverse=True)[1]
    # The splitter wants as many rows of each stratum as there are folds, so the smaller ones join the largest.
    counts = np.bincount(stratum)
    stratum = np.where(counts[stratum] < N_FOLDS, counts.argmax(), stratum)
    stratum *= np.bincount(stratum).max() >= N_FOLDS
    fold, splitter = np.empty(len(group), int), StratifiedGroupKFold(N_FOLDS)
    for number, (_, rows) in enumerate(splitter.split(group, stratum, rng.permutation(group.max() + 1)[group])):
        fold[rows] = number
    return np.unique(fold, return_inverse=True)[1]


def _deal(group: np.ndarray | None, stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Both are codes from 0. A class's only group is never held out: one member would not have seen the class."""
    unit = np.arange(len(stratum)) if group is None else group
    n_units = pd.Series(unit).groupby(stratum).transform("nunique").to_numpy()
    free, fold = ~np.isin(unit, unit[n_units == 1]), np.full(len(stratum), NEVER)
    if free.any():
        fold[free] = _deal_rows(stratum[free], rng) if group is None else _deal_groups(group[free], stratum[free], rng)
    return fold


def inner_folds(n_rows: int, groups: np.ndarray | None) -> np.ndarray:
    """Folds for the repair: whole groups, or else short runs of rows, since near copies would vouch for each other."""
    if groups is not None and len(np.unique(groups)) > 1:
        return _deal_groups(groups, np.zeros(n_rows, int), np.random.default_rng(0))
    return np.arange(n_rows) // max(1, n_rows // (10 * N_FOLDS)) % N_FOLDS


def assign_folds(
    n_rows: int, classes: np.ndarray | None, groups: np.ndarray | None, rng: np.random.Generator
) -> np.ndarray:
    """Each row's fold, from 0. There are at least two. Groups stay whole, and classes are spread evenly."""
    stratum = np.zeros(n_rows, int) if classes is None else classes
    if groups is not None:
        fold = _deal(groups, stratum, rng)
        if fold.max() >= 1 and (fold != NEVER).mean() >= 1 / 3:
            return fold
        notice(
            "There are too few groups to hold any out: each class needs at least two. Single rows are held out "
            "instead, so the held-out score says nothing about a new group."
        )
    fold = _deal(None, stratum, rng)
    return fold if fold.max() >= 1 else _deal(None, np.zeros(n_rows, int), rng)
