"""The rules by which the model files of releases 0.1.0 and 0.2.0 flag cells. No fit makes them.

Such a file holds nothing from which its columns' tails could be had, and it must answer as it did.
"""

from dataclasses import dataclass, replace

from rvnn.model.arrays import Array, copied, like, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.damage import Imputing, Screened
from rvnn.model.repair.damage.residuals import log_outlier_density
from rvnn.model.repair.damage.search import FARTHEST_TRUSTED, SUSPECT_Z, Screening, Search, suspects
from rvnn.model.repair.imputers import of_columns
from rvnn.model.repair.marginals import LARGEST_Z

N_CORRELATED = 6  # So many of a feature's most correlated others are asked about a far value...
CORROBORATING_R2 = 0.5  # ...if they explain this much of its variance...
WEAKEST_CORROBORATION = 10.0  # ...and leave at most this many times the variance that the best one does.
AGREEMENT, AGREEMENT_GROWTH = 3.0, 1.2  # One agrees within 3 conditional deviations, or within 1.2 times its own z.


def _corroborated(z: Array, cells: Array, gaussian: Gaussian) -> Array:
    """Mark those of the `cells` that the simple regressions on half of their strongly correlated features come near."""
    xp = namespace(z)
    agreed = xp.zeros_like(cells)
    if gaussian.wide or not cells.any():
        return agreed
    (rows, columns), sd = xp.nonzero(cells), gaussian.covariance.diagonal() ** 0.5
    correlation = ((gaussian.covariance - xp.diag(sd**2)) / sd / sd[:, None])[columns]
    others = xp.argsort(-abs(correlation), axis=1)[:, :N_CORRELATED]
    correlation, standard = xp.take_along_axis(correlation, others, axis=1), (z - gaussian.location) / sd
    own, theirs = standard[cells][:, None], standard[rows[:, None], others]
    predicted, unexplained = correlation * theirs, 1 - correlation**2
    asked = (theirs == theirs) & (correlation**2 > CORROBORATING_R2)
    asked &= unexplained < WEAKEST_CORROBORATION * unexplained[:, :1] + 1e-3
    near = abs(own - predicted) < unexplained**0.5 * (AGREEMENT_GROWTH * abs(theirs)).clip(min=AGREEMENT)
    agrees = asked & near & (own * predicted > own**2 / 2)
    agreed[cells] = agrees.any(1) & (2 * agrees.sum(1) >= asked.sum(1)) & (abs(own[:, 0]) < FARTHEST_TRUSTED)
    return agreed


def _with_wild_rows(search: Search, z: Array, aside: Array, given: Conditional, gaussian: Gaussian) -> None:
    """Where most of a row is beyond `FARTHEST_TRUSTED`, set its other far cells aside too, in place."""
    wild = 2 * (abs(z) > FARTHEST_TRUSTED).sum(1) > (z == z).sum(1)
    if wild.any():
        z, mostly = z[wild], (2 * aside[wild].sum(1) > z.shape[1])[:, None]
        aside[wild] |= (abs(z) > SUSPECT_Z) & search.scaling.unsafe(z) & mostly
        latest = gaussian.condition(z, (z != z) | aside[wild])
        given.mean[wild], given.variance[wild] = latest.mean, latest.variance


def _confirmed(repair: Imputing, z: Array, screening: Screening) -> Array:
    """Return the cells that were set aside, less those whose values the stack of imputers expects."""
    xp, last, flagged = namespace(z), repair.scales[-1], copied(screening.aside)
    low, high = repair.z_range
    wild = (flagged & ((abs(last.transform(z)) > FARTHEST_TRUSTED) | (z < low) | (z > high))).any(1)
    rows = xp.nonzero(flagged.any(1) & ~wild)[0]
    if sum(each.n_imputers for each in repair.scales) == 1 or not len(rows):
        return flagged
    z, mean, proposed = z[rows], screening.mean[rows], flagged[rows]
    hidden, transformed = proposed | (z != z), last.transform(z)
    columns = xp.nonzero(hidden)[1]
    inlier = xp.log(repair.density(z, hidden, Conditional(mean, screening.deviation[rows] ** 2)))
    outlier = log_outlier_density((transformed - mean)[hidden])
    if last.warp:
        outlier = outlier + xp.log(of_columns(last.warp, columns).slope(z[hidden][:, None]))[:, 0]
    proposed[hidden] &= ~(outlier - inlier < repair.search.threshold(transformed)[hidden])
    flagged[rows] = proposed
    return flagged


@dataclass(frozen=True)
class ReleasedRules:
    """A `Detector` that knows no probabilities: a cell is flagged, or it is not."""

    corroborates: bool = True  # whether the far cells of one row count as evidence on each other

    def screen(self, search: Search, w: Array, gaussian: Gaussian) -> Screening:
        search, aside = replace(search, farthest=LARGEST_Z), suspects(w, search.scaling)
        if self.corroborates:
            aside &= ~_corroborated(w, aside, gaussian)
        given = search.settle(w, aside, gaussian)
        if self.corroborates:
            _with_wild_rows(search, w, aside, given, gaussian)
        return search.calibrated(w, aside, given)

    def probability(self, repair: Imputing, screened: Screened) -> Array:
        return like(screened.z, _confirmed(repair, screened.z, screened.screening))

    def unrelated(self, screening: Screening) -> Array:
        return namespace(screening.aside).zeros_like(screening.aside)
