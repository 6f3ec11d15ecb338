"""Curves of the mean over seeds, in a band of one standard deviation."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.runner import Runner

COLOURS = {
    "VNN-C": "black",
    "VNN-P": "#999999",
    "RPCA+VNN": "#009e73",
    "RVNN": "#d55e00",
    "PCA+classifier": "#cc79a7",
    "our default": "#0072b2",
}


def curves(ax: Axes, rows: pd.DataFrame, x: str, y: str, by: str = "model") -> None:
    for name, part in rows.groupby(by, sort=False):
        found = part.groupby(x)[y].agg(["mean", "std"])
        (line,) = ax.plot(found["mean"], "o-", markersize=3, label=name, color=COLOURS.get(name))
        band = found["mean"] - found["std"], found["mean"] + found["std"]
        ax.fill_between(found.index, *band, color=line.get_color(), alpha=0.15, linewidth=0)
    ax.set(xlabel=x, ylabel=y)


def save(runner: Runner, name: str, figure: Figure) -> None:
    lines, labels = figure.axes[0].get_legend_handles_labels()
    if lines:
        figure.legend(lines, labels, loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(runner.figures / f"{name}.png", dpi=90)


def against_damage(runner: Runner, name: str, rows: pd.DataFrame, panels: str, y: str, scale: str = "linear") -> None:
    """A row of panels for each value of `panels`, with clean and with damaged test rows. VNN-C never sees damage."""
    undamaged = rows[(rows.model == "VNN-P") & (rows.rate == 0)].assign(model="VNN-C")
    rows = pd.concat([*(undamaged.assign(rate=rate) for rate in rows.rate.unique()), rows])
    figure = Figure((9, 6.4), layout="constrained")
    axes = figure.subplots(2, 2, sharey="row").flat
    for ax, ((panel, test), part) in zip(axes, rows.groupby([panels, "test"]), strict=True):
        curves(ax, part, "rate", y)
        ax.set(title=f"{panel}; {test} test rows", yscale=scale, xlabel="share of values damaged")
    save(runner, name, figure)
    runner.table(
        name,
        rows.pivot_table(y, [panels, "test", "model"], "rate", sort=False).sort_index(
            level=[0, 1], sort_remaining=False
        ),
    )
