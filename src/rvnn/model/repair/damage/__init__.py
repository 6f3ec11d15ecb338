"""The model of damage, which gives each cell of a table its probability of being damaged.

A value is damaged, or it follows its row, or it is a true extreme that its row does not predict:

    odds of damage = π d / ((1 - π) (f + ω g))

π is the rate of damage. d, f and g are the value's densities if it is damaged, if it follows its row, and in its
column's own tails. ω is the chance that the row misses a true extreme. docs/method.md gives each term, and the data on
which the constants were chosen.
"""

import math
from dataclasses import dataclass, replace
from typing import Protocol

from rvnn.model.arrays import Array, add_rows, like, mapped, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair.damage.posterior import TINY, Densities, posterior
from rvnn.model.repair.damage.residuals import OUTLIER_WIDTH, ResidualModel
from rvnn.model.repair.damage.search import Screening, Search
from rvnn.model.repair.damage.tails import Tails, by_side
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.marginals import LARGEST_Z, Support

FAR_Z = 4.0  # A value past this z-score is far, even where its column's usual range is wider.
FORESEEN_Z = 2.0  # A row foresees a far value if it predicts at least this z-score on the same side.
FAR_DAMAGE = 3.0  # Damage mostly lands far out, so there its density is this many times the Cauchy's.
MOST_OVER_TAIL = 10.0  # A heavy-tailed residual makes a far value at most this many times as likely as its tail does.
UNEXPLAINED_POWER = 3  # An ordinary row misses an extreme with the column's unexplained variance to this power.
RARE_FRACTION = 1 / 3  # A row is of a rare kind for certain if this fraction of its cells are true extremes.
NEW_KIND_REACH = 50.0  # In a row of a new kind, the density over damage's falls by e in so many z-scores.
DOUBTFUL = 0.1  # The mixtures are costly, so they are asked only about cells with a higher probability than this.


class Imputing(Protocol):
    """What the model of damage asks of a table's repair."""

    @property
    def scales(self) -> list[Imputers]: ...

    @property
    def support(self) -> Support: ...

    @property
    def search(self) -> Search: ...

    @property
    def z_range(self) -> tuple[Array, Array]: ...

    def density(self, z: Array, hidden: Array, given: Conditional) -> Array: ...


@dataclass(frozen=True)
class Screened:
    """Some rows, and what the search found in them. The arrays are (n_rows, n_features)."""

    z: Array
    w: Array  # the z-scores on the repair's last scale
    screening: Screening  # on that scale
    predicted: Array  # its means, as z-scores

    @property
    def residual(self) -> Array:
        """Each cell's residual on the last scale, in standard deviations."""
        return (self.w - self.screening.mean) / self.screening.deviation


class Detector(Protocol):
    """What a table's repair asks of its model of damage. The arrays are (n_rows, n_features)."""

    def screen(self, search: Search, w: Array, gaussian: Gaussian) -> Screening:
        """Predict each cell from its row. w has the z-scores on the repair's last scale."""

    def probability(self, repair: Imputing, screened: Screened) -> Array:
        """Return each cell's probability of being damaged. It is 0 where the z-score is missing."""

    def unrelated(self, screening: Screening) -> Array:
        """Mark the cells on which no Gaussian is to be conditioned, even if they are believed."""


def among_others(values: Array) -> Array:
    """Sum the values of each row's other cells."""
    return (values.sum(1, keepdims=True) - values).clip(min=0)


def damage_density(z: Array, predicted: Array) -> Array:
    """Return the density of damaged z-scores. It is on the plain scale, since damage knows nothing of skew."""
    return OUTLIER_WIDTH / math.pi / (OUTLIER_WIDTH**2 + (z - predicted) ** 2)


def is_far(z: Array, w: Array, model: ResidualModel) -> Array:
    """Mark the values outside their column's usual range, on the plain scale z or on the last scale w."""
    return model.out_of_range(w) | (abs(z) > FAR_Z)


def is_foreseen(w: Array, predicted: Array) -> Array:
    """Mark the cells for which the row, too, predicts a value far out on that side."""
    return predicted * namespace(w).sign(w) > FORESEEN_Z


@dataclass(frozen=True)
class _Cells:
    """Some cells of a table, in reading order. Each array has one entry for each of them."""

    rows: Array
    columns: Array
    n_observed: Array  # in the cell's row


def _sums_by_row(values: Array, rows: Array) -> Array:
    """For each of some cells, sum the values of all those in its row. `rows` has their rows, in ascending order."""
    sums = namespace(values).zeros(int(rows[-1]) + 1, dtype=values.dtype, device=values.device)
    add_rows(sums, rows, values)
    return sums[rows]


def _new_kind_ratio(z: Array, counted: Array, rows: Array) -> Array:
    """Return far values' densities in a row of a new kind, over those of damage. The `counted` ones share one side."""
    xp = namespace(z)
    high, low = (_sums_by_row(like(z, counted & side), rows) for side in (z > 0, z < 0))
    together = counted & xp.where(z > 0, (high > 1) & (high >= low), (low > 1) & (low > high))
    return 2 * xp.exp(-abs(z) / NEW_KIND_REACH) * together


def _with_wrecked_rows(probability: Array, far: Array, observed: Array) -> Array:
    """Where most of a row is damaged, its far cells are no sounder than the rest, however well they agree."""
    counts = like(probability, observed.sum(1)).clip(min=1)
    if (rows := 2 * probability.sum(1) > counts).any():
        own = probability[rows]
        fraction = among_others(own) / counts[rows][:, None]
        probability[rows] = namespace(far).where(far[rows] & (fraction > 0.5) & (fraction > own), fraction, own)
    return probability


