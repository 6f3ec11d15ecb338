import numpy as np
import pandas as pd
import pytest

from rvnn import RVNNRegressor, load
from rvnn.messages import InputError

pytestmark = [pytest.mark.usefixtures("quick_module"), pytest.mark.filterwarnings("ignore:Held out")]


def with_outages(frame):
    return frame.mask((np.arange(len(frame))[:, None] + 10 * np.arange(4)) % 40 < 6)


@pytest.fixture(scope="module")
def model(sensors, quick_module):
    log = sensors(800)
    return RVNNRegressor(sequential=True, random_state=0).fit(with_outages(log), log.a + log.b)


def test_the_past_helps_in_outages(sensors, model):
    log, later = sensors(800), sensors(400, seed=1)
    by_rows = RVNNRegressor(random_state=0).fit(with_outages(log), log.a + log.b)
    errors = [np.mean((each.predict(with_outages(later)) - later.a - later.b) ** 2) for each in (model, by_rows)]
    assert errors[0] < 0.6 * errors[1]


def test_no_answer_depends_on_a_later_row(sensors, model):
    log = with_outages(sensors(100, seed=1))
    answers = model.predict(log)
    for n_rows in 1, 2, 43, 55:
        np.testing.assert_allclose(model.predict(log[:n_rows]), answers[:n_rows])
    alone = [model.predict(log[k : k + 1])[0] for k in range(40, 46)]
    np.testing.assert_allclose(model.predict(log[::-1])[::-1][40:46], alone)
    assert np.abs(answers[40:46] - alone).max() > 0.05


def test_an_absent_step_counts_as_an_empty_row_which_is_answered_from_the_past(sensors, model):
    log = with_outages(sensors(60, seed=1))
    log.iloc[37:40] = np.nan
    answers = model.predict(log)
    np.testing.assert_allclose(model.predict(log.dropna(how="all")), np.delete(answers, [37, 38, 39]))
    explained = model.explain(log[30:42])
    np.testing.assert_allclose(explained.sum(axis=1) + explained.attrs["baseline"], model.predict(log[30:42]))
    assert len(set(answers[37:40])) == 3
    assert np.abs(model.repair_.transform(log)[37] - sensors(60, seed=1).iloc[37]).max() < 0.7


def test_a_sequential_model_is_saved_and_updated(sensors, model, tmp_path):
    log = sensors(200, seed=1)
    model.save(tmp_path / "model")
    loaded, answers = load(tmp_path / "model"), model.predict(with_outages(log))
    np.testing.assert_allclose(loaded.predict(with_outages(log)), answers)
    loaded.update(with_outages(log), log.a + log.b)
    assert loaded.model_.past and loaded.score(with_outages(log), log.a + log.b) > 0.8
    assert (loaded.health(log.assign(c=np.where(np.arange(200) < 50, log.c, np.nan)))["status"] == "lost").sum() == 1


def test_independent_rows_get_a_model_by_rows(assay):
    with pytest.warns(UserWarning, match="no more alike than chance"):
        model = RVNNRegressor(sequential=True, random_state=0).fit(*assay())
    X = assay()[0].assign(a=np.nan)
    pd.testing.assert_series_equal(
        *(pd.Series(each.predict(X)) for each in (model, RVNNRegressor(random_state=0).fit(*assay())))
    )


def test_the_published_method_has_no_repair_to_make_sequential(assay):
    with pytest.raises(InputError, match="needs repair=True"):
        RVNNRegressor.published(sequential=True).fit(*assay())
