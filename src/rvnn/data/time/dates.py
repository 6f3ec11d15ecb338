"""Read dates and times as people type them. One column is read one way throughout."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.messages import InputError

HOUR, DAY = 3600, 86400
HEAD_CELLS = 30  # A column is passed over unless most of its first cells have the right form.
STRAY_FRACTION = 0.01  # So many dates may contradict the others' order of day and month, as typing errors do.
ZONES = {"CET": 1, "CEST": 2, "EET": 2, "EEST": 3, "BST": 1, "WEST": 1, "JST": 9, "AEST": 10, "AEDT": 11}
ZONES |= {"EST": -5, "EDT": -4, "CST": -6, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7}  # hours from UTC
ORDERS = {"day/month/year": "%d/%m/%Y", "month/day/year": "%m/%d/%Y", "year/month/day": "%y/%m/%d"}

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"\d\d?(?:st|nd|rd|th|\.)?"
_YEAR = r"(?:1[6-9]|2[01])\d\d"
_NUMERIC = rf"\d\d?[-/.] ?\d\d?[-/.] ?(?:{_YEAR}|\d\d)"
_DATE = (
    rf"{_YEAR}[-/.]\d\d?[-/.]\d\d?|{_NUMERIC}|{_YEAR}[01]\d[0-3]\d|{_YEAR}[- /]{_MONTH}(?:[- /]\d\d?)?"
    rf"|{_DAY}[- /]?{_MONTH}[-, /]*(?:{_YEAR}|\d\d)|{_MONTH}[- /](?:{_DAY}[-, /]+)?{_YEAR}"
    rf"|{_YEAR}[-/][01]\d|[01]?\d[-/]{_YEAR}|{_YEAR}-?q[1-4]"
)
_TIME = (
    r"(?P<hour>2[0-4]|[01]?\d)(?:[:.h]?(?P<minute>[0-5]\d)(?:[:.]?(?P<second>[0-6]\d(?:[.,]\d+)?))?|(?= ?[ap]\.?m))"
    r" ?(?P<half>[ap](?=\.?m))?(?:\.?m\.?)? ?(?P<zone>[a-z]{1,5})? ?"
    r"(?:(?P<sign>[-+])(?P<hours>\d\d?):?(?P<minutes>\d\d)?)?"
)
_STAMP = re.compile(
    rf"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*[.,]* )?(?P<date>{_DATE})(?:(?:[-t_, ]|at)+{_TIME})?$", re.IGNORECASE
)
_TIME_ALONE = re.compile(rf"^(?!\d+[.,]?\d*(?:$|[-+])){_TIME}$", re.IGNORECASE)  # 12.30 alone is a number.


@dataclass(frozen=True)
class Dates:
    seconds: np.ndarray  # since 1970, in UTC where a zone is given; NaN where a cell is no date
    remark: str = ""  # how day and month were told apart, if the cells left that open
    order: str | None = None  # one of the `ORDERS`, if any cell needed one


def _since_1970(stamps: pd.Series) -> np.ndarray:
    moments = pd.DatetimeIndex(pd.to_datetime(stamps, utc=True)).as_unit("us")
    return np.where(moments.isna(), np.nan, moments.asi8 / 1e6)


def _parts(column: pd.Series, form: re.Pattern[str]) -> pd.DataFrame | None:
    """Return the named parts of each cell, or None if the column's first cells do not have this form."""

    def extract(cells: pd.Series) -> pd.DataFrame:
        return cells.map(lambda cell: " ".join(str(cell).split())).astype(object).str.extract(form)

    head = column.dropna().head(HEAD_CELLS).astype(object)
    return extract(column.astype(object)) if len(head) and extract(head).notna().any(axis=1).mean() > 0.5 else None


def _time_of_day(parts: pd.DataFrame) -> np.ndarray:
    """Return the seconds from midnight, less the zone's offset."""

    def number(name: str) -> pd.Series:
        return pd.to_numeric(parts[name].fillna("0").str.replace(",", "."))

    half = parts["half"].fillna("").str.lower()
    hour = number("hour").where(half == "", number("hour") % 12 + 12 * (half == "p"))
    offset = (number("hours") + number("minutes") / 60) * np.where(parts["sign"] == "-", -1, 1)
    offset = offset.where(parts["sign"].notna(), parts["zone"].fillna("").str.upper().map(ZONES).fillna(0))
    return ((hour - offset) * HOUR + number("minute") * 60 + number("second")).to_numpy(float)