def _stack_density(repair: Imputing, z: Array, cells: Array) -> Array:
    """Return the density on the last scale that the stacked imputers give these cells. No others hold."""
    xp, last, hidden = namespace(z), repair.scales[-1], cells | (z != z)
    given = last.gaussian.condition(last.transform(z), hidden)
    density = xp.zeros_like(z)
    density[hidden] = repair.density(z, hidden, given)
    return density / last.slope(z)


@dataclass(frozen=True)
class DamageModel:
    """The `Detector` that a fit makes."""

    rate: Array  # π of each column, (n_features,)
    tails: Tails
    missed: Array  # (2, n_features): the fraction of each side's true extremes that did not follow their rows
    row_damage: float  # the damage that is expected in rows that were hit harder, as in `posterior`

    def expecting(self, rate: float, row_damage: float) -> "DamageModel":
        """Return the model that expects at least this much damage, however clean its training was."""
        return replace(self, rate=self.rate.clip(min=rate), row_damage=max(self.row_damage, row_damage))

    def screen(self, search: Search, w: Array, gaussian: Gaussian) -> Screening:
        return search.screen(w, gaussian)

    def unrelated(self, screening: Screening) -> Array:
        """A true extreme that its row does not predict does not predict its row either."""
        return screening.aside

    def _extreme(
        self, z: Array, at: _Cells, tails: Array, damaged: Array, unexplained: Array, foreseen: Array
    ) -> Array:
        """Return ω g for the far cells `at` these rows and columns. `tails` has g's Pareto part and its cluster's.

        ω is high where the row says little of the column, and where the row is of a rare kind. Such a row foresees the
        far value, or has other far cells that their own columns' tails explain. A row with several cells in clusters
        is rare once, and not once for each.
        """
        xp, tail, cluster, rival = namespace(z), tails.sum(0), tails[1], self.rate[at.columns] * damaged + TINY
        missed, mass = (by_side(z, each[:, at.columns]) for each in (self.missed, self.tails.cluster_mass))
        extremes, clustered = missed * tail / (missed * tail + rival), cluster / (tail + rival)
        n_extremes, n_clustered = ((_sums_by_row(each, at.rows) - each).clip(min=0) for each in (extremes, clustered))
        rarity = xp.where(foreseen, 1.0, (n_extremes / (RARE_FRACTION * at.n_observed)).clip(max=1))
        known_kind = cluster * (mass.clip(min=TINY) ** (-n_clustered / (1 + n_clustered)) - 1)
        return (unexplained**UNEXPLAINED_POWER + missed * rarity) * tail + known_kind

    def _add_far_cells(self, found: Densities, repair: Imputing, screened: Screened, slope: Array) -> None:
        """Write the terms of the far cells. They are few, so they are taken out of the table."""
        z, w, screening = screened.z, screened.w, screened.screening
        xp, last, model = namespace(z), repair.scales[-1], repair.search.model
        rows, columns = far = xp.nonzero(found.far)
        at, slope = _Cells(rows, columns, like(z, (z == z).sum(1))[rows]), slope[far]
        z, w, mean, deviation = z[far], w[far], screening.mean[far], screening.deviation[far]
        damaged, tails = FAR_DAMAGE * found.damaged[far], self.tails.densities(z, columns) / slope
        light = xp.exp(model.log_light_density(w, mean, (deviation / model.deviation[columns]).clip(max=1), columns))
        unexplained = ((deviation / screening.inflation[far]) ** 2 / last.gaussian.variance[columns]).clip(max=1)
        found.damaged[far] = damaged
        found.following[far] = xp.minimum(found.following[far], light + MOST_OVER_TAIL * tails.sum(0))
        found.extreme[far] = self._extreme(z, at, tails, damaged, unexplained, is_foreseen(w, mean))
        found.new_kind[far] = damaged * _new_kind_ratio(z, ~repair.support.is_rating[columns], rows)

    def densities(self, repair: Imputing, screened: Screened) -> Densities:
        """Return the terms of the odds as densities on the last scale, with f from that scale's Gaussian."""
        z, w, screening = screened.z, screened.w, screened.screening
        xp, model, slope = namespace(z), repair.search.model, repair.scales[-1].slope(z)
        sd = (screening.deviation / model.deviation).clip(max=1)  # However noisy the row, it excuses no more than that.
        judged = repair.search.scaling.unsafe(w)
        damaged = damage_density(z, screened.predicted) / slope
        following = xp.exp(model.log_density(w, screening.mean, sd))
        found = Densities(judged, judged & is_far(z, w, model), damaged, following, xp.zeros_like(z), xp.zeros_like(z))
        if found.far.any():
            self._add_far_cells(found, repair, screened, slope)
        return found

    def probability(self, repair: Imputing, screened: Screened) -> Array:
        """The mixtures know the kinds of row that training had, so f is theirs where that is larger.

        They give no density to a value that its column cannot hold.
        """
        z, found, (low, high) = screened.z, self.densities(repair, screened), repair.z_range
        result = posterior(found, self.rate, self.row_damage)
        asked = (result > DOUBTFUL) & (z >= low) & (z <= high)
        if any(each.mixtures for each in repair.scales) and (rows := asked.any(1)).any():
            stacked = _stack_density(repair, z[rows], result[rows] > DOUBTFUL)[asked[rows]]
            found.following[asked] = namespace(z).maximum(found.following[asked], stacked)
            result[rows] = posterior(mapped(found, lambda each: each[rows]), self.rate, self.row_damage)
        result[abs(z) >= LARGEST_Z] = 1.0
        return _with_wrecked_rows(result, found.far, z == z)
