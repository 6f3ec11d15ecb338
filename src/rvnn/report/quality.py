"""The report's first section: the scores, and the pictures that show where the model errs."""

from functools import partial

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from sklearn.metrics import precision_recall_curve

from rvnn.model.targets import Classes, Quantities
from rvnn.monitoring.scores import LEVEL, Predictions
from rvnn.report import figures
from rvnn.report.figures import Picture, Section, picture
from rvnn.report.plots import BLUE, GREY, MOST_NAMES, ORANGE, plain
from rvnn.workflows.report import Findings, Results
from rvnn.workflows.scores import Verdict

MOST_BINS, BIN_ROWS = 10, 25  # of a calibration curve, or of the coverage over time
MOST_CURVES = 8  # Of more classes, the rarest get a precision-recall curve.
NO_BETTER, NO_RANKING = 0.01, 0.6  # A model is useless if it gains no more on the baseline, and its AUC is below this.


def _bins(order: np.ndarray) -> list[np.ndarray]:
    return np.array_split(order, int(np.clip(len(order) // BIN_ROWS, 1, MOST_BINS)))


def confusion(ax: Axes, found: Predictions, classes: np.ndarray) -> None:
    counts, known = np.zeros((len(classes),) * 2, int), found.truth >= 0
    np.add.at(counts, (found.truth[known], found.outputs.argmax(1)[known]), 1)
    fractions = counts / counts.sum(1, keepdims=True).clip(min=1)
    ax.imshow(fractions, "Blues", vmin=0, vmax=1, interpolation="nearest")
    ax.set(xlabel="predicted", ylabel="true")
    if len(classes) <= MOST_NAMES:
        ax.set_xticks(range(len(classes)), plain(classes, 14), rotation=45, ha="right", rotation_mode="anchor")
        ax.set_yticks(range(len(classes)), plain(classes, 14))
        ax.tick_params(labelsize=9 if len(classes) < 14 else 6)
    for row, column in np.argwhere(counts) if len(classes) <= 12 else []:
        colour = "white" if fractions[row, column] > 0.5 else "black"
        ax.text(column, row, counts[row, column], ha="center", va="center", size=8, color=colour)


def calibration(ax: Axes, found: Predictions, classes: np.ndarray) -> None:
    """Draw a reliability diagram: of the second class if there are two, and otherwise of the likeliest."""
    about = np.ones(len(found.truth), int) if len(classes) == 2 else found.outputs.argmax(1)
    stated, true = found.outputs[np.arange(len(about)), about], found.truth == about
    bins = _bins(stated.argsort())
    ax.axline((0, 0), slope=1, color=GREY, linestyle=":")
    ax.plot([stated[each].mean() for each in bins], [true[each].mean() for each in bins], "o-", color=BLUE)
    name = plain(classes)[1] if len(classes) == 2 else "the predicted class"
    ax.set(
        xlabel=f"stated probability of {name}", ylabel="how often it was true", xlim=(-0.03, 1.03), ylim=(-0.03, 1.03)
    )


def precision_recall(ax: Axes, found: Predictions, classes: np.ndarray) -> None:
    counts = np.bincount(found.truth[found.truth >= 0], minlength=len(classes))
    shown = np.sort([index for index in counts.argsort() if counts[index]][:MOST_CURVES]).astype(int)
    curves = [precision_recall_curve(found.truth == index, found.outputs[:, index]) for index in shown]
    lines = [ax.plot(recall, precision, drawstyle="steps-post")[0] for precision, recall, _ in curves]
    ax.set(xlabel="recall", ylabel="precision", xlim=(0, 1.02), ylim=(0, 1.02))
    ax.legend(lines, [f" {name}" for name in plain(classes[shown], 14)], loc="lower left", fontsize=8)


def against_truth(ax: Axes, truth: np.ndarray, predicted: np.ndarray) -> None:
    ax.scatter(truth, predicted, 8, BLUE, alpha=0.5, linewidths=0)
    ax.axline((truth.mean(),) * 2, slope=1, color=GREY, linestyle=":")
    ax.set(xlabel="true", ylabel="predicted")


def errors_over_time(ax: Axes, errors: np.ndarray, label: str) -> None:
    bins = _bins(np.arange(len(errors)))
    ax.scatter(np.arange(len(errors)), errors, 6, BLUE, alpha=0.4, linewidths=0)
    ax.axhline(0, color=GREY, linestyle=":")
    ax.plot([each.mean() for each in bins], [errors[each].mean() for each in bins], "o-", color=ORANGE)
    ax.set(xlabel=label, ylabel="answer minus truth")


def coverage_over_time(ax: Axes, covered: np.ndarray, label: str) -> None:
    bins = _bins(np.arange(len(covered)))
    ax.axhline(LEVEL, color=GREY, linestyle=":")
    ax.plot([each.mean() for each in bins], [covered[each].mean() for each in bins], "o-", color=BLUE)
    ax.yaxis.set_major_formatter(PercentFormatter(1, 0))
    ax.set(xlabel=label, ylabel="coverage", xlim=(0, len(covered)), ylim=(0, 1.03))


def _class_pictures(classes: Classes, found: Predictions) -> list[Picture]:
    drawings = {
        "Each true class, and what it was taken for.": confusion,
        "Calibration. On the dotted line, a stated probability comes true as often as it says.": calibration,
        "Each class's precision against its recall, as the threshold on its probability moves.": precision_recall,
    }
    return [picture(caption, partial(draw, found=found, classes=classes.labels)) for caption, draw in drawings.items()]


def _quantity_pictures(quantities: Quantities, verdict: Verdict, unit: str) -> list[Picture]:
    found = verdict.predictions
    truth, predicted = (
        (found.truth * quantities.spread + quantities.mean)[:, 0],
        quantities.values(found.outputs).ravel(),
    )
    order = np.arange(len(truth)) if verdict.times is None else verdict.times.argsort(kind="stable")
    label = f"scored {unit}, in {'the order of the file' if verdict.times is None else 'the order of time'}"
    pictures = [
        picture("Predicted against true.", partial(against_truth, truth=truth, predicted=predicted)),
        picture(
            "The errors, and their mean in each stretch.",
            partial(errors_over_time, errors=(predicted - truth)[order], label=label),
        ),
    ]
    if found.covered is not None:
        draw = partial(coverage_over_time, covered=found.covered[order], label=label)
        pictures.append(picture(f"How often the {LEVEL:.0%} intervals held the truth, in each stretch.", draw))
    return pictures


def _score_table(verdict: Verdict) -> list[list[str]]:
    caption = f"In brackets are {LEVEL:.0%} intervals, from resampling {verdict.dependence.unit_name}."
    if verdict.scores.by_class:
        others = " ".join(f"{title}: {text}." for title, text in verdict.scores.listed().items())
        return [[f"{others} {caption}"], *verdict.scores.class_table()]
    return [[caption], ["Score", "Value"], *map(list, verdict.scores.listed().items())]


def _warnings(findings: Findings, results: Results, unit: str) -> list[str]:
    scores, warnings = results.verdict.scores, []
    ranks = "auc" in scores.others and scores.others["auc"].value >= NO_RANKING
    if scores.main.value <= scores.baseline + NO_BETTER and not ranks:
        warnings.append("The model is no better than that trivial baseline. Do not rely on it.")
    if results.fraction_seen:
        score = findings.model.training.held_out_score
        warnings.append(
            f"The model was trained on about {results.fraction_seen:.0%} of these {unit}, so the score flatters it."
            + ("" if score is None else f" Held out, it scored {score:.3f}.")
        )
    return warnings


def quality_section(findings: Findings) -> Section:
    """Say how good the model is, if the data has a target."""
    if not (results := findings.results):
        return Section("", ["The data has no target, so this page shows no score."])
    targets, verdict, scores = findings.model.targets, results.verdict, results.verdict.scores
    unit = "windows" if findings.model.inputs.n_times else "rows"
    metric, trivial = ("Accuracy", "the commonest class") if targets.classify else ("R²", "the mean")
    section = Section("How good the model is", warnings=_warnings(findings, results, unit), table=_score_table(verdict))
    section.summary.append(
        f"{metric} is {scores.main.text(named_interval=True)} on {len(verdict.predictions.truth):,} "
        f"{'held-out ' * results.held_out}{unit}. Always answering {trivial} gives {scores.baseline:z.3f}."
    )
    if "auc" in scores.others:
        balanced, auc = (scores.others[name].text() for name in ("balanced_accuracy", "auc"))
        section.summary.append(f"The classes are unbalanced. Balanced accuracy is {balanced}, and the AUC {auc}.")
    if results.held_out:
        section.text = (
            f"These {unit} are training data. Each is scored by a part of the model that never saw it. "
            + verdict.dependence.sentence
        )
    if targets.classify:
        section.pictures = _class_pictures(targets, verdict.predictions)
    else:
        section.pictures = _quantity_pictures(targets, verdict, unit)
    draw = partial(figures.damage_curves, curves=results.curves, baseline=scores.baseline, metric=metric)
    caption = f"The score as damage is added to what is already there, on {results.n_probed:,} {unit}."
    section.pictures.append(picture(caption, draw))
    return section
