"""Find a table's clock: the column, or the few columns together, that tell when each row was measured."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.cells import finite_numbers, spelt_like, text_columns
from rvnn.data.identifiers import CLOCK, is_timestamp, names_rows
from rvnn.data.names import fold
from rvnn.data.time.dates import DAY, HEAD_CELLS, HOUR, read_dates, read_times_of_day
from rvnn.messages import InputError, notice

LEAST_DATED = 0.5  # A column that dates a smaller fraction of the rows is no clock.
MOST_PERIODS = 12  # If more columns are named after a period, as day_1 to day_30 are, they are measurements.
CALENDAR = {"year": 372 * DAY, "month": 31 * DAY, "day": DAY}  # These seconds keep the order, and make months equal.
TIME_OF_DAY = {"hour": HOUR, "minute": 60, "second": 1}
COMPACT_DATE = 20000101  # Whole numbers near this may be dates.
_SHORT_NUMBER = r"[-+]?\d{1,7}([.,]\d+)?"  # Eight digits may be a date.
_SHORT_NAMES = {"yr": "year", "mo": "month", "mnth": "month", "hr": "hour"}
_OTHER_EVENT = re.compile(r"(?i)birth|born|(\b|_)dob(\b|_)|expir|(\b|_)due(\b|_)|built|death")
_PERIOD = re.compile(r"(?i)(\b|_)(time\w*|date|day|week|month|year|hour|minute|second|step|cycle|period|frame)s?(\b|_)")


@dataclass(frozen=True)
class Clock:
    columns: list[str]
    times: np.ndarray  # (n_rows,), in any unit; NaN where a row has none
    certain: bool  # Otherwise it may be a duration or a date of birth, and the rows must show that they follow it.
    remark: str = ""  # for the user, if this clock is used
    order: str | None = None  # of day and month, if its dates needed one


def with_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a frame with distinct names of text. An index that has a name or holds dates becomes columns."""
    index = frame.index.to_frame(index=False)
    telling = [
        level is not None or dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)
        for level, dtype in zip(frame.index.names, index.dtypes, strict=True)
    ]
    index = index.set_axis([level or "the index" for level in frame.index.names], axis=1).loc[:, telling]
    frame = pd.concat([index, frame.reset_index(drop=True)], axis=1).rename(columns=str)
    return frame.loc[:, ~frame.columns.duplicated()]


def _not_numbers(frame: pd.DataFrame) -> list[str]:
    """Return the columns that have no type of numbers, and whose first cells are not mostly spelt as plain ones."""
    head = text_columns(frame.head(HEAD_CELLS))
    return head.columns[2 * spelt_like(head, _SHORT_NUMBER).sum(0) <= len(head)].tolist()


def _sum_of(frame: pd.DataFrame, units: dict[str, int]) -> Clock | None:
    """Add up the columns named as the `units`, such as hour and minute, for as long as the frame has the next."""
    named = {_SHORT_NAMES.get(fold(name), fold(name)): name for name in frame.columns}
    columns, times = [], np.zeros(len(frame))
    for unit, seconds in units.items():
        if unit not in named or np.isnan(values := finite_numbers(frame[named[unit]])).all():
            break
        columns.append(named[unit])
        times = times + seconds * values
    return Clock(columns, times, certain=len(columns) == len(units)) if columns else None


def _calendar(frame: pd.DataFrame, times_of_day: list[Clock]) -> Clock | None:
    """Return the clock of columns named year, month and day. With all three, its times are true seconds."""
    clock = _sum_of(frame, CALENDAR)
    if not (clock and clock.certain):
        return clock
    parts = {unit: finite_numbers(frame[name]) for unit, name in zip(CALENDAR, clock.columns, strict=True)}
    dates = read_dates(pd.to_datetime(pd.DataFrame(parts).clip(0, 9999), errors="coerce"))
    if dates and np.isfinite(dates.seconds).sum() >= np.isfinite(clock.times).sum() / 2:
        clock = replace(clock, times=dates.seconds)
    return _with_time_of_day(clock, frame, times_of_day)


def _runs(name: str, times: np.ndarray) -> bool:
    """Whether a column is named as a clock, and rises or falls from row to row."""
    return bool(CLOCK.search(name)) and (names_rows(name, times) or names_rows(name, times[::-1]))


