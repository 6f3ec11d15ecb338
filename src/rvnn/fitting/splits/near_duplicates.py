"""Warn when held-out rows have near duplicates in training, as replicates of one subject do."""

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from rvnn.data.names import listed
from rvnn.messages import notice

MOST_ROWS, FEWEST_ROWS, MOST_AXES = 1500, 60, 30  # The search takes every pair of rows, on their leading axes.
CROWD = 30  # A row's nearest neighbour is compared with its 30th nearest.
CLOSENESS = 0.68  # of that ratio in a shuffled table with the same covariance; chosen on the field tables and the mice
ALIKE = 0.2  # Near duplicates' targets differ by under this fraction of their variance.
FEW_VALUES = 10  # In columns of no more values than this, rows repeat by chance.
COMMONEST_GROUPS = 0.12  # A column is no group if two rows agree in it more often than this by chance.


def _nearness(x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's nearest other row, and that distance over the one to the edge of its crowd."""
    distances = cdist(x, x)
    np.fill_diagonal(distances, np.inf)
    edge = np.partition(distances, min(CROWD, len(x) // 3), 1)[:, min(CROWD, len(x) // 3)]
    return distances.argmin(1), (distances.min(1) + 1e-9) / (edge + 1e-9)


def find_near_duplicates(z: np.ndarray, targets: np.ndarray) -> np.ndarray | None:
    """Return each row's nearest other row, if most are near duplicates with a like target.

    z holds the repaired z-scores, (n_rows, n_features).
    """
    if (
        len(z) < FEWEST_ROWS
        or z.shape[1] < 3
        or np.mean([len(np.unique(each)) > FEW_VALUES for each in z.T[:100]]) < 0.5
    ):
        return None  # In a few columns, or in columns of few values, rows repeat by chance.
    left, sizes, _ = np.linalg.svd(z - z.mean(0), full_matrices=False)
    x = (left * sizes**0.5)[:, :MOST_AXES]
    nearest, nearness = _nearness(x)
    chance = _nearness(np.random.default_rng(0).permuted(x, axis=0))[1]
    targets = targets.reshape(len(z), -1) if targets.dtype.kind == "f" else pd.get_dummies(targets).to_numpy(float)
    alike = np.square(targets - targets[nearest]).mean() < ALIKE * targets.var(0).mean()
    return nearest if alike and np.median(nearness) < CLOSENESS * np.median(chance) else None


def _group_like(frame: pd.DataFrame, nearest: np.ndarray) -> str:
    """Name the column, or the start of one, on which near duplicates agree the most beyond chance."""
    best, merit = "", 0.5
    for name, column in frame.iloc[:, :200].items():
        versions = {listed([name]): column}
        if not pd.api.types.is_numeric_dtype(column):
            versions[f"The start of {listed([name])}"] = column.astype(str).str.replace(
                r"[-_./ ][^-_./ ]*$", "", regex=True
            )
        for words, values in versions.items():
            codes = pd.factorize(values, use_na_sentinel=False)[0]
            chance = np.square(np.bincount(codes) / len(codes)).sum()
            if chance < COMMONEST_GROUPS and (agreement := (codes == codes[nearest]).mean() - 3 * chance) > merit:
                best, merit = f" {words} looks like the group.", agreement
    return best


def warn_of_near_duplicates(nearest: np.ndarray, frame: pd.DataFrame | None) -> None:
    """Warn, and name a likely group if `frame` has one. It holds the same rows' columns, features or not."""
    notice(
        "Held-out rows have near duplicates in training, as replicates of one subject do, so the held-out score may "
        "flatter the model. Name the groups with --group, or `groups` in Python."
        + ("" if frame is None else _group_like(frame, nearest))
    )
