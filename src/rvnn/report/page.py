"""The report: one HTML page that needs no other file, and runs no script."""

from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import jinja2
import numpy as np

from rvnn import __version__
from rvnn.disk import replacing
from rvnn.report import figures
from rvnn.report.figures import Picture, picture
from rvnn.report.plots import draw_responses, plot_damage, plot_matrix
from rvnn.workflows.report import Findings, Results


@dataclass
class Section:
    title: str
    summary: list[str] = field(default_factory=list)  # for the top of the page
    warnings: list[str] = field(default_factory=list)
    text: str = ""
    pictures: list[Picture] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # its caption, its header, then its rows


def _words(findings: Findings) -> tuple[str, str, str]:
    """For the cases, the score, and the trivial answer."""
    unit = "windows" if findings.model.inputs.n_times else "rows"
    classify = findings.model.targets.classify
    return (unit, "Accuracy", "the commonest class") if classify else (unit, "R²", "the mean")


def _quality(findings: Findings, results: Results) -> Section:
    (unit, metric, trivial), verdict, model = _words(findings), results.verdict, findings.model
    section = Section("How good the model is")
    section.summary.append(
        f"{metric} is {verdict.score:.3f} on {len(verdict.truth):,} {'held-out ' * results.held_out}{unit}. "
        f"Always answering {trivial} gives {verdict.baseline:.3f}."
    )
    if results.by_class:
        text = "The classes are unbalanced. Balanced accuracy is {balanced_accuracy:.3f}, and the AUC {auc:.3f}."
        section.summary.append(text.format(**results.by_class))
    if verdict.score <= verdict.baseline + 0.01 and results.by_class.get("auc", 0) < 0.6:
        section.warnings.append("The model is no better than that trivial baseline. Do not rely on it.")
    if results.held_out:
        section.text = f"These {unit} are training data. Each is scored by a part of the model that never saw it."
        if not (model.reading or {}).get("group"):
            section.text += " If one subject gave several of them, fit with --group to score on new subjects."
    elif results.fraction_seen:
        score = model.training.held_out_score
        section.warnings.append(
            f"The model was trained on about {results.fraction_seen:.0%} of these {unit}, so the score flatters it."
            + ("" if score is None else f" Held out, it scored {score:.3f}.")
        )
    if model.targets.classify:
        draw = partial(figures.confusion, verdict=verdict, classes=model.targets.labels)
        section.pictures.append(picture("Each true class, and what it was taken for.", draw))
    else:
        section.pictures.append(picture("Predicted against true.", partial(figures.against_truth, verdict=verdict)))
    return section


def _more_damage(findings: Findings, results: Results) -> Picture:
    unit, metric, _ = _words(findings)
    return picture(
        f"The score as damage is added to what is already there, on {results.n_probed:,} {unit}.",
        partial(figures.damage_curves, curves=results.curves, baseline=results.verdict.baseline, metric=metric),
    )


def _used(findings: Findings) -> Section:
    section = Section("What the model uses", [f"The answers rest most on {findings.ranking.index[0]}."])
    section.pictures = [
        picture(
            "Each feature's mean absolute Shapley value, with two standard errors. Correlated features split it.",
            partial(figures.ranked, ranking=findings.ranking),
        ),
        picture("How far held-out data trusted each view.", partial(figures.view_weights, views=findings.views)),
    ]
    for name, means in findings.evoked.items():
        section.pictures.append(
            picture(f"Each class's mean waveform in {name}.", partial(figures.class_means, means=means))
        )
    return section


def _sensors(findings: Findings) -> Section:
    checked, section = findings.checked, Section("The sensors over time")
    section.warnings = [
        f"{name} seems to have failed: {each.status}, since row {each.since:,}."
        for name, each in checked.failed.iloc[:6].iterrows()
    ]
    section.warnings += [checked.outside_text()] if checked.outside else []
    caption = "Each sensor's residual against the others, in standard deviations. A sound one stays near 0."
    if findings.damage.looked:
        section.pictures.append(picture(caption, partial(figures.residuals_over_time, drift=findings.drift)))
    return section


