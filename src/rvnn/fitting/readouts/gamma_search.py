"""Choose γ_s and γ_l: a pattern search over both, and then the one-standard-error rule (Breiman et al., 1984)."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, TypeVar

import numpy as np

# On the damaged field tables, the corrections were about to turn dense at these weights. The first is divided by N,
# since the mean over the nodes divides each entry's gradient by N.
FIRST_GAMMAS = 0.2, 0.03
GAMMA_STEP = 10**0.5  # the ratio of neighbouring weights
MOST_PAIRS = 6  # More did not score better there.
# Within these limits the two corrections together have fewer free parameters than one dense symmetric matrix. Much
# past them, either could stand in for the other. glmnet's `dfmax` ends a lasso's path in the same way.
MOST_DENSITY, MOST_RANK_FRACTION = 1 / 4, 1 / 3

Fitted = TypeVar("Fitted")
Point = tuple[int, int]  # how many steps γ_s and γ_l are above their first values


@dataclass(frozen=True)
class Trial(Generic[Fitted]):
    """A network that was trained with one pair of weights."""

    fitted: Fitted
    gammas: tuple[float, float]
    losses: np.ndarray  # of each tuning row
    sizes: tuple[int, int]  # the number of E_s's non-zero entries, and E_l's rank

    @property
    def loss(self) -> float:
        return float(self.losses.mean())

    def ties_with(self, best: "Trial[Fitted]") -> bool:
        """Whether the loss is within one standard error of the best's. The error is that of the rows' differences."""
        excess = self.losses - best.losses
        return bool(excess.mean() <= (excess.std(ddof=1) / math.sqrt(len(excess)) if len(excess) > 1 else 0))


class _Search(Generic[Fitted]):
    """The pairs tried so far. An axis is 0 for E_s and 1 for E_l, and only those of automatic weights are searched."""

    def __init__(self, given: tuple[float | None, float | None], n_nodes: int) -> None:
        self.given = given
        self.n_nodes = n_nodes
        self.axes = [axis for axis in (0, 1) if given[axis] is None]
        self.limits = MOST_DENSITY * n_nodes**2, max(1, MOST_RANK_FRACTION * n_nodes)
        self.trials: dict[Point, Trial[Fitted]] = {}

    def gammas(self, steps: tuple[float, float]) -> tuple[float, float]:
        sparse = FIRST_GAMMAS[0] / self.n_nodes * GAMMA_STEP ** steps[0]
        low_rank = FIRST_GAMMAS[1] * GAMMA_STEP ** steps[1]
        return sparse if self.given[0] is None else self.given[0], low_rank if self.given[1] is None else self.given[1]

    def too_dense(self, trial: Trial[Fitted]) -> list[int]:
        return [axis for axis in self.axes if trial.sizes[axis] > self.limits[axis]]

    def is_zero(self, trial: Trial[Fitted]) -> bool:
        return not any(trial.sizes[axis] for axis in self.axes)

    def structured(self) -> dict[Point, Trial[Fitted]]:
        """Return the trials whose corrections are sparse and of low rank, without both being zero."""
        return {at: each for at, each in self.trials.items() if not self.too_dense(each) and not self.is_zero(each)}

    def complexity(self, trial: Trial[Fitted]) -> float:
        """Count the free parameters in whole units of N: one for each rank of E_l, and for each 2 N entries of E_s.

        A finer count would let a few stray entries outweigh the loss. Less than one unit is the plain network in all
        but name, and would often tie on a small table, so it ranks last.
        """
        n_entries, rank = trial.sizes
        return rank + n_entries // (2 * self.n_nodes) or math.inf

    def _is_hopeless(self, point: Point) -> bool:
        """Whether a correction was too dense already, with its own weight as strong and the other's as weak."""
        return any(
            point[axis] <= tried[axis] and point[1 - axis] >= tried[1 - axis]
            for tried, trial in self.trials.items()
            for axis in self.too_dense(trial)
        )

    def _proposals(self) -> Iterator[Point]:
        """Yield the points that are worth a trial, the most promising first."""
        for point, trial in sorted(self.structured().items(), key=lambda item: item[1].loss):
            yield from (_moved(point, [axis], -1) for axis in self.axes)
            yield from (_moved(point, [axis], +1) for axis in self.axes if trial.sizes[axis])
        for point, trial in reversed(self.trials.items()):
            if self.is_zero(trial):
                yield _moved(point, self.axes, -1)
                yield from (_moved(point, [axis], -1) for axis in self.axes)
            else:
                yield _moved(point, self.too_dense(trial), +1)
        yield 0, 0

    def next_point(self) -> Point | None:
        return next(
            (each for each in self._proposals() if each not in self.trials and not self._is_hopeless(each)), None
        )


def _moved(point: Point, axes: list[int], steps: int) -> Point:
    return point[0] + steps * (0 in axes), point[1] + steps * (1 in axes)


def choose_gammas(
    train: Callable[[float, float], Trial[Fitted]], given: tuple[float | None, float | None], n_nodes: int
) -> Trial[Fitted]:
    """Search the weights that are `given` as None, and return the trial that is chosen.

    A weight is raised while its correction is too dense, and both are lowered while both corrections are zero. Then the
    neighbours of the pair with the least loss are tried. Of the structured pairs within one standard error of the
    least loss, the simplest wins. If the plain network beats them all by more, that one does.
    """
    search: _Search[Fitted] = _Search(given, n_nodes)
    while len(search.trials) < MOST_PAIRS and (point := search.next_point()):
        search.trials[point] = train(*search.gammas(point))
    plain, structured = train(*search.gammas((math.inf, math.inf))), search.structured().values()
    best = min([plain, *structured], key=lambda trial: trial.loss)
    tied = [trial for trial in structured if trial.ties_with(best)]
    return min(tied, key=lambda trial: (search.complexity(trial), trial.loss), default=plain)
