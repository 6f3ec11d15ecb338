"""Failed sensors, moved processes, and the gate that leaves a sensor out of a stream."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import CovarianceRepair, RVNNClassifier
from rvnn.data.observations import Observations
from rvnn.monitoring.health import sensors_of
from rvnn.monitoring.health.gate import Gate


@pytest.fixture
def model(plant_model):
    return plant_model


FAULTS = {
    "lost": (lambda x, rng: x * np.nan, 0.6),
    "stuck": (lambda x, rng: 0 * x + 20.5, 20.5),
    "shifted": (lambda x, rng: x + 2, 2),
    "noisy": (lambda x, rng: x + 3 * rng.normal(size=len(x)), 3),
    "other units": (lambda x, rng: x * 1000, 1000),
}


@pytest.mark.parametrize("status", FAULTS)
def test_a_fault_is_named_with_its_size_and_start(model, plant, status):
    batch, (fault, size) = plant[0][500:700].copy(), FAULTS[status]
    batch.iloc[80:, 3] = fault(batch.iloc[80:, 3], np.random.default_rng(0))
    found = model.health(batch)
    assert found.status.tolist() == ["ok"] * 3 + [status] + ["ok"] * 4 and found.index[3] == "s3"
    assert found["size"].iloc[3] == pytest.approx(size, rel=0.25) and abs(found.since.iloc[3] - 80) <= 5
    assert found.until.iloc[3] >= 194 and found.effect.notna().tolist() == (found.status != "ok").tolist()
    pd.testing.assert_frame_equal(model.repair_.health(batch), found.assign(effect=np.nan))


def test_a_plant_that_runs_high_has_no_failed_sensor(model, plant):
    rows = plant[0][500:]
    assert set(model.health(rows[rows.s0 > rows.s0.quantile(0.8)]).status) == {"ok"}


def test_residuals_that_drift_in_time_raise_no_alarm():
    rng = np.random.default_rng(0)
    slow = pd.DataFrame(rng.normal(size=(6000, 8))).ewm(alpha=0.02).mean().to_numpy()[500:] * 10
    X = slow[:, :2] @ rng.normal(size=(2, 6)) + 0.4 * slow[:, 2:]
    repair = CovarianceRepair().fit(X[:3000])
    assert sum((repair.health(batch).status != "ok").any() for batch in np.split(X[3000:], 10)) <= 1


def test_channels_have_a_health(rhythms):
    repair, X = CovarianceRepair().fit(rhythms()[0]), rhythms(seed=1)[0]
    assert set(repair.health(X).status) == {"ok"}
    X[20:, 1], X[:, 4] = 0.5, X[:, 4] + np.random.default_rng(0).normal(size=(60, 48))
    found = repair.health(X)
    assert found.status.tolist() == ["ok", "stuck", "ok", "ok", "noisy", "ok"] and found.since.iloc[1] == 20


@pytest.fixture(scope="module")
def long_log(factors):
    """Rows 1,500 on are new to the plant's model, and have its loadings."""
    X, rng = factors(1500, 8)[0], np.random.default_rng(1)
    return pd.DataFrame(rng.multivariate_normal(X.mean(0), np.cov(X.T), 12_000) + 20).add_prefix("s")


@pytest.mark.parametrize("status", FAULTS)
def test_a_fault_inside_a_long_log_has_its_first_and_last_row(model, long_log, status):
    log = long_log.copy()
    log.iloc[7000:7300, 3] = FAULTS[status][0](log.iloc[7000:7300, 3], np.random.default_rng(0))
    found = model.health(log).query("status != 'ok'")
    assert found.status.to_dict() == {"s3": status}
    assert [found.since.item(), found.until.item()] == pytest.approx([7000, 7299], abs=10)


def test_a_moved_process_fails_no_sensor_unless_one_is_far_off(model, plant):
    moved = plant[0][500:800] + [1.5, -1.5, 1, 0, 1.5, -1, 1, -1.5]
    found = model.health(moved)
    assert set(found.status) == {"ok"} and len(found.attrs["moved"]) > 1
    assert model.health(moved.assign(s3=1000 * moved.s3)).query("status != 'ok'").index.tolist() == ["s3"]
    assert not model.health(plant[0][500:800]).attrs["moved"]