def _times_of_day(frame: pd.DataFrame) -> list[Clock]:
    found = {name: read_times_of_day(frame[name]) for name in _not_numbers(frame)}
    return [Clock([name], times, _runs(name, times)) for name, times in found.items() if times is not None]


def _with_time_of_day(clock: Clock, frame: pd.DataFrame, times_of_day: list[Clock]) -> Clock:
    """Add the nearest of the frame's `times_of_day` to a clock of whole days."""
    if np.nan_to_num(clock.times % DAY).any():
        return clock
    index = frame.columns.get_loc
    nearest = min(
        times_of_day, key=lambda each: abs(index(each.columns[0]) - index(clock.columns[-1]) - 0.1), default=None
    )
    if not (time := nearest or _sum_of(frame, TIME_OF_DAY)):
        return clock
    return replace(clock, columns=clock.columns + time.columns, times=clock.times + np.nan_to_num(time.times))


def _date_clock(frame: pd.DataFrame, name: str, times_of_day: list[Clock], order: str | None = None) -> Clock | None:
    column = frame[name]
    if pd.api.types.is_numeric_dtype(column.dtype):
        values = finite_numbers(column)
        if (np.nan_to_num(values) % 1).any() or not (abs(values - COMPACT_DATE) < COMPACT_DATE / 10).any():
            return None
        column = pd.Series([f"{value:.0f}" for value in values], name=name)
    if not (dates := read_dates(column, order)):
        return None
    clock = Clock([name], dates.seconds, not _OTHER_EVENT.search(name), dates.remark, dates.order)
    return _with_time_of_day(clock, frame, times_of_day) if clock.certain else clock


def _number_clock(frame: pd.DataFrame, name: str) -> Clock:
    values = finite_numbers(frame[name])
    return Clock([name], values, certain=_runs(name, values) or is_timestamp(name, values))


def _candidates(frame: pd.DataFrame) -> Iterator[Clock | None]:
    periods = list(filter(_PERIOD.search, frame.columns))
    named = [*filter(CLOCK.search, frame.columns), *(periods if len(periods) <= MOST_PERIODS else [])]
    times_of_day = _times_of_day(frame)
    for name in dict.fromkeys([*named, *_not_numbers(frame)]):
        try:
            yield _date_clock(frame, name, times_of_day)
        except InputError as error:
            notice(f"{error} Until then it is not used as the clock.")
    yield _calendar(frame, times_of_day)
    yield from times_of_day
    yield from (_number_clock(frame, name) for name in dict.fromkeys(named))


def find_clocks(frame: pd.DataFrame, dropped: Sequence[str] = ()) -> list[Clock]:
    """Return what may be the clock of a frame with distinct names, the likeliest first.

    A column that the user has `dropped` is never certain.
    """
    clocks = [
        replace(each, certain=each.certain and each.columns[0] not in dropped)
        for each in filter(None, _candidates(frame))
        if np.isfinite(each.times).mean() >= LEAST_DATED
    ]
    return sorted(clocks, key=lambda each: not each.certain)


def named_clock(frame: pd.DataFrame, name: str) -> Clock:
    """Return the clock that the user names by one of its columns, or raise an `InputError` that says why it is none."""
    clock = _date_clock(frame, name, _times_of_day(frame))
    clock = clock or next((each for each in find_clocks(frame) if name in each.columns), None)
    clock = clock or _number_clock(frame, name)
    if np.isfinite(clock.times).mean() < LEAST_DATED:
        unread = frame[name][np.isnan(clock.times)].dropna()
        cause = f"{str(unread.iloc[0])[:40]!r} is neither" if len(unread) else "most of its cells are empty"
        raise InputError(f"--time {name!r} must hold dates or numbers, but {cause}. Write dates as 2024-01-31 18:00.")
    return replace(clock, certain=True)


def read_clock(frame: pd.DataFrame, order: str | None) -> np.ndarray:
    """Return the times of any rows, however few, from a frame that has a clock's columns and no others."""
    name, times_of_day = frame.columns[0], _times_of_day(frame)
    clock = _date_clock(frame, name, times_of_day, order) or _calendar(frame, times_of_day)
    return (clock or next((each for each in times_of_day if name in each.columns), _number_clock(frame, name))).times
