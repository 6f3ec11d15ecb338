import numpy as np
import pandas as pd
import pytest

from rvnn import CovarianceRepair
from rvnn.messages import InputError
from rvnn.model.repair import logs

pytestmark = pytest.mark.usefixtures("quick_module")


def with_holes(frame, seed=0):
    holed = frame.mask(np.random.default_rng(seed).random(frame.shape) < 0.08)
    holed.iloc[100:130, 0] = holed.iloc[300:309] = holed.iloc[450:453] = np.nan
    return holed


def error(filled, truth, holed):
    return np.square(np.asarray(filled, float) - np.asarray(truth))[np.isnan(np.asarray(holed))].mean()


def in_time(X, **options):
    return CovarianceRepair(sequential=True, **options).fit(X)


@pytest.fixture(scope="module")
def fitted(sensors, quick_module):
    return in_time(with_holes(sensors()))


def test_time_beats_the_rows_and_interpolation_and_keeps_what_was_measured(sensors, fitted):
    truth = sensors()
    holed = with_holes(truth)
    filled = fitted.transform(holed)
    assert error(filled, truth, holed) < 0.5 * error(holed.interpolate(limit_direction="both"), truth, holed)
    assert error(filled, truth, holed) < 0.3 * error(CovarianceRepair().fit_transform(holed), truth, holed)
    assert ((filled == holed) | holed.isna()).all(axis=None)


def test_the_uncertainty_holds_on_later_rows_and_grows_into_an_outage(sensors, fitted):
    truth = sensors(3000, seed=1)
    holed = with_holes(truth)
    deviation, holes = fitted.uncertainty(holed), holed.isna().to_numpy()
    assert 0.85 < (abs(fitted.transform(holed) - truth.to_numpy()) < 1.645 * deviation)[holes].mean() < 0.95
    assert deviation[115, 0] > 1.5 * deviation[[100, 129], 0].max() and not deviation[~holes].any()
    assert (deviation[304] > 1.2 * deviation[300]).all()


def test_draws_have_the_fills_spread_and_are_smooth_in_an_outage(sensors, fitted):
    holed = with_holes(sensors())[:200]
    draws, holes = fitted.sample(holed, 40, random_state=0), holed.isna().to_numpy()
    standard = (draws - fitted.transform(holed))[:, holes] / fitted.uncertainty(holed)[holes]
    assert abs(standard.mean()) < 0.1 and 0.9 < standard.std() < 1.1 and (draws == holed.to_numpy())[:, ~holes].all()
    assert np.corrcoef(draws[:, 114, 0], draws[:, 115, 0])[0, 1] > 0.6


def test_the_order_of_the_rows_changes_nothing(sensors, fitted):
    holed, order = with_holes(sensors()), np.random.default_rng(0).permutation(600)
    np.testing.assert_allclose(in_time(holed.iloc[order]).transform(holed.iloc[order]), fitted.transform(holed)[order])


def test_an_absent_step_is_an_empty_row_and_a_repeated_one_shares_its_values(sensors, fitted):
    holed = with_holes(sensors())
    filled, present = fitted.transform(holed), holed.notna().any(axis=1).to_numpy()
    np.testing.assert_allclose(fitted.transform(holed[present]), filled[present], atol=1e-3)
    again = fitted.transform(pd.concat([holed, holed[50:51] * np.nan]))
    np.testing.assert_allclose(again[:-1], filled, atol=1e-3)
    np.testing.assert_allclose(again[-1], filled[50], atol=0.1)


def test_tiles_leave_no_seams(sensors, fitted, monkeypatch):
    holed = with_holes(sensors(4000))
    whole = fitted.transform(holed)
    monkeypatch.setattr(logs, "TILE_STEPS", (1024, 1024))
    np.testing.assert_allclose(fitted.transform(holed), whole, atol=0.02)


def test_a_random_walk_is_filled_as_by_interpolation_even_beyond_the_fitted_range():
    rng = np.random.default_rng(0)
    truth = (rng.normal(size=(3000, 3)) + 0.05).cumsum(0)
    holed = np.where(rng.random(truth.shape) < 0.15, np.nan, truth)
    repair = in_time(holed[:1000])
    lines = pd.DataFrame(holed).interpolate(limit_direction="both")
    assert error(repair.transform(holed), truth, holed) < 1.05 * error(lines, truth, holed)
    assert not repair.flag(holed).any()