def _damage(findings: Findings) -> Section:
    found, names, about = findings.damage, findings.model.inputs.nodes, findings.about
    (missing, flagged), section = found.by_feature(), Section("What is damaged")
    distrusted = (
        f"the model distrusts {flagged.mean():.1%}" if found.looked else "this model does not look for outliers"
    )
    section.summary.append(f"{missing.mean():.1%} of the values are missing, and {distrusted}.")
    if (missing + flagged).any():
        worst = int((missing + flagged).argmax())
        section.summary.append(
            f"Look first at {names[worst]}: {missing[worst]:.1%} missing and {flagged[worst]:.1%} flagged."
        )
    if len(about) < findings.n_rows:
        section.text = f"From an even sample of {len(about):,} out of {findings.n_rows:,}."
    caption = "Missing values, and values that disagree with the rest."
    section.pictures.append(picture(caption, lambda ax: plot_damage(found.X, found.flagged, names=names, ax=ax), 4.4))

    def where(case: int, sample: int = 0) -> str:
        file = f"{about['file'].iloc[case].name}, " if about["file"].nunique() > 1 else ""
        return f"{file}{about['first_row'].iloc[case] + sample}"

    for case, channel in found.example_traces() if found.X.ndim == 3 and found.looked else []:
        draw = partial(figures.trace, before=found.X[case, channel], after=found.repaired[case, channel])
        section.pictures.append(
            picture(f"{names[channel]} from row {where(case)}, before and after repair.", draw, 2.6)
        )
    if worst_cells := found.worst():
        section.table = [
            ["The worst values. Distance is from what the rest predict, in standard deviations."],
            ["Row", "Feature", "Was", "Repaired", "Distance"],
        ]
        for index in worst_cells:
            values = found.X[index], found.repaired[index], found.outlyingness[index]
            section.table.append([where(index[0], *index[2:]), names[index[1]], *(f"{each:.4g}" for each in values)])
    return section


def _matrix(caption: str, matrix: np.ndarray, reach: float | None, *, names: list[str]) -> Picture:
    return picture(caption, lambda ax: plot_matrix(matrix, names=names, reach=reach, ax=ax), 4)


def _inside(findings: Findings) -> Section:
    inside = findings.inside
    draw = partial(_matrix, names=inside.names)
    reach = float(abs(inside.base).max())
    pictures = [
        draw("The sample covariance of this data, damage included.", inside.sample_covariance, reach),
        draw("The covariance that the model estimated, on the same scale.", inside.base, reach),
    ]
    if inside.sparse.any():
        pictures.append(draw("The sparse correction, E_s. Red on the diagonal mutes a feature.", inside.sparse, None))
    if inside.low_rank.any():
        pictures.append(draw("The low-rank correction, E_l: directions that count for more.", inside.low_rank, None))
    text = "Features are standardised, and correlated ones stand together."
    text += "" if inside.sparse.any() or inside.low_rank.any() else " This model has no corrections E_s and E_l."
    pictures += [
        picture(
            "How the first layer weighs each principal component.", lambda ax: draw_responses(ax, inside.responses)
        ),
        picture("The training curve.", partial(figures.training_curve, history=findings.model.training.history)),
    ]
    return Section("Inside the model", text=text, pictures=pictures)


def write_report(path: Path, findings: Findings) -> None:
    quality = Section("", ["The data has no target, so this page shows no score."])
    if results := findings.results:
        quality = _quality(findings, results)
        quality.pictures.append(_more_damage(findings, results))
    sections = [quality, _damage(findings), _used(findings), _sensors(findings), _inside(findings)]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rvnn", "report"), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(files=findings.files, sections=sections, version=__version__)
    with replacing(path) as scratch, scratch.open("a", encoding="utf-8", errors="replace") as file:
        file.write(page)
