"""Each column's own scale."""

from dataclasses import dataclass
from typing import Protocol

from rvnn.model.arrays import Array, namespace

LARGEST_SCORE = 1e5  # Farther cells, infinite ones too, are held here: still outliers, and safe to square.


class Marginal(Protocol):
    """Takes each column, on the last axis, to a working scale and back. NaN stays NaN."""

    def scores(self, x: Array) -> Array: ...

    def values(self, z: Array) -> Array: ...


@dataclass(frozen=True)
class Scaling:
    """Centre and spread of each column, all (n_features,).

    A column that is not `varying` was constant or all but empty, and its scores are 0. Scores from `safe_low` to
    `safe_high` are never outliers: they are the ordinary values of a binary or mostly constant column.
    """

    centre: Array
    spread: Array
    varying: Array
    safe_low: Array
    safe_high: Array

    def scores(self, x: Array) -> Array:
        xp = namespace(x)
        z = ((x - self.centre) / self.spread).clip(-LARGEST_SCORE, LARGEST_SCORE)
        return xp.where(self.varying | xp.isinf(x), z, z * 0)

    def values(self, z: Array) -> Array:
        return self.centre + z * self.spread * self.varying

    def unsafe(self, z: Array) -> Array:
        return (z < self.safe_low) | (z > self.safe_high)


def scores_of(scaling: Marginal, x: Array) -> Array:
    """Of a table, or of recordings, whose columns are their second axis."""
    return scaling.scores(x.swapaxes(1, -1)).swapaxes(1, -1)


def values_of(scaling: Marginal, z: Array) -> Array:
    return scaling.values(z.swapaxes(1, -1)).swapaxes(1, -1)
