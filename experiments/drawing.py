"""The figures and tables that several experiments share."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from experiments.runner import Runner


def save(runner: Runner, name: str, figure: Figure) -> None:
    """Write a figure, under a legend of its first panel's curves."""
    lines, labels = figure.axes[0].get_legend_handles_labels()
    if lines:
        figure.legend(lines, labels, loc="outside upper center", ncols=len(lines), frameon=False)
    figure.savefig(runner.figures / f"{name}.png", dpi=90)


def with_error(values: pd.Series) -> str:
    """Spell the mean over the seeds, and its standard error."""
    return f"{values.mean():.3f} ± {values.sem():.3f}"


def over_gammas(ax: Axes, rows: pd.DataFrame, measure: str, **colours: object) -> None:
    """Draw the mean of a measure, and write it with its standard error, at each pair of weights."""
    mean, error = (
        rows.pivot_table(measure, "gamma_sparse", "gamma_low_rank", how, dropna=False) for how in ("mean", "sem")
    )
    ax.imshow(mean, alpha=0.45, origin="lower", **colours)
    for index in np.ndindex(mean.shape):
        ax.text(*index[::-1], f"{mean.iat[index]:.3f}\n±{error.iat[index]:.3f}", ha="center", va="center", size=9)
    ax.set_xticks(range(mean.shape[1]), map("{:g}".format, mean.columns))
    ax.set_yticks(range(len(mean)), map("{:g}".format, mean.index))
    ax.set(xlabel="$γ_l$", ylabel="$γ_s$")
