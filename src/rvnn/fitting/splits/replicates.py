"""Find the sets of rows that measure one subject, wherever in the table they stand.

Among independent rows, the spacings k log(r_(k+1) / r_k) of the distances r_k to a row's neighbours have the same mean
at every k: one over the local dimension (Levina and Bickel, 2004). Replicates show as a bump in those means, at the k
where the row's own set ends. Neither a low dimension nor a few large clusters make such a bump.

Gaps blur it. Then the targets tell: those of a smooth function differ no faster than the distances grow, and those of
replicates jump at the set's edge.
"""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import squareform

from rvnn.data.identifiers import SUBJECT
from rvnn.data.names import fold, listed
from rvnn.data.rarity import first_copies
from rvnn.fitting.splits.normal_scores import NormalScores, target_scores
from rvnn.model.arrays import chunks, spread_over
from rvnn.model.readouts.kernel import distances

# The thresholds were chosen on the field tables, the mice, and generated tables with and without replicates.
FEWEST_ROWS, MOST_TESTED, MOST_AXES = 24, 1000, 30
FEW_VALUES = 10  # Columns with no more values than this are left out, if three others remain.
AXIS_POWER = 0.6  # A principal axis counts by this power of its size, so that no common factor hides the rest.
MOST_NEIGHBOURS = 120  # Sets of up to half as many rows are found.
LARGEST_SPACING = 8.0  # as a multiple of the row's mean one, so that a few rows cannot make the bump
LEAST_BUMP, BUMP_ERRORS = 1.5, 4.0  # the mean spacing near a set's edge over that beyond it; and in standard errors
LEAST_JUMP, MOST_JUMP_MATES = 1.6, 15  # how much faster than the distances the targets must grow, by which neighbour
NEAR_PEAK = 0.75  # The set's edge is the last neighbour at which the jump has this fraction of its height.
TARGET_NOISE = 0.1  # Squared differences of `target_scores` that are smaller than this count as none.
PRIOR_CELLS = 1.5  # A distance over the cells that two rows share counts so many more, which differ as by chance.
EDGE_SPACING, LEAST_LINKED = 2.0, 0.3  # A row's set ends at its widest spacing, if that is this wide. See `_cluster`.
METRIC_ROUNDS, METRIC_RIDGE = 3, 0.3  # of whitening by the covariance within the sets, and clustering again
FEWEST_SETS = 5
LEAST_COPIED = 0.02  # Fewer copies than this fraction of the rows cannot move a score.
NAMED_AGREEMENT, AGREEMENT = 0.15, 0.5  # how often nearest neighbours must share an identifier, beyond chance
_LAST_PART = re.compile(r"[-_./ ][^-_./ ]*$")


@dataclass(frozen=True)
class Replicates:
    sets: np.ndarray  # a code from 0 for each row
    evidence: str  # a clause


