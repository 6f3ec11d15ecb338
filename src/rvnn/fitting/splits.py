"""Deal rows into the folds that are held out in turn."""

import numpy as np

from rvnn.messages import notice

N_FOLDS = 5
NEVER = -1  # The fold of a row that every member trains on.


def _deal(group: np.ndarray, stratum: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Go through the strata, and give each group to the next fold. Both arguments are codes from 0, one a row."""
    n_groups, n_strata = group.max() + 1, stratum.max() + 1
    pairs, counts = np.unique(group.astype(np.int64) * n_strata + stratum, return_counts=True)
    holder, held = np.divmod(pairs[counts.argsort(kind="stable")], n_strata)
    main = np.zeros(n_groups, int)
    main[holder] = held  # The last write, which is the group's commonest stratum, stays.
    # Holding out a class's only group would leave one member that has never seen the class.
    free = np.ones(n_groups, bool)
    free[holder[np.bincount(held)[held] == 1]] = False
    order = np.lexsort((rng.random(n_groups), main))
    fold = np.full(n_groups, NEVER)
    fold[order[free[order]]] = np.arange(free.sum()) % N_FOLDS
    return fold[group]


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
    fold = _deal(np.arange(n_rows), stratum, rng)
    return fold if fold.max() >= 1 else _deal(np.arange(n_rows), np.zeros(n_rows, int), rng)
