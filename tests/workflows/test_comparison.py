import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from rvnn import RVNNRegressor
from rvnn.datasets import damage_table
from rvnn.workflows.comparison import experiment
from rvnn.workflows.comparison.baselines import BASELINES, BATCH_SIZE
from rvnn.workflows.comparison.experiment import Level, Split, score_model


@pytest.fixture
def split(factors):
    return Split(*factors(150, 5), False, np.arange(100), np.arange(100, 150), seed=3)


@pytest.fixture
def tasks(monkeypatch):
    """Stands in for the fits: a model's score is its split's seed, less the rate. Holds each call's split."""
    splits = []

    def score(split, name, levels, _):
        splits.append(split)
        return [
            {"model": name, "rate": each.rate, "test": "damaged", "score": split.seed - each.rate} for each in levels
        ]

    monkeypatch.setattr(experiment, "score_model", score)
    return splits


def test_a_score_is_that_of_the_estimator_on_the_damaged_split(split, quick):
    X, y = damage_table(split.X, missing=0.3, random_state=3), split.y
    first = RVNNRegressor.published(batch_size=BATCH_SIZE, random_state=3).fit(X[:100], y[:100])
    gammas = {"gamma_sparse": first.gamma_sparse_, "gamma_low_rank": first.gamma_low_rank_}
    faster = clone(first).set_params(learning_rate=0.01, **gammas).fit(X[:100], y[:100])
    model = min(first, faster, key=lambda each: min(each.history_["held_out_loss"]))
    found = pd.DataFrame(score_model(split, "RVNN", [Level(), Level(0.3)])).set_index(["rate", "test"]).score
    assert found[0.3].tolist() == pytest.approx([model.score(each[100:], y[100:]) for each in (split.X, X)])
    assert found[0, "clean"] == found[0, "damaged"] != found[0.3, "clean"]


@pytest.mark.parametrize(("long_loss", "kept"), [(0.3, (0.01, 250)), (0.5, (0.003, None))])
def test_the_schedule_with_the_least_held_out_loss_is_kept_with_the_chosen_weights(monkeypatch, long_loss, kept):
    def fit(model):
        model.history_ = {"held_out_loss": [1.0, long_loss, 0.9]}
        return model

    for name, value in ("history_", {"held_out_loss": [0.4, 0.6]}), ("gamma_sparse_", 0.02), ("gamma_low_rank_", 0.07):
        monkeypatch.setattr(RVNNRegressor, name, value)
    first = RVNNRegressor.published()
    model = BASELINES["RVNN"].tuned(first, fit, n_rows=640)  # Four fifths are 8 batches, so 250 epochs are 2,000 steps.
    assert (model.learning_rate, model.max_epochs, model.gamma_sparse, model.gamma_low_rank) == (*kept, 0.02, 0.07)


def test_only_the_clean_vnn_is_spared_the_damage(split, quick):
    for name, n_scores in ("VNN-C", 1), ("VNN-P", 3):
        assert len({each["score"] for each in score_model(split, name, [Level(), Level(outliers=0.2)])}) == n_scores


def test_a_category_goes_missing_whole_and_never_jumps(split):
    X = np.column_stack([split.X[:, 0], np.eye(3)[np.arange(150) % 3]])
    damaged = replace(split, X=X, owners=np.array([0, 1, 1, 1])).damaged(Level(0.3, 0.3))
    lost = np.isnan(damaged[:, 1:])
    assert 0.2 < lost.mean() < 0.4 and (lost.all(1) == lost.any(1)).all()
    assert (damaged[:, 1:] == X[:, 1:])[~lost].all() and np.nanmax(np.abs(damaged - X)) > 3


def test_the_table_has_means_and_standard_errors_over_folds_of_whole_groups(rvnn, sheet, tasks):
    sheet.assign(mouse=np.arange(80) // 4).to_csv("data.csv", index=False)
    arguments = "compare", "data.csv", "--target", "label", "--group", "mouse", "--jobs", "1"
    lines = rvnn(*arguments, "--level", "0.25", "--level", "0", "-o", "figure.svg").out.splitlines()
    assert "whole groups of 'mouse'" in lines[0] and "accuracy of 5 folds" in lines[1]
    assert lines[3].split() == ["Model", "0%", "hidden", "25%", "hidden"]
    assert lines[4].split() == ["VNN-C", "2.000", "±", "0.707", "1.750", "±", "0.707"]
    assert b"<svg" in Path("figure.svg").read_bytes()
    assert (sum(each.test for each in tasks) == len(BASELINES)).all()
    assert not any(set(each.groups[each.train]) & set(each.groups[each.test]) for each in tasks)
    found = json.loads(rvnn(*arguments, "--folds", "2", "--damage", "outliers", "--json").out)
    assert found["scores"][1] == {"model": "VNN-C", "level": 0.02, "mean": 3.48, "standard_error": 0.5}


def test_recordings_are_compared(rvnn, rhythms, quick):
    X, y = rhythms(40, 3, 16)
    np.savez("trials.npz", X=X, y=y)
    found = rvnn("compare", "trials.npz", "--target", "y", "--folds", "2", "--level", "0.1", "--jobs", "1", "--json")
    scores = {each["model"]: each["mean"] for each in json.loads(found.out)["scores"]}
    assert list(scores) == list(BASELINES) and scores["our default"] > 0.9


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--level", "20"], "as in 0.2"), (["-o", "figure.csv"], ".png"), (["--max-rows", "20"], "needs 40 rows")],
)
def test_a_mistake_is_named_before_any_fit(arguments, message, rvnn, sheet, tasks):
    sheet.to_csv("data.csv", index=False)
    assert message in rvnn("compare", "data.csv", "--target", "label", *arguments, status=2).err
    assert not tasks
