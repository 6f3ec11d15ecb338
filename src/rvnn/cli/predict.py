"""`rvnn predict`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass, replace
from types import SimpleNamespace

import numpy as np
import pandas as pd

from rvnn.cli.loading import as_input, open_model, read_options
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.estimators.progress import progress_bar
from rvnn.files.batches import Batch, Reader
from rvnn.files.header import column_names
from rvnn.files.layout import Layout
from rvnn.files.table import Table
from rvnn.files.writing import check_outputs, check_table_destination, table_writer
from rvnn.messages import InputError, notice


@dataclass(frozen=True)
class Job:
    """Everything needed to predict a table, here or on a worker."""

    model: Estimator
    layout: Layout
    carry: list[str]
    interval: float | None
    lost_ok: bool

    def reader(self, table: Table) -> Reader:
        return Reader(table, self.layout, labelled=False, carry=self.carry, lost_ok=self.lost_ok)

    def _answers(self, X: np.ndarray) -> dict[str, np.ndarray]:
        model = self.model
        if isinstance(model, RVNNClassifier):
            probabilities = model._outputs(X)[0]
            each = {
                f"probability_{label}": column for label, column in zip(model.classes_, probabilities.T, strict=True)
            }
            return {"prediction": model.classes_[probabilities.argmax(1)], **each}
        if self.interval is None:
            parts = {"prediction": model._values(model._outputs(X)[0])}
        else:
            values, ends = model._with_interval(X, self.interval, warn=False)
            parts = {"prediction": values, "lower": ends[..., 0], "upper": ends[..., 1]}
        return {
            name if len(model._prior) == 1 else f"{name}_{place + 1}": column
            for name, part in parts.items()
            for place, column in enumerate(part.reshape(len(X), -1).T)
        }

    def _frame(self, batch: Batch, X: np.ndarray, reader: Reader) -> pd.DataFrame:
        about, answers = batch.about.reset_index(drop=True), pd.DataFrame(self._answers(X))
        rows = ["first_row", "last_row"] if reader.window and not reader.table.source.case_length else []
        carried = about[[f"id {place}" for place in range(len(self.carry))]]
        names = column_names([*rows, *answers.columns, *reader.carry])[len(rows) + answers.shape[1] :]
        return pd.concat([carried.set_axis(names, axis=1), about[rows], answers], axis=1)

    def frames(self, reader: Reader) -> Iterator[tuple[pd.DataFrame, int]]:
        """The predictions of each batch, and the last row that it reaches."""
        n_empty = 0
        for batch in reader:
            X = self.model._read(as_input(self.model, batch.X), reset=False)
            n_empty += int((~np.isfinite(X).reshape(len(X), -1).any(1)).sum())
            yield self._frame(batch, X, reader), int(batch.about["last_row"].iloc[-1])
        if n_empty:
            notice(
                f"Nothing is observed in {n_empty:,} of the {'windows' if reader.window else 'rows'} of "
                f"{reader.table.path}. They get the prior: the training set's class shares, or its mean."
            )


def _here(job: Job, given: SimpleNamespace) -> Iterator[tuple[pd.DataFrame, float]]:
    readers = [job.reader(table) for table in job.layout.open(given.data, read_options(given))]
    done, total = 0, sum(reader.table.n_rows for reader in readers)
    for reader in readers:
        for frame, row in job.frames(reader):
            if len(readers) > 1:
                frame.insert(0, "source" if "file" in frame else "file", str(reader.table.path))
            yield frame, (done + row) / total
        done += reader.table.n_rows


def run(given: SimpleNamespace) -> None:
    check_outputs([given.output], [given.model, *given.data])
    check_table_destination(given.output)
    model, layout = open_model(given.model, "cpu" if given.scheduler else given.device)
    if given.interval is not None and layout.classify:
        raise InputError("--interval is for quantities. A classifier gives probabilities instead.")
    if given.step and not layout.window:
        raise InputError("--step is the distance between windows, but this model was trained on a table.")
    layout = replace(layout, step=given.step or layout.step)
    job = Job(model.set_params(device=given.device), layout, given.carry or [], given.interval, given.absent_as_lost)
    if given.scheduler:
        from rvnn.cli.cluster import on_cluster

        frames = on_cluster(job, given.data, read_options(given), given.scheduler)
    else:
        frames = _here(job, given)
    n_rows, shown = 0, sys.stderr.isatty() and not (given.output is None and sys.stdout.isatty())
    with progress_bar(shown) as progress, table_writer(given.output) as write:
        progress("Reading", 0)
        for frame, share in frames:
            write(frame)
            n_rows += len(frame)
            progress("Predicting", share)
    if given.output:
        print(f"Saved {n_rows:,} predictions in {given.output}.", file=sys.stderr)
