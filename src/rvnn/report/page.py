"""The report: one HTML page that needs no other file, and runs no script."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jinja2
import numpy as np
import pandas as pd
import torch

from rvnn import __version__
from rvnn.covariance.plain import sample_covariance
from rvnn.covariance.scaling import finite_or_nan
from rvnn.disk import replacing
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.fitting.fit import spread_over
from rvnn.report import figures
from rvnn.report.damage import Damage
from rvnn.report.figures import Picture, picture
from rvnn.report.plots import plot_damage, plot_frequency_response, plot_importance, plot_matrix
from rvnn.report.scores import costs_of_losing, judge, share_trained_on, under_damage

SHOWN_CELLS, PROBED_CELLS = 2_000_000, 16_000  # The second is for what predicts the same rows many times.
FEWEST_PROBED = 100
MOST_DRAWN = 2000  # features in a matrix; more are drawn as every nth


@dataclass
class Section:
    title: str
    summary: list[str] = field(default_factory=list)  # for the top of the page
    warnings: list[str] = field(default_factory=list)
    text: str = ""
    pictures: list[Picture] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # its caption, its header, then its rows


def _few(X: np.ndarray, rows: np.ndarray, cells: int) -> np.ndarray:
    return rows[spread_over(len(rows), max(FEWEST_PROBED, cells // X[0].size))]


def _results(model: Estimator, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None) -> list[Section]:
    def part(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        return X[rows], y[rows], None if fold is None else fold[rows]

    usable, unit = np.flatnonzero(pd.notna(y) & (fold is None or fold >= 0)), "rows" if X.ndim == 2 else "windows"
    if not len(usable):
        return [Section("", ["The data has no target, so this page shows no score."])]
    rows, classify = _few(X, usable, SHOWN_CELLS), isinstance(model, RVNNClassifier)
    verdict = judge(model, *part(rows))
    metric, trivial = ("Accuracy", "the commonest class") if classify else ("R²", "the mean")
    results = Section("How good the model is")
    results.summary.append(
        f"{metric} is {verdict.score:.3f} on {len(rows):,} {'' if fold is None else 'held-out '}{unit}. "
        f"Always answering {trivial} gives {verdict.baseline:.3f}."
    )
    if verdict.score <= verdict.baseline + 0.01:
        results.warnings.append("The model is no better than that trivial baseline. Do not rely on it.")
    if fold is not None:
        results.text = (
            f"These {unit} are training data. Each is scored by a part of the model that never saw it. "
            "If one subject gave several of them, the score holds for new subjects only when fit had --group."
        )
    elif seen := share_trained_on(model, X):
        held_out = f" Held out, it scored {model.held_out_score_:.3f}." if model.held_out_score_ is not None else ""
        results.warnings.append(
            f"The model was trained on about {seen:.0%} of these {unit}, so the score flatters it.{held_out}"
        )
    if isinstance(model, RVNNClassifier):
        draw = partial(figures.confusion, verdict=verdict, classes=model.classes_)
        results.pictures.append(picture("Each true class, and what it was taken for.", draw))
    else:
        results.pictures.append(picture("Predicted against true.", partial(figures.against_truth, verdict=verdict)))

    probed = part(_few(X, usable, PROBED_CELLS))
    curves, (names, costs) = under_damage(model, *probed), costs_of_losing(model, *probed)
    more = Section("What more damage would cost", text=f"Measured on {len(probed[0]):,} {unit}.")
    little = "" if costs.max() > 0.01 else ", though even that would cost little"
    more.summary.append(f"The model can least afford to lose {names[costs.argmax()]}{little}.")
    more.pictures = [
        picture(
            "The score as damage is added to what is already there.",
            partial(figures.damage_curves, curves=curves, baseline=verdict.baseline, metric=metric),
        ),
        picture(
            "What it costs to lose each feature. One that the others can stand in for costs little.",
            lambda ax: plot_importance(costs, names=names, ax=ax),
        ),
    ]
    return [results, more]


def _damage(model: Estimator, X: np.ndarray, about: pd.DataFrame) -> Section:
    rows = _few(X, np.arange(len(X)), SHOWN_CELLS)
    found, names, about = Damage.of(X[rows], model.repair_), model._node_names(), about.iloc[rows]
    (missing, flagged), section = found.by_feature(), Section("What is damaged")
    distrusted = (
        f"the model distrusts {flagged.mean():.1%}" if model.repair_ else "this model does not look for outliers"
    )
    section.summary.append(f"{missing.mean():.1%} of the values are missing, and {distrusted}.")
    if (missing + flagged).any():
        worst = int((missing + flagged).argmax())
        section.summary.append(
            f"Look first at {names[worst]}: {missing[worst]:.1%} missing and {flagged[worst]:.1%} flagged."
        )
    if len(rows) < len(X):
        section.text = f"From an even sample of {len(rows):,} out of {len(X):,}."
    caption = "Missing values, and values that disagree with the rest."
    section.pictures.append(picture(caption, lambda ax: plot_damage(found.X, found.flagged, names=names, ax=ax), 4.4))

    def where(case: int, sample: int = 0) -> str:
        file = f"{about['file'].iloc[case].name}, " if about["file"].nunique() > 1 else ""
        return f"{file}{about['first_row'].iloc[case] + sample}"

    for case, channel in found.telling_traces() if X.ndim == 3 and model.repair_ else []:
        draw = partial(figures.trace, before=found.X[case, channel], after=found.repaired[case, channel])
        section.pictures.append(
            picture(f"{names[channel]} from row {where(case)}, before and after repair.", draw, 2.6)
        )
    if worst_cells := found.worst():
        section.table = [
            ["The worst values. Distance is from what the rest predict, in standard deviations."],
            ["Row", "Feature", "Was", "Repaired", "Distance"],
        ]
        for place in worst_cells:
            values = found.X[place], found.repaired[place], found.outlyingness[place]
            section.table.append([where(place[0], *place[2:]), names[place[1]], *(f"{each:.4g}" for each in values)])
    return section


def _inside(model: Estimator, X: np.ndarray) -> Section:
    predictor, stride = model._predictor, 1 + (X.shape[1] - 1) // MOST_DRAWN
    rows = np.moveaxis(X[_few(X, np.arange(len(X)), SHOWN_CELLS)], 1, -1).reshape(-1, X.shape[1])
    scaling = predictor.signals.scaling
    scores = scaling.scores(finite_or_nan(torch.tensor(rows, dtype=torch.float64)))[:, ::stride]
    base, sparse, low_rank = (
        part[::stride, ::stride] * predictor.spectrum.largest for part in predictor.model.covariance.parts()
    )
    matrices = {
        "The sample covariance of this data, damage included.": sample_covariance(scores.clamp(-1e6, 1e6), scaling),
        "The corrected covariance that the filters run on.": base + sparse + low_rank,
        "The sparse correction, E_s.": sparse,
        "The low-rank correction, E_l.": low_rank,
    }
    text = "Features are standardised. A correction stays at zero unless it helps on held-out rows."
    pictures = [picture(name, lambda ax, each=each: plot_matrix(each, ax=ax)) for name, each in matrices.items()]  # type: ignore[misc]
    pictures += [
        picture(
            "How the first layer weighs each principal component.", lambda ax: plot_frequency_response(model, ax=ax)
        ),
        picture("The training curve.", partial(figures.training_curve, history=model.history_)),
    ]
    return Section("Inside the model", text=text, pictures=pictures)


def write_report(
    path: Path, model: Estimator, X: np.ndarray, about: pd.DataFrame, fold: np.ndarray | None = None
) -> None:
    """X is as the model has read it, and `about` has each row's y, file and first_row. `fold` comes from its fit."""
    results, *more = _results(model, X, about["y"].to_numpy(), fold)
    sections = [results, _damage(model, X, about), *more, _inside(model, X)]
    files = [file.name for file in about["file"].unique()]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rvnn", "report"), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(files=files, sections=sections, version=__version__)
    with replacing(path) as scratch:
        scratch.write_text(page, "utf-8", "replace")