def _in_order(dates: pd.Series, order: str) -> np.ndarray:
    """Read dates such as 3/4/05 and 03.04.2005 in one of the `ORDERS`."""
    text = dates.str.replace(r"[-/.] ?", "/", regex=True)
    long, short = (
        _since_1970(pd.to_datetime(text, format=form, errors="coerce"))
        for form in (ORDERS[order], ORDERS[order].replace("Y", "y"))
    )
    return np.where(np.isnan(long), short, long)


def _longest_gap(seconds: np.ndarray) -> float:
    return float(np.diff(np.unique(seconds[~np.isnan(seconds)])).max(initial=0))


def _numeric_dates(dates: pd.Series, name: str, usual: str | None) -> Dates:
    """Read distinct dates in the order of day and month that fits the most of them.

    Where several fit, the `usual` one is taken. Otherwise the shortest gaps decide, since a wrong order scatters
    neighbouring days over the year.
    """
    readings = {order: _in_order(dates, order) for order in ORDERS}
    n_read = {order: np.isfinite(seconds).sum() for order, seconds in readings.items()}
    fitting = [order for order in ORDERS if n_read[order] == max(n_read.values())]
    fitting = [usual] if usual and usual in fitting else fitting
    best = min(fitting, key=lambda order: _longest_gap(readings[order]))
    day_first, month_first = (np.isfinite(readings[order]) for order in list(ORDERS)[:2])
    only_day, only_month = dates[day_first & ~month_first], dates[month_first & ~day_first]
    if n_read[best] < len(dates) and min(len(only_day), len(only_month)) > STRAY_FRACTION * len(dates):
        raise InputError(
            f"{name!r} has the day first in {only_day.iloc[0]!r}, and the month first in {only_month.iloc[0]!r}. "
            "Write all its dates one way, best as year-month-day."
        )
    differ = np.any([np.nan_to_num(readings[order]) != np.nan_to_num(readings[best]) for order in fitting], axis=0)
    if not differ.any():
        return Dates(readings[best], order=best if len(dates) else None)
    return Dates(
        readings[best],
        f"Dates such as {dates[differ].iloc[0]!r} in {name!r} can be read in more than one way. They are taken for "
        f"{best}, which leaves the shortest gaps. If that is wrong, write them as year-month-day.",
        best,
    )


def _is_no_date(column: pd.Series) -> bool:
    """Whether a column holds times such as 18.00.00 and 22.10.04, some of which no order of day and month can read."""
    cells = pd.Series(column.dropna().head(100 * HEAD_CELLS).unique(), dtype=object).map(str).str.strip()
    if cells.str.fullmatch(_TIME_ALONE).mean() < 1 - STRAY_FRACTION:
        return False
    return all(np.isnan(_in_order(cells, order)).any() for order in ORDERS)


def read_dates(column: pd.Series, order: str | None = None) -> Dates | None:
    """Read a column of dates, with or without a time and a zone. Returns None if it holds something else.

    `order` is the one of the `ORDERS` to take where the cells leave that open.

    >>> read_dates(pd.Series(["13.01.1970 1:00 am", "1970-01-02T01:00+01:00", "3 Jan 1970"])).seconds / HOUR
    array([289.,  24.,  48.])
    """
    if column.dtype.kind == "M":
        return Dates(_since_1970(column))
    if (parts := _parts(column, _STAMP)) is None or _is_no_date(column):
        return None
    codes, distinct = pd.factorize(parts["date"], use_na_sentinel=False)
    dates = pd.Series(distinct, dtype=object).fillna("")
    dates = dates.str.replace(r"-?[qQ]([1-4])$", lambda quarter: f"-{3 * int(quarter[1]) - 2:02}", regex=True)
    numeric = dates.str.fullmatch(_NUMERIC).to_numpy(bool)
    midnights = _since_1970(pd.to_datetime(dates.mask(numeric), format="mixed", errors="coerce"))
    ordered = _numeric_dates(dates[numeric], str(column.name), order)
    midnights[numeric] = ordered.seconds
    return Dates(midnights[codes] + _time_of_day(parts), ordered.remark, ordered.order)


def read_times_of_day(column: pd.Series) -> np.ndarray | None:
    """Read a column of times with no date, as seconds from midnight. Returns None if it holds something else.

    >>> read_times_of_day(pd.Series(["18.00.00", "12:30 AM", "noon"])) / HOUR
    array([18. ,  0.5,  nan])
    """
    if column.dtype.kind == "m":
        return column.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if (parts := _parts(column, _TIME_ALONE)) is None:
        return None
    if _parts(column.dropna().head(HEAD_CELLS), _STAMP) is not None and not _is_no_date(column):
        return None
    return np.where(parts["hour"].notna(), _time_of_day(parts), np.nan)
