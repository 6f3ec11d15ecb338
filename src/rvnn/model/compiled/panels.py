"""Products and L1 distances between rows and the columns of a fixed matrix, in float32.

BLAS picks its order of summation by a row's position. In float32, a row's answer would then differ visibly with the
rows beside it. Here every sum runs in one order.
"""

from dataclasses import dataclass

import numpy as np

from rvnn.model.compiled import check_widths, compiled
from rvnn.model.compiled.lanes import LANES, load, padded, store, tiled

TILE_ROWS = 6  # Their sums just fit the registers of AVX2.


@compiled
def _accumulate(x: np.ndarray, tiles: np.ndarray, result: np.ndarray, distance: bool) -> None:
    """Past x's end, a tile repeats the last row."""
    last, width = len(x) - 1, x.shape[1]
    for i in range(0, len(x), TILE_ROWS):
        j, k, m, n, o = min(i + 1, last), min(i + 2, last), min(i + 3, last), min(i + 4, last), min(i + 5, last)
        for tile in range(len(tiles)):
            a = b = c = d = e = f = load(tiles, (tile, width, 0))
            for term in range(width if distance else 0):
                w = load(tiles, (tile, term, 0))
                a, b, c = a - abs(x[i, term] - w), b - abs(x[j, term] - w), c - abs(x[k, term] - w)
                d, e, f = d - abs(x[m, term] - w), e - abs(x[n, term] - w), f - abs(x[o, term] - w)
            for term in range(0 if distance else width):
                w = load(tiles, (tile, term, 0))
                a, b, c = a + x[i, term] * w, b + x[j, term] * w, c + x[k, term] * w
                d, e, f = d + x[m, term] * w, e + x[n, term] * w, f + x[o, term] * w
            for row, total in (i, a), (j, b), (k, c), (m, d), (n, e), (o, f):
                store(result, (row, tile * LANES), total)


@dataclass(frozen=True)
class Panel:
    """A matrix W, (width, n_columns), and a row b, laid out for those loops."""

    tiles: np.ndarray  # (n_tiles, width + 1, LANES), with b last
    n_columns: int

    @classmethod
    def of(cls, matrix: np.ndarray, bias: np.ndarray | float = 0.0) -> "Panel":
        rows = np.vstack([matrix, np.broadcast_to(bias, (1, matrix.shape[1]))])
        return cls(tiled(rows, np.float32), matrix.shape[1])

    def _with(self, x: np.ndarray, *, distance: bool) -> np.ndarray:
        check_widths(x.shape[1], self.tiles.shape[1] - 1)
        result = np.empty((len(x), len(self.tiles) * LANES), np.float32)
        _accumulate(np.ascontiguousarray(x, np.float32), self.tiles, result, distance)
        return result[:, : self.n_columns]

    def affine(self, x: np.ndarray) -> np.ndarray:
        """Return b + x @ W: (n_rows, n_columns)."""
        return self._with(x, distance=False)

    def less_distances(self, x: np.ndarray) -> np.ndarray:
        """Return b, less the L1 distance between each row of x and each column of W: (n_rows, n_columns)."""
        return self._with(x, distance=True)


@compiled
def _accumulate_each(x: np.ndarray, tiles: np.ndarray, result: np.ndarray, distance: bool) -> None:
    for member in range(len(tiles)):
        _accumulate(x[member % len(x)], tiles[member], result[member], distance)


@dataclass(frozen=True)
class MemberPanels:
    """One such matrix and row for each member of an ensemble."""

    tiles: np.ndarray  # (members, n_tiles, width + 1, LANES)
    n_columns: int

    @classmethod
    def of(cls, matrices: np.ndarray, biases: np.ndarray) -> "MemberPanels":
        tiles = [Panel.of(*pair).tiles for pair in zip(matrices, biases, strict=True)]
        return cls(padded(np.array(tiles), np.float32), matrices.shape[2])

    def affine(self, x: np.ndarray) -> np.ndarray:
        """Return each member's b + x @ W, for x of shape (members or 1, n_rows, width)."""
        members, n_tiles, n_terms, _ = self.tiles.shape
        check_widths(x.shape[2], n_terms - 1)
        result = np.empty((members, x.shape[1], n_tiles * LANES), np.float32)
        _accumulate_each(np.ascontiguousarray(x, np.float32), self.tiles, result, False)
        return result[:, :, : self.n_columns]


@compiled
def _add_differences(tiles: np.ndarray, weights: np.ndarray, totals: np.ndarray) -> None:
    for tile in range(len(tiles)):
        for i in range(len(weights)):
            own, total = load(tiles, (tile, i, 0)), load(tiles, (tile, i, 0)) * 0
            for j in range(i):
                total += weights[i, j] * abs(own - load(tiles, (tile, j, 0)))
            store(totals, (tile, 0), load(totals, (tile, 0)) + total)


def weighted_differences(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the sum over i > j of weights[i, j] |x[i] - x[j]|, for the rows x, (n_rows, width): (width,)."""
    tiles = tiled(x, np.float32)
    totals = np.zeros((len(tiles), LANES))
    _add_differences(tiles, np.ascontiguousarray(weights, np.float32), totals)
    return totals.ravel()[: x.shape[1]]
