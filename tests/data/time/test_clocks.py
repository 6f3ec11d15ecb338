"""Dates and times are read as people type them, and the clock is found among the columns."""

import datetime as dt

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import InputError
from rvnn.data.time.clocks import find_clocks, named_clock
from rvnn.data.time.dates import read_dates

MOMENTS = [dt.datetime(2021, 2, 26, tzinfo=dt.UTC) + dt.timedelta(hours=7 * k, minutes=k) for k in range(40)]
SECONDS = np.array([each.timestamp() for each in MOMENTS])
FORMS = [
    "%Y-%m-%d %H:%M:%S",
    "%Y-%m-%dT%H:%M:%S.000Z",
    "%Y/%m/%d %H:%M",
    "%d.%m.%Y %H:%M",
    "%d/%m/%Y %H.%M.%S",
    "%m/%d/%Y %I:%M %p",
    "%m/%d/%y %H:%M",
    "%d-%b-%Y %H:%M",
    "%d%b%Y %H:%M",
    "%B %d, %Y at %I:%M%p",
    "%a, %d %b %Y %H:%M:%S GMT",
    "%Y%m%d %Hh%M",
    "%Y%m%dT%H%M%S",
    " %d %B %Y,  %H:%M ",
]


def spelt(form):
    return pd.Series([each.strftime(form) for each in MOMENTS], name="when")


@pytest.mark.parametrize("form", FORMS)
def test_every_spelling_gives_the_same_instants(form):
    for column in spelt(form), spelt(form).str.upper(), spelt(form).str.lower():
        np.testing.assert_array_equal(read_dates(column).seconds, SECONDS)


@given(st.lists(st.datetimes(dt.datetime(1700, 1, 1), dt.datetime(2150, 1, 1)), min_size=1, max_size=5), st.data())
def test_zones_are_taken_into_account(moments, data):
    zoned = [
        each.replace(tzinfo=dt.timezone(dt.timedelta(minutes=15 * data.draw(st.integers(-48, 56))))) for each in moments
    ]
    found = read_dates(pd.Series([each.isoformat() for each in zoned])).seconds
    np.testing.assert_allclose(found, [each.timestamp() for each in zoned], rtol=0, atol=1e-4)


def test_the_end_of_summer_time_keeps_its_order():
    seconds = read_dates(pd.Series(["31.10.2021 02:30 CEST", "31.10.2021 02:15 CET"])).seconds
    assert np.diff(seconds).tolist() == [45 * 60]


@pytest.mark.parametrize(("form", "order"), [("%d/%m/%Y", "day/month/year"), ("%m/%d/%Y", "month/day/year")])
@pytest.mark.parametrize("step", ["D", "MS"])
def test_an_open_order_of_day_and_month_is_settled_by_the_gaps_and_said(form, order, step):
    days = pd.date_range("2021-03-01", periods=12, freq=step)[::-1]
    dates = read_dates(pd.Series(days.strftime(form)))
    assert dates.seconds.tolist() == [each.timestamp() for each in days] and f"taken for {order}" in dates.remark
    assert not read_dates(spelt(form)).remark


def test_both_orders_in_one_column_are_refused():
    frame = pd.DataFrame({"date": ["13/01/2020", "01/14/2020", "01/02/2020"]})
    with pytest.raises(InputError, match="day first in '13/01/2020'.*month first in '01/14/2020'"):
        named_clock(frame, "date")
    with pytest.warns(UserWarning, match="not used as the clock"):
        assert not find_clocks(frame)


@pytest.mark.parametrize(
    "columns",
    [
        {"Date": spelt("%d/%m/%Y"), "Time": spelt("%H.%M.%S")},
        {"at": [each.time() for each in MOMENTS], "day": [each.date() for each in MOMENTS]},
        {"Datum": spelt("%d.%m.%y"), "Zeit": spelt("%H.%M.%S")},
        {"at": pd.array(MOMENTS, "timestamp[ns, tz=UTC][pyarrow]")},
        {"term": [f"{2000 + k // 4}Q{k % 4 + 1}" for k in range(40)]},
        {"Timestamp": SECONDS * 1000},
        {"Date": 25569 + np.array(SECONDS) / 86400},
        {"date": spelt("%Y%m%d").astype(int), "hour": spelt("%H").astype(int)},
        {name: [getattr(each, name.lower()) for each in MOMENTS] for name in ("Year", "Month", "Day", "Hour")},
        {"born": spelt("%Y-%m-%d")[::-1].to_numpy(), "seen": pd.to_datetime(MOMENTS).tz_convert("Asia/Tokyo")},
    ],
)
def test_the_clock_orders_shuffled_rows(columns):
    frame = pd.DataFrame(columns).assign(x=1.5).sample(frac=1, random_state=0)
    clock = find_clocks(frame)[0]
    assert clock.certain and (np.diff(clock.times[frame.index.argsort()]) > 0).all()
    np.testing.assert_array_equal(named_clock(frame, clock.columns[-1]).times, clock.times)


def test_codes_versions_and_durations_are_no_certain_clock():
    rng = np.random.default_rng(0)
    columns = {"well": ["A-12", "B-3"] * 10, "version": ["1.2.3", "1.10.0"] * 10}
    frame = pd.DataFrame(columns | {"reaction time": rng.random(20), "lap": ["1:05", "0:58"] * 10})
    assert not any(each.certain for each in find_clocks(frame))
    with pytest.raises(InputError, match="'A-12' is neither"):
        named_clock(frame, "well")
