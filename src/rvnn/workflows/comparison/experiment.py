"""Score the models on splits of one data set, at several levels of damage."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, cpu_count, delayed

from rvnn.datasets import damage_recordings, damage_table
from rvnn.estimators.loading import Estimator
from rvnn.workflows.comparison.baselines import BASELINES, Pursuit

MOST_JOBS = 4  # by default, since each process holds its own PyTorch

Records = list[dict[str, Any]]


@dataclass(frozen=True)
class Level:
    """The fractions of the cells that are hidden, and that jump by 4 to 8 standard deviations."""

    missing: float = 0.0
    outliers: float = 0.0

    @property
    def rate(self) -> float:
        return self.missing + self.outliers


@dataclass(frozen=True)
class Split:
    """A data set before any damage, and which of its rows are for training and for testing."""

    X: np.ndarray  # (n_rows, n_nodes) or (n_cases, n_channels, n_times)
    y: np.ndarray
    classify: bool
    train: np.ndarray  # indices or a mask
    test: np.ndarray
    seed: int
    groups: np.ndarray | None = None  # which stay whole when a model holds training rows out
    owners: np.ndarray | None = None  # for each node of a table, its column; a category has several nodes

    def fit(self, model: Estimator, rows: np.ndarray) -> Estimator:
        """Fit a model to some form of the training `rows`."""
        return model.fit(rows, self.y[self.train], groups=None if self.groups is None else self.groups[self.train])

    def damaged(self, level: Level) -> np.ndarray:
        """Return X with damage in all its rows. A higher level hits the same cells, and more."""
        if self.X.ndim == 3:
            return damage_recordings(
                self.X, lost_channels=0, missing=level.missing, spikes=level.outliers, random_state=self.seed
            )
        X = damage_table(self.X, missing=level.missing, outliers=level.outliers, random_state=self.seed)
        for column in np.flatnonzero(np.bincount(self.owners) > 1) if self.owners is not None else ():
            nodes = np.flatnonzero(self.owners == column)  # A category goes missing as a whole, and cannot jump.
            X[:, nodes] = np.where(np.isnan(X[:, nodes[:1]]), np.nan, self.X[:, nodes])
        return X


def _scores_by_level(
    split: Split, name: str, levels: Sequence[Level], max_epochs: int | None
) -> Iterator[tuple[Level, float, float]]:
    """Yield each level, with the model's scores on clean and on damaged test rows.

    The model chooses its settings at the middle level, on its own held-out rows, and keeps them at the other levels.
    """
    baseline, middle = BASELINES[name], levels[len(levels) // 2]
    model = baseline.estimator(classify=split.classify, random_state=split.seed, max_epochs=max_epochs)
    for level in sorted(levels, key=lambda each: each != middle):
        if baseline.sees_damage or level == middle:
            X = split.damaged(level) if baseline.sees_damage else split.X
            prepare = Pursuit(X[split.train]) if baseline.after_pursuit else np.asarray
            fit = partial(split.fit, rows=prepare(X[split.train]))
            model = baseline.tuned(fit(model), fit, len(split.y[split.train])) if level == middle else fit(model)
            clean, damaged = (model.score(prepare(each[split.test]), split.y[split.test]) for each in (split.X, X))
        yield level, clean, damaged


def score_model(split: Split, name: str, levels: Sequence[Level], max_epochs: int | None = None) -> Records:
    """Return the accuracy or R² of one of the `BASELINES`: a record for each level, and for each kind of test row."""
    with warnings.catch_warnings(action="ignore"):  # Each of the many fits would repeat its notices.
        found = sorted(_scores_by_level(split, name, levels, max_epochs), key=lambda each: each[0].rate)
    return [
        {"model": name, "rate": level.rate, "test": test, "score": score}
        for level, *scores in found
        for test, score in zip(("clean", "damaged"), scores, strict=True)
    ]


def score_models(
    splits: Sequence[Split], levels: Sequence[Level], jobs: int | None = None, max_epochs: int | None = None
) -> Iterator[Records]:
    """Yield the records of `score_model` for each split and model in turn, from this many processes."""
    tasks = (delayed(score_model)(split, name, levels, max_epochs) for split in splits for name in BASELINES)
    yield from Parallel(jobs or min(cpu_count(), MOST_JOBS), return_as="generator", batch_size=1)(tasks)


def mean_and_error(records: pd.DataFrame, x: str = "rate", y: str = "score", by: str = "model") -> pd.DataFrame:
    """Return the `mean` of y over the splits or seeds, and its standard error `sem`, indexed by `by` and then x."""
    return records.groupby([by, x], sort=False)[y].agg(["mean", "sem"])
