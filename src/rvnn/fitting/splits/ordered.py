"""Split rows that follow each other in time: into stretches, or forward, so that the past predicts the future."""

import numpy as np
import pandas as pd

from rvnn.fitting.splits import N_FOLDS, Splits, in_few_runs

FIRST_TRAINED = 1 / 3  # The first forward member learns from this fraction of the rows. The rest are tested.
CONFINED = 0.1  # A class is confined to one period if a member would learn from a smaller fraction of its rows.


def positions(times: np.ndarray, classes: np.ndarray | None = None) -> np.ndarray:
    """Return the fraction of the rows, or of those in its class, that are earlier than each. NaN stays NaN."""
    by_class = pd.Series(times).groupby(np.zeros(len(times)) if classes is None else classes)
    return ((by_class.rank(method="min") - 1) / by_class.transform("count")).to_numpy()


def _class_positions(times: np.ndarray, classes: np.ndarray | None, learned: np.ndarray) -> tuple[np.ndarray, bool]:
    """Return the `positions`, taken within each class that a member would lack, and whether there is such a class.

    `learned` marks the rows that each member would train on by the plain positions, (members, n_rows).
    """
    if classes is None:
        return positions(times), False
    confined = (pd.DataFrame(learned.T).groupby(classes).transform("mean") < CONFINED).any(axis=1).to_numpy()
    confined = confined | in_few_runs(classes[np.argsort(times, kind="stable")])
    return np.where(confined, positions(times, classes), positions(times)), bool(confined.mean() > CONFINED)


def stretches(times: np.ndarray, classes: np.ndarray | None, sets: np.ndarray | None) -> tuple[np.ndarray, bool]:
    """Cut the rows into as many stretches as there are folds. Each of the `sets` goes whole to that of its middle row.

    Returns each row's stretch, and whether the classes were cut separately.
    """
    dated = pd.Series(times).ffill().bfill()
    times = (dated if sets is None else dated.groupby(sets).transform("median")).to_numpy()
    plain = (positions(times) * N_FOLDS).astype(int)
    position, by_class = _class_positions(times, classes, plain != np.arange(N_FOLDS)[:, None])
    if by_class and sets is not None:  # A set may hold several classes.
        position = pd.Series(position).groupby(sets).transform("median").to_numpy()
    return (position * N_FOLDS).astype(int), by_class


def forward_splits(times: np.ndarray, classes: np.ndarray | None, sets: np.ndarray | None) -> tuple[Splits, bool]:
    """Return members that each train on all rows up to some time and are tested on the next stretch, the latest first.

    Rows of one time stay together. A row is not tested by a member that has learned another of its `sets`. Also
    returns whether the classes were cut separately.
    """
    edges = np.linspace(1, FIRST_TRAINED, N_FOLDS + 1)[:, None]
    position, by_class = _class_positions(times, classes, positions(times) < edges[1:])
    train, test = position < edges[1:], (position >= edges[1:]) & (position < edges[:-1])
    if sets is not None:
        test &= ~np.array([np.isin(sets, sets[each]) for each in train])
    return Splits(train[test.any(1)], test[test.any(1)]), by_class
