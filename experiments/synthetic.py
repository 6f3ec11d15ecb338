"""Claims 1 and 2, and the claim that damage ruins PCA, on low-rank regression."""

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles

from experiments.drawing import against_damage, curves, save
from experiments.models import BATCH_SIZE, Pursuit, plain_vnn, published_rvnn
from experiments.runner import Runner
from rvnn import RVNNRegressor
from rvnn.datasets import damage_table, make_low_rank_regression

N_FEATURES, RANK, N_TRAIN, N_TEST = 30, 5, 600, 1000
TRAIN, TEST = slice(N_TRAIN), slice(N_TRAIN, None)
GAMMAS = [1e-4, 1e-3, 1e-2, 1e-1, 1.0]


def _problem(damage: str, rate: float, seed: int) -> tuple:
    data = make_low_rank_regression(N_TRAIN + N_TEST, N_FEATURES, rank=RANK, random_state=seed)
    return data, damage_table(data.X, **{"missing": 0, damage: rate}, random_state=seed + 100)


def _angle(estimate: np.ndarray, truth: np.ndarray) -> float:
    """The largest angle between two principal subspaces, in degrees."""
    return float(np.degrees(subspace_angles(*(np.linalg.eigh(each)[1][:, -RANK:] for each in (estimate, truth))).max()))


def regression(damage: str, rate: float, seed: int, max_epochs: int | None) -> list[dict]:
    (data, X), common = _problem(damage, rate, seed), {"random_state": seed, "max_epochs": max_epochs}
    y, pursuit = data.y[TRAIN], Pursuit(X[TRAIN])
    models = {
        "VNN-P": (plain_vnn(RVNNRegressor, X[TRAIN], y, **common), np.asarray),
        "RPCA+VNN": (plain_vnn(RVNNRegressor, pursuit(X[TRAIN]), y, **common), pursuit),
        "RVNN": (published_rvnn(RVNNRegressor, X[TRAIN], y, **common), np.asarray),
        "our default": (RVNNRegressor(**common).fit(X[TRAIN], y), np.asarray),
    }
    return [
        {
            "model": name,
            "test": test,
            "squared error": float(np.mean((model.predict(prepare(rows[TEST])) - data.y[TEST]) ** 2)),
            "degrees": _angle(model.corrected_covariance_, data.covariance),
        }
        for name, (model, prepare) in models.items()
        for test, rows in (("clean", data.X), ("damaged", X))
    ]


def missing_data(runner: Runner) -> None:
    rows = runner.sweep(regression, damage=["missing", "outliers"], rate=[0, 0.02, 0.05, 0.1, 0.3, 0.5])
    against_damage(runner, "synthetic", rows, "damage", "squared error", "log")
    names = {"VNN-P": "sample covariance", "RVNN": "corrected by the RVNN", "our default": "robust covariance"}
    rows = rows[rows.test == "clean"].assign(covariance=rows.model.map(names)).dropna(subset="covariance")
    figure = Figure((9, 3.6), layout="constrained")
    for ax, (damage, part) in zip(figure.subplots(1, 2, sharey=True), rows.groupby("damage"), strict=True):
        curves(ax, part, "rate", "degrees", "covariance")
        ax.set(title=damage, xlabel="share of values damaged", ylabel="error of the subspace, degrees")
    save(runner, "subspace", figure)
    runner.table("subspace", rows.pivot_table("degrees", ["damage", "covariance"], "rate"))


def weights(gamma_sparse: float, gamma_low_rank: float, seed: int, max_epochs: int | None) -> list[dict]:
    data, X = _problem("missing", 0.2, seed)
    gammas = {"gamma_sparse": gamma_sparse, "gamma_low_rank": gamma_low_rank}
    model = RVNNRegressor.published(**gammas, batch_size=BATCH_SIZE, max_epochs=max_epochs, random_state=seed)
    found = model.fit(X[TRAIN], data.y[TRAIN]).stability(np.cov(data.X[TRAIN].T, bias=True))
    clean, damaged = (float(np.mean((model.predict(rows[TEST]) - data.y[TEST]) ** 2)) for rows in (data.X, X))
    errors = {"squared error, clean test rows": clean, "squared error, damaged test rows": damaged}
    return [{"δ": found.delta, "uncorrected": found.uncorrected_delta, **errors}]


def penalties(runner: Runner) -> None:
    rows, figure = (
        runner.sweep(weights, gamma_sparse=GAMMAS, gamma_low_rank=GAMMAS),
        Figure((12, 4), layout="constrained"),
    )
    measures = ["δ", *rows.filter(like="error")]
    for ax, measure in zip(figure.subplots(1, 3), measures, strict=True):
        mean, spread = (
            rows.pivot_table(measure, "gamma_sparse", "gamma_low_rank", how, dropna=False) for how in ("mean", "std")
        )
        ax.imshow(mean, "Oranges", alpha=0.6, origin="lower")
        for place in np.ndindex(mean.shape):
            ax.text(*place[::-1], f"{mean.iat[place]:.3f}\n±{spread.iat[place]:.3f}", ha="center", va="center", size=8)
        ax.set_xticks(range(mean.shape[1]), map("{:g}".format, mean.columns))
        ax.set_yticks(range(len(mean)), map("{:g}".format, mean.index))
        reference = f" (uncorrected: {rows.uncorrected.mean():.3f})" if measure == "δ" else ""
        ax.set(title=measure + reference, xlabel="$γ_l$", ylabel="$γ_s$")
    save(runner, "gammas", figure)
    runner.table("gammas", rows.groupby(["gamma_sparse", "gamma_low_rank"])[[*measures, "uncorrected"]].mean())
