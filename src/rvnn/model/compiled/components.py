"""Condition many Gaussians on the same rows, by an LDL factorisation of each one's precision Θ in a lane of its own."""

from dataclasses import dataclass

import numpy as np

from rvnn.model.compiled import check_widths, compiled, inlined
from rvnn.model.compiled.lanes import LANES, aligned, at_least, load, store, tiled

LEAST_PIVOT = 1e-12
MOST_INFLATION = 2e4  # With a variance inflation factor beyond this, float32 would lose too many digits.


@compiled
def hidden_first(hidden: np.ndarray, m: int) -> np.ndarray:
    """List each row's m hidden columns, and then the others. A stable `argsort` takes several times as long."""
    orders = np.empty(hidden.shape, np.int64)
    for row in range(len(hidden)):
        before = 0
        for column in range(hidden.shape[1]):
            orders[row, before if hidden[row, column] else m + column - before] = column
            before += hidden[row, column]
    return orders


@inlined
def _border(blocks: np.ndarray, centred: np.ndarray, precisions: np.ndarray, order: np.ndarray, m: int) -> None:
    """Write the upper triangle of [[Θ_mm, g], [gᵀ, d]]. A row's `order` has its m hidden columns, then the others."""
    n, zero = len(order), load(centred, (len(order), 0))
    distance = zero
    for a in range(n):
        own, even, odd, first = order[a], zero, zero, max(m, a + 1)
        for b in range(first, n - 1, 2):  # Two sums keep the processor busy while each waits for its last term.
            even += load(precisions, (own, order[b], 0)) * load(centred, (b, 0))
            odd += load(precisions, (own, order[b + 1], 0)) * load(centred, (b + 1, 0))
        if (n - first) % 2:
            even += load(precisions, (own, order[n - 1], 0)) * load(centred, (n - 1, 0))
        if a < m:
            store(blocks, (a, m, 0), even + odd)
            for b in range(a, m):
                store(blocks, (a, b, 0), load(precisions, (own, order[b], 0)))
        else:
            value = load(centred, (a, 0))
            distance += value * (load(precisions, (own, own, 0)) * value + 2 * (even + odd))
    store(blocks, (m, m, 0), distance)


@inlined
def _factor(blocks: np.ndarray, m: int) -> None:
    """Factor Θ_mm as Uᵀ D U, with U unit upper triangular, and carry the border along.

    The upper triangle becomes D U, the corner d - gᵀ (Θ_mm)⁻¹ g, and the lower triangle Uᵀ.
    """
    for j in range(m + 1):
        for i in range(j + 1):
            total = load(blocks, (i, j, 0))
            for k in range(i):
                total -= load(blocks, (i, k, 0)) * load(blocks, (k, j, 0))
            if i < j:
                store(blocks, (i, j, 0), total)
                store(blocks, (j, i, 0), total * load(blocks, (m + 1, i, 0)))
            else:
                store(blocks, (j, j, 0), at_least(total, LEAST_PIVOT))
                store(blocks, (m + 1, j, 0), 1 / at_least(total, LEAST_PIVOT))


@inlined
def _invert(blocks: np.ndarray, m: int) -> None:
    """Write U⁻¹ over the upper triangle, less its diagonal of ones. Its border is then -(Θ_mm)⁻¹ g."""
    for j in range(1, m + 1):
        for i in range(j):
            total = 0 - load(blocks, (j, i, 0))
            for k in range(i + 1, j):
                total -= load(blocks, (i, k, 0)) * load(blocks, (j, k, 0))
            store(blocks, (i, j, 0), total)


