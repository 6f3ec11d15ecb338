"""Find what each cell's row predicts for it, when some of the row's other cells may be wrong.

One outlier spoils the predictions of the cells correlated with it. So the search sets aside the cells that do not
follow their row, worst first, and predicts every cell from those that remain. A cell that is aside may still be true.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rvnn.model.arrays import Array, arange, copied, like, namespace, to_numpy
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.damage.marks import OUT_OF_RANGE_ODDS, outlying, revised_marks
from rvnn.model.repair.damage.residuals import ResidualModel, row_scale
from rvnn.model.repair.marginals import Scaling

SUSPECT_Z = 3.5  # Cells this far from their column's centre start aside, so that they cannot mask each other.
FARTHEST_TRUSTED = 14.0  # A cell beyond this stays aside, whatever the rest of its row does.
ROUNDS = 4  # of setting aside and conditioning again. Few rows still change after these.


@dataclass(frozen=True)
class Screening:
    """Each cell's distribution given those of the row's other cells that are not set aside: (n_rows, n_features)."""

    aside: Array
    mean: Array
    deviation: Array  # the standard deviation
    inflation: Array  # how many times the Gaussian's own that is


def suspects(z: Array, scaling: Scaling) -> Array:
    """Mark the cells that are far out in their column, and over twice as far as their row's median."""
    xp, size = namespace(z), abs(z)
    far = (size > SUSPECT_Z) & scaling.unsafe(z)
    if len(rows := xp.nonzero(far.any(1))[0]):
        size = size[rows]
        ordered = xp.sort(xp.where(size == size, size, math.inf), axis=1, stable=False)
        median = ordered[arange(len(rows), z), ((size == size).sum(1) - 1) // 2]
        far[rows] &= size > (2 * median[:, None]).clip(max=FARTHEST_TRUSTED)
    return far


@dataclass(frozen=True)
class Search:
    """The search on one scale. All its methods take z-scores, (n_rows, n_features), with NaN where missing."""

    model: ResidualModel
    scaling: Scaling
    farthest: float = FARTHEST_TRUSTED

    def threshold(self, z: Array) -> Array:
        """Return the log likelihood ratio past which each cell is set aside."""
        out_of_range = like(z, self.model.out_of_range(z))
        return math.log(1 / self.model.outlier_fraction - 1) - math.log(OUT_OF_RANGE_ODDS) * out_of_range

    @cached_property
    def _columns(self) -> np.ndarray:
        """What `outlying` must know of each column."""
        model, scaling = to_numpy(self.model), to_numpy(self.scaling)
        ranges = model.low, model.high, scaling.safe_low, scaling.safe_high
        return np.stack([model.width, model.tail, model.log_peak, *ranges], axis=1, dtype=float)

    def _outlying(self, z: Array, mean: Array, sd: Array) -> Array:
        """Mark the unsafe cells whose log likelihood ratio of damage passes their `threshold`."""
        return outlying(z, mean, self.model.widened(mean, sd), self._columns, self.model.outlier_fraction)

    def revised(self, z: Array, aside: Array, given: Conditional, *, lenient: bool) -> Array:
        """Take back the cells that follow their row after all, and set aside each row's worst other cells.

        A row looks noisy until its outliers are gone, so only the `lenient` rounds allow for the row's scale.
        """
        sd = given.variance**0.5
        standardised = (z - given.mean) / sd
        if lenient:
            sd = sd * row_scale(standardised, ~aside & (z == z), self.model.size, self.model.prior_count)
        return revised_marks(standardised, self._outlying(z, given.mean, sd), aside) | (abs(z) >= self.farthest)

    def without_agreeing(self, z: Array, aside: Array, gaussian: Gaussian) -> Array:
        """Take back the cells that follow their row once its other far cells are back too.

        Two sound sensors that read far out together would otherwise stay aside, since neither could predict the other.
        """
        if not aside.any():
            return aside
        xp, wild, aside = namespace(z), abs(z) > FARTHEST_TRUSTED, copied(aside)
        rows = xp.nonzero((aside & ~wild).sum(1) > 1)[0]
        if len(rows):
            z, wild = z[rows], wild[rows]
            given = gaussian.condition(z, (z != z) | wild)
            aside[rows] &= wild | self._outlying(z, given.mean, given.variance**0.5)
        return aside

    def settle(self, z: Array, aside: Array, gaussian: Gaussian) -> Conditional:
        """Revise `aside` in place, going on with the rows that still change. Returns every cell's conditional."""
        given = gaussian.condition(z, (z != z) | aside)
        for lenient in (False, True):
            rows, moving, latest, before = arange(len(z), z), z, given, aside
            for _ in range(ROUNDS):
                revised = self.revised(moving, before, latest, lenient=lenient)
                moved = (revised != before).any(1)
                if not moved.any():
                    break
                rows, moving, before = rows[moved], moving[moved], revised[moved]
                latest = gaussian.condition(moving, (moving != moving) | before)
                aside[rows] = before
                given.mean[rows] = latest.mean
                given.variance[rows] = latest.variance
        return given

    def calibrated(self, z: Array, aside: Array, given: Conditional) -> Screening:
        """Widen the conditionals by the columns' real errors and by the rows' scales."""
        model, sd = self.model, given.variance**0.5
        inflation = model.deviation * row_scale((z - given.mean) / sd, (z == z) & ~aside, model.size, model.prior_count)
        return Screening(aside, given.mean, sd * inflation, inflation)

    def screen(self, z: Array, gaussian: Gaussian) -> Screening:
        """Run the whole search."""
        aside = self.without_agreeing(z, suspects(z, self.scaling), gaussian)
        return self.calibrated(z, aside, self.settle(z, aside, gaussian))
