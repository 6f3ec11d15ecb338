import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial import polynomial
from sklearn.decomposition import PCA

from rvnn import nn
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian
from rvnn.monitoring.stability import PolynomialFilter, compare


def draw(*shape, seed=0):
    return torch.randn(shape, dtype=torch.float64, generator=torch.Generator().manual_seed(seed))


def symmetric(size, seed=0):
    matrix = draw(size, size, seed=seed)
    return (matrix + matrix.T) / size


@pytest.mark.parametrize("order", [0, 1, 4])
@pytest.mark.parametrize(("n_in", "n_out"), [(1, 4), (9, 10), (6, 2)])
def test_filter_matches_matrix_powers_and_the_spectral_form(order, n_in, n_out):
    inputs = [draw(5, 7, n_in), draw(5, 5, seed=1) / 3, draw(order + 1, n_in, n_out, seed=2)]
    x, half, taps = (each.requires_grad_() for each in inputs)
    cov = half + half.T
    values, axes = torch.linalg.eigh(cov)
    ours = nn.covariance_filter(x, cov, taps)
    powers = sum(torch.einsum("mn,nsi,io->mso", cov.matrix_power(k), x, tap) for k, tap in enumerate(taps))
    spectral = torch.einsum("me,eio,ne,nsi->mso", axes, nn.frequency_response(taps, values), axes, x)

    def gradients(output):
        return torch.autograd.grad(output.sin().sum(), inputs, retain_graph=True, materialize_grads=True)

    for oracle in powers, spectral:
        torch.testing.assert_close(ours, oracle)
        torch.testing.assert_close(gradients(ours), gradients(oracle))


def test_a_filter_whose_response_is_zero_or_one_is_pca():
    X = draw(200, 4).numpy() * [3, 2, 1, 0.5] @ np.linalg.qr(draw(4, 4).numpy()).Q
    X -= X.mean(0)
    cov = X.T @ X / len(X)
    taps = torch.tensor(polynomial.polyfit(np.linalg.eigvalsh(cov), [0, 0, 1, 1], 3)).view(4, 1, 1)
    filtered = nn.covariance_filter(torch.tensor(X.T[:, :, None]), torch.tensor(cov), taps)
    pca = PCA(2).fit(X)
    np.testing.assert_allclose(filtered[:, :, 0].T, pca.inverse_transform(pca.transform(X)), atol=1e-8)


@pytest.mark.parametrize("kind", [nn.L1Norm, nn.SymmetricNuclearNorm])
@given(seed=st.integers(0, 999), step=st.floats(0.01, 1))
def test_a_proximal_step_minimises_its_objective(kind, seed, step):
    penalty, matrix = kind(0.5), symmetric(5, seed)
    best = penalty.prox(matrix, step)

    def objective(candidate):
        return (candidate - matrix).square().sum() / 2 + step * penalty.value(candidate)

    rivals = [matrix, 0 * matrix, 0.99 * best, 1.01 * best, *(best + 0.01 * symmetric(5, k) for k in range(20))]
    assert all(objective(best) <= objective(rival) + 1e-12 for rival in rivals)
    torch.testing.assert_close(penalty.prox(matrix, torch.tensor(step, dtype=torch.float64)), best)


def test_the_nuclear_step_shrinks_both_signs_and_drops_rank():
    rotation = torch.linalg.qr(draw(3, 3)).Q
    shrunk = nn.SymmetricNuclearNorm(2.0).prox(rotation * rotation.new_tensor([-2, 0.1, 3]) @ rotation.T, 0.25)
    torch.testing.assert_close(torch.linalg.eigvalsh(shrunk), rotation.new_tensor([-1.5, 0, 2.5]))


def test_the_factored_covariance_filters_as_its_dense_form_does():
    axes = torch.linalg.qr(draw(9, 3)).Q
    factored = nn.FactoredCovariance(axes, draw(3).abs(), draw(9).abs())
    with torch.no_grad():
        factored.sparse.copy_(draw(9, seed=3))
        factored.low_rank.copy_(symmetric(3))
    x, taps = draw(9, 4, 2), draw(3, 2, 5)
    ours, dense = (nn.covariance_filter(x, cov, taps) for cov in (factored(), sum(factored.parts())))
    torch.testing.assert_close(ours, dense)
    torch.testing.assert_close(
        *(torch.autograd.grad(each.sin().sum(), factored.parameters()) for each in (ours, dense))
    )
    penalty = nn.SymmetricNuclearNorm(1.0)
    torch.testing.assert_close(penalty.value(factored.low_rank), penalty.value(factored.parts()[2]))


@pytest.mark.parametrize("factored", [False, True])
def test_whitening_is_the_inverse_square_root(factored):
    gaussian = FactorGaussian(torch.zeros(8), draw(8, 2), torch.full((8,), 0.3, dtype=torch.float64))
    cov, identity = gaussian.dense(), torch.eye(8, dtype=torch.float64)
    whitener = (gaussian if factored else DenseGaussian(gaussian.location, cov)).spectrum().whiten(identity, 0.5)
    product = whitener @ (cov + 0.5 * identity) @ whitener
    torch.testing.assert_close(product, product[0, 0] * identity)
    assert (whitener @ cov @ whitener).diagonal().mean() == pytest.approx(1)


def test_the_published_network_ignores_the_order_of_the_features():
    network, x, cov, order = nn.VNN(2, 3).double(), draw(6, 4, 2), symmetric(6), [3, 1, 5, 0, 2, 4]
    torch.testing.assert_close(network(x[order], cov[order][:, order]), network(x, cov))
    assert not torch.allclose(network(x[order], cov), network(x, cov))


@given(seed=st.integers(0, 9999), order=st.integers(1, 5), size=st.integers(1, 9), gap=st.floats(0.001, 3))
def test_the_bound_is_never_below_the_measured_change(seed, order, size, gap):
    clean = symmetric(size, seed).numpy()
    other, taps = clean + gap * symmetric(size, seed + 1).numpy(), draw(3, order + 1, seed=seed).numpy()
    found = compare("network", list(map(PolynomialFilter, taps)), other, other, clean, 0.0)
    powers = [np.linalg.matrix_power(other, k) - np.linalg.matrix_power(clean, k) for k in range(order + 1)]
    np.testing.assert_allclose(found.change, np.linalg.norm(np.tensordot(taps, powers, 1), 2, (1, 2)), atol=1e-9)
    assert (found.change <= found.bound * (1 + 1e-9)).all()
    assert (found.bound <= found.published_bound).all()
