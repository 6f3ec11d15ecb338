"""Condition a Gaussian on rows that each hide other cells, by Gaussian elimination in the precision matrix Θ.

Below, m stands for a row's hidden cells, and L for the Cholesky factor of Θ_mm.
"""

import math

import numpy as np

from rvnn.model.compiled import check_widths, compiled, doubles, on_host
from rvnn.model.compiled.lanes import LANES, aligned, load, padded, store

MANY_FEATURES = 32  # Up to here, float32 would save next to nothing.
MOST_INFLATION = 2e3  # With a variance inflation factor beyond this, it would lose too many digits.
CENTRED, GRADIENT, SHIFT, SQUARES, SOLVED, FACTORS, PENDING, FIRST = range(8)  # the rows of the workspace


@compiled
def _add_combination(total: np.ndarray, row: int, work: np.ndarray, rows: np.ndarray, first: int, count: int) -> None:
    """Add `count` of the `rows` from `first` on, times the workspace's factors, to one `row` of the `total`."""
    wide = total.shape[1] - total.shape[1] % (4 * LANES)
    for j in range(0, wide, 4 * LANES):  # Four sums keep the processor busy while each waits for its last term.
        k, m, n = j + LANES, j + 2 * LANES, j + 3 * LANES
        a, b, c, d = load(total, (row, j)), load(total, (row, k)), load(total, (row, m)), load(total, (row, n))
        for i in range(first, first + count):
            factor = work[FACTORS, i - first]
            a, b = a + factor * load(rows, (i, j)), b + factor * load(rows, (i, k))
            c, d = c + factor * load(rows, (i, m)), d + factor * load(rows, (i, n))
        for start, sums in (j, a), (k, b), (m, c), (n, d):
            store(total, (row, start), sums)
    for j in range(wide, total.shape[1], LANES):
        a = load(total, (row, j))
        for i in range(count):
            a += work[FACTORS, i] * load(rows, (first + i, j))
        store(total, (row, j), a)


@compiled
def _eliminate(precision: np.ndarray, floor: np.ndarray, hidden: np.ndarray, work: np.ndarray) -> int:
    """Write L⁻¹ Θ_m· into the workspace's last rows, but L⁻¹ itself into their hidden columns. Returns their number.

    The row `SOLVED` gets -L⁻¹ times the hidden cells' gradient. No pivot falls below its column's `floor`.
    """
    count = 0
    for column in range(len(hidden)):
        if not hidden[column]:
            continue
        pivot, remainder, row = precision[column, column], -work[GRADIENT, column], FIRST + count
        for i in range(count):
            factor = work[FACTORS, i] = -work[FIRST + i, column]
            work[FIRST + i, column] = 0.0
            pivot -= factor**2
            remainder += factor * work[SOLVED, i]
        for j in range(0, work.shape[1], LANES):
            store(work, (row, j), load(precision, (column, j)) * load(work, (PENDING, j)))
        work[row, column], work[PENDING, column] = 1.0, 0.0
        _add_combination(work, row, work, work, np.int64(FIRST), count)
        scale = 1 / math.sqrt(max(pivot, floor[column]))
        for j in range(0, work.shape[1], LANES):
            store(work, (row, j), load(work, (row, j)) * scale)
        work[SOLVED, count] = remainder * scale
        count += 1
    return count


@compiled
def _add_covariance(scatter: np.ndarray, hidden: np.ndarray, work: np.ndarray, count: int) -> None:
    """Add (Θ_mm)⁻¹ = L⁻ᵀ L⁻¹ to the hidden cells' block of the `scatter`. The rows lose their other columns."""
    for i in range(FIRST, FIRST + count):
        for j in range(0, work.shape[1], LANES):
            store(work, (i, j), load(work, (i, j)) * (1 - load(work, (PENDING, j))))
    for column in range(len(hidden)):
        if hidden[column]:
            for i in range(count):
                work[FACTORS, i] = work[FIRST + i, column]
            _add_combination(scatter, column, work, work, np.int64(FIRST), count)


@compiled
def _condition(
    z: np.ndarray,
    location: np.ndarray,
    floor: np.ndarray,
    precision: np.ndarray,
    hidden: np.ndarray,
    found: np.ndarray,
    scatter: np.ndarray,
    work: np.ndarray,
) -> None:
    n = len(location)
    for row in range(len(z)):
        for j in range(n):
            value = z[row, j] - location[j]
            work[CENTRED, j] = work[FACTORS, j] = 0.0 if hidden[row, j] else value
        for j in range(0, work.shape[1], LANES):
            store(work, (GRADIENT, j), 0.0)
            store(work, (PENDING, j), 1.0)
        _add_combination(work, np.int64(GRADIENT), work, precision, np.int64(0), n)
        count = _eliminate(precision, floor, hidden[row], work)
        for j in range(0, work.shape[1], LANES):
            shift = squares = 0 * load(work, (PENDING, j))
            for i in range(count):
                lanes = load(work, (FIRST + i, j))
                shift, squares = shift + work[SOLVED, i] * lanes, squares + lanes * lanes
            store(work, (SHIFT, j), shift)
            store(work, (SQUARES, j), squares)
        for j in range(n):
            shift_j, squares_j = work[SHIFT, j], work[SQUARES, j]
            own = 1 / max(precision[n, j] - squares_j, floor[j])
            left_out = work[CENTRED, j] - (work[GRADIENT, j] + shift_j) * own
            found[0, row, j] = location[j] + (shift_j if hidden[row, j] else left_out)
            found[1, row, j] = squares_j if hidden[row, j] else own
        if len(scatter):
            _add_covariance(scatter, hidden[row], work, count)


def laid_out(precision: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """Return Θ with its diagonal as one more row, `padded`. It is in float32 where that pays and is safe."""
    single = len(precision) > MANY_FEATURES and (precision.diagonal() * variance).max() < MOST_INFLATION
    return padded(np.vstack([precision, precision.diagonal()]), np.float32 if single else np.float64)


@on_host
def condition_rows(
    z: np.ndarray, hidden: np.ndarray, location: np.ndarray, precision: np.ndarray, variance: np.ndarray, scatters: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the means and variances of `DenseGaussian.condition`, and the sum of the rows' (Θ_mm)⁻¹ if it `scatters`.

    The `precision` is `laid_out`. No conditional variance exceeds its column's
    own `variance`, whatever the rounding.
    """
    n, width = len(location), precision.shape[1]
    check_widths(n, z.shape[1], len(precision) - 1, len(variance))
    found, scatter, work = (
        np.empty((2, *z.shape)),
        np.zeros((n * scatters, width)),
        aligned((FIRST + n, width), precision.dtype),
    )
    hidden = np.ascontiguousarray(hidden if hidden.shape == z.shape else np.broadcast_to(hidden, z.shape).copy())
    _condition(*doubles(z, location, 1 / variance), precision, hidden, found, scatter, work)
    return found[0], found[1], scatter[:, :n]
