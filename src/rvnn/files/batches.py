"""Stream a table as a model's input: rows as they are, or cut into windows."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.names import fold
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, Times
from rvnn.data.windows import cut, stream_windows
from rvnn.files.layout import Layout
from rvnn.files.tables.table import Table
from rvnn.files.trials import event_starts, stream_trials
from rvnn.messages import InputError


@dataclass(frozen=True)
class Batch:
    """A censored target has its limit as y, and its side as in `Observations`."""

    X: Observations  # a frame of features, or (n_windows, n_channels, n_times)
    about: pd.DataFrame  # first_row, last_row, group, y, side, skipped, "id 0", ...; perhaps event, onset, step, series


def times_of(about: pd.DataFrame) -> Times:
    """Return the times of the rows of a batch. Each group has series of its own."""
    if "step" not in about:
        return Times()
    keys = about[["group", "series"]].fillna("").map(fold)
    return Times(about["step"].to_numpy(), pd.util.hash_pandas_object(keys, index=False).to_numpy())


class Reader:
    """Reads one table for one model. Rows are numbered from 1, not counting the header and remarks.

    The `later` tables have the same columns and continue this one, as the arrivals from a pipe do.
    """

    def __init__(
        self,
        table: Table,
        layout: Layout,
        *,
        labelled: bool,
        carry: Sequence[str] = (),
        lost_ok: bool = False,
        later: Iterable[Table] = (),
    ) -> None:
        self.table, self.later, self.layout, self.n_rows = table, later, layout, 0
        self.by_event = layout.event_offset is not None and not table.source.case_length
        self.marker = table.names.require(str(layout.target), "the events") if self.by_event else None
        self.columns = layout.match(table, lost_ok=lost_ok)
        self.target = table.names.require(layout.target, "--target") if labelled and layout.target else None
        self.group = table.names.find(layout.group) if layout.group else None
        self.carry = [table.names.require(name, "--id") for name in carry]
        text, pairs = set(layout.text), [pair for pair in zip(layout.features, self.columns, strict=True) if pair[1]]
        self.dates = {name: str(column) for name, column in pairs if name in layout.dates}
        self.numbers = {name: str(column) for name, column in pairs if name not in text and name not in self.dates}
        self.text = {name: str(column) for name, column in pairs if name in text}
        self.notation = layout.notation_of(
            [index for index, name in enumerate(layout.features) if name in self.numbers]
        )
        self.target_notation = layout.notation_of([len(layout.features)])
        self.window = table.source.case_length or layout.window
        self.step = table.source.case_length or layout.step or self.window
        if table.source.case_length and not layout.window:
            raise InputError(f"{table.path} holds recordings, but the model was trained on a table.")
        self._start(table)

    def _start(self, table: Table) -> None:
        self.table, table.odd_labels = table, self.layout.odd_labels
        numeric_target = [self.target] if self.target and not self.layout.named_classes else []
        table.check_numbers([*self.numbers.values(), *numeric_target])

    def _chunks(self) -> Iterator[pd.DataFrame]:
        yield from self.table.source.chunks()
        for table in self.later:
            self._start(table)
            yield from table.source.chunks()

    def _dates(self, chunk: pd.DataFrame, name: str) -> pd.Series:
        """A fit gets its dates as the file has them, and finds their format itself."""
        orders, column = self.layout.date_orders, self.dates[name]
        return (self.table.dates(chunk, column, orders[name]) if name in orders else chunk[column]).rename(name)

    def features(self, chunk: pd.DataFrame) -> Observations:
        """Return the model's features in its own order. One that the table lacks is missing."""
        found = self.table.observations(
            self.table.cells(chunk, list(self.numbers.values())), list(self.numbers.values()), self.notation
        )
        labels = [self.table.labels(chunk, column).rename(name) for name, column in self.text.items()]
        dates = [self._dates(chunk, name) for name in self.dates]
        frame = pd.concat([pd.DataFrame(found.values, chunk.index, list(self.numbers)), *labels, *dates], axis=1)
        if found.any_censored:
            found = found.widened(np.isin(self.layout.features, list(self.numbers)))
        return replace(found, values=frame.reindex(columns=self.layout.features))

    def _add_targets(self, about: pd.DataFrame, chunk: pd.DataFrame, column: str) -> None:
        table, layout = self.table, self.layout
        y = labels = table.labels(chunk, column, classes=layout.classify)
        if not layout.named_classes:
            found = table.target(chunk, column, self.target_notation, classes=layout.classify)
            y = pd.Series(np.where(found.censored, found.limit, found.values), chunk.index)
            about["side"] = 0 if layout.classify or self.window else found.side
        elif self.target_notation.codes.size:
            y = y.mask(self.target_notation.coded(table.numbers(chunk, [column], classes=True))[:, 0])
        about["skipped"] = labels.map(fold, na_action="ignore").isin(set(map(fold, layout.skip_labels)))
        about["y"] = y.mask(about["skipped"] | y.isin([np.inf, -np.inf]))

    def _add_times(self, about: pd.DataFrame, chunk: pd.DataFrame, clock: LogClock) -> None:
        """Add each row's step by a sequential model's clock, and its series."""
        columns = {name: column for name in clock.names if (column := self.table.names.find(name))}
        times = clock.read(chunk[list(columns.values())].set_axis(list(columns), axis=1))
        about["step"] = np.nan if times.steps is None else times.steps
        about["series"] = times.series

    def _rows(self) -> Iterator[Batch]:
        self.n_rows = 0
        for chunk in self._chunks():
            rows = self.n_rows + 1 + np.arange(len(chunk))
            about = pd.DataFrame({"first_row": rows, "last_row": rows}, chunk.index)
            about["group"] = self.table.labels(chunk, self.group) if self.group else None
            about["y"], about["side"], about["skipped"] = np.nan, 0, False
            if self.target:
                self._add_targets(about, chunk, self.target)
            if self.marker:
                about["event"] = self.table.labels(chunk, self.marker, classes=True)
            if self.layout.clock:
                self._add_times(about, chunk, self.layout.clock)
            self.n_rows += len(chunk)
            yield Batch(self.features(chunk), about.assign(**{f"id {k}": chunk[c] for k, c in enumerate(self.carry)}))

    def _instants(self) -> Iterator[pd.DataFrame]:
        """The channels, numbered from 0, beside what is known of each instant."""
        for batch in self._rows():
            y, layout = batch.about["y"], self.layout
            if layout.named_classes and not layout.match_case:
                y = y.replace(self.table.misspellings(self.target or ""))
            channels = pd.DataFrame(np.asarray(batch.X.substituted, float), batch.about.index)
            yield pd.concat([channels, batch.about.assign(stretch=y if layout.stepwise else 0)], axis=1)

    def _windows(self, window: int, step: int) -> Iterator[Batch]:
        n_channels, found = len(self.columns), False
        for windows in stream_windows(self._instants(), ["group", "stretch", "skipped"], window, step):
            frame, starts, found = windows.frame, windows.starts, True
            about = frame.iloc[starts, n_channels:].drop(columns="stretch")
            about["last_row"] += window - 1
            if (onsets := self.table.source.onsets) is not None:
                about["onset"] = onsets[(about["first_row"] - 1) // window]
            elif self.table.source.rate:
                about["onset"] = (about["first_row"] - 1) / self.table.source.rate
            if not self.layout.stepwise:
                about["y"] = pd.DataFrame(cut(frame[["y"]].to_numpy(), starts, window)[:, 0]).mean(axis=1).to_numpy()
            yield Batch(Observations(cut(frame.iloc[:, :n_channels].to_numpy(), starts, window)), about)
        if not found:
            kept = " and ".join(name for name, column in (("group", self.group), ("label", self.target)) if column)
            cause = (
                f"has {self.n_rows} rows"
                if self.n_rows < window
                else f"has no stretch of that many rows with one {kept}"
            )
            raise InputError(f"A window is {window} rows long, but {self.table.path} {cause}. Use a shorter --window.")

    def _listed_events(self, about: pd.DataFrame, events: pd.Series) -> pd.DataFrame:
        """Return a row of `about` for each of the events that fall among its rows."""
        here = events[events.index.isin(about.index)].to_frame()
        about, column = about.loc[here.index], here.columns[0]
        if self.target:
            self._add_targets(about, here, column)
        return about.assign(event=self.table.labels(here, column, classes=True))

    def _events(self) -> Iterator[tuple[np.ndarray, pd.DataFrame]]:
        before, listed = None, self.table.source.point_events
        for batch in self._rows():
            marks = batch.about["event"]
            events = (
                batch.about[event_starts(marks, before)] if listed is None else self._listed_events(batch.about, listed)
            )
            before = marks.iloc[-1]
            yield np.asarray(batch.X.substituted, float), events

    def _trials(self, window: int, offset: int) -> Iterator[Batch]:
        found = False
        for X, about in stream_trials(self._events(), offset, window):
            rows, found = about["first_row"], True
            yield Batch(
                Observations(X),
                about.assign(
                    onset=(rows - 1) / self.layout.rate, first_row=rows + offset, last_row=rows + offset + window - 1
                ),
            )
        if not found:
            raise InputError(
                f"{self.table.path} has no events. They come from annotations, a trigger channel, a BIDS _events.tsv "
                f"beside the file, or a marker column named {self.layout.target!r}."
            )

    def __iter__(self) -> Iterator[Batch]:
        if self.by_event and self.window:
            return self._trials(self.window, self.layout.event_offset or 0)
        return self._windows(self.window, self.step) if self.window and self.step else self._rows()
