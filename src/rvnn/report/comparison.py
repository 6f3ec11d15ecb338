"""Curves of a mean over folds or seeds, with its standard error."""

from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rvnn.disk import replacing
from rvnn.report.plots import BLUE, GREY, ORANGE
from rvnn.workflows.comparison.experiment import mean_and_error
from rvnn.workflows.comparison.files import Comparison

STYLES = {
    "VNN-C": {"color": "black", "linestyle": "--", "marker": ""},
    "VNN-P": {"color": GREY, "marker": "s"},
    "RPCA+VNN": {"color": "#009e73", "marker": "^"},
    "RVNN": {"color": ORANGE},
    "our default": {"color": BLUE, "marker": "D"},
}
DAMAGE_LABELS = {"missing": "values hidden", "outliers": "values made outliers"}


def curves(ax: Axes, records: pd.DataFrame, x: str = "rate", y: str = "score", by: str = "model") -> None:
    """Draw y against x for each value of `by`, with bars of one standard error."""
    for name, found in mean_and_error(records, x, y, by).groupby(by, sort=False):
        found = found.droplevel(by).sort_index()
        style = {"marker": "o", "markersize": 4, "capsize": 2} | STYLES.get(str(name), {})
        ax.errorbar(found.index, found["mean"], found["sem"].fillna(0), label=name, **style)  # type: ignore[arg-type]
    ax.set(xlabel=x, ylabel=y)


def against_damage(ax: Axes, records: pd.DataFrame, damage: str, y: str, by: str = "model") -> None:
    """Draw `curves` over the rate of one kind of damage."""
    curves(ax, records, "rate", y, by)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_xlabel(DAMAGE_LABELS[damage])


def write_figure(path: Path, comparison: Comparison) -> None:
    figure = Figure((7, 4), layout="constrained")
    ax = figure.add_subplot()
    against_damage(ax, comparison.records, comparison.damage, "score")
    ax.set(ylabel=comparison.metric, title=f"The mean of {comparison.n_folds} folds, ± one standard error")
    figure.legend(loc="outside right center", frameon=False)
    with replacing(path) as scratch, scratch.open("ab") as file:
        figure.savefig(file, format=path.suffix[1:].lower(), dpi=150)
