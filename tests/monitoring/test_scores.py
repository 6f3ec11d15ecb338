"""The scores are scikit-learn's, and their intervals hold the truth as often as they say."""

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn import metrics

from rvnn.model.targets import Classes, Quantities
from rvnn.monitoring.scores import Predictions, score_predictions

PLAIN = Quantities(np.array(5.0), np.array(2.0), np.array(-np.inf), np.array(np.inf))


def scored(targets, outputs, truth, units=None):
    units = np.arange(len(truth)) if units is None else units
    return score_predictions(
        targets, Predictions(outputs, truth, 0 * outputs + targets.prior, units, np.ones(len(truth)))
    )


def test_class_scores_match_scikit_learn():
    rng, prior = np.random.default_rng(0), np.array([0.6, 0.3, 0.1])
    truth = rng.choice(3, 300, p=prior)
    outputs = softmax((np.eye(3)[truth] + rng.normal(size=(300, 3))).round(), 1)  # Rounding makes ties.
    scores, chosen = scored(Classes(np.array(list("abc")), prior), outputs, truth), outputs.argmax(1)
    assert scores.main.value == pytest.approx(metrics.accuracy_score(truth, chosen))
    assert {name: each.value for name, each in scores.others.items()} == pytest.approx(
        {
            "balanced_accuracy": metrics.balanced_accuracy_score(truth, chosen),
            "auc": metrics.roc_auc_score(truth, outputs, multi_class="ovr"),
            "log_loss": metrics.log_loss(truth, outputs),
        }
    )
    for name, oracle in ("recall", metrics.recall_score), ("precision", metrics.precision_score):
        assert [each[name].value for each in scores.by_class.values()] == pytest.approx(
            oracle(truth, chosen, average=None)
        )
    areas = [
        metrics.roc_auc_score(truth[rows], outputs[rows], multi_class="ovr")
        for rows in rng.integers(300, size=(60, 300))
    ]
    assert scores.others["auc"].high - scores.others["auc"].low == pytest.approx(3.29 * np.std(areas), rel=0.25)


def test_quantity_scores_match_scikit_learn():
    truth, errors = np.random.default_rng(0).normal(0.3, 1, (2, 200, 1))
    scores, (y, answers) = scored(PLAIN, truth + errors / 2, truth), (5 + 2 * truth, 5 + 2 * truth + errors)
    assert scores.main.value == pytest.approx(metrics.r2_score(y, answers))
    oracles = metrics.root_mean_squared_error(y, answers), metrics.mean_absolute_error(y, answers), errors.mean()
    assert [scores.others[name].value for name in ("rmse", "mae", "bias")] == pytest.approx(oracles)


@pytest.mark.parametrize("n_units", [3, 8, 40])
def test_an_interval_over_whole_units_holds_the_true_bias(n_units):
    """The rows of a unit have one error, so resampling rows would hold it in about 40% of the trials."""
    rng, units, held = np.random.default_rng(0), np.arange(n_units).repeat(10), []
    for _ in range(150):
        truth = rng.normal(size=(len(units), 1))
        bias = scored(PLAIN, truth + rng.normal(size=(n_units, 1))[units], truth, units).others["bias"]
        held.append(bias.low <= 0 <= bias.high)
    assert 0.83 <= np.mean(held) <= 0.96


def test_a_perfect_score_gets_the_exact_binomial_interval():
    truth = np.arange(40) % 2
    accuracy = scored(Classes(np.arange(2), np.full(2, 0.5)), np.eye(2)[truth], truth, np.arange(40) // 4).main
    assert (accuracy.low, accuracy.high) == pytest.approx(tuple(binomtest(10, 10).proportion_ci(0.9)))