@dataclass(frozen=True)
class Neighbours:
    indices: np.ndarray  # (n_rows, k + 1), the nearest first
    log_radii: np.ndarray  # the logs of their distances

    @classmethod
    def of(cls, between: np.ndarray, rows: np.ndarray) -> "Neighbours":
        """Find the neighbours of some `rows` from their distances to all rows, which are overwritten."""
        count = min(MOST_NEIGHBOURS, between.shape[1] // 3) + 1
        between[np.arange(len(rows)), rows] = np.inf
        nearest = np.argpartition(between, count, 1)[:, :count]
        nearest = np.take_along_axis(nearest, np.take_along_axis(between, nearest, 1).argsort(1), 1)
        radii = np.take_along_axis(between, nearest, 1)
        return cls(nearest, np.log(radii + 1e-3 * np.median(radii) + 1e-12))

    @property
    def spacings(self) -> np.ndarray:
        """Each row's spacings over their mean, (n_rows, k)."""
        spacings = np.diff(self.log_radii) * np.arange(1, self.log_radii.shape[1])
        return spacings / (spacings.mean(1, keepdims=True) + 1e-12)


def _shared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the root mean square differences between the rows of a and of b, over the cells that both have."""
    (seen_a, seen_b), (a, b) = (np.isfinite(each).astype(np.float32) for each in (a, b)), map(np.nan_to_num, (a, b))
    squares = np.c_[a**2, seen_a, -2 * a].astype(np.float32) @ np.c_[seen_b, b**2, b].astype(np.float32).T
    least = 2 * PRIOR_CELLS / (a.shape[1] + PRIOR_CELLS)  # Without this, complete rows have their Euclidean distance.
    return np.sqrt(abs((squares + 2 * PRIOR_CELLS) / (seen_a @ seen_b.T + PRIOR_CELLS) - least))


def _within(n_mates: int) -> slice:
    """Return the neighbours that surely belong to a row's own set."""
    return slice(max(1, n_mates // 2))


def _beyond(n_mates: int) -> slice:
    return slice(n_mates + n_mates // 4, 3 * n_mates + 4)


def _mates_by_bump(neighbours: Neighbours) -> int:
    """Return how many replicates a typical row has, by the bump in the spacings, or 0."""
    means = neighbours.spacings.clip(max=LARGEST_SPACING).mean(0)
    edges = {count: slice(int(0.6 * count), count) for count in range(1, len(means) // 2 + 1)}
    bumps = {count: means[edge].mean() / (means[_beyond(count)].mean() + 1e-12) for count, edge in edges.items()}
    count = max(bumps, key=bumps.__getitem__)
    chance = 1 + BUMP_ERRORS / neighbours.indices[:, edges[count]].size ** 0.5
    return count if bumps[count] > max(chance, LEAST_BUMP) else 0


def _mates_by_jump(neighbours: Neighbours, differences: np.ndarray) -> int:
    """Return the same by the jump in the squared `differences` of the neighbours' targets, (n_rows, k + 1)."""
    means, squares = differences.mean(0), np.exp(2 * neighbours.log_radii.mean(0))
    noise = TARGET_NOISE + BUMP_ERRORS / len(differences)
    jumps = {
        count: means[_beyond(count)].mean()
        / (means[_within(count)].mean() + noise)
        * (squares[_within(count)].mean() / squares[_beyond(count)].mean())
        for count in range(1, min(MOST_JUMP_MATES, len(means) // 2) + 1)
    }
    highest = max(jumps.values())
    return max(count for count in jumps if jumps[count] > NEAR_PEAK * highest) if highest > LEAST_JUMP else 0


def _filled_from_mates(z: np.ndarray, filled: np.ndarray, n_mates: int) -> np.ndarray:
    """Fill each gap of z with the mean of the row's nearest neighbours, or where they lack it too as in `filled`."""
    mates = z[Neighbours.of(_shared_distances(z, z), np.arange(len(z))).indices[:, : n_mates // 2 + 1]]
    counts = np.isfinite(mates).sum(1)
    return np.where(np.isnan(z) & (counts > 0), np.nansum(mates, 1) / counts.clip(min=1), filled)


def _cluster(x: np.ndarray, n_mates: int, alike: np.ndarray) -> np.ndarray:
    """Link each row to the neighbours before its widest spacing, and return the sets that average linkage makes.

    Two sets merge if `LEAST_LINKED` of their pairs are linked. Only pairs whose targets are `alike` count.
    """
    neighbours = Neighbours.of(distances(x, x), np.arange(len(x)))
    spacings = neighbours.spacings[:, : 2 * n_mates + 2]
    n_linked = np.where(spacings.max(1) > EDGE_SPACING, spacings.argmax(1) + 1, 0)
    links = np.zeros(alike.shape, np.float32)
    np.put_along_axis(links, neighbours.indices, np.arange(neighbours.indices.shape[1]) < n_linked[:, None], 1)
    tree = linkage(squareform(1 - alike * (links + links.T) / 2, checks=False), "average")
    return fcluster(tree, 1 - LEAST_LINKED, "distance") - 1


def _sets_and_metric(x: np.ndarray, n_mates: int, alike: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sets, and the filter under which they are round. Replicates often differ along a few axes alone."""
    sets = _cluster(x, n_mates, alike)
    for _ in range(METRIC_ROUNDS):
        within = x - pd.DataFrame(x).groupby(sets).transform("mean").to_numpy()
        covariance = within.T @ within / len(x)
        ridge = METRIC_RIDGE * covariance.diagonal().mean() + 1e-9
        metric = np.linalg.cholesky(np.linalg.inv(covariance + ridge * np.eye(len(covariance))))
        sets = _cluster(x @ metric, n_mates, alike)
    return sets, metric


def _identifiers(frame: pd.DataFrame) -> Iterator[tuple[str, pd.Series, bool]]:
    """Yield a description of each column that may name the rows' subjects, its values, and whether it is named so.

    The start of a text is offered too, as 309 in 309_1.
    """
    for name, column in frame.items():
        named, text = bool(SUBJECT.search(str(name))), column.dtype.kind not in "biufmM"
        if named or text:
            column = column.astype(object).map(lambda cell: fold(str(cell)), na_action="ignore")
            yield listed([name]), column, named
        if text:
            yield f"the start of {listed([name])}", column.str.replace(_LAST_PART, "", regex=True), named


def _by_identifier(frame: pd.DataFrame, rows: np.ndarray, nearest: np.ndarray, n_mates: int) -> Replicates | None:
    """Return the identifier that the `rows` share most clearly with their `nearest` neighbours, if any.

    A column that is not named as one must agree with the `n_mates` that the distances show.
    """
    best, merit = None, 0.0
    for description, values, named in _identifiers(frame if n_mates else frame.filter(regex=SUBJECT)):
        codes = pd.factorize(values)[0]
        codes = np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)  # A row with no name stands alone.
        chance = np.square(np.bincount(codes) / len(codes)).sum()
        excess = (codes[rows] == codes[nearest]).mean() - 3 * chance
        fits = named or (excess > AGREEMENT and 0.5 < chance * len(codes) / (n_mates + 1) < 3)
        if fits and codes.max() + 1 >= FEWEST_SETS and excess > max(merit, NAMED_AGREEMENT):
            best, merit = Replicates(codes, f"rows that share {description} are alike"), excess
    return best


def find_copies(table: np.ndarray) -> Replicates | None:
    """Find rows that stand twice, as after oversampling. Rows that are mostly empty agree by chance."""
    own = np.arange(len(table))
    copies = np.where(np.isfinite(table).mean(1) > 0.5, first_copies(table), own)
    if (n_copies := np.count_nonzero(copies != own)) < LEAST_COPIED * len(table):
        return None
    return Replicates(pd.factorize(copies)[0], f"{n_copies:,} rows are copies of others")


def find_replicates(
    table: Callable[[np.ndarray], np.ndarray],
    targets: np.ndarray,
    sample: np.ndarray,
    scores: NormalScores,
    frame: pd.DataFrame | None,
) -> Replicates | None:
    """Look for replicates among a `sample` of the rows. Any other row joins the set of its nearest one there.

    `table` returns the values of some rows, and `targets` are all rows' class codes or quantities. The `frame` has
    their columns, among which may be an identifier.
    """
    if len(sample) < FEWEST_ROWS or len(scores.columns) < 2:
        return None
    rng, continuous = np.random.default_rng(0), scores.n_values > FEW_VALUES
    used = continuous if continuous.sum() >= 3 else slice(None)
    unfilled = scores.for_distances(table(sample), rng)
    z, filled = unfilled[:, used], scores.filled(unfilled)[:, used]
    variances, axes = np.linalg.eigh(filled.T @ filled / len(z))
    axes = (axes * variances.clip(min=1e-3) ** ((AXIS_POWER - 1) / 2))[:, -MOST_AXES:]

    y, tested = target_scores(targets[sample]), spread_over(len(sample), MOST_TESTED)
    near = Neighbours.of(_shared_distances(z[tested], z), tested)
    differences = np.take_along_axis(distances(y[tested], y), near.indices, 1) ** 2
    n_mates = _mates_by_bump(Neighbours.of(distances(filled[tested] @ axes, filled @ axes), tested))
    n_mates = n_mates or _mates_by_jump(near, differences)
    if frame is not None and (named := _by_identifier(frame, sample[tested], sample[near.indices[:, 0]], n_mates)):
        return named
    if not n_mates:
        return None

    alike = distances(y, y) ** 2 < 6 * np.quantile(differences[:, _within(n_mates)], 0.8) + TARGET_NOISE
    x = _filled_from_mates(z, filled, n_mates) @ axes
    sampled, metric = _sets_and_metric(x, n_mates, alike)
    sets, others = np.empty(len(targets), int), np.setdiff1d(np.arange(len(targets)), sample)
    sets[sample] = sampled
    for part in chunks(len(others), len(sample), 2**22):
        placed = scores.filled(scores.for_distances(table(others[part]), rng))[:, used] @ axes @ metric
        sets[others[part]] = sampled[distances(placed, x @ metric).argmin(1)]
    return Replicates(sets, "many rows have near duplicates") if sampled.max() + 1 >= FEWEST_SETS else None
