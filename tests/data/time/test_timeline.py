import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn.data.time.log_clock import find_log_clock
from rvnn.data.time.timeline import LONGEST_ABSENCE, Timeline

HOURS = pd.date_range("2024-03-29", periods=120, freq="h", tz="Europe/Rome")  # Summer time begins among them.
DAYS = pd.date_range("2024-01-20", periods=120)


def found(frame, **options):
    return find_log_clock(frame, lambda: [frame[:50], frame[50:]], **options)


@given(
    st.lists(st.tuples(st.integers(0, 2), st.none() | st.integers(0, 400)), min_size=1, max_size=80),
    st.integers(5, 200),
)
def test_every_row_is_in_one_tile_or_has_no_neighbours(rows, length):
    series, times = np.array(rows, float).T
    timeline = Timeline.of(len(rows), times, series.astype(int))
    tiles = list(timeline.tiles(length, 7))
    assert sorted(np.concatenate([timeline.others(len(rows)), *(tile.rows[tile.own] for tile in tiles)])) == [
        *range(len(rows))
    ]
    for tile in tiles:
        together = np.diff(tile.grid.series[tile.grid.steps]) == 0
        elapsed = np.diff(times[tile.rows])
        assert (together == ((np.diff(series[tile.rows]) == 0) & (elapsed <= LONGEST_ABSENCE))).all()
        assert (np.diff(tile.grid.steps) == elapsed)[together].all()


@pytest.mark.parametrize(
    "columns",
    [
        {"when": HOURS},
        {"when": HOURS.strftime("%Y-%m-%dT%H:%M%z")},
        {"Date": HOURS.tz_convert("UTC").strftime("%d/%m/%Y"), "Time": HOURS.tz_convert("UTC").strftime("%H.%M.%S")},
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"date": pd.date_range("2010-01", periods=120, freq="MS")},
        {"t": np.arange(120) / 128},
        {"cycle": np.arange(120)},
    ],
    ids=lambda columns: " ".join(columns),
)
def test_a_clock_puts_shuffled_rows_one_step_apart(columns):
    order = np.random.default_rng(0).permutation(120)
    frame = pd.DataFrame(columns).assign(x=1.5).iloc[order]
    clock, times = found(frame)
    timeline = Timeline.of(120, times.steps)
    assert order[timeline.rows].tolist() == timeline.steps.tolist() == [*range(120)]
    assert [clock.read(frame[k : k + 1]).steps[0] for k in range(5)] == times.steps[:5].tolist()


def test_series_that_share_their_times_are_told_apart():
    frame = pd.DataFrame(
        {"date": DAYS[:40].repeat(3), "on": [0, 1] * 60, "site": list("xyz") * 40, "x": np.arange(120.0)}
    )
    clock, times = found(frame)
    assert clock.series == "site" and times.codes.tolist() == [0, 1, 2] * 40


@pytest.mark.parametrize("times", [DAYS[:12].repeat(10), HOURS.strftime("%H:%M")], ids=["dates", "times of day"])
def test_half_a_clock_vouches_only_for_rows_that_run_with_it(times):
    frame = pd.DataFrame({"when": times, "x": np.arange(120.0)})
    assert found(frame)[1].steps is None and found(frame.sample(frac=1, random_state=0)) is None


def test_a_duration_is_no_clock():
    assert found(pd.DataFrame({"time": np.random.default_rng(0).exponential(size=120), "x": 1.0})) is None
