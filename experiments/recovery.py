"""Claim 2: whether the corrections reconstruct the covariance, over the weights γ_s and γ_l."""

from dataclasses import dataclass

import numpy as np
import torch
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from experiments.drawing import over_gammas, save, with_error
from experiments.runner import Runner
from experiments.synthetic import N_FEATURES, N_TRAIN, RANK, problem
from rvnn import RVNNRegressor, nn
from rvnn.datasets import make_low_rank_regression
from rvnn.workflows.comparison.baselines import BATCH_SIZE
from rvnn.workflows.comparison.experiment import Level

GAMMAS = {"gamma_sparse": [1e-4, 1e-3, 1e-2, 1e-1], "gamma_low_rank": [4e-4, 4e-3, 4e-2, 4e-1]}
MISSING = 0.2
FEATURE_NOISE = 0.5  # The signals must reach every direction, or no task could reveal an error there.
DENSITY, ERROR_RANK, ERROR_SIZE = 0.05, 2, 0.15  # of the planted parts; the size is over the largest eigenvalue
TRUE_TAPS, OUTPUT_NOISE = (0.5, 1.0), 0.01
STEPS, RATE = 1000, 1e-2  # of the loop that trains one filter, whose rate falls to zero
TASKS = "known filter, at every node", "learned filter, at every node", "published network, one target"


@dataclass(frozen=True)
class Planted:
    """Clean rows, and a matrix that misses their covariance by known parts. All are over its largest eigenvalue."""

    X: np.ndarray
    y: np.ndarray
    largest: float
    clean: np.ndarray
    sparse: np.ndarray
    low_rank: np.ndarray

    @property
    def given(self) -> np.ndarray:
        return self.clean - self.sparse - self.low_rank


def plant(seed: int) -> Planted:
    data = make_low_rank_regression(N_TRAIN, N_FEATURES, rank=RANK, noise=FEATURE_NOISE, random_state=seed)
    rng, shape, largest = np.random.default_rng([seed, 1]), data.covariance.shape, np.linalg.norm(data.covariance, 2)
    entries = np.triu((rng.random(shape) < DENSITY) * rng.choice([-1, 1], shape), 1)
    axes = np.linalg.qr(rng.normal(size=(N_FEATURES, ERROR_RANK))).Q
    parts = (ERROR_SIZE * each / np.linalg.norm(each, 2) for each in (entries + entries.T, -axes @ axes.T))
    return Planted(data.X, data.y, largest, data.covariance / largest, *parts)


def _learn_from_nodes(planted: Planted, gammas: tuple[float, float], steps: int, *, known: bool) -> list[np.ndarray]:
    """Return the E_s and E_l with which one filter gives, at every node, what the true one does on the clean matrix."""
    x, truth = torch.tensor(planted.X.T)[:, :, None], torch.tensor(TRUE_TAPS).double()[:, None, None]
    noise = torch.randn(x.shape, generator=torch.Generator().manual_seed(0))
    y = nn.covariance_filter(x, torch.tensor(planted.clean), truth) + OUTPUT_NOISE * noise
    covariance = nn.CorrectedCovariance(torch.tensor(planted.given))
    taps = torch.nn.Parameter(truth if known else torch.full_like(truth, 0.1), requires_grad=not known)
    optimizer = torch.optim.Adam([taps])
    corrections = [
        nn.ProximalAdam(covariance.sparse, nn.L1Norm(gammas[0])),
        nn.ProximalAdam(covariance.low_rank, nn.SymmetricNuclearNorm(gammas[1])),
    ]
    for rate in np.linspace(RATE, 0, steps):
        optimizer.zero_grad()
        (nn.covariance_filter(x, covariance(), taps) - y).square().sum(0).mean().backward()
        optimizer.param_groups[0]["lr"] = rate
        optimizer.step()
        for correction in corrections:
            correction.step(rate)
    return [each.detach().numpy() for each in covariance.parts()[1:]]


def _published(gammas: tuple[float, float], **parameters: object) -> RVNNRegressor:
    sparse, low_rank = gammas
    return RVNNRegressor.published(gamma_sparse=sparse, gamma_low_rank=low_rank, batch_size=BATCH_SIZE, **parameters)


def _least_error(matrix: np.ndarray, clean: np.ndarray) -> float:
    """Return the error of the a x matrix + b I that is nearest to the clean one. Learned taps can absorb a and b."""
    terms = np.column_stack([matrix.ravel(), np.eye(len(matrix)).ravel()])
    return float(np.linalg.norm((terms @ np.linalg.lstsq(terms, clean.ravel())[0]).reshape(clean.shape) - clean, 2))


def planted_error(
    task: str, gamma_sparse: float, gamma_low_rank: float, seed: int, max_epochs: int | None
) -> list[dict]:
    """Each error is over the one that no correction leaves."""
    planted, gammas = plant(seed), (gamma_sparse, gamma_low_rank)
    if task == TASKS[-1]:
        model = _published(gammas, covariance=planted.given * planted.largest, max_epochs=max_epochs, random_state=seed)
        model.fit(planted.X, planted.y)
        sparse, low_rank = model.sparse_correction_ / planted.largest, model.low_rank_correction_ / planted.largest
    else:
        sparse, low_rank = _learn_from_nodes(planted, gammas, max_epochs or STEPS, known=task == TASKS[0])
    pairs = {
        "δ": (sparse + low_rank, planted.sparse + planted.low_rank),
        "error of E_s": (sparse, planted.sparse),
        "error of E_l": (low_rank, planted.low_rank),
    }
    errors = {name: np.linalg.norm(found - true, 2) / np.linalg.norm(true, 2) for name, (found, true) in pairs.items()}
    before, after = (_least_error(planted.given + each, planted.clean) for each in (0, sparse + low_rank))
    return [errors | {"error up to scale": after / before}]


def missing_error(gamma_sparse: float, gamma_low_rank: float, seed: int, max_epochs: int | None) -> list[dict]:
    split = problem(seed)[0]
    X, model = (
        split.damaged(Level(MISSING)),
        _published((gamma_sparse, gamma_low_rank), max_epochs=max_epochs, random_state=seed),
    )
    found = model.fit(X[split.train], split.y[split.train]).stability(np.cov(split.X[split.train].T, bias=True))
    return [{"δ": found.delta / found.uncorrected_delta, "1 - R²": 1 - model.score(X[split.test], split.y[split.test])}]


def penalties(runner: Runner) -> None:
    colours = {"cmap": "RdBu_r", "norm": LogNorm(0.1, 10)}
    rows, figure = runner.sweep(planted_error, task=list(TASKS), **GAMMAS), Figure((11, 4), layout="constrained")
    for ax, (task, part) in zip(figure.subplots(1, len(TASKS)), rows.groupby("task", sort=False), strict=True):
        over_gammas(ax, part, "δ", **colours)
        ax.set_title(task)
    figure.suptitle("δ, over the δ of no correction")
    save(runner, "planted", figure)
    runner.table(
        "planted", rows.groupby(["task", *GAMMAS], sort=False)[["δ", *rows.filter(like="error")]].agg(with_error)
    )

    rows, figure = runner.sweep(missing_error, **GAMMAS), Figure((8, 4), layout="constrained")
    left, right = figure.subplots(1, 2)
    over_gammas(left, rows, "δ", **colours)
    over_gammas(right, rows, "1 - R²", cmap="Oranges")
    left.set_title("δ, over the δ of no correction")
    right.set_title("1 - R² on damaged test rows")
    save(runner, "gammas", figure)
    runner.table("gammas", rows.groupby(list(GAMMAS))[["δ", "1 - R²"]].agg(with_error))
