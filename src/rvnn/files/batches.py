"""Stream a table as a model's input: rows as they are, or cut into windows."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.censoring import substituted
from rvnn.data.names import fold
from rvnn.data.windows import cut, stream_windows
from rvnn.files.layout import Layout
from rvnn.files.table import Table
from rvnn.messages import InputError


@dataclass(frozen=True)
class Batch:
    X: pd.DataFrame | np.ndarray  # rows of features, or (n_windows, n_channels, n_times)
    about: pd.DataFrame  # first_row, last_row, group, y, and "id 0", "id 1", ...


class Reader:
    """Reads one table for one model. Rows are numbered from 1, not counting the header and empty rows."""

    def __init__(
        self, table: Table, layout: Layout, *, labelled: bool, carry: Sequence[str] = (), lost_ok: bool = False
    ) -> None:
        self.table, self.layout = table, layout
        self.columns = layout.match(table, lost_ok=lost_ok)
        self.target = table.names.require(layout.target, "--target") if labelled and layout.target else None
        self.group = table.names.find(layout.group) if layout.group else None
        self.carry = [table.names.require(name, "--id") for name in carry]
        text, pairs = set(layout.text), [pair for pair in zip(layout.features, self.columns, strict=True) if pair[1]]
        self.numbers = {name: str(column) for name, column in pairs if name not in text}
        self.text = {name: str(column) for name, column in pairs if name in text}
        self.window = table.source.case_length or layout.window
        self.step = table.source.case_length or layout.step or self.window
        if table.source.case_length and not layout.window:
            raise InputError(f"{table.path} holds recordings, but the model was trained on a table.")
        numeric_target = [self.target] if self.target and not layout.named_classes else []
        table.check_numbers([*self.numbers.values(), *numeric_target])

    def features(self, chunk: pd.DataFrame) -> pd.DataFrame:
        frame = self.table.read(chunk, list(self.numbers.values()), list(self.text.values()))
        return frame.set_axis([*self.numbers, *self.text], axis=1).reindex(columns=self.layout.features)

    def _targets(self, chunk: pd.DataFrame, column: str) -> pd.Series:
        labels, layout = self.table.labels(chunk, column), self.layout
        y = (
            labels
            if layout.named_classes
            else pd.Series(substituted(self.table.numbers(chunk, [column]))[:, 0], chunk.index)
        )
        skipped = set(map(fold, layout.skip_labels))
        return y.mask(labels.map(fold, na_action="ignore").isin(skipped) | y.isin([np.inf, -np.inf]))

    def _rows(self) -> Iterator[Batch]:
        done = 0
        for chunk in self.table.source.chunks():
            rows = np.arange(done + 1, done + len(chunk) + 1)
            about = pd.DataFrame({"first_row": rows, "last_row": rows}, chunk.index)
            about["group"] = self.table.labels(chunk, self.group) if self.group else None
            about["y"] = self._targets(chunk, self.target) if self.target else np.nan
            done += len(chunk)
            yield Batch(self.features(chunk), about.assign(**{f"id {k}": chunk[c] for k, c in enumerate(self.carry)}))

    def _instants(self) -> Iterator[pd.DataFrame]:
        """The channels, numbered from 0, beside what is known of each instant."""
        for batch in self._rows():
            y, layout = batch.about["y"], self.layout
            if layout.named_classes and not layout.match_case:
                y = y.map(fold, na_action="ignore")
            channels = pd.DataFrame(np.asarray(batch.X, float), batch.about.index)
            yield pd.concat([channels, batch.about.assign(stretch=y if layout.stepwise else 0)], axis=1)

    def _windows(self, window: int, step: int) -> Iterator[Batch]:
        n_channels, found = len(self.columns), False
        for windows in stream_windows(self._instants(), ["group", "stretch"], window, step):
            frame, starts, found = windows.frame, windows.starts, True
            about = frame.iloc[starts, n_channels:].drop(columns="stretch")
            about["last_row"] += window - 1
            if not self.layout.stepwise:
                about["y"] = pd.DataFrame(cut(frame[["y"]].to_numpy(), starts, window)[:, 0]).mean(axis=1).to_numpy()
            yield Batch(cut(frame.iloc[:, :n_channels].to_numpy(), starts, window), about)
        if not found:
            kept = " and ".join(name for name, column in (("group", self.group), ("label", self.target)) if column)
            cause = (
                f"has {self.table.n_rows} rows"
                if self.table.n_rows < window
                else f"has no stretch of that many rows with one {kept}"
            )
            raise InputError(f"A window is {window} rows long, but {self.table.path} {cause}. Use a shorter --window.")

    def __iter__(self) -> Iterator[Batch]:
        return self._windows(self.window, self.step) if self.window and self.step else self._rows()
