"""The search over γ_s and γ_l, on made-up trials whose sizes and losses are known functions of the weights."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rvnn.fitting.readouts.gamma_search import MOST_PAIRS, Trial, choose_gammas

N = 20
NOISE = np.tile([1.0, -1.0], 50)  # Times s, it gives a mean of 0 and a standard error of about s / 10.


def search(loss, noise=0.0, given=(None, None), dead=(0.03, 0.1)):
    """Each correction is zero from its `dead` weight up, and grows as the weight falls. Returns every trial too."""
    tried = []

    def train(*gammas):
        growth = [max(0, end / gamma - 1) for end, gamma in zip(dead, gammas, strict=True)]
        sizes = min(N * N, int(20 * growth[0])), min(N, int(1.5 * growth[1]))
        tried.append(Trial(None, gammas, loss(*sizes) + noise * sizes[1] * NOISE, sizes))
        return tried[-1]

    return choose_gammas(train, given, N), tried


def falling(n_entries, rank):
    return 1 - n_entries / 1000 - rank / 100


def test_a_clear_gain_takes_the_richest_pair_that_is_still_sparse_and_of_low_rank():
    best, tried = search(falling)
    structured = [each for each in tried if each.sizes[0] <= N * N / 4 and each.sizes[1] <= N / 3]
    assert best.loss == min(each.loss for each in structured) > min(each.loss for each in tried)


def test_a_gain_within_one_standard_error_takes_the_simpler_pair():
    sure, unsure = (search(lambda _, rank: 1 - rank / 100, noise, dead=(1e-9, 0.16))[0] for noise in (0.09, 0.11))
    assert 0 < unsure.sizes[1] < sure.sizes[1]


def test_the_two_weights_move_apart():
    sparse, low_rank = (search(falling, dead=dead)[0].gammas for dead in ((0.3, 0.01), (0.003, 1.0)))
    assert sparse[0] / sparse[1] > 50 * low_rank[0] / low_rank[1]


def test_corrections_that_clearly_harm_stay_at_zero():
    assert search(lambda n_entries, rank: 1 + n_entries + rank)[0].gammas == (math.inf, math.inf)


def test_a_given_weight_is_kept_however_dense_its_correction():
    best, tried = search(falling, given=(1e-5, None))
    assert {each.gammas[0] for each in tried} == {1e-5} and best.sizes[0] == N * N and 0 < best.sizes[1] <= N / 3


@given(sparse=st.floats(-3, -0.5), low_rank=st.floats(-2.5, 0), noise=st.floats(0, 1))
def test_the_choice_is_structured_wherever_the_weights_lie(sparse, low_rank, noise):
    best, tried = search(falling, noise, dead=(10**sparse, 10**low_rank))
    assert len({each.gammas for each in tried}) == len(tried) <= MOST_PAIRS + 1
    assert best.sizes != (0, 0) and best.sizes[0] <= N * N / 4 and best.sizes[1] <= N / 3


def test_one_tuning_row_has_no_standard_error():
    better, worse = (Trial(None, (1, 1), np.array([loss]), (0, 0)) for loss in (1.0, 2.0))
    with np.errstate(all="raise"):
        assert better.ties_with(better) and not worse.ties_with(better)
