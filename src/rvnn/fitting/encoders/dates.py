"""Choose the parts of a date that the training rows can teach."""

import numpy as np
import pandas as pd

from rvnn.data.rarity import FEWEST_MEMBERS
from rvnn.data.time.dates import DAY
from rvnn.data.time.formats import DATE, TIME_OF_DAY
from rvnn.model.encoders.dates import YEAR, Calendar, weekday_of

# A cycle counts once the rows span it this often. Over less, it only repeats the trend, and would run on past it.
SEASON_SPAN, WEEK_SPAN, HOUR_SPAN = 0.9 * YEAR, 13 * DAY, 1.5 * DAY
BULK, STRAY_REACH = (0.1, 0.9), 3  # A date is a stray if it lies so many times these quantiles' distance past them.
MONTHLY_DAYS = 4  # Dates on so few days of the month, such as its last, stand for months. Their weekdays mean nothing.


def _without_strays(seconds: np.ndarray) -> np.ndarray:
    """Leave out typing errors and placeholders, such as 1 January 1900, which would flatten the trend of the rest."""
    low, high = np.quantile(seconds, BULK) if len(seconds) else (0, 0)
    reach = STRAY_REACH * (high - low) or np.inf
    return seconds[(seconds >= low - reach) & (seconds <= high + reach)]


def _days(seconds: np.ndarray) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(np.unique(seconds // DAY).astype("datetime64[D]"))


def _weekdays(seconds: np.ndarray) -> list[int]:
    """Return the weekdays that have enough rows for an indicator."""
    if np.ptp(seconds) < WEEK_SPAN or _days(seconds).day.nunique() <= MONTHLY_DAYS:
        return []
    common = np.flatnonzero(np.bincount(weekday_of(seconds).astype(int)) >= FEWEST_MEMBERS).tolist()
    return common if len(common) > 1 else []


def fit_calendar(cells: np.ndarray, kind: str) -> Calendar:
    """Return the encoder of a column of seconds, of one of the kinds of `DateFormat`."""
    if kind == TIME_OF_DAY:
        return Calendar(None, season=False, weekdays=[], hour=True)
    seconds = _without_strays(cells[~np.isnan(cells)])
    span = (float(seconds.min()), float(seconds.max())) if len(seconds) else (0.0, 0.0)
    if kind != DATE or not len(seconds):
        return Calendar(span, season=False, weekdays=[], hour=False)
    return Calendar(
        span,
        season=bool(np.ptp(seconds) >= SEASON_SPAN and _days(seconds).month.nunique() > 1),
        weekdays=_weekdays(seconds),
        hour=bool(np.ptp(seconds) >= HOUR_SPAN and np.ptp(seconds % DAY)),
    )
