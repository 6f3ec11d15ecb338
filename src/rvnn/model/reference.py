"""How sound sensors behaved in training: what `health` compares a batch with."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import row_chunks, spread_over
from rvnn.model.repair import Repair

CLIP = 4.0  # A residual counts for at most this many deviations, so that a few spikes do not fail a sensor.
MOST_CELLS, FEWEST_ROWS = 400_000, 500  # Residuals are taken on an even sample of this size...
MOST_ROWS, INSTANTS_A_CASE = 5000, 64  # ...and of no more rows than this.
N_BLOCKS, SHORT_BLOCK = 12, 20  # Slow drift is measured over a twelfth of the rows, and over this many.


@dataclass(frozen=True)
class Reference:
    """The moments of each node's residuals in training, and its habits of being missing or repeating itself.

    Arrays are (n_nodes,), or (2, n_nodes) for the clipped residual and for its absolute value.
    """

    n_rows: int
    mean: np.ndarray
    variance: np.ndarray
    block_variance: np.ndarray  # beyond chance, of its means over short and over long blocks: (2, 2, n_nodes)
    missing: np.ndarray  # the fraction of the cells
    repeats: np.ndarray  # the chance that a value equals the one before it, or the commonest value's frequency
    longest_run: np.ndarray  # of one value

    def block_variance_over(self, lengths: np.ndarray) -> np.ndarray:
        """Interpolate `block_variance` by the log of these lengths, (2, n_stretches, n_nodes)."""
        short, long = (self.n_rows / count for count in _block_counts(self.n_rows))
        along = (np.log(lengths / short) / (np.log(long / short) + 1e-9)).clip(0, 1)
        return (1 - along) * self.block_variance[0, :, None] + along * self.block_variance[1, :, None]


def as_rows(X: Observations) -> tuple[np.ndarray, np.ndarray]:
    """Return an even sample of a table's rows or of recordings' instants, in order, and the row or case of each."""
    length = X.shape[2] if X.ndim == 3 else 1
    most = max(FEWEST_ROWS, MOST_CELLS // X.shape[1])
    cases, times = np.divmod(spread_over(len(X) * length, min(most, INSTANTS_A_CASE * len(X), MOST_ROWS)), length)
    return np.asarray((X[cases, :, times] if X.ndim == 3 else X[cases]).substituted, float), cases


def residual_signs(repair: Repair, rows: np.ndarray) -> np.ndarray:
    """Return each cell's clipped residual against the rest of its row, and its absolute value: (2, n_rows, n_nodes)."""
    with np.errstate(all="ignore"):
        parts = [repair.residuals(repair.scaling.transform(rows[part])) for part in row_chunks(rows)]
    residuals = np.concatenate(parts).clip(-CLIP, CLIP)
    return np.stack([residuals, np.abs(residuals)])


def mean_of(values: np.ndarray, axis: int) -> np.ndarray:
    """Return the mean without NaN, or 0 where there is nothing else."""
    return np.nansum(values, axis) / np.maximum((~np.isnan(values)).sum(axis), 1)


def longest_run(marks: np.ndarray) -> slice:
    """Return the longest run of True.

    >>> longest_run(np.array([True, False, True, True]))
    slice(2, 4, None)
    """
    edges = np.flatnonzero(np.diff(np.r_[0, marks, 0])).reshape(-1, 2)
    return slice(*edges[np.diff(edges).argmax()].tolist()) if len(edges) else slice(0, 0)


def _repetition(column: np.ndarray) -> tuple[float, int]:
    """Return a column's `Reference.repeats` and `Reference.longest_run`."""
    values = column[np.isfinite(column)]
    if len(values) < 2:
        return 1.0, len(column)
    same = values[1:] == values[:-1]
    run = longest_run(same)
    return max(same.mean(), np.unique(values, return_counts=True)[1].max() / len(values)), run.stop - run.start + 1


def _block_counts(n_rows: int) -> tuple[int, int]:
    return min(max(N_BLOCKS + 1, n_rows // SHORT_BLOCK), n_rows), min(N_BLOCKS, n_rows)


def _block_variance(centred: np.ndarray, variance: np.ndarray, n_blocks: int) -> np.ndarray:
    """Return the variance of the means of blocks of rows, less what independent rows would give."""
    blocks = np.array_split(centred, n_blocks, axis=1)
    return np.mean([mean_of(block, 1) ** 2 - variance / block.shape[1] for block in blocks], 0).clip(min=0)


def learn_reference(repair: Repair, X: Observations) -> Reference:
    """Measure how X's sensors behave under the repair."""
    rows = as_rows(X)[0]
    signs = residual_signs(repair, rows)
    mean = mean_of(signs, 1)
    variance = mean_of((signs - mean[:, None]) ** 2, 1)
    block_variance = np.stack(
        [_block_variance(signs - mean[:, None], variance, count) for count in _block_counts(len(rows))]
    )
    repeats, runs = np.array([_repetition(column) for column in rows.T]).T
    return Reference(len(rows), mean, variance, block_variance, np.isnan(rows).mean(0), repeats, runs)
