"""Which rows each member of an ensemble trains on, and which it is tested on. Every split of a fit is made here."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit, StratifiedGroupKFold

N_FOLDS = 5
MANY_GROUPS = 2000  # So many spread the classes evenly by chance, and the splitter is slow on them.
LEAST_TESTED = 1 / 3  # Groups cannot be held out if they leave a smaller fraction of the rows to test on.
RUNS_A_FOLD = 10  # With no groups, each of the repair's folds is this many runs of neighbouring rows.
NEVER = -1  # stands for the fold of a row that is never held out, as in `PredefinedSplit`


@dataclass(frozen=True)
class Splits:
    """Both masks are (members, n_rows). A row may be in neither of a member's, as the future is in a forward split.

    Test rows also choose things, such as penalties and stacking weights. So that no row scores its own choice, each
    member takes those of the other members' test rows. Where one choice must serve all, some rows are `reserved`.
    """

    train: np.ndarray
    test: np.ndarray
    reserved: np.ndarray | None = None  # (n_rows,): the test rows that choose nothing, and alone give the score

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
        return Splits(self.train[:1], self.test[:1], self.reserved)

    def without(self, member: int) -> "Splits":
        """Return the inner splits of a nested cross-validation: no member sees this one's test rows."""
        return Splits(self.train & ~self.test[member], self.test & ~self.test[member], self.reserved)

    def take(self, rows: Any) -> "Splits":
        return Splits(self.train[:, rows], self.test[:, rows], None if self.reserved is None else self.reserved[rows])

    @property
    def tester(self) -> np.ndarray:
        """For each row, the member that is tested on it, or `NEVER`."""
        return np.where(self.test.any(0), self.test.argmax(0), NEVER)

    @property
    def tuning(self) -> np.ndarray:
        """Each member's test rows that may choose, (members, n_rows)."""
        return self.test if self.reserved is None else self.test & ~self.reserved

    @property
    def advisers(self) -> np.ndarray:
        """For each member, those whose `tuning` rows choose for it while it is tested: (members, members)."""
        return ~np.eye(len(self), dtype=bool) | (self.reserved is not None)

    def reserving(self, units: np.ndarray, classes: np.ndarray | None) -> "Splits":
        """Reserve every other one of the `units` in each test set and class, or half the rows of a lone one."""
        strata = [self.tester, np.zeros(len(units)) if classes is None else classes]
        by_stratum = pd.Series(units).groupby(strata)
        alternate = by_stratum.rank(method="dense") % 2 == 0
        later = 2 * by_stratum.cumcount() + 1 > by_stratum.transform("size")
        reserved = alternate.where(by_stratum.transform("nunique") > 1, later).to_numpy(bool) & self.test.any(0)
        return replace(self, reserved=reserved) if reserved[self.test[0]].any() else self


def in_few_runs(classes: np.ndarray) -> bool:
    """Whether class codes, in their order, come in about one run each, as those of a table sorted by them do."""
    return bool(np.count_nonzero(np.diff(classes)) < 2 * len(np.unique(classes)) - 1)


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


def _may_be_tested(unit: np.ndarray, stratum: np.ndarray) -> np.ndarray:
    """Mark the rows outside any unit that is a class's only one. A member that held that out would lack the class."""
    n_units = pd.Series(unit).groupby(stratum).transform("nunique").to_numpy()
    return ~np.isin(unit, unit[n_units == 1])


def can_hold_out(groups: np.ndarray, classes: np.ndarray | None) -> bool:
    """Whether whole groups can be held out so that enough rows are tested."""
    free = _may_be_tested(groups, np.zeros(len(groups), int) if classes is None else classes)
    return bool(free.mean() >= LEAST_TESTED and len(np.unique(groups[free])) > 1)


def _stratified(group: np.ndarray | None, stratum: np.ndarray, rng: np.random.Generator) -> PredefinedSplit:
    """Return a stratified splitter of the rows that may be tested. `group` and `stratum` are codes from 0."""
    free = _may_be_tested(np.arange(len(stratum)) if group is None else group, stratum)
    fold = np.full(len(stratum), NEVER)
    if free.any():
        fold[free] = _deal_rows(stratum[free], rng) if group is None else _deal_groups(group[free], stratum[free], rng)
    return PredefinedSplit(fold)


def ensemble_splits(
    n_rows: int, classes: np.ndarray | None, groups: np.ndarray | None, rng: np.random.Generator
) -> Splits:
    """Return from two to five folds for the readouts. Groups stay whole, and classes are spread evenly."""
    stratum = np.zeros(n_rows, int) if classes is None else classes
    splitter = _stratified(groups, stratum, rng)
    return Splits.of(splitter if splitter.get_n_splits() > 1 else _stratified(groups, 0 * stratum, rng), n_rows)


def repair_splits(n_rows: int, groups: np.ndarray | None) -> Splits:
    """Return folds for the repair, whose test sets cover each row once.

    They hold whole groups, or else short runs of rows, since neighbouring rows that are alike would predict each other.
    """
    if groups is not None and len(np.unique(groups)) > 1:
        fold = _deal_groups(groups, np.zeros(n_rows, int), np.random.default_rng(0))
    else:
        fold = np.arange(n_rows) // max(1, n_rows // (RUNS_A_FOLD * N_FOLDS)) % N_FOLDS
    return Splits.of(PredefinedSplit(fold), n_rows)
