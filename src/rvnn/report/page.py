"""The report: one HTML page that needs no other file, and runs no script."""

from functools import partial
from pathlib import Path

import jinja2
import numpy as np
from matplotlib.axes import Axes

from rvnn import __version__
from rvnn.disk import replacing
from rvnn.report import figures
from rvnn.report.figures import Picture, Section, picture
from rvnn.report.plots import draw_responses, plot_damage, plot_draws, plot_matrix
from rvnn.report.quality import quality_section
from rvnn.workflows.report import Findings


def _used(findings: Findings) -> Section:
    section = Section("What the model uses", [f"The answers rest most on {findings.ranking.index[0]}."])
    section.pictures = [
        picture(
            "Each feature's mean absolute Shapley value, with two standard errors. Correlated features split it.",
            partial(figures.ranked, ranking=findings.ranking),
        ),
        picture("How far held-out data trusted each view.", partial(figures.view_weights, views=findings.views)),
    ]
    if findings.directions:
        caption = "Which way the leading features move the answers, by their Shapley values. That shows no cause."
        section.table = [[caption], ["Feature", "Direction"], *map(list, findings.directions.items())]
    for name, means in findings.evoked.items():
        section.pictures.append(
            picture(f"Each class's mean waveform in {name}.", partial(figures.class_means, means=means))
        )
    return section


def _sensors(findings: Findings) -> Section:
    checked, section = findings.checked, Section("The sensors over time")
    section.warnings = [f"{each.feature}: {checked.describe(each)}" for each in checked.findings[:6]]
    section.warnings += checked.process.sentences()
    caption = "Each sensor's residual against the others, in standard deviations. A sound one stays near 0."
    if findings.damage.looked and findings.drift.size:
        section.pictures.append(picture(caption, partial(figures.residuals_over_time, drift=findings.drift)))
    return section


def _draws(ax: Axes, observed: np.ndarray, tables: np.ndarray, name: str) -> None:
    plot_draws(observed, tables, name=name, ax=ax)


def _damage(findings: Findings) -> Section:
    found, names, about = findings.damage, findings.damage.names, findings.about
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
    for name, (observed, tables) in findings.draws.items():
        caption = f"The measured values of {name}, against those drawn for its holes in {len(tables)} completed tables."
        section.pictures.append(picture(caption, partial(_draws, observed=observed, tables=tables, name=name)))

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
            [
                "The worst values. Distance is from what the rest predict, in standard deviations. "
                "Damaged is the probability that the value is wrong."
            ],
            ["Row", "Feature", "Was", "Repaired", "Distance", "Damaged"],
        ]
        for index in worst_cells:
            values = found.X[index], found.repaired[index], found.outlyingness[index]
            numbers = [*(f"{each:.4g}" for each in values), f"{found.probability[index]:.0%}"]
            section.table.append([where(index[0], *index[2:]), names[index[1]], *numbers])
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
    of_kernel = inside.responses.readout == "kernel"
    if inside.sparse.any():
        meaning = " Red on the diagonal mutes a feature." if of_kernel else ""
        pictures.append(draw(f"The sparse correction, E_s.{meaning}", inside.sparse, None))
    if inside.low_rank.any():
        meaning = " Its directions count for more." if of_kernel else ""
        pictures.append(draw(f"The low-rank correction, E_l.{meaning}", inside.low_rank, None))
    text = "Features are standardised, and correlated ones stand together."
    if findings.model.predictor.column_map:
        text += " They are those that the model learned from, as its map predicts them from this data."
    if inside.sparse.any() or inside.low_rank.any():
        text += f" The corrections and the filters are the {'kernel readout' if of_kernel else 'network'}'s."
    else:
        text += " This model has no corrections E_s and E_l."
    filters = "the kernel readout's filter" if of_kernel else "the first layer"
    pictures += [
        picture(f"How {filters} weighs each principal component.", lambda ax: draw_responses(ax, inside.responses)),
        picture(
            "The network's training curve.", partial(figures.training_curve, history=findings.model.training.history)
        ),
    ]
    return Section("Inside the model", text=text, pictures=pictures)


def write_report(path: Path, findings: Findings) -> None:
    sections = [quality_section(findings), _damage(findings), _used(findings), _sensors(findings), _inside(findings)]
    templates = jinja2.Environment(loader=jinja2.PackageLoader("rvnn", "report"), autoescape=True, trim_blocks=True)
    page = templates.get_template("page.html").render(files=findings.files, sections=sections, version=__version__)
    with replacing(path) as scratch, scratch.open("a", encoding="utf-8", errors="replace") as file:
        file.write(page)
