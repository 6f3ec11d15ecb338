"""Claim 4: a trained filter's error against T and against δ, under the bound."""

import numpy as np
from matplotlib.figure import Figure

from experiments.drawing import save, with_error
from experiments.runner import Runner
from experiments.synthetic import N_FEATURES, N_TRAIN
from rvnn import RVNNRegressor
from rvnn.datasets import damage_table, make_low_rank_regression
from rvnn.report.comparison import curves

SIZES = [30, 100, 300, 1000, 3000, 10_000, 30_000]
SHARES = [0.03, 0.06, 0.12, 0.25, 0.5, 1.0]  # of the damage to the covariance that is left uncorrected


def filter_error(seed: int, max_epochs: int | None) -> list[dict]:
    """The filters are trained once, on the true covariance, and then compared on estimates of it."""
    data = make_low_rank_regression(max(SIZES), N_FEATURES, random_state=seed)
    model = RVNNRegressor.published(
        hidden=(8, 8), order=2, correction=False, covariance=data.covariance, max_epochs=max_epochs, random_state=seed
    ).fit(data.X[:N_TRAIN], data.y[:N_TRAIN])

    def errors(size: int, residue: np.ndarray) -> list[dict]:
        delta = model.stability(data.covariance + residue).delta
        found = model.stability(np.cov(data.X[:size].T, bias=True) + residue, X_clean=data.X[:size])
        published = found.lipschitz * (N_FEATURES**0.5 + N_FEATURES) * (found.sampling_error + delta)
        parts = {"measured": found.change, "P ‖A - B‖_F": found.bound, "published bound": published}
        return [
            {"T": size, "δ": delta, "curve": name, "error": each.mean(), "holds": bool((found.change <= each).all())}
            for name, each in parts.items()
        ]

    harm = np.cov(np.nan_to_num(damage_table(data.X, missing=0.3, random_state=seed)).T) - np.cov(data.X.T)
    cases = [(size, 0.0) for size in SIZES] + [(max(SIZES), share) for share in SHARES]
    return [row | {"share": share} for size, share in cases for row in errors(size, share * harm)]


def stability(runner: Runner) -> None:
    rows, figure = runner.sweep(filter_error), Figure((9, 3.8), layout="constrained")
    rows["δ"] = rows.groupby("share")["δ"].transform("mean")
    parts, slopes = {"T": rows[rows.share == 0], "δ": rows[rows.share > 0]}, {}
    for ax, (x, part) in zip(figure.subplots(1, 2, sharey=True), parts.items(), strict=True):
        curves(ax, part, x, "error", "curve")
        measured = part[part.curve == "measured"]
        slopes[x] = measured.groupby("seed").apply(
            lambda each, x=x: np.polyfit(*np.log(each[[x, "error"]]).T.values, 1)[0]
        )
        ax.set(xscale="log", yscale="log", title=f"measured slope {with_error(slopes[x])}")
        ax.set_xticks(ticks := part[x].unique(), [f"{tick:.2g}" if tick < 1 else f"{tick:,.0f}" for tick in ticks])
        ax.minorticks_off()
    save(runner, "bound", figure)
    errors = rows.pivot_table("error", "seed", "curve")
    over_measured = errors.div(errors["measured"], axis=0).apply(with_error)
    runner.table("bound", rows.groupby("curve")[["holds"]].mean().assign(over_measured=over_measured))
    print(", ".join(f"slope in {x}: {with_error(each)}" for x, each in slopes.items()))
