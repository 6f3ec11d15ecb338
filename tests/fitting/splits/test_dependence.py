"""The search finds clocks, serial correlation and replicates where they are, and nowhere else."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter
from sklearn.metrics import adjusted_rand_score

from rvnn.datasets import damage_table
from rvnn.fitting.splits import dependence
from rvnn.fitting.splits.dependence import Clues, find_dependence


def search(X, y, **clues):
    return find_dependence(X, np.arange(len(X)), y if y.dtype.kind == "i" else y[:, None], Clues(**clues))


def log(n_rows=400, memory=0.8, seed=0):
    X = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(n_rows, 6)), axis=0)
    return X[:, 1:], X[:, 0] + X[:, 1]


@pytest.fixture
def replicates(factors):
    def draw(n_subjects=50, n_each=5, noise=0.3):
        (X, y), rng = factors(n_subjects, 16, noise=1), np.random.default_rng(1)
        subject = rng.permutation(np.arange(n_subjects).repeat(n_each))
        return X[subject] + noise * rng.normal(size=(len(subject), 16)), y[subject], subject

    return draw


@pytest.mark.parametrize("shape", [(40, 50), (100, 2), (300, 8)])
@pytest.mark.parametrize("kind", ["plain", "skewed", "rounded", "damaged"])
def test_independent_rows_are_no_log_however_they_are_sorted(factors, shape, kind):
    X, y = factors(*shape, seed=3)
    X = {"plain": X, "skewed": np.exp(X), "rounded": X.round(), "damaged": damage_table(X, random_state=0)}[kind]
    classes = np.digitize(y, [-1, 1])
    orders = np.arange(len(y)), y.argsort(), (-X[:, 1]).argsort(), np.lexsort((X[:, 0], classes))
    assert {search(X[order], y[order]).name for order in orders[:3]} == {"rows"}
    assert {search(X[order], classes[order]).name for order in (orders[0], *orders[2:])} == {"rows"}


def test_a_table_sorted_by_a_category_is_no_log(factors):
    (X, y), level = factors(300, 5), np.arange(300) // 50
    effects = 3 * np.random.default_rng(0).normal(size=(6, 5))[level]
    assert search(np.c_[X + effects, np.eye(6)[level]], y + effects[:, 0]).name == "rows"


def test_a_log_is_cut_into_stretches_even_with_a_counter_or_with_series_that_take_turns():
    X, y = log()
    assert search(X, y).groups.tolist() == np.arange(5).repeat(80).tolist()
    assert search(np.c_[np.arange(400), X], y).name == search(damage_table(X, random_state=0), y).name == "stretches"
    turns = np.arange(400).reshape(4, 100).T.ravel()
    assert search(X[turns], y[turns]).name == "stretches"


def test_a_wandering_target_is_validated_forward_with_no_clock():
    assert search(*log(memory=1)).forward


def test_overlapping_windows_are_cut_into_stretches():
    windows = np.lib.stride_tricks.sliding_window_view(log(900)[0], 40, axis=0)[::8]
    assert search(windows, np.arange(len(windows)) // 9 % 2).name == "stretches"


@pytest.mark.parametrize("n_each", [2, 5, 15])
def test_scattered_replicates_are_found(replicates, n_each):
    X, y, subject = replicates(n_each=n_each)
    for found in search(X, y), search(damage_table(X, random_state=0), (y > 0).astype(int)):
        assert found.name == "replicates" and adjusted_rand_score(subject, found.groups) > 0.6


@pytest.mark.parametrize(("n_kinds", "n_each"), [(6, 40), (10, 25), (30, 8)])
def test_well_parted_classes_and_a_few_clusters_are_no_replicates(n_kinds, n_each):
    rng = np.random.default_rng(0)
    kind = rng.permutation(np.arange(n_kinds).repeat(n_each))
    X = 2 * rng.normal(size=(n_kinds, 20))[kind] + rng.normal(size=(len(kind), 20))
    assert search(X, kind).name == "rows" and (search(X, X[:, 0]).name == "rows") == (n_kinds < 8)


def test_rows_outside_the_sample_join_their_replicates(replicates, monkeypatch):
    monkeypatch.setattr(dependence, "MOST_ROWS", 450)
    X, y, subject = replicates(n_each=20)
    assert adjusted_rand_score(subject, search(X, y).groups) > 0.9


def test_an_identifier_gives_replicates_that_the_distances_alone_do_not(replicates):
    X, y, subject = replicates(noise=1.5)
    frame = pd.DataFrame(
        {"sample_id": [f"m{each}_{row}" for row, each in enumerate(subject)], "batch": np.arange(250) % 9}
    )
    found = search(X, y + np.random.default_rng(0).normal(size=250), frame=frame)
    assert "the start of 'sample_id'" in found.sentence and adjusted_rand_score(subject, found.groups) == 1


def test_a_repeated_patient_needs_no_other_evidence(factors):
    X, y = factors(100, 4)
    frame = pd.DataFrame({"cost per patient": np.arange(100) % 10, "Patient ID": np.arange(100) % 20})
    assert search(X, y, frame=frame).groups.tolist() == frame["Patient ID"].tolist()


def test_a_few_copied_rows_stay_with_their_originals(factors):
    (X, y), rows = factors(300, 6), np.r_[:300, 0:300:20]
    groups = search(X[rows], y[rows]).groups
    assert (groups == groups[rows]).all() and groups.max() > 200


def test_groups_overrule_unless_each_has_one_row(replicates):
    X, y, _ = replicates()
    frame = pd.DataFrame({"date": pd.date_range("2020", periods=250)})
    assert search(X, y, groups=np.arange(250) % 7, frame=frame).name == "groups"
    with pytest.warns(UserWarning, match="one row each"):
        assert search(X, y, groups=np.arange(250)).name == "replicates"


def test_a_doubtful_clock_counts_only_if_the_rows_follow_it(factors):
    (X, y), shuffled = log(), np.random.default_rng(0).permutation(400)
    assert search(X[shuffled], y[shuffled], frame=pd.DataFrame({"day": shuffled})).forward
    X, y = factors(400, 5)
    assert search(X, y, frame=pd.DataFrame({"survival time": np.exp(y + X[:, 0])})).name == "rows"


def test_with_a_clock_a_panel_goes_forward_and_visits_stay_with_their_patient(replicates):
    X, y, subject = replicates(n_subjects=8, n_each=40)
    days = pd.to_datetime(pd.Series(subject).groupby(subject).cumcount(), unit="D")
    assert search(X, y, frame=pd.DataFrame({"date": days, "site": subject})).name == "later rows"
    X, y, subject = replicates()
    days = pd.to_datetime(np.random.default_rng(0).permutation(250), unit="D")
    assert search(X, y, frame=pd.DataFrame(index=days)).name == "replicates"


def test_files_go_forward_only_if_they_follow_each_other(factors):
    (X, y), files = factors(120, 4), np.arange(120) // 20
    forward = search(X, y, files=files, frame=pd.DataFrame({"date": pd.date_range("2020", periods=120)})).forward
    assert all(files[train].max() < files[test].min() for train, test in zip(forward.train, forward.test, strict=True))
    assert (
        search(X, y, files=files, frame=pd.DataFrame({"date": pd.to_datetime(np.arange(120) % 20, unit="D")})).name
        == "files"
    )


def test_a_date_of_birth_that_replicates_share_is_no_clock(replicates):
    X, y, subject = replicates()
    frame = pd.DataFrame({"patient": subject, "born": pd.Timestamp("1950") + pd.to_timedelta(300 * subject, "D")})
    assert search(X, y, frame=frame).name == "replicates"
