"""Find what puts a log's rows in order: its clock, the clock's usual step, and a column that tells its series apart."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.cells import read_labels
from rvnn.data.names import fold, listed
from rvnn.data.time.clocks import Clock, find_clocks, named_clock, read_clock
from rvnn.messages import notice

MOST_TIES = 0.25  # If more of a series' rows share their time with the one before, the clock does not order them.
EVEN_FRACTION = 0.9  # A doubtful clock, such as a column named "day", counts if so many of its steps are the usual one.
MOST_CLOCKS = 2  # that are tried. Each takes a pass over the rows.
SEARCHED_ROWS = 20_000  # The rows of the first times show which column tells the series apart.

Chunks = Callable[[], Iterable[pd.DataFrame]]  # It yields all of a log's rows, whenever it is called.


@dataclass(frozen=True)
class Times:
    """When each row was measured, and in which series. Both are (n_rows,)."""

    steps: np.ndarray | None = None  # NaN in a row with no time. Without them, a series' rows are one step apart.
    series: np.ndarray | None = None  # labels; None if there is one series

    @property
    def codes(self) -> np.ndarray | None:
        return None if self.series is None else pd.factorize(self.series, use_na_sentinel=False)[0]

    def __getitem__(self, rows: Any) -> "Times":
        return Times(*(None if each is None else each[rows] for each in (self.steps, self.series)))

    def labels(self, n_rows: int) -> list[Any]:
        """Return each row's series, as a key that is the same in every batch of rows."""
        return [None] * n_rows if self.series is None else pd.Series(self.series, dtype=object).fillna("").tolist()

    def within(self, groups: np.ndarray | None) -> "Times":
        """Return the same times, with the series of each of the `groups` apart from the others'."""
        if groups is None or self.series is None:
            return self if groups is None else replace(self, series=groups)
        pairs = pd.DataFrame({"group": groups, "series": self.series})
        return replace(self, series=pd.util.hash_pandas_object(pairs, index=False).to_numpy())


@dataclass(frozen=True)
class LogClock:
    """How to read the `Times` of a log. With no columns, its rows are one step apart as they stand."""

    columns: list[str] = field(default_factory=list)
    order: str | None = None  # of day and month
    step: float = 1.0  # the usual time from one row to the next
    series: str | None = None  # the column that tells the series apart, if they share their times

    @property
    def names(self) -> list[str]:
        """All the columns that it reads."""
        return [*self.columns, *filter(None, [self.series])]

    def read(self, frame: pd.DataFrame | None) -> Times:
        """Read what the frame has of the clock and the series."""
        if frame is None:
            return Times()
        dated = self.columns and set(self.columns) <= set(frame.columns)
        return Times(
            read_clock(frame[self.columns], self.order) / self.step if dated else None,
            read_labels(frame[self.series]).map(fold, na_action="ignore").to_numpy(object)
            if self.series in frame
            else None,
        )

    def read_all(self, chunks: Chunks) -> Times:
        """Read a log in chunks. The labels of its series are replaced by their hashes, which take less room."""
        steps, series = [], []
        for part in map(self.read, chunks()):
            steps += [] if part.steps is None else [part.steps]
            series += [] if part.series is None else [pd.util.hash_array(part.series)]
        return Times(*(np.concatenate(each) if each else None for each in (steps, series)))

    def describe(self) -> str:
        """Return a phrase such as "by 'date', for each 'station'"."""
        order = f"by {' with '.join(listed([name]) for name in self.columns)}" if self.columns else "as they stand"
        return order + (f", for each {self.series!r}" if self.series else "")


def _elapsed(times: np.ndarray, series: np.ndarray | None) -> np.ndarray:
    """Return the times between the neighbouring rows of each series."""
    dated = np.isfinite(times)
    codes = np.zeros(dated.sum()) if series is None else pd.factorize(series[dated])[0]
    times = times[dated]
    order = np.lexsort((times, codes))
    return np.diff(times[order])[np.diff(codes[order]) == 0]


def _is_tied(elapsed: np.ndarray) -> bool:
    return not len(elapsed) or bool((elapsed == 0).mean() > MOST_TIES)


def _series_column(chunks: Chunks, clock: LogClock, times: np.ndarray) -> str | None:
    """Return the first column of few values within each of which the times are distinct, if there is one."""
    wanted, parts, done = times <= np.sort(times)[: min(SEARCHED_ROWS, np.isfinite(times).sum())][-1], [], 0
    wanted &= wanted.cumsum() <= SEARCHED_ROWS
    for chunk in chunks():
        parts.append(chunk[wanted[done : done + len(chunk)]])
        done += len(chunk)
    rows, times = pd.concat(parts).drop(columns=clock.columns), times[wanted]
    most = 2 * np.unique(times, return_counts=True)[1].max()
    for name in sorted(rows.columns[rows.nunique() <= most], key=lambda name: rows[name].nunique()):
        if (_elapsed(times, read_labels(rows[name]).to_numpy(object)) == 0).mean() < MOST_TIES / 10:
            return name
    return None


def _tried(candidate: Clock, chunks: Chunks, groups: np.ndarray | None) -> tuple[LogClock, Times] | None:
    """Return the clock and its times, if it orders the rows.

    Dates alone cannot order an hourly log, nor can times of day. If they run one way, they vouch for the rows' order.
    """
    clock = LogClock(candidate.columns, candidate.order)
    times = clock.read_all(chunks).within(groups)
    assert times.steps is not None, "The chunks have the candidate's columns."
    steps, elapsed = times.steps, _elapsed(times.steps, times.series)
    if len(elapsed) and _is_tied(elapsed) and (series := _series_column(chunks, clock, steps)):
        clock = replace(clock, series=series)
        times = Times(steps, LogClock(series=series).read_all(chunks).series).within(groups)
        elapsed = _elapsed(steps, times.series)
    if _is_tied(elapsed):
        changes = pd.Series(steps).dropna().diff().dropna()
        still = (changes == 0).mean() if candidate.certain else 0
        runs = still + max((changes > 0).mean(), (changes < 0).mean()) > EVEN_FRACTION
        return (LogClock(), Times(series=groups)) if runs else None
    step = float(np.median(elapsed[elapsed > 0]))
    if not candidate.certain and np.isclose(elapsed, step, rtol=0.15, atol=0).mean() < EVEN_FRACTION:
        return None
    return replace(clock, step=step), replace(times, steps=steps / step)


def find_log_clock(
    sample: pd.DataFrame, chunks: Chunks, named: str | None = None, groups: np.ndarray | None = None
) -> tuple[LogClock, Times] | None:
    """Return the clock that is `named` or that a `sample` of the rows suggests, and all the rows' times by it.

    The rows of each of the `groups` are series of their own. Returns None if no clock orders the rows.
    """
    for candidate in [named_clock(sample, named)] if named else find_clocks(sample)[:MOST_CLOCKS]:
        if found := _tried(candidate, chunks, groups):
            if candidate.remark:
                notice(candidate.remark)
            return found
    return None


def clock_of_frame(
    frame: pd.DataFrame | None, named: str | None = None, groups: np.ndarray | None = None
) -> tuple[LogClock, Times]:
    """Return the clock of rows that are known to be a log. If they have none, they are taken as they stand."""
    found = None if frame is None else find_log_clock(frame, lambda: [frame], named, groups)
    return found or (LogClock(), Times(series=groups))