@compiled
def _condition(
    z: np.ndarray,
    orders: np.ndarray,
    means: np.ndarray,
    precisions: np.ndarray,
    found: np.ndarray,
    covariance: np.ndarray,
    blocks: np.ndarray,
    centred: np.ndarray,
) -> None:
    m = len(blocks) - 2
    for tile in range(len(means)):
        lane, own = tile * LANES, precisions[tile]
        for row in range(len(z)):
            order = orders[row]
            for a in range(m, len(order)):
                store(centred, (a, 0), z[row, order[a]] - load(means, (tile, order[a], 0)))
            _border(blocks, centred, own, order, m)
            _factor(blocks, m)
            _invert(blocks, m)
            store(found, (0, m, row, lane), load(blocks, (m, m, 0)))
            for a in range(m):
                store(found, (0, a, row, lane), load(means, (tile, order[a], 0)) + load(blocks, (a, m, 0)))
                store(found, (2, a, row, lane), load(blocks, (a, a, 0)))
                store(blocks, (a, a, 0), 1.0)
                for b in range(0 if len(covariance) else a, a + 1):  # (Θ_mm)⁻¹ = U⁻¹ D⁻¹ U⁻ᵀ
                    total = load(blocks, (b, a, 0)) * load(blocks, (m + 1, a, 0))
                    for k in range(a + 1, m):
                        total += load(blocks, (a, k, 0)) * load(blocks, (b, k, 0)) * load(blocks, (m + 1, k, 0))
                    if len(covariance):
                        store(covariance, (a, b, row, lane), total)
                        store(covariance, (b, a, row, lane), total)
                store(found, (1, a, row, lane), total)


@dataclass(frozen=True)
class Conditioned:
    """What each Gaussian says of rows that hide m cells each. All is in float32."""

    mean: np.ndarray  # (m, n_rows, n_gaussians)
    variance: np.ndarray  # likewise
    covariance: np.ndarray  # (m, m, n_rows, n_gaussians), or empty
    distance: np.ndarray  # (n_rows, n_gaussians): the squared Mahalanobis distance of the observed cells
    log_determinant: np.ndarray  # likewise: log |Θ_mm|


@dataclass(frozen=True)
class GaussianLanes:
    """The means μ and the precisions Θ of some Gaussians, in tiles of `LANES`."""

    means: np.ndarray  # (n_tiles, n_features, LANES)
    precisions: np.ndarray  # (n_tiles, n_features, n_features, LANES)
    count: int

    @classmethod
    def of(cls, means: np.ndarray, covariances: np.ndarray) -> "GaussianLanes":
        """Take arrays of float64, whose first axis is the Gaussians'. They are inverted in that precision."""
        precisions = np.linalg.inv(covariances.reshape(*means.shape, means.shape[1]))
        inflation = (precisions.diagonal(0, 1, 2) * covariances.diagonal(0, 1, 2)).max()
        dtype = np.float32 if inflation < MOST_INFLATION else np.float64
        return cls(tiled(means.T, dtype), tiled((precisions + precisions.mT).T / 2, dtype), len(means))

    def condition(self, z: np.ndarray, orders: np.ndarray, m: int, *, joint: bool) -> Conditioned:
        """Condition on the rows z, (n_rows, n_features). `orders` lists each row's m hidden columns, then the others.

        With c = z - μ, m the hidden cells and o the others, g = Θ_mo c_o and d = c_oᵀ Θ_oo c_o. The hidden cells have
        the mean μ_m - (Θ_mm)⁻¹ g and the covariance (Θ_mm)⁻¹, which is returned whole only if `joint`. The observed
        cells lie at the squared distance d - gᵀ (Θ_mm)⁻¹ g.
        """
        check_widths(z.shape[1], orders.shape[1], self.means.shape[1])
        shape = len(z), len(self.means) * LANES
        found, covariance = np.empty((3, m + 1, *shape), np.float32), np.empty((m * joint, m, *shape), np.float32)
        blocks, centred = (aligned((*each, LANES), self.means.dtype) for each in ((m + 2, m + 1), (z.shape[1] + 1,)))
        _condition(z, orders, self.means, self.precisions, found, covariance, blocks, centred)
        means, variances, pivots = found[..., : self.count]
        return Conditioned(means[:m], variances[:m], covariance[..., : self.count], means[m], np.log(pivots[:m]).sum(0))
