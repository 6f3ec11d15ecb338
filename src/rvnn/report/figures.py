"""The report's own plots, and the turning of a plot into a picture for the page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rvnn.report.plots import BLUE, GREY, MOST_NAMES, ORANGE, plain
from rvnn.workflows.scores import RATES, Verdict


@dataclass(frozen=True)
class Picture:
    caption: str
    png: str  # in base 64


def picture(caption: str, draw: Callable[[Axes], object], height: float = 3.6) -> Picture:
    figure, file = Figure((4.6, height), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # The tables spell it out.
        draw(figure.add_subplot())
        figure.savefig(file, format="png", dpi=150)
    return Picture(caption, base64.b64encode(file.getvalue()).decode())


def confusion(ax: Axes, verdict: Verdict, classes: np.ndarray) -> None:
    counts, known = np.zeros((len(classes),) * 2, int), verdict.truth >= 0
    np.add.at(counts, (verdict.truth[known], verdict.predicted[known]), 1)
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    ax.imshow(shares, "Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.set(xlabel="predicted", ylabel="true")
    if len(classes) <= MOST_NAMES:
        ax.set_xticks(range(len(classes)), plain(classes, 14), rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(classes)), plain(classes, 14))
        ax.tick_params(labelsize=9 if len(classes) < 14 else 6)
    for row, column in np.argwhere(counts) if len(classes) <= 12 else []:
        colour = "white" if shares[row, column] > 0.5 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", size=8, color=colour)


def against_truth(ax: Axes, verdict: Verdict) -> None:
    ax.scatter(verdict.truth, verdict.predicted, 8, BLUE, alpha=0.5, linewidths=0)
    ax.axline((verdict.truth.mean(),) * 2, slope=1, color=GREY, linestyle=":")
    ax.set(xlabel="true", ylabel="predicted")


def damage_curves(ax: Axes, curves: dict[str, list[float]], baseline: float, metric: str) -> None:
    for (name, scores), colour in zip(curves.items(), (BLUE, ORANGE), strict=True):
        ax.plot(RATES, scores, "o-", color=colour, label=name)
    ax.axhline(baseline, color=GREY, linestyle=":", label="trivial baseline")
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.set(xlabel="damage added", ylabel=metric, ylim=(max(ax.get_ylim()[0], min(baseline, 0) - 1), None))
    ax.legend(frameon=False)


def trace(ax: Axes, before: np.ndarray, after: np.ndarray) -> None:
    ax.plot(after, color=BLUE, label="repaired")
    ax.plot(np.where(np.abs(before) < 1e100, before, np.nan), ".", color=ORANGE, markersize=4, label="as recorded")
    ax.set_xlabel("sample in the window")
    ax.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=2, frameon=False)


def training_curve(ax: Axes, history: dict[str, list[float]]) -> None:
    ax.plot(history["step"], history["loss"], ".-", color=BLUE, label="training")
    if history["held_out_loss"]:
        ax.plot(history["step"], history["held_out_loss"], ".-", color=ORANGE, label="held out")
    ax.set(xlabel="step", ylabel="loss")
    ax.legend(frameon=False)
