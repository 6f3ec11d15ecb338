"""Tell from the rows' nearest neighbours whether they have replicates, and how many.

Among independent rows, the spacings k log(r_(k+1) / r_k) of the distances r_k to a row's neighbours have the same mean
at every k: one over the local dimension (Levina and Bickel, 2004). Replicates show as a bump in those means, at the k
where the row's own set ends. Neither a low dimension nor a few large clusters make such a bump.

Gaps blur it. Then the targets tell: those of a smooth function differ no faster than the distances grow, and those of
replicates jump at the set's edge.
"""

from dataclasses import dataclass

import numpy as np

# The thresholds were chosen on the field tables, the digits, the mice, and generated tables.
MOST_NEIGHBOURS = 120  # Sets of up to half as many rows are found.
LARGEST_SPACING = 8.0  # as a multiple of the row's mean one, so that a few rows cannot make the bump
LEAST_BUMP, BUMP_ERRORS = 1.5, 4.0  # the mean spacing near a set's edge over that beyond it; and in standard errors
LEAST_JUMP, MOST_JUMP_MATES = 1.5, 15  # how much faster than the distances the targets must grow, by which neighbour
NEAR_PEAK = 0.75  # The set's edge is the last neighbour at which the jump has this fraction of its height.
LEAST_BEYOND = 0.35  # Past the edge, the targets must differ by this fraction of what any two rows' do.
TARGET_NOISE = 0.1  # Squared differences of `target_scores` that are smaller than this count as none.
PRIOR_CELLS = 1.5  # A distance over the cells that two rows share counts so many more, which differ as by chance.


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


def shared_distances(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Return the root mean square differences between the rows of a and of b, over the cells that both have."""
    (seen_a, seen_b), (a, b) = (np.isfinite(each).astype(np.float32) for each in (a, b)), map(np.nan_to_num, (a, b))
    squares = np.c_[a**2, seen_a, -2 * a].astype(np.float32) @ np.c_[seen_b, b**2, b].astype(np.float32).T
    least = 2 * PRIOR_CELLS / (a.shape[1] + PRIOR_CELLS) * seen_b.all(1).mean()  # So complete rows are Euclidean.
    return np.sqrt(abs((squares + 2 * PRIOR_CELLS) / (seen_a @ seen_b.T + PRIOR_CELLS) - least))


def within(n_mates: int) -> slice:
    """Return the neighbours that surely belong to a row's own set."""
    return slice(max(1, n_mates // 2))


def _beyond(n_mates: int) -> slice:
    return slice(n_mates + n_mates // 4, 3 * n_mates + 4)


def mates_by_bump(neighbours: Neighbours) -> int:
    """Return how many replicates a typical row has, by the bump in the spacings, or 0."""
    means = neighbours.spacings.clip(max=LARGEST_SPACING).mean(0)
    edges = {count: slice(int(0.6 * count), count) for count in range(1, len(means) // 2 + 1)}
    bumps = {count: means[edge].mean() / (means[_beyond(count)].mean() + 1e-12) for count, edge in edges.items()}
    count = max(bumps, key=bumps.__getitem__)
    chance = 1 + BUMP_ERRORS / neighbours.indices[:, edges[count]].size ** 0.5
    return count if bumps[count] > max(chance, LEAST_BUMP) else 0


def mates_by_jump(neighbours: Neighbours, differences: np.ndarray) -> int:
    """Return the same by the jump in the squared `differences` of the neighbours' targets, (n_rows, k + 1)."""
    means, squares = differences.mean(0), np.exp(2 * neighbours.log_radii.mean(0))
    noise = TARGET_NOISE + BUMP_ERRORS / len(differences)
    jumps = {
        count: means[_beyond(count)].mean()
        / (means[within(count)].mean() + noise)
        * (squares[within(count)].mean() / squares[_beyond(count)].mean())
        for count in range(1, min(MOST_JUMP_MATES, len(means) // 2) + 1)
    }
    jumps = {count: jump for count, jump in jumps.items() if means[_beyond(count)].mean() > 2 * LEAST_BEYOND}
    highest = max(jumps.values(), default=0)
    return max(count for count in jumps if jumps[count] > NEAR_PEAK * highest) if highest > LEAST_JUMP else 0
