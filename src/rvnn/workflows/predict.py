"""Predict each row or window of some files."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

import pandas as pd

from rvnn.files.piping import piped_tables
from rvnn.files.tables.records import STDIN
from rvnn.files.tables.writing import check_outputs, check_table_destination, table_writer
from rvnn.messages import InputError, notice
from rvnn.model.fitted import Model
from rvnn.model.repair.logs.past import History
from rvnn.monitoring.shapley import fixed_output
from rvnn.progress import progress_bar
from rvnn.workflows.answers import Job
from rvnn.workflows.cluster import on_cluster
from rvnn.workflows.reading import Use, layout_of, open_model
from rvnn.workflows.watch import kept_columns

WATCHED_ROWS = 200


@dataclass(frozen=True)
class PredictRequest:
    use: Use
    output: Path | None = None  # None for standard output
    carry: list[str] = field(default_factory=list)
    interval: float | None = None
    step: int | None = None
    scheduler: str | None = None
    verbose: bool = False
    n_reasons: int | None = None
    flags: bool = False
    threshold: float | None = None


@dataclass(frozen=True)
class Predicted:
    n_rows: int


def _check_threshold(model: Model, threshold: float) -> None:
    if not model.targets.classify or len(model.targets.labels) != 2:
        has = f"has {len(model.targets.prior)}" if model.targets.classify else "predicts a quantity"
        raise InputError(f"--threshold is for a model of two classes, and this one {has}. See --interval.")
    if not 0 <= threshold <= 1:
        raise InputError(f"--threshold is a probability between 0 and 1, as in 0.3, not {threshold:g}.")
    other, positive = model.targets.labels.tolist()
    notice(f"Predicting {positive!r} where its probability is at least {threshold:g}, and {other!r} elsewhere.")


def _job(request: PredictRequest) -> Job:
    use = request.use
    model = open_model(replace(use, device="cpu") if request.scheduler else use)
    layout = layout_of(model)
    if request.threshold is not None:
        _check_threshold(model, request.threshold)
    if request.n_reasons and model.targets.classify and (output := fixed_output(model)) is not None:
        notice(f"The shares explain the probability of {model.targets.labels.tolist()[output]!r}.")
    if request.step and layout.event_offset is not None:
        raise InputError("--step is the distance between windows, but this model predicts one trial for each event.")
    if request.step and not layout.window:
        raise InputError("--step is the distance between windows, but this model was trained on a table.")
    layout = replace(layout, step=request.step or layout.step)
    return Job(
        model,
        layout,
        carry=request.carry,
        interval=request.interval,
        lost_ok=use.absent_as_lost,
        device=use.device,
        n_reasons=request.n_reasons,
        flags=request.flags,
        threshold=request.threshold,
        keep=kept_columns(model, use.keep),
    )


def _here(job: Job, use: Use, output: Path | None) -> Iterator[tuple[pd.DataFrame, float]]:
    readers = [job.reader(table) for table in job.layout.open(use.data, use.options)]
    check_outputs([output], [reader.table.path for reader in readers])
    done, total = 0, sum(reader.table.n_rows for reader in readers)
    for reader in readers:
        watch = job.watch()
        for frame, row in job.frames(reader, watch, {}):
            yield job.from_file(frame, reader.table.path) if len(readers) > 1 else frame, (done + row) / total
        done += reader.table.n_rows
        watch.report()


def _piped(job: Job, use: Use) -> Iterator[tuple[pd.DataFrame, float]]:
    """Each row is answered as it arrives. The sensors are checked on every stretch of `WATCHED_ROWS`."""
    watch, tables = job.watch(), piped_tables(job.layout, use.options)
    history: History = {}
    for table in tables:  # A window may span several arrivals, so a reader of windows takes all the rest.
        watch.rows_before = watch.n_rows
        for frame, _ in job.frames(job.reader(table, tables if job.layout.window else ()), watch, history):
            yield frame, 0
            if watch.n_sampled >= WATCHED_ROWS:
                watch.report()
    watch.report()


def predict(request: PredictRequest) -> Predicted:
    use = request.use
    check_outputs([request.output], [use.model, *use.data])
    check_table_destination(request.output)
    job, n_rows = _job(request), 0
    if request.scheduler:
        frames = on_cluster(job, use.data, use.options, request.scheduler)
    elif use.data == [STDIN] and job.layout.event_offset is None:
        frames = _piped(job, use)
    else:
        frames = _here(job, use, request.output)
    with progress_bar(request.verbose) as progress, table_writer(request.output) as write:
        progress("Reading", 0)
        for frame, fraction in frames:
            write(frame)
            n_rows += len(frame)
            progress("Predicting", fraction)
    return Predicted(n_rows)
