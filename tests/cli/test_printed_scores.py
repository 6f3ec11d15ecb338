"""What `fit` and `evaluate` print is what their answers give, and Python agrees."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from rvnn import InputError, RVNNRegressor, load
from rvnn.data.fingerprint import fraction_seen, row_hashes, sketch

pytestmark = pytest.mark.usefixtures("quick")

RELEASED = Path(__file__).parents[1] / "models" / "2"


def table(text):
    return pd.read_csv(io.StringIO(text), keep_default_na=False)


def test_a_shuffled_log_is_validated_forward_and_each_score_follows_from_the_answers(rvnn, assay):
    (frame, y), hours = assay(150), pd.date_range("2021-01-30", periods=150, freq="h")
    frame = frame.assign(Date=hours.strftime("%d.%m.%Y"), Time=hours.strftime("%H:%M"), y=y).sample(
        frac=1, random_state=0
    )
    frame.to_csv("log.csv", index=False)
    fitted = rvnn(
        "fit", "log.csv", "--target", "y", "-o", "model", "--held-out", "held.csv", "--json", "--report", "r.html"
    )
    printed, held = json.loads(fitted.out), pd.read_csv("held.csv")
    assert "'Date' with 'Time'" in printed["validation"] and held["row"].tolist() == list(range(1, 151))
    assert held["prediction"].notna().tolist() == (frame.index >= 50).tolist() and held[
        "truth"
    ].tolist() == pytest.approx(frame.y)
    assert printed["score"] == pytest.approx(metrics.r2_score(*held.dropna()[["truth", "prediction"]].T.to_numpy()))
    low, high = printed["score_interval"]
    page = Path("r.html").read_text("utf-8")
    assert low < printed["score"] < high and f"{low:.3f} to {high:.3f}" in page and "intervals held the truth" in page

    assert json.loads(rvnn("fit", "log.csv", "--target", "y", "-o", "named", "--time", "Date", "--json").out) == printed
    with pytest.warns(UserWarning, match="Held out later rows|Left out"):
        model = RVNNRegressor(random_state=0).fit(frame.drop(columns="y"), frame.y)
    assert model.held_out_interval_ == pytest.approx((low, high)) and model.validation_ == load("model").validation_

    scores = json.loads(rvnn("evaluate", "model", "log.csv", "--json").out)
    answers, truth = table(rvnn("predict", "model", "log.csv", "--interval", 0.9).out), frame.y.to_numpy()
    assert scores["coverage"] == pytest.approx(((answers.lower <= truth) & (truth <= answers.upper)).mean())
    assert scores["mae"] == pytest.approx(metrics.mean_absolute_error(truth, answers.prediction))
    assert scores["resampled"] == "blocks of time"
    assert "for a model of two classes" in rvnn("predict", "model", "log.csv", "--threshold", 0.2, status=2).err


def test_a_named_clock_is_no_feature_and_must_hold_times(rvnn, assay):
    frame, y = assay(60)
    frame.assign(run=np.arange(60)[::-1], who="x", y=y).to_csv("data.csv", index=False)
    said = rvnn("fit", "data.csv", "--target", "y", "-o", "model", "--time", "RUN").out
    assert "run" not in load("model").feature_names_in_
    assert "the clock is 'run'" in said and "held-out later rows" in said
    assert "'x' is neither" in rvnn("fit", "data.csv", "--target", "y", "-o", "model", "--time", "who", status=2).err


def test_thresholds_and_sets_of_classes(rvnn, sheet):
    sheet.to_csv("data.csv", index=False)
    rvnn("fit", "data.csv", "--target", "label", "-o", "model")
    outcome = rvnn("predict", "model", "data.csv", "--threshold", 0.2, "--interval", 0.8)
    answers, model = table(outcome.out), load("model")
    assert (answers.prediction == "été").tolist() == (
        answers["probability_été"] >= 0.2
    ).tolist() and "'été'" in outcome.err
    sets = model.predict_set(sheet.iloc[:, :5], 0.8)
    assert answers["set"].tolist() == ["; ".join(model.classes_[each]) for each in sets]
    assert model.predict_set(sheet.iloc[:1, :5] * np.nan).all()

    scores = json.loads(rvnn("evaluate", "model", "data.csv", "--json").out)
    recall = metrics.recall_score(sheet.label, model.predict(sheet.iloc[:, :5]), pos_label="été")
    assert scores["classes"]["été"]["recall"] == pytest.approx(recall)
    assert "Precision" in rvnn("evaluate", "model", "data.csv").out
    assert "between 0 and 1" in rvnn("predict", "model", "data.csv", "--threshold", 20, status=2).err
    assert "between 0 and 1" in rvnn("predict", "model", "data.csv", "--interval", 90, status=2).err


def test_a_released_classifier_asks_to_be_fitted_again():
    model = load(RELEASED / "classifier.rvnn")
    with pytest.raises(InputError, match="Fit it again"):
        model.model_.class_sets(None, 0.9)


def test_rows_that_coincide_by_chance_are_no_sign_of_training():
    rng = np.random.default_rng(0)

    def seen(train, new):
        return fraction_seen(row_hashes(new), sketch(row_hashes(train)), len(train))

    assert not seen(*rng.integers(2, size=(2, 400, 9)).astype(float))
    train, new = rng.normal(size=(2, 400, 3))
    assert seen(train, np.r_[train[:100], new[:300]]) == 0.25
