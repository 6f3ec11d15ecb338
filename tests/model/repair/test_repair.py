import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from rvnn import CovarianceRepair
from rvnn.datasets import damage_table, make_low_rank_regression
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian


@pytest.mark.parametrize("array", [np.array, torch.tensor])
@pytest.mark.parametrize("factored", [False, True])
def test_conditioning_matches_the_textbook_formula(factored, array):
    rng = np.random.default_rng(0)
    mean, loadings, noise = rng.normal(size=7), rng.normal(size=(7, 2)), rng.uniform(0.2, 1, 7)
    cov, z, hidden = loadings @ loadings.T + np.diag(noise), rng.normal(size=(30, 7)), rng.random((30, 7)) < 0.4
    hidden[0], hidden[1] = True, False
    gaussian = (
        FactorGaussian(*map(array, (mean, loadings, noise))) if factored else DenseGaussian(array(mean), array(cov))
    )
    found = gaussian.condition(array(z), array(hidden))
    for row, cell in np.ndindex(z.shape):
        rest = ~hidden[row] & (np.arange(7) != cell)
        slopes = np.linalg.solve(cov[rest][:, rest], cov[rest, cell])
        assert found.mean[row, cell] == pytest.approx(mean[cell] + slopes @ (z[row] - mean)[rest])
        assert found.variance[row, cell] == pytest.approx(cov[cell, cell] - slopes @ cov[rest, cell])


@pytest.mark.parametrize(("n_rows", "n_features"), [(800, 25), (60, 120), (150, 400)])
def test_the_covariance_survives_damage_that_breaks_the_sample_one(n_rows, n_features):
    clean = make_low_rank_regression(n_rows, n_features, noise=0.3, random_state=0).X
    X = damage_table(clean, missing=0.15, outliers=0.05, random_state=0)
    repair, truth = CovarianceRepair().fit(X), np.cov(clean.T)
    naive = pd.DataFrame(X).cov().to_numpy()
    assert np.linalg.norm(repair.covariance_ - truth) < 0.2 * np.linalg.norm(naive - truth)
    assert np.linalg.eigvalsh(repair.covariance_)[0] > 0
    flagged, outlier, repaired = repair.flag(X), (clean != X) & ~np.isnan(X), repair.transform(X)
    assert 2 * (flagged & outlier).sum() / (flagged.sum() + outlier.sum()) > 0.95
    assert np.sqrt(np.mean((repaired - clean)[clean != X] ** 2)) < 0.45
    kept = ~flagged & ~np.isnan(X)
    assert repaired[kept].tobytes() == X[kept].tobytes()


@pytest.mark.parametrize(("rate", "one_sided"), [(0.2, False), (0.1, True)])
def test_outliers_that_reach_the_outer_quantiles_are_still_repaired(factors, rate, one_sided):
    clean, _ = factors()
    jumps = damage_table(clean, missing=0, outliers=rate, random_state=0) - clean
    X = clean + (np.abs(jumps) if one_sided else jumps)
    assert np.sqrt(np.mean((CovarianceRepair().fit_transform(X) - clean)[jumps != 0] ** 2)) < 0.6


def test_a_cell_inside_its_columns_range_is_flagged_by_its_row(factors):
    X, _ = factors(noise=0.1)
    repair, row = CovarianceRepair().fit(X), X[[np.abs(X[:, 4] - X[:, 4].std()).argmin()]]
    row[0, 4] *= -1
    assert repair.flag(row)[0].nonzero()[0].tolist() == [4]


def test_healthy_data_is_left_alone_and_intervals_cover(factors):
    X, _ = factors(2000)
    holed = damage_table(X, missing=0.2, random_state=0)
    repair = CovarianceRepair().fit(holed[:1000])
    assert repair.flag(X).mean() < 0.01
    covered = np.abs(repair.transform(holed) - X) < 1.645 * repair.uncertainty(holed)
    assert 0.87 < covered[1000:][np.isnan(holed[1000:])].mean() < 0.93


def test_zeros_typed_for_missing_do_not_spoil_the_estimate(factors):
    clean = factors(400, 12)[0] + 6
    zeroed = np.random.default_rng(0).random(clean.shape) < 0.12
    X = np.where(zeroed, 0, clean)
    assert np.abs(CovarianceRepair().fit_transform(X) - clean)[zeroed].mean() < 0.5


def test_odd_columns_are_ordinary_data(factors):
    (X, _), rng = factors(1000, 10), np.random.default_rng(0)
    odd = [np.exp(X[:, 0] / X[:, 0].std()), rng.standard_t(3, 1000), X[:, 1] > 0, rng.random(1000) < 0.03]
    X = np.column_stack([*odd, (rng.random(1000) < 0.1) * rng.uniform(1, 5, 1000), X])
    shares = CovarianceRepair().fit(X).flag(X).mean(0)
    assert shares[:2].max() < 0.03 and not shares[2:5].any()


@settings(max_examples=8)
@given(seed=st.integers(0, 999))
def test_repair_is_equivariant_to_shift_scale_and_order(factors, seed):
    rng = np.random.default_rng(seed)
    X = damage_table(factors(120, 7, seed)[0], missing=0.1, outliers=0.03, random_state=seed)
    scale, shift, order = (
        rng.choice([-1, 1], 7) * 10 ** rng.uniform(-8, 8, 7),
        rng.normal(0, 100, 7),
        rng.permutation(7),
    )
    moved = CovarianceRepair().fit_transform(((X + shift) * scale)[:, order])
    np.testing.assert_allclose(
        moved[:, order.argsort()] / scale - shift, CovarianceRepair().fit_transform(X), atol=1e-4
    )


def test_real_eeg_spikes_are_repaired(public_data):
    X = pd.read_parquet(public_data / "eeg_eye_state.parquet").drop(columns=["eyeDetection", "run"]).to_numpy()
    repair, rows = CovarianceRepair().fit(X), [898, 10386, 11509, 13179]
    assert repair.flag(X)[rows].any(1).all() and repair.flag(X).mean() < 0.03
    assert np.abs(repair.transform(X)[rows] - np.median(X, 0)).max() < 500
