"""The two steps of a round of the search for outliers: mark the cells that look damaged, and pick each row's worst."""

import math

import numpy as np

from rvnn.model.compiled import check_widths, compiled, doubles, on_host
from rvnn.model.repair.damage.residuals import OUTLIER_WIDTH

OUT_OF_RANGE_ODDS = 20.0  # Outside its usual range, a cell is set aside on this many times less evidence.
NEAR_WORST = 0.4  # A round sets aside only cells whose squared residual is this fraction of the row's worst...
CELLS_A_ROUND = 16  # ...and at most one more for every so many cells of the row.


@compiled
def _outlying(
    z: np.ndarray, mean: np.ndarray, sd: np.ndarray, columns: np.ndarray, cauchy: float, odds: float, marks: np.ndarray
) -> None:
    usual = math.log(odds * math.pi * cauchy)
    for row in range(len(z)):
        for j in range(len(columns)):
            value, residual = z[row, j], z[row, j] - mean[row, j]
            width, tail, peak = columns[j, 0] * sd[row, j], columns[j, 1], columns[j, 2]
            out_of_range = (value < columns[j, 3]) | (value > columns[j, 4])
            threshold = usual + peak - math.log(OUT_OF_RANGE_ODDS) * out_of_range
            squared = residual**2 / (width**2 * tail)
            # Since log x ≤ x - 1, most cells are cleared with no logarithm.
            if width - 1 + (tail + 1) / 2 * squared > threshold and (value < columns[j, 5] or value > columns[j, 6]):
                ratio = math.log(width / (1 + (residual / cauchy) ** 2)) + (tail + 1) / 2 * math.log(1 + squared)
                marks[row, j] = ratio > threshold


@on_host
def outlying(z: np.ndarray, mean: np.ndarray, sd: np.ndarray, columns: np.ndarray, fraction: float) -> np.ndarray:
    """Mark the cells of z, (n_rows, n_features), that are likelier damaged than sound, at this prior `fraction`.

    The two densities are `log_outlier_density` and `log_inlier_density`. `columns` is (n_features, 7): the width, the
    tail and the log peak of the t, the ends of the usual range, and those of the range that is never marked.
    """
    check_widths(z.shape[1], mean.shape[1], sd.shape[1], len(columns))
    marks = np.zeros(z.shape, bool)
    _outlying(*doubles(z, mean, sd, columns), OUTLIER_WIDTH, 1 / fraction - 1, marks)
    return marks


@compiled
def _keep_worst(residuals: np.ndarray, marks: np.ndarray, aside: np.ndarray, found: np.ndarray) -> None:
    for row in range(len(marks)):
        count, worst = 0, 0.0
        for j in range(marks.shape[1]):
            if marks[row, j] & ~aside[row, j]:
                found[count] = j
                count, worst = count + 1, max(worst, residuals[row, j] ** 2)
        for i in range(count):
            own, n_worse = residuals[row, found[i]] ** 2, 0
            for other in range(count):
                n_worse += residuals[row, found[other]] ** 2 > own
            marks[row, found[i]] = own > NEAR_WORST * worst and n_worse <= marks.shape[1] // CELLS_A_ROUND


@on_host
def revised_marks(residuals: np.ndarray, marks: np.ndarray, aside: np.ndarray) -> np.ndarray:
    """Return the `marks` of the cells that are `aside` already, and of the others with the row's worst `residuals`."""
    marks = marks.copy()
    _keep_worst(*doubles(residuals), marks, np.ascontiguousarray(aside), np.empty(marks.shape[1], np.int64))
    return marks
