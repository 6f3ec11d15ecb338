"""What `fit` and `evaluate` print."""

import json
import math
from typing import TYPE_CHECKING, Any

from rvnn.messages import notice, printable

if TYPE_CHECKING:
    from rvnn.monitoring.scores import Estimate, Scores
    from rvnn.workflows.scores import Summary


def _entries(estimates: dict[str, "Estimate"]) -> dict[str, Any]:
    """Return each value by its name, and its interval by that name and _interval. What is unknown is null."""
    entries: dict[str, Any] = {}
    for name, each in estimates.items():
        entries[name] = each.value if math.isfinite(each.value) else None
        entries[f"{name}_interval"] = [each.low, each.high] if math.isfinite(each.low + each.high) else None
    return entries


def _facts(summary: "Summary") -> dict[str, Any]:
    facts: dict[str, Any] = {"metric": "accuracy" if summary.classify else "r2", "score": None, "baseline": None}
    facts |= {"missing": summary.missing, "rows": summary.shape[0], "features": summary.shape[1]}
    if scores := summary.scores:
        facts |= {"baseline": scores.baseline} | _entries({"score": scores.main} | scores.others)
    if scores and scores.by_class:
        facts["classes"] = {label: _entries(own) for label, own in scores.by_class.items()}
    return facts


def _trivial(summary: "Summary") -> str:
    return "the commonest class" if summary.classify else "the mean"


def _note_if_trivial(summary: "Summary") -> None:
    if summary.scores and summary.scores.main.value <= summary.scores.baseline:
        notice(f"The model is no better than always answering {_trivial(summary)}.")


def _print_size(summary: "Summary") -> None:
    size = "{:,} rows of {:,} features" if len(summary.shape) == 2 else "{:,} windows of {:,} channels by {:,} samples"
    print(f"{size.format(*summary.shape)}; {summary.missing:.1%} of the values are missing.")


def _print_headline(summary: "Summary", scores: "Scores", where: str) -> None:
    print(printable(f"{'Accuracy' if summary.classify else 'R2'} on {where}: {scores.main.text(named_interval=True)}"))
    print(f"Always answering {_trivial(summary)}: {scores.baseline:z.3f}")


def show_fit(summary: "Summary", *, as_json: bool) -> None:
    _note_if_trivial(summary)
    scores, dependence = summary.scores, summary.dependence
    if as_json:
        print(json.dumps(_facts(summary) | {"validation": dependence and dependence.sentence}))
        return
    _print_size(summary)
    if scores and dependence:
        print(printable(dependence.sentence))
        _print_headline(summary, scores, f"held-out {dependence.name}")
    if scores and "auc" in scores.others:
        balanced, auc = (scores.others[name].text() for name in ("balanced_accuracy", "auc"))
        print(f"The classes are unbalanced. Balanced accuracy: {balanced}; AUC: {auc}")


def show_evaluation(summary: "Summary", *, as_json: bool) -> None:
    _note_if_trivial(summary)
    scores, dependence = summary.scores, summary.dependence
    assert scores and dependence, "Labelled rows always have a score."
    if as_json:
        print(json.dumps(_facts(summary) | {"resampled": dependence.unit_name}))
        return
    _print_size(summary)
    _print_headline(summary, scores, "this data")
    for title, text in scores.listed().items():
        print(f"{title}: {text}")
    table = [[printable(cell) for cell in line] for line in scores.class_table()] if scores.by_class else []
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip())
    print(printable(f"The intervals of the scores come from resampling {dependence.unit_name}."))