def test_a_very_smooth_log_is_filled_from_its_first_row_on():
    truth = np.random.default_rng(0).normal(size=(1000, 3)).cumsum(0).cumsum(0)
    holed = np.where(np.random.default_rng(1).random(truth.shape) < 0.1, np.nan, truth)
    holed[0, 0] = holed[1, 1] = np.nan
    lines = pd.DataFrame(holed).interpolate(limit_direction="both")
    assert error(in_time(holed).transform(holed), truth, holed) < error(lines, truth, holed)


def test_a_spike_within_the_range_is_flagged_but_no_lasting_step(sensors):
    log, spikes = sensors(), np.zeros((600, 4), bool)
    log.iloc[200:212, 1] += 12
    log.iloc[560:, 2] -= 9
    spikes[[40, 150, 333, 500], [0, 3, 0, 3]] = True
    log = log.mask(spikes, log - 2.5 * np.sign(log - 10))
    by_rows = CovarianceRepair().fit(log).flag(log)
    assert (in_time(log).flag(log) == spikes).all() and by_rows[200:212, 1].all() and not by_rows[spikes].any()


def test_heartbeats_and_showers_are_kept(sensors):
    rng, log = np.random.default_rng(0), sensors(2000)
    log["ecg"] = np.isin(np.arange(2000), rng.integers(38, 48, 60).cumsum()) + 0.02 * rng.normal(size=2000)
    log["rain"] = ((rng.random(2000) < 0.15 * (log.a > 10)) * rng.lognormal(size=2000)).round(2)
    assert not in_time(log).flag(log).any()


def test_columns_keep_their_kinds(sensors):
    truth = sensors()
    truth = truth.assign(count=(truth.a - 10).clip(0).mul(3).round(), mode=np.resize(np.repeat(list("xyz"), 37), 600))
    holed = with_holes(truth).astype({"d": object})
    low = (truth.d < 9).to_numpy()
    holed.loc[low, "d"] = "<9"
    repair = in_time(holed)
    for filled in repair.transform(holed), repair.sample(holed, 1, random_state=0)[0]:
        assert not filled.isna().any(axis=None) and (filled["count"] % 1 == 0).all() and filled["count"].min() == 0
        assert (filled.d[low] < 9).all() and (filled["mode"] == truth["mode"])[holed["mode"].isna()].mean() > 0.8


@pytest.mark.filterwarnings("ignore:Taking 'heading'")
def test_an_angle_is_filled_the_short_way_round(sensors):
    truth = sensors().assign(heading=np.random.default_rng(0).normal(9, 3, 600).cumsum() % 360)
    holed = with_holes(truth)
    errors = (in_time(holed).transform(holed)[:, 4] - truth.heading + 180) % 360 - 180
    assert errors.abs().max() < 30


def test_a_table_with_visit_dates_is_repaired_by_rows(assay):
    frame = with_holes(assay(500)[0]).assign(visit=pd.date_range("2020", periods=500))
    with pytest.warns(UserWarning, match="no more alike than chance"):
        filled = in_time(frame).transform(frame)
    pd.testing.assert_frame_equal(filled, CovarianceRepair().fit_transform(frame))


def test_a_column_that_ignores_time_is_filled_from_its_row(assay, sensors):
    truth = assay(600)[0].assign(room=sensors().a.to_numpy())
    holed = with_holes(truth)
    assert (in_time(holed).transform(holed) == CovarianceRepair().fit_transform(holed))[:, :4].all()


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("shape", [(2, 3), (13, 1), (40, 2), (30, 70), (300, 40)], ids=str)
def test_odd_logs_are_filled(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=shape).cumsum(0)
    X = np.c_[X, X[:, 0], np.arange(len(X)), np.ones(len(X))]
    X[1:][rng.random(X[1:].shape) < 0.2], X[-1, 0] = np.nan, np.inf
    repair = in_time(X)
    for rows in X, X[:1], X[-5:], np.full_like(X, np.nan):
        assert np.isfinite(repair.transform(rows)).all() and np.isfinite(repair.uncertainty(rows)).all()


def test_recordings_are_no_log(rhythms):
    with pytest.raises(InputError, match="leave it out"):
        in_time(rhythms()[0])
