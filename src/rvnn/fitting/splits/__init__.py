"""Which rows each member of an ensemble trains on, and which it is tested on. Every split of a fit is made here."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold

from rvnn.messages import notice

N_FOLDS = 5
MANY_GROUPS = 2000  # So many spread the classes evenly by chance, and the splitter is slow on them.
LEAST_TESTED = 1 / 3  # If groups leave a smaller fraction of the rows to test on, single rows are held out instead.
RUNS_A_FOLD = 10  # With no groups, each of the repair's folds is this many runs of neighbouring rows.
NEVER = -1  # stands for the fold of a row that is never held out, as in `PredefinedSplit`


@dataclass(frozen=True)
class Splits:
    """Both masks are (members, n_rows). A row may be in neither of a member's, as the future is in a forward split."""

    train: np.ndarray
    test: np.ndarray

    @classmethod
    def of(cls, splitter: Any, n_rows: int, groups: np.ndarray | None = None) -> "Splits":
        """Return the splits of any scikit-learn splitter that needs no targets, one member for each."""
        rows = np.arange(n_rows)
        masks = np.array([[np.isin(rows, part) for part in pair] for pair in splitter.split(rows, groups=groups)])
        return cls(masks[:, 0], masks[:, 1])

    @classmethod
    def none(cls, n_rows: int) -> "Splits":
        """Return one member that trains on every row."""
        return cls(np.ones((1, n_rows), bool), np.zeros((1, n_rows), bool))

    def __len__(self) -> int:
        return len(self.train)

    def first(self) -> "Splits":
        """Return the first member alone."""
        return Splits(self.train[:1], self.test[:1])

    def take(self, rows: Any) -> "Splits":
        return Splits(self.train[:, rows], self.test[:, rows])

    @property
    def tester(self) -> np.ndarray:
        """For each row, the member that is tested on it, or `NEVER`."""
        return np.where(self.test.any(0), self.test.argmax(0), NEVER)


def _deal_rows(stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Shuffle each stratum, and deal all rows round the folds. Unlike `StratifiedKFold`, this takes tiny strata."""
    fold = np.empty(len(stratum), int)
    fold[np.lexsort((rng.random(len(stratum)), stratum))] = np.arange(len(stratum)) % N_FOLDS
    return fold


def _deal_groups(group: np.ndarray, stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Give each group a fold, so that the strata are spread as evenly as whole groups allow."""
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
    return fold


def _stratified(group: np.ndarray | None, stratum: np.ndarray, rng: np.random.Generator) -> PredefinedSplit:
    """Return a stratified splitter that never holds out a class's only row or group, which a member would then lack.

    `group` and `stratum` are codes from 0.
    """
    unit = np.arange(len(stratum)) if group is None else group
    n_units = pd.Series(unit).groupby(stratum).transform("nunique").to_numpy()
    free, fold = ~np.isin(unit, unit[n_units == 1]), np.full(len(stratum), NEVER)
    if free.any():
        fold[free] = _deal_rows(stratum[free], rng) if group is None else _deal_groups(group[free], stratum[free], rng)
    return PredefinedSplit(fold)


def ensemble_splits(
    n_rows: int, classes: np.ndarray | None, groups: np.ndarray | None, rng: np.random.Generator
) -> Splits:
    """Return from two to five folds for the readouts. Groups stay whole, and classes are spread evenly."""
    stratum = np.zeros(n_rows, int) if classes is None else classes
    if groups is not None:
        splitter = _stratified(groups, stratum, rng)
        if splitter.get_n_splits() > 1 and (splitter.test_fold != NEVER).mean() >= LEAST_TESTED:
            return Splits.of(splitter, n_rows)
        notice(
            "There are too few groups to hold any out: each class needs at least two. Single rows are held out "
            "instead, so the held-out score says nothing about a new group."
        )
    splitter = _stratified(None, stratum, rng)
    return Splits.of(splitter if splitter.get_n_splits() > 1 else _stratified(None, 0 * stratum, rng), n_rows)


def repair_splits(n_rows: int, groups: np.ndarray | None) -> Splits:
    """Return folds for the repair, whose test sets cover each row once.

    They hold whole groups, or else short runs of rows, since neighbouring rows that are alike would predict each other.
    """
    if groups is not None and len(np.unique(groups)) > 1:
        fold = _deal_groups(groups, np.zeros(n_rows, int), np.random.default_rng(0))
    else:
        fold = np.arange(n_rows) // max(1, n_rows // (RUNS_A_FOLD * N_FOLDS)) % N_FOLDS
    return Splits.of(PredefinedSplit(fold), n_rows)
