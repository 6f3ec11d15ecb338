import numpy as np
import pytest
import torch
from scipy.special import softmax

from rvnn.fitting.ensemble.conformal import fit_sets, update_sets
from rvnn.fitting.ensemble.cross_fitting import cross_fit_stacking
from rvnn.fitting.splits import ensemble_splits
from rvnn.fitting.training_set import TrainingSet


def answers(n_rows, rng, skill=(3, 1, 0.3)):
    """A classifier that is good at the common class, and poor at the rare one."""
    truth = rng.choice(3, n_rows, p=[0.7, 0.2, 0.1])
    return softmax(np.diag(skill)[truth] + rng.normal(size=(n_rows, 3)), 1), truth


def coverages(sets, probabilities, truth, coverage):
    held = sets.contain(probabilities, coverage)
    return [held[truth == index, index].mean() for index in range(3)]


@pytest.mark.parametrize("coverage", [0.6, 0.9])
def test_sets_hold_within_each_class(coverage):
    rng = np.random.default_rng(0)
    assert coverages(fit_sets(*answers(8000, rng)), *answers(20000, rng), coverage) == pytest.approx(
        [coverage] * 3, abs=0.03
    )


def test_a_class_is_in_every_set_until_it_has_enough_rows():
    probabilities, truth = np.tile([0.2, 0.3, 0.5], (17, 1)), np.repeat([0, 1], [9, 8])
    assert fit_sets(probabilities, truth).contain(np.full((1, 3), 0.01), 0.9).tolist() == [[False, True, True]]


def test_an_update_restores_the_coverage():
    rng = np.random.default_rng(0)
    sets, later = fit_sets(*answers(2000, rng)), answers(20000, rng, (1, 1, 0.3))
    assert coverages(sets, *later, 0.9)[0] < 0.6
    assert min(coverages(update_sets(sets, *answers(5000, rng, (1, 1, 0.3))), *later, 0.9)) > 0.86


def test_choosing_among_readouts_of_noise_earns_no_score():
    """Stacked on the rows that score them, these 30 readouts would be right on about 80%."""
    rng, right = np.random.default_rng(0), []
    for _ in range(6):
        truth, outputs = torch.arange(40) % 2, list(torch.from_numpy(rng.normal(size=(30, 1, 40, 2))))
        splits = ensemble_splits(40, truth.numpy(), None, rng)
        data = TrainingSet(None, np.arange(40), truth, torch.ones(40).double(), splits, None, 2)
        stacking = cross_fit_stacking([outputs] * 5, data, nested=True, calibrate=True, keep_first=False)
        stacked = stacking.by_tester(outputs, splits.tester)
        right.append((stacked[0].argmax(1) == truth).double().mean())
    assert np.mean(right) < 0.58


@pytest.mark.parametrize(("better_noise", "weight"), [(0.9, pytest.approx(0.5)), (0.1, pytest.approx(1, abs=0.1))])
def test_a_few_advising_rows_prefer_only_a_readout_that_is_plainly_better(better_noise, weight):
    rng = np.random.default_rng(0)
    truth, splits = torch.from_numpy(rng.normal(size=(50, 1))), ensemble_splits(50, None, None, rng)
    outputs = [truth + noise * torch.from_numpy(rng.normal(size=(1, 50, 1))) for noise in (better_noise, 1)]
    data = TrainingSet(None, np.arange(50), truth, torch.ones(50).double(), splits, None, 1)
    stacking = cross_fit_stacking([outputs] * 5, data, nested=False, calibrate=True, keep_first=False)
    assert [member.weights[0] for member in stacking.members] == [weight] * 5
