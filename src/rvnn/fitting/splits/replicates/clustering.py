"""Cluster rows into sets of replicates, once it is known about how large those are."""

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from rvnn.fitting.splits.replicates.neighbours import Neighbours
from rvnn.model.linalg.kernels import distances

EDGE_SPACING, LEAST_LINKED = 2.0, 0.3  # A row's set ends at its widest spacing, if that is this wide. See `_cluster`.
METRIC_ROUNDS, METRIC_RIDGE = 3, 0.3  # of whitening by the covariance within the sets, and clustering again


def _cluster(x: np.ndarray, n_mates: int, alike: np.ndarray) -> np.ndarray:
    """Link each row to the neighbours before its widest spacing, and return the sets that average linkage makes.

    Two sets merge if `LEAST_LINKED` of their pairs are linked. Only pairs whose targets are `alike` count.
    """
    neighbours = Neighbours.of(distances(x, x), np.arange(len(x)))
    spacings = neighbours.spacings[:, : 2 * n_mates + 2]
    n_linked = np.where(spacings.max(1) > EDGE_SPACING, spacings.argmax(1) + 1, 0)
    links = np.zeros(alike.shape, np.float32)
    np.put_along_axis(links, neighbours.indices, np.arange(neighbours.indices.shape[1]) < n_linked[:, None], 1)
    tree = linkage(squareform(1 - alike * (links + links.T) / 2, checks=False), "average")
    return fcluster(tree, 1 - LEAST_LINKED, "distance") - 1


def sets_and_metric(x: np.ndarray, n_mates: int, alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sets, and the filter under which they are round. Replicates often differ along a few axes alone."""
    sets = _cluster(x, n_mates, alike)
    for _ in range(METRIC_ROUNDS):
        within = x - pd.DataFrame(x).groupby(sets).transform("mean").to_numpy()
        covariance = within.T @ within / len(x)
        ridge = METRIC_RIDGE * covariance.diagonal().mean() + 1e-9
        metric = np.linalg.cholesky(np.linalg.inv(covariance + ridge * np.eye(len(covariance))))
        sets = _cluster(x @ metric, n_mates, alike)
    return sets, metric
