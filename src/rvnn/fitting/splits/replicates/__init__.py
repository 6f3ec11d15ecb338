"""Find the sets of rows that measure one subject, wherever in the table they stand."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.metrics import pairwise_distances_argmin

from rvnn.data.rarity import first_copies
from rvnn.fitting.splits.normal_scores import NormalScores, target_scores
from rvnn.fitting.splits.replicates.clustering import sets_and_metric
from rvnn.fitting.splits.replicates.identifiers import (
    FEWEST_SETS,
    LEAST_REPEATED,
    Replicates,
    named_individuals,
    shared_identifier,
)
from rvnn.fitting.splits.replicates.neighbours import (
    TARGET_NOISE,
    Neighbours,
    mates_by_bump,
    mates_by_jump,
    shared_distances,
    within,
)
from rvnn.model.arrays import chunks, spread_over
from rvnn.model.linalg.kernels import distances

FEWEST_ROWS, MOST_TESTED, MOST_AXES = 24, 1000, 30
FEW_VALUES = 10  # Columns with no more values than this are left out, if three others remain.
AXIS_POWER = 0.6  # A principal axis counts by this power of its size, so that no common factor hides the rest.
MANY_GAPS = 0.1  # With this fraction of the cells missing or outlying, the targets are asked too.
AXIS_NOISE = 0.2  # Where cells are missing, an axis counts as if it had this much more variance.
SETS_A_CLASS = 2.5  # With fewer sets than this in a class, the sets are the classes themselves.
TARGET_LEEWAY, USUAL_QUANTILE = 6.0, 0.8  # Replicates may differ so many times more than this quantile of them does.


def find_copies(table: np.ndarray, targets: np.ndarray) -> Replicates | None:
    """Find rows that stand twice with their targets, as after oversampling. Mostly empty rows agree by chance."""
    own = np.arange(len(table))
    copies = np.where(np.isfinite(table).mean(1) > 0.5, first_copies(np.column_stack([table, targets])), own)
    if (n_copies := np.count_nonzero(copies != own)) < LEAST_REPEATED * len(table):
        return None
    return Replicates(pd.factorize(copies)[0], f"{n_copies:,} rows are copies of others")


@dataclass(frozen=True)
class _Embedding:
    """Takes the normal scores of rows to their leading principal axes."""

    scores: NormalScores
    used: np.ndarray  # marks the columns of the scores that count
    axes: np.ndarray  # (n_used, n_axes)
    whitener: np.ndarray  # (n_used, n_used): weighs the axes likewise, but gives back the columns

    @classmethod
    def of(cls, scores: NormalScores, z: np.ndarray) -> "_Embedding":
        continuous = scores.n_values > FEW_VALUES
        used = continuous | (continuous.sum() < 3)
        filled = scores.filled(z)[:, used]
        variances, axes = np.linalg.eigh(filled.T @ filled / len(z))
        whitener = axes * (variances + AXIS_NOISE) ** ((AXIS_POWER - 1) / 2) @ axes.T
        axes = axes * variances.clip(min=1e-3) ** ((AXIS_POWER - 1) / 2)
        return cls(scores, used, axes[:, -MOST_AXES:], whitener / (filled @ whitener).std())

    def __call__(self, z: np.ndarray) -> np.ndarray:
        return self.scores.filled(z)[:, self.used] @ self.axes

    def nearest(self, z: np.ndarray, rows: np.ndarray) -> Neighbours:
        """Find the neighbours of some rows by the observed cells alone."""
        cells = np.where(np.isnan(z[:, self.used]), np.nan, self.scores.filled(z)[:, self.used] @ self.whitener)
        return Neighbours.of(shared_distances(cells[rows], cells), rows)

    def with_mates(self, z: np.ndarray, n_mates: int) -> np.ndarray:
        """Embed rows whose gaps are first filled with the mean of their nearest neighbours, where they can be."""
        mates = z[self.nearest(z, np.arange(len(z))).indices[:, : n_mates // 2 + 1]]
        return self(np.where(np.isnan(z), np.nansum(mates, 1) / np.isfinite(mates).sum(1), z))


@dataclass(frozen=True)
class _Evidence:
    """What the neighbours of some tested rows show."""

    n_mates: int  # how many replicates a typical row has
    pairs: np.ndarray  # (2, n_tested): those rows, and each one's nearest
    tolerance: float  # the squared difference of `target_scores` that replicates may have

    @classmethod
    def of(cls, z: np.ndarray, embedding: _Embedding, y: np.ndarray) -> "_Evidence":
        tested, x = spread_over(len(z), MOST_TESTED), embedding(z)
        near = embedding.nearest(z, tested)
        differences = np.take_along_axis(distances(y[tested], y), near.indices, 1) ** 2
        n_mates = mates_by_bump(Neighbours.of(distances(x[tested], x), tested))
        if not n_mates and np.isnan(z[:, embedding.used]).mean() > MANY_GAPS:
            n_mates = mates_by_jump(near, differences)
        tolerance = TARGET_LEEWAY * np.quantile(differences[:, within(n_mates)], USUAL_QUANTILE) + TARGET_NOISE
        return cls(n_mates, np.stack([tested, near.indices[:, 0]]), float(tolerance))


def _are_subjects(sets: np.ndarray, targets: np.ndarray) -> bool:
    """Whether the sets are many, and each is a small part of its class. They are counted as Simpson's index does."""
    sizes = np.bincount(sets)[sets]
    whole = np.bincount(targets)[targets] if targets.ndim == 1 else len(sets)
    return bool(len(sets) / sizes.mean() >= FEWEST_SETS and np.mean(sizes / whole) < 1 / SETS_A_CLASS)


def find_replicates(
    table: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    sample: np.ndarray,
    scores: NormalScores,
    frame: pd.DataFrame | None,
) -> Replicates | None:
    """Look for replicates among a `sample` of the rows. Any other row joins the set of its nearest one there.

    `table` returns the values of some rows, and `targets` are all rows' class codes or quantities. The `frame` has
    their columns, among which may be an identifier.
    """
    if frame is not None and (named := named_individuals(frame)):
        return named
    if len(sample) < FEWEST_ROWS or len(scores.columns) < 2:
        return None
    rng = np.random.default_rng(0)
    z, y = scores.for_distances(table(sample), rng), target_scores(targets[sample])
    embedding = _Embedding.of(scores, z)
    evidence = _Evidence.of(z, embedding, y)
    if frame is not None and (named := shared_identifier(frame, sample[evidence.pairs], evidence.n_mates)):
        return named
    if not evidence.n_mates:
        return None

    x, sets = embedding.with_mates(z, evidence.n_mates), np.empty(len(targets), int)
    sets[sample], metric = sets_and_metric(x, evidence.n_mates, distances(y, y) ** 2 < evidence.tolerance)
    if not _are_subjects(sets[sample], targets[sample]):
        return None
    others = np.setdiff1d(np.arange(len(targets)), sample)
    for part in chunks(len(others), z.shape[1]):
        placed = embedding(scores.for_distances(table(others[part]), rng))
        sets[others[part]] = sets[sample[pairwise_distances_argmin(placed @ metric, x @ metric)]]
    return Replicates(sets, "many rows have near duplicates")
