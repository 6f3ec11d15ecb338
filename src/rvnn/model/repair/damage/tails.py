"""How far each column's true values reach on either side."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, namespace

TAIL_START = 1.5  # A tail begins at this z-score.
TAPER = 20.0  # It falls faster than a Pareto tail past about so many e-folds, as a log-normal one does.
CLUSTER_WIDTH = 0.25  # the standard deviation of a cluster's log distances


def log_pareto_density(excess: Array, scale: Array, shape: Array) -> Array:
    """Return the log density of a tapered generalised Pareto distribution.

    With y = log(1 + shape excess / scale) / shape, the chance of a larger excess is exp(-y - y² / (2 `TAPER`)).
    """
    xp = namespace(excess)
    y = xp.log1p(shape * excess / scale) / shape
    return xp.log1p(y / TAPER) - y - y**2 / (2 * TAPER) - xp.log(scale + shape * excess)


def cluster_density(distance: Array, centre: Array) -> Array:
    """Return the density of a log-normal distribution with this median."""
    xp = namespace(distance)
    return xp.exp(-((xp.log(distance / centre) / CLUSTER_WIDTH) ** 2) / 2) / (distance * CLUSTER_WIDTH * math.tau**0.5)


def by_side(z: Array, sides: Array) -> Array:
    """From (2, n_cells), with the lower side first, return the entry on the side of each z-score."""
    return namespace(z).where(z > 0, sides[1], sides[0])


@dataclass(frozen=True)
class Tails:
    """Each side of a column has a Pareto tail, and may have a cluster of far values.

    The arrays are (2, n_features), with the lower side first, and are in z-scores.
    """

    mass: Array  # the fraction of the column's cells in the tail
    scale: Array
    shape: Array
    cluster_mass: Array
    cluster_centre: Array  # its distance from the column's centre

    def densities(self, z: Array, columns: Array) -> Array:
        """Return the density of the z-scores in their `columns`' Pareto tails, and in their clusters: (2, n_cells).

        Both are 0 short of `TAIL_START`.
        """
        xp, distance = namespace(z), abs(z).clip(min=TAIL_START)
        at = xp.astype(z > 0, xp.int64), columns
        tail = self.mass[at] * xp.exp(log_pareto_density(distance - TAIL_START, self.scale[at], self.shape[at]))
        cluster = self.cluster_mass[at] * cluster_density(distance, self.cluster_centre[at])
        return xp.stack([tail, cluster]) * (distance > TAIL_START)