def test_two_sensors_can_fail_at_once(model, plant):
    found = model.health(plant[0][500:800] + [0, 3, 0, 0, 0, 0, -3, 0])
    assert found.query("status != 'ok'")["size"].to_dict() == pytest.approx({"s1": 3, "s6": -3}, rel=0.15)


def test_an_effect_is_the_change_in_the_answers(model, plant):
    """The oracle has the sound readings, which `health` never sees."""
    sound = plant[0][500:800]
    for name in "s0", "s3":
        failed = sound.assign(**{name: sound[name] + 1.5})
        change = np.abs(model.predict(failed) - model.predict(sound)).mean()
        assert model.health(failed).effect[name] == pytest.approx(change, rel=0.35)


def test_a_sorted_table_has_no_failed_sensor(model, plant):
    rows = plant[0][500:].assign(s2=plant[0].s2.round(1))
    assert set(model.health(rows.sort_values("s2")).status) == {"ok"}
    assert (
        not Gate(sensors_of(model.model_), model.model_.reference)
        .left_out(Observations(rows.sort_values("s2").to_numpy()))
        .any()
    )


@pytest.mark.usefixtures("quick")
def test_a_batch_of_one_class_fails_no_sensor(assay):
    (X, _), sick = assay(600), np.random.default_rng(5).random(600) < 0.2
    X = X.assign(d=X.d + 2 * sick)
    model = RVNNClassifier(random_state=0).fit(X[:300], sick[:300])
    assert set(model.health(X[300:][sick[300:]]).status) == {"ok"}
    assert model.repair_.fit(X[:300]).health(X[300:][sick[300:]]).status["d"] == "shifted"  # It knows no classes.


@pytest.mark.parametrize("fraction", [0.45, 1])
def test_a_shift_in_levels_is_named_and_grouping_is_not(assay, fraction):
    X, chances = assay(900)[0], np.random.default_rng(1).random(900)
    smokers = [X.assign(smoker=np.where(chances < each, "yes", "no")) for each in (0.11, fraction)]
    repair = CovarianceRepair(mixture=False).fit(smokers[0][:500])
    found = repair.health(smokers[1][500:]).query("status != 'ok'")
    assert found.status.to_dict() == {"smoker": "shifted levels"}
    assert found["size"].item() == pytest.approx(fraction, abs=0.06)
    assert set(repair.health(smokers[0][500:].sort_values("smoker", kind="stable")).status) == {"ok"}


@pytest.fixture(scope="module")
def stream(plant):
    """The sensor s1 is shifted in rows 100 to 299, and s5 is stuck from row 450."""
    rows = plant[0][500:1100].to_numpy().copy()
    rows[100:300, 1] += 3
    rows[450:, 5] = 20.5
    return rows


def gated(model, parts, keep=()):
    gate = Gate(sensors_of(model.model_), model.model_.reference, keep)
    return np.concatenate([gate.left_out(Observations(each)) for each in parts])


def test_the_gate_leaves_a_sensor_out_while_it_has_failed(model, stream):
    marks = gated(model, [stream])
    assert np.flatnonzero(marks.any(0)).tolist() == [1, 5]
    assert marks[140:300, 1].all() and not marks[:101, 1].any() and not marks[420:, 1].any()
    assert marks[460:, 5].all() and not marks[:455, 5].any()
    assert np.flatnonzero(gated(model, [stream], keep=[1]).any(0)).tolist() == [5]


def test_the_gate_spares_a_moved_process(model, plant):
    assert not gated(model, [plant[0][500:900].to_numpy() + [1.5, -1.5, 1, 0, 1.5, -1, 1, -1.5]]).any()


def test_the_gate_spares_a_table_of_scenarios(model, plant):
    rows = np.tile(plant[0].iloc[500], (200, 1))
    rows[:, 3] = np.tile(np.linspace(15, 25, 20), 10)
    assert not gated(model, [rows]).any()


@given(cuts=st.lists(st.integers(0, 600), max_size=6).map(sorted), stop=st.integers(1, 600))
def test_the_gate_depends_on_neither_the_batches_nor_later_rows(model, stream, cuts, stop):
    assert (gated(model, np.split(stream[:stop], cuts)) == gated(model, [stream])[:stop]).all()
