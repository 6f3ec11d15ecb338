"""Put a log's rows on equal steps of time, and cut it into tiles that can be repaired one by one."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

LONGEST_ABSENCE = 100  # After more steps than this without a row, a series starts afresh.
SHORTEST_SERIES = 3  # A series of fewer rows is taken for single rows.
PADDING = 10  # So many empty steps lie before each series. No autoregression may have more lags.
OUTSIDE = -1  # the series of those steps


def steps_between(elapsed: np.ndarray) -> np.ndarray:
    """Round elapsed times, in steps, to whole ones. Only equal times share a step.

    >>> steps_between(np.array([0, 0.2, 0.96, 3.1]))
    array([0., 1., 1., 3.])
    """
    return np.where(elapsed == 0, 0, np.rint(elapsed).clip(min=1))


@dataclass(frozen=True)
class Grid:
    """Equal steps of time that hold some rows. A step may have no row, or several."""

    steps: np.ndarray  # (n_rows,): each row's step, in rising order
    series: np.ndarray  # (n_steps,): each step's series, or `OUTSIDE`

    @classmethod
    def of(cls, steps: np.ndarray, series: np.ndarray) -> "Grid":
        """Lay out rows that are sorted by their `series` and by their `steps` within it, with `PADDING` before each."""
        first = np.r_[True, series[1:] != series[:-1]]
        placed = np.where(first, PADDING + 1, np.diff(steps, prepend=0)).cumsum() - 1
        starts, ends = placed[first], placed[np.r_[first[1:], True]]
        every = np.arange(placed[-1] + 1)
        own = ends.searchsorted(every)
        return cls(placed, np.where(every >= starts[own], own, OUTSIDE))

    @cached_property
    def inside(self) -> np.ndarray:
        """Mark the steps that belong to a series."""
        return self.series != OUTSIDE

    @cached_property
    def lengths(self) -> np.ndarray:
        """The number of steps in each series."""
        return np.bincount(self.series[self.inside])

    def gather(self, values: np.ndarray) -> np.ndarray:
        """Return each step's mean over its rows, (n_steps, n_columns), from (n_rows, n_columns). NaN is missing."""
        starts, seen = np.flatnonzero(np.diff(self.steps, prepend=-1)), ~np.isnan(values)
        result = np.full((len(self.series), values.shape[1]), np.nan)
        if len(starts) == len(values):
            result[self.steps] = values
            return result
        totals, counts = (np.add.reduceat(each, starts) for each in (np.where(seen, values, 0.0), 1.0 * seen))
        result[self.steps[starts]] = totals / np.where(counts > 0, counts, np.nan)
        return result


@dataclass(frozen=True)
class Tile:
    """A part of a log, with margins that only inform it."""

    rows: np.ndarray  # the indices of all its rows in the log, in the order of time
    grid: Grid
    own: slice  # of those rows, the ones that are not in a margin


@dataclass(frozen=True)
class Timeline:
    """The rows that have neighbours in time, sorted by series and by time. The arrays have an entry for each."""

    rows: np.ndarray  # their indices in the log
    steps: np.ndarray  # They go on rising from one series to the next.
    series: np.ndarray

    @classmethod
    def of(cls, n_rows: int, times: np.ndarray | None = None, series: np.ndarray | None = None) -> "Timeline":
        """Sort the rows by their `times`, which are in steps and may be NaN. `series` has a code for each row.

        Without times, the rows of a series are one step apart as they stand.
        """
        codes = np.zeros(n_rows, int) if series is None else series
        if times is None:
            rows = codes.argsort(kind="stable")
            apart = np.ones(n_rows)
        else:
            dated = np.flatnonzero(np.isfinite(times))
            rows = dated[np.lexsort((times[dated], codes[dated]))]
            apart = steps_between(np.diff(times[rows], prepend=times[rows[:1]]))
        first = (apart > LONGEST_ABSENCE) | (np.diff(codes[rows], prepend=codes[rows[:1]] - 1) != 0)
        runs = first.cumsum()
        kept = np.bincount(runs)[runs] >= SHORTEST_SERIES
        steps = np.where(first, PADDING + 1, apart)[kept].astype(np.int64).cumsum()
        return cls(rows[kept], steps - steps[:1], runs[kept])

    def __len__(self) -> int:
        return len(self.rows)

    def others(self, n_rows: int) -> np.ndarray:
        """Return the indices of those of the log's rows that have no neighbours in time."""
        single = np.ones(n_rows, bool)
        single[self.rows] = False
        return np.flatnonzero(single)

    def tiles(self, length: int, margin: int) -> Iterator[Tile]:
        """Yield tiles of about `length` steps, with `margin` more on either side. They depend on the times alone."""
        span = int(self.steps[-1]) + 1 if len(self) else 0
        edges = np.linspace(0, span, -(-span // length) + 1).astype(int)
        for begin, end in zip(edges, edges[1:], strict=False):
            low, start, stop, high = self.steps.searchsorted([begin - margin, begin, end, end + margin])
            if start < stop:
                grid = Grid.of(self.steps[low:high], self.series[low:high])
                yield Tile(self.rows[low:high], grid, slice(start - low, stop - low))

    def sample(self, n_steps: int, n_stretches: int) -> Tile:
        """Return the whole log if it has at most `n_steps`, and otherwise stretches from all over it, as series."""
        chosen, series = np.ones(len(self), bool), self.series
        if self.steps[-1] >= n_steps:
            length = n_steps // n_stretches
            stretch, offset = np.divmod(self.steps, (self.steps[-1] + 1 - length) // (n_stretches - 1))
            chosen, series = (offset < length) & (stretch < n_stretches), series + stretch
        return Tile(self.rows[chosen], Grid.of(self.steps[chosen], series[chosen]), slice(None))
