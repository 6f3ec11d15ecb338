"""Fit a model to files, and save it."""

from dataclasses import dataclass, replace
from pathlib import Path

from rvnn.devices import resolve_device
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.estimators.training import fit_model
from rvnn.files.layout import Layout
from rvnn.files.tables.writing import check_table_destination
from rvnn.messages import InputError
from rvnn.workflows.held_out import write_held_out
from rvnn.workflows.report import Findings, examine_fit
from rvnn.workflows.scores import Summary, summarise
from rvnn.workflows.training_files import TrainingFiles, read_training


@dataclass(frozen=True)
class FitRequest:
    """The options of `rvnn fit`."""

    files: TrainingFiles
    output: Path
    balanced: bool = False
    published: bool = False
    report: Path | None = None
    held_out: Path | None = None
    device: str = "cpu"
    verbose: bool = False


@dataclass(frozen=True)
class Fitted:
    summary: Summary
    target: str  # as the file spells it
    n_outputs: int
    findings: Findings | None  # if a report was asked for


def _estimator(layout: Layout, given: FitRequest) -> Estimator:
    if given.balanced and not layout.classify:
        raise InputError("--balanced weighs classes, but this target is a quantity. See --task.")
    kind = RVNNClassifier if layout.classify else RVNNRegressor
    return (kind.published() if given.published else kind()).set_params(
        random_state=given.files.seed,
        na_values=given.files.options.na_values or "auto",
        sequential=bool(layout.time) and not (layout.window or given.published),
        device=given.device,
        verbose=given.verbose,
        class_weight="balanced" if given.balanced else None,
    )


def fit(given: FitRequest) -> Fitted:
    check_table_destination(given.held_out)
    resolve_device(given.device)
    layout, examples, clues = read_training(given.files, [given.output, given.report, given.held_out])
    estimator = _estimator(layout, given)

    channels = layout.features if layout.window else None
    found = fit_model(estimator, examples.X, examples.targets, channels=channels, clues=clues, notation=layout.notation)
    inputs = replace(found.model.inputs, sampling_rate=layout.rate)
    model = estimator.model_ = replace(found.model, inputs=inputs, reading=layout.to_dict())
    held_out = found.held_out
    learned = examples.about.assign(y=found.y) if examples.about["side"].any() else examples.about
    findings = examine_fit(model, found.X, learned, given.device, held_out) if given.report else None
    estimator.set_params(verbose=False).save(given.output)
    if given.held_out and held_out:
        write_held_out(given.held_out, model, found.X, examples.about, held_out)
    summary = summarise(model, found.X, *((held_out.scores, held_out.dependence) if held_out else (None, None)))
    return Fitted(summary, str(layout.target), len(model.targets.prior), findings)
