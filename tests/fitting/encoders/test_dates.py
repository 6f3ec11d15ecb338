"""Dates and times as features: which columns are dates, and which of their parts a model gets."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import RVNNRegressor, load
from rvnn.data.time.formats import DATE, DURATION, TIME_OF_DAY, date_format
from rvnn.fitting.encoders.dates import fit_calendar
from rvnn.model.encoders.dates import weekday_of

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
STAMPS = pd.Series(pd.date_range("2021-01-05 06:00", periods=60, freq="30h"), name="date")
SPELLINGS = {
    "typed": STAMPS,
    "with a zone": STAMPS.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo"),
    "ISO": STAMPS.dt.strftime("%Y-%m-%dT%H:%M"),
    "day first": STAMPS.dt.strftime("%d.%m.%Y %H:%M"),
    "month first": STAMPS.dt.strftime("%m/%d/%y %I:%M %p"),
    "categorical": STAMPS.dt.strftime("%d %b %Y %H:%M").astype("category"),
    "Unix": (STAMPS - pd.Timestamp(0)).dt.total_seconds(),
    "Unix milliseconds": (1000 * (STAMPS - pd.Timestamp(0)).dt.total_seconds()).astype(int).astype(str),
    "serial": (STAMPS - pd.Timestamp("1899-12-30")) / pd.Timedelta(days=1),
}


def seconds_of(stamps):
    return (pd.Series(stamps) - pd.Timestamp(0)).dt.total_seconds().to_numpy()


@pytest.mark.parametrize("name", SPELLINGS)
def test_every_spelling_gives_the_same_seconds(name):
    column = SPELLINGS[name].mask(STAMPS.index % 3 > 0)
    np.testing.assert_array_equal(date_format(column).read(column).seconds, seconds_of(STAMPS.mask(column.isna())))


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        (["08:30", "17:05", "9 pm"], TIME_OF_DAY),
        (pd.to_timedelta([1, 50], "h"), DURATION),
        (["2020-Q1", "2020-Q2"], DATE),
        (["100mg", "250mg", "500mg"], None),
        ([f"20{year}-{year + 1}" for year in range(10, 19)], None),
        (["10-20", "20-30"], None),
        (["1:20", "1:80", "1:160"], None),
    ],
)
def test_only_dates_and_times_are_taken_for_them(cells, kind):
    assert getattr(date_format(pd.Series(cells, name="x")), "kind", None) == kind


@given(st.datetimes(pd.Timestamp("1700"), pd.Timestamp("2200")))
def test_the_weekday_is_the_calendars(moment):
    assert weekday_of(seconds_of([moment.replace(microsecond=0)])) == moment.weekday()


@pytest.mark.parametrize(
    ("periods", "frequency", "parts"),
    [
        (20, "h", {"trend"}),
        (100, "h", {"trend", "hour"}),
        (100, "D", {"trend", "weekday"}),
        (400, "B", {"trend", "season", "weekday"}),
        (90, "ME", {"trend", "season"}),
        (90, "W", {"trend", "season"}),
        (40, "YS", {"trend"}),
    ],
)
def test_a_cycle_is_given_only_where_the_dates_span_it(periods, frequency, parts):
    stamps = pd.date_range("2000-01-03", periods=periods, freq=frequency).append(pd.DatetimeIndex(["1800-01-01"]))
    calendar = fit_calendar(seconds_of(stamps), DATE)
    found = {"trend": calendar.span, "season": calendar.season, "weekday": calendar.weekdays, "hour": calendar.hour}
    assert {name for name, used in found.items() if used} == parts


@pytest.mark.usefixtures("brief")
def test_every_part_is_learned_and_the_trend_does_not_run_away():
    rng = np.random.default_rng(0)
    when = pd.Series(pd.Timestamp("2020") + pd.to_timedelta(rng.integers(0, 3 * 365 * 24, 900), "h"))
    cycles = np.sin(when.dt.day_of_year / 58.1) + (when.dt.day_of_week == 6) + np.cos(when.dt.hour / 3.82)
    frame, y = pd.DataFrame({"when": when}), cycles + (when - when.min()).dt.days / 500
    model = RVNNRegressor(random_state=0).fit(frame[:700], y[:700])
    assert model.score(frame[700:], y[700:]) > 0.95
    soon, late = (model.predict(frame + pd.Timedelta(weeks=weeks)) for weeks in (209, 5218))  # 4 years, and 100
    assert abs(late - soon).mean() < 0.1 and abs(late - cycles - 3 * 365 / 500).mean() < 0.2


@pytest.mark.usefixtures("quick")
def test_a_later_date_is_read_as_in_training_unless_its_file_says_otherwise(assay, rvnn):
    (frame, hidden), days = assay(120), pd.date_range("2021", periods=120, freq="2D")
    frame.assign(day=days.strftime("%m/%d/%Y"), y=hidden + np.arange(120) / 10).to_csv("train.csv", index=False)
    rvnn("fit", "train.csv", "--target", "y", "--time", "day", "-o", "model")

    def first_answer(*dates):
        frame[: len(dates)].assign(day=dates).to_csv("new.csv", index=False)
        return pd.read_csv(io.StringIO(rvnn("predict", "model", "new.csv").out)).prediction[0]

    july = load("model").predict(frame[:1].assign(day=pd.Timestamp("2021-07-02")))[0]
    assert july > first_answer("2021-02-07") + 3
    found = first_answer("07/02/2021"), first_answer("02/07/2021", "25/07/2021"), first_answer("2 July 2021")
    np.testing.assert_allclose([*found, *load("model").predict(frame[:1].assign(day="7/2/2021"))], july, rtol=1e-4)


@pytest.mark.usefixtures("quick")
def test_dates_in_two_orders_are_left_out_with_the_cause(assay):
    frame, hidden = assay(40)
    with pytest.warns(UserWarning, match="day first in '25/01/2021'.*left out"):
        model = RVNNRegressor().fit(frame.assign(day=["25/01/2021", "01/26/2021"] * 20), hidden)
    assert model.node_names_ == list("abcd")
