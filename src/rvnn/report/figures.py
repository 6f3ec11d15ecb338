"""The report's own plots, and the turning of a plot into a picture for the page."""

import base64
import io
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from rvnn.report.plots import BLUE, GREY, MOST_NAMES, ORANGE, name_ticks, plain
from rvnn.workflows.scores import RATES


@dataclass(frozen=True)
class Picture:
    caption: str
    png: str  # in base 64


@dataclass
class Section:
    title: str
    summary: list[str] = field(default_factory=list)  # for the top of the page
    warnings: list[str] = field(default_factory=list)
    text: str = ""
    pictures: list[Picture] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # its caption, its header, then its rows


def picture(caption: str, draw: Callable[[Axes], object], height: float = 3.6) -> Picture:
    figure, file = Figure((4.6, height), layout="constrained"), io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")  # The tables spell it out.
        draw(figure.add_subplot())
        figure.savefig(file, format="png", dpi=150)
    return Picture(caption, base64.b64encode(file.getvalue()).decode())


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


def ranked(ax: Axes, ranking: pd.DataFrame) -> None:
    top = ranking.iloc[:15][::-1]
    ax.barh(range(len(top)), top["importance"], xerr=2 * top["error"], color=BLUE, tick_label=plain(top.index))
    ax.set_xlabel("mean absolute Shapley value")
    ax.locator_params(axis="x", nbins=4)


def view_weights(ax: Axes, views: dict[str, float]) -> None:
    names = sorted(views, key=views.__getitem__)[-12:]
    ax.barh(range(len(names)), [views[name] for name in names], color=BLUE, tick_label=plain(names, 34))
    ax.xaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.locator_params(axis="x", nbins=4)
    ax.set_xlabel("weight")


def class_means(ax: Axes, means: pd.DataFrame) -> None:
    lines = ax.plot(means.index, means.to_numpy())
    ax.set_xlabel(means.index.name)
    ax.legend(lines, [f" {name}" for name in plain(means.columns, 14)], frameon=False)


def residuals_over_time(ax: Axes, drift: pd.DataFrame) -> None:
    """Of many sensors, those that stray the most. A grey cell has no value."""
    worst = np.sort(np.argsort(-drift.abs().max().fillna(0).to_numpy())[:MOST_NAMES])
    extent = (-0.5, len(drift) - 0.5, len(worst) + 0.5, 0.5)
    image = ax.imshow(
        drift.to_numpy().T[worst], "RdBu_r", vmin=-3, vmax=3, aspect="auto", extent=extent, interpolation="nearest"
    )
    ax.set(xlabel="row", facecolor="#bbbbbb")
    ax.set_xticks(range(0, len(drift), step := 1 + len(drift) // 5), [f"{row:,}" for row in drift.index[::step]])
    name_ticks(ax.yaxis, drift.columns[worst].tolist())
    ax.figure.colorbar(image, ax=ax, shrink=0.8)
