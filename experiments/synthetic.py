"""Claim 1, and the claim that damage ruins PCA, on low-rank regression."""

import numpy as np
from matplotlib.figure import Figure
from scipy.linalg import subspace_angles

from experiments.drawing import save, with_error
from experiments.runner import Runner
from rvnn import CovarianceRepair
from rvnn.datasets import make_low_rank_regression
from rvnn.report.comparison import against_damage
from rvnn.workflows.comparison.baselines import BASELINES
from rvnn.workflows.comparison.experiment import Level, Split, score_model

N_FEATURES, RANK, N_TRAIN, N_TEST = 30, 5, 600, 1000
RATES = {"missing": [0, 0.05, 0.1, 0.3, 0.5], "outliers": [0.02, 0.1, 0.3]}


def problem(seed: int) -> tuple[Split, np.ndarray]:
    """Return the data, and its true covariance."""
    data = make_low_rank_regression(N_TRAIN + N_TEST, N_FEATURES, rank=RANK, random_state=seed + 100)
    rows = np.arange(len(data.y))
    return Split(data.X, data.y, False, rows[:N_TRAIN], rows[N_TRAIN:], seed), data.covariance


def regression(damage: str, model: str, seed: int, max_epochs: int | None) -> list[dict]:
    return score_model(problem(seed)[0], model, [Level(**{damage: rate}) for rate in RATES[damage]], max_epochs)


def missing_data(runner: Runner) -> None:
    rows = runner.sweep(regression, damage=list(RATES), model=list(BASELINES))
    rows["1 - R²"] = 1 - rows.score
    figure = Figure((9, 6.4), layout="constrained")
    panels = rows.groupby(["damage", "test"])
    for ax, ((damage, test), part) in zip(figure.subplots(2, 2, sharey=True).flat, panels, strict=True):
        against_damage(ax, part, damage, "1 - R²")
        ax.set(title=f"{test} test rows", yscale="log")
    save(runner, "synthetic", figure)
    runner.table("synthetic", rows.pivot_table("1 - R²", ["damage", "test", "model"], "rate", with_error, sort=False))


def _angle(estimate: np.ndarray, truth: np.ndarray) -> float:
    """Return the largest angle between two principal subspaces, in degrees."""
    return float(np.degrees(subspace_angles(*(np.linalg.eigh(each)[1][:, -RANK:] for each in (estimate, truth))).max()))


def subspace(damage: str, seed: int, max_epochs: int | None) -> list[dict]:
    (split, truth), found = problem(seed), []
    for rate in RATES[damage]:
        X = split.damaged(Level(**{damage: rate}))[split.train]
        estimates = {
            "sample covariance": np.cov(np.nan_to_num(X - np.nanmean(X, 0)).T),
            "our robust covariance": CovarianceRepair(mixture=False).fit(X).covariance_,
        }
        found += [{"rate": rate, "estimate": name, "degrees": _angle(each, truth)} for name, each in estimates.items()]
    return found


def principal_components(runner: Runner) -> None:
    rows, figure = runner.sweep(subspace, damage=list(RATES)), Figure((9, 3.6), layout="constrained")
    for ax, (damage, part) in zip(figure.subplots(1, 2, sharey=True), rows.groupby("damage"), strict=True):
        against_damage(ax, part, damage, "degrees", "estimate")
        ax.set_ylabel("error of the subspace, degrees")
    save(runner, "subspace", figure)
    runner.table("subspace", rows.pivot_table("degrees", ["damage", "estimate"], "rate", with_error))
