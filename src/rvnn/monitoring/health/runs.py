"""Find the faults that a column shows by itself: it is lost or stuck, or it has new levels."""

from collections.abc import Iterator

import numpy as np

from rvnn.data.columns import are_commoner
from rvnn.data.inputs import Inputs
from rvnn.model.reference import Reference
from rvnn.monitoring.health.faults import LOST, NEW_LEVELS, STUCK, Fault

SHORTEST = 10  # rows in a run
CHANCE = 1e-5  # that a sound sensor has so long a run anywhere in the rows
FEWEST_STEPS = 4  # A sensor may take fewer in one direction by chance, and then stick.
LEAST_MISSING = 0.05  # Any sensor may miss this fraction of its values, whatever it did in training.


def runs_of(marks: np.ndarray) -> np.ndarray:
    """Return the start and the stop of each run of True: (n_runs, 2).

    >>> runs_of(np.array([True, False, True, True])).tolist()
    [[0, 1], [2, 4]]
    """
    return np.flatnonzero(np.diff(np.r_[False, marks, False])).reshape(-1, 2)


def equal_runs(values: np.ndarray) -> np.ndarray:
    """Return the start and the stop of each run of two or more equal values: (n_runs, 2)."""
    return runs_of(values[1:] == values[:-1]) + np.array([0, 1])


def one_way(n_rises: np.ndarray, n_falls: np.ndarray) -> np.ndarray:
    """Whether a column with so many rises and falls is one that the rows are sorted by."""
    return (np.minimum(n_rises, n_falls) == 0) & (n_rises + n_falls >= FEWEST_STEPS)


def is_sorted(values: np.ndarray) -> bool:
    """Whether the values go `one_way`.

    >>> [is_sorted(np.array(each)) for each in ([5, 4, 4, np.nan, 3, 2, 1], [2, 1, 1, 1, 1], [1, 2, 3, 4, 5, 1])]
    [True, False, False]
    """
    steps = np.diff(values[np.isfinite(values)])
    return bool(one_way((steps > 0).sum(), (steps < 0).sum()))


def _unlikely_length(n_rows: int, continuing: np.ndarray) -> np.ndarray:
    """Return the length that is beyond chance among so many rows, for runs that go on with this probability."""
    return np.maximum(SHORTEST, np.log(CHANCE / max(n_rows, 1)) / np.log(np.minimum(continuing, 1 - 1e-12)))


def _at_least(runs: np.ndarray, length: np.ndarray) -> list[list[int]]:
    return runs[runs[:, 1] - runs[:, 0] >= length].tolist()


def stuck_lengths(reference: Reference, n_rows: int) -> np.ndarray:
    """Return the length from which a run of one value among so many rows shows that a node is stuck: (n_nodes,).

    If the longest of n training rows had the length L, such a run goes on with a probability of about n^(-1/L).
    """
    return _unlikely_length(n_rows, np.maximum(reference.repeats, reference.n_rows ** (-1 / reference.longest_run)))


def outages(values: np.ndarray, column: int, reference: Reference, node: int) -> list[Fault]:
    """Return a column's long gaps. If it is mostly missing but has no gap of half the rows, it is lost throughout."""
    missing, usual = np.isnan(values), reference.missing[node]
    # Holes cluster, so a gap goes on with the square root of the chance of a hole.
    gaps = _at_least(runs_of(missing), _unlikely_length(len(values), max(usual, LEAST_MISSING) ** 0.5))
    faults = [Fault(column, LOST, (stop - start) / len(values), slice(start, stop)) for start, stop in gaps]
    mostly = len(values) >= SHORTEST and missing.mean() > (1 + usual) / 2 + np.sqrt(usual / len(values))
    if mostly and not any(each.size >= 0.5 for each in faults):
        return [Fault(column, LOST, float(missing.mean()), slice(0, len(values)))]
    return faults


def stuck_runs(values: np.ndarray, column: int, reference: Reference, node: int) -> Iterator[Fault]:
    """Yield a column's long runs of one value."""
    seen = np.flatnonzero(~np.isnan(values))
    for start, stop in _at_least(equal_runs(values[seen]), stuck_lengths(reference, len(seen))[node]):
        yield Fault(column, STUCK, float(values[seen[start]]), slice(int(seen[start]), int(seen[stop - 1]) + 1))


def new_levels(cells: np.ndarray, inputs: Inputs) -> Iterator[Fault]:
    """Yield the categories whose unnamed levels are commoner than in training, with the fraction of those."""
    for column, levels in inputs.columns.categories.items() if inputs.columns else ():
        if are_commoner(levels, cells[:, column]):
            unnamed = np.flatnonzero(cells[:, column] == levels.unnamed).tolist()
            yield Fault(column, NEW_LEVELS, len(unnamed) / len(cells), slice(unnamed[0], unnamed[-1] + 1))
