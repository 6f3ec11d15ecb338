"""A model's answers to one table, as frames."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

import numpy as np
import pandas as pd

from rvnn.data.observations import Observations
from rvnn.devices import placed_model
from rvnn.files.batches import Batch, Reader, times_of
from rvnn.files.layout import Layout
from rvnn.files.tables.header import column_names
from rvnn.files.tables.table import Table
from rvnn.messages import notice
from rvnn.model.fitted import Answers, Model
from rvnn.model.repair.logs.past import History
from rvnn.model.targets import Classes
from rvnn.monitoring.shapley import explain, fixed_output
from rvnn.workflows.watch import Watch


def _class_columns(
    model: Model, answers: Answers, interval: float | None, threshold: float | None
) -> dict[str, np.ndarray]:
    labels, probabilities = cast(Classes, model.targets).labels, answers.outputs
    chosen = probabilities.argmax(1) if threshold is None else (probabilities[:, 1] >= threshold).astype(int)
    columns = {"prediction": labels[chosen]}
    columns |= {f"probability_{label}": column for label, column in zip(labels, probabilities.T, strict=True)}
    if interval is not None:
        sets = model.class_sets(answers, interval)
        columns["set"] = np.array(["; ".join(map(str, labels[each])) for each in sets], object)
    return columns


def answer_columns(
    model: Model, answers: Answers, interval: float | None = None, threshold: float | None = None
) -> dict[str, np.ndarray]:
    """Return the predictions, with their probabilities, and with intervals or sets of the coverage `interval`.

    Of two classes, the second is predicted where its probability reaches the `threshold`.
    """
    if model.targets.classify:
        return _class_columns(model, answers, interval, threshold)
    parts = {"prediction": model.targets.values(answers.outputs)}
    if interval is not None:
        ends = model.interval(answers, interval)
        parts |= {"lower": ends[..., 0], "upper": ends[..., 1]}
    return {
        name if answers.outputs.shape[1] == 1 else f"{name}_{index + 1}": column
        for name, part in parts.items()
        for index, column in enumerate(part.reshape(len(part), -1).T)
    }


@dataclass(frozen=True)
class Job:
    """Everything needed to predict a table, here or on a worker."""

    model: Model
    layout: Layout
    carry: list[str]
    interval: float | None
    lost_ok: bool
    device: str
    n_reasons: int | None = None  # how many of the largest Shapley values in each answer to add
    flags: bool = False  # whether to add the names of the distrusted cells
    threshold: float | None = None
    keep: Sequence[int] = ()  # the columns that are used even when they seem to have failed

    def watch(self) -> Watch:
        return Watch(self.model, self.keep)

    def reader(self, table: Table, later: Iterable[Table] = ()) -> Reader:
        return Reader(table, self.layout, labelled=False, carry=self.carry, lost_ok=self.lost_ok, later=later)

    def _reasons(self, model: Model, X: Observations) -> dict[str, np.ndarray]:
        shapley, columns = explain(model, X, fixed_output(model)).shapley, {}
        for rank, indices in enumerate(np.argsort(-np.abs(shapley), 1, kind="stable").T[: self.n_reasons], 1):
            columns[f"feature_{rank}"] = np.array(model.inputs.names, object)[indices]
            columns[f"share_{rank}"] = shapley[np.arange(len(X)), indices]
        return columns

    def _answer_columns(self, model: Model, X: Observations, answers: Answers, left_out: np.ndarray) -> pd.DataFrame:
        columns = answer_columns(self.model, answers, self.interval, self.threshold)
        columns |= self._reasons(model, X) if self.n_reasons else {}
        if self.flags:
            flagged = model.column_repair.inspect(X).flagged.reshape(*X.shape[:2], -1).any(2)
            names = np.array(model.inputs.names, object)
            columns["distrusted"] = np.array(["; ".join(names[row]) for row in np.asarray(flagged) | left_out], object)
        return pd.DataFrame(columns)

    def _frame(self, batch: Batch, answers: pd.DataFrame, reader: Reader) -> pd.DataFrame:
        about = batch.about.reset_index(drop=True)
        rows = ["first_row", "last_row"] if reader.window and not reader.table.source.case_length else []
        timing = [name for name in ("onset", "event") if name in about]
        own = [about[timing], answers] if reader.by_event or not rows else [about[rows], answers, about[timing]]
        carried = about[[f"id {index}" for index in range(len(self.carry))]]
        taken = [name for part in own for name in part]
        return pd.concat([carried.set_axis(column_names([*taken, *reader.carry])[len(taken) :], axis=1), *own], axis=1)

    def from_file(self, frame: pd.DataFrame, path: Path) -> pd.DataFrame:
        """Add the name of one among several files. The carried columns become text, since their types may differ."""
        frame = frame.astype(dict.fromkeys(frame.columns[: len(self.carry)], "string"))
        frame.insert(0, "source" if "file" in frame else "file", str(path))
        return frame

    def frames(self, reader: Reader, watch: Watch, history: History) -> Iterator[tuple[pd.DataFrame, int]]:
        """Yield the predictions of each batch, and the last row that it reaches.

        The `watch` says which sensors to do without, and a sequential model adds the rows to its `history`.
        """
        model, n_empty = placed_model(self.model, self.device), 0
        for batch in reader:
            X = model.with_past(model.inputs.read(batch.X), times_of(batch.about), history)
            left_out = watch.left_out(X, batch.about["first_row"].to_numpy())
            X = X.without_sensors(left_out)
            answers = model.answer(X)
            n_empty += int(answers.empty.sum())
            yield (
                self._frame(batch, self._answer_columns(model, X, answers, left_out), reader),
                int(batch.about["last_row"].iloc[-1]),
            )
        if n_empty:
            notice(
                f"Nothing is observed in {n_empty:,} of the {'windows' if reader.window else 'rows'} of "
                f"{reader.table.path}. They get the prior: the class frequencies, or the mean."
            )
