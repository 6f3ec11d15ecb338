"""Which columns a model reads and how. It is saved with the model, so that later files are read the same way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from rvnn.data.names import fold, listed
from rvnn.data.notation import Notation
from rvnn.data.time.log_clock import LogClock
from rvnn.files.opening import common_rate, open_tables
from rvnn.files.recordings.eeg import is_recording
from rvnn.files.recordings.source import Labelling
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.records import STDIN
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.messages import InputError, collected_notices, notice


@dataclass(frozen=True)
class Layout:
    features: list[str]
    text: list[str] = field(default_factory=list)  # the features that are categories
    dates: list[str] = field(default_factory=list)  # those that are dates or times
    positional: bool = False  # The features' names are only their indices.
    target: str | None = None
    classify: bool = False
    named_classes: bool = False  # The classes are text, not numbers.
    stepwise: bool = True  # The target holds still for stretches, so a window must not cross a change of it.
    match_case: bool = False
    skip_labels: list[str] = field(default_factory=list)
    unlabelled: str | None = None
    group: str | None = None
    time: str | None = None  # the clock, if the user named it
    window: int | None = None
    step: int | None = None
    rate: float | None = None
    options: ReadOptions = field(default_factory=ReadOptions)
    event_offset: int | None = None  # With this, a window starts so many rows after each event.
    odd_labels: list[str] = field(default_factory=list)  # categories and classes that look like marks of missing
    notation: Notation | None = None  # of the features, then of the target. The model itself keeps it.
    date_orders: dict[str, str | None] = field(default_factory=dict)  # of day and month in training; likewise
    clock: LogClock | None = None  # of a sequential model; likewise

    def to_dict(self) -> dict[str, Any]:
        saved = asdict(replace(self, notation=None, clock=None))
        del saved["notation"], saved["date_orders"], saved["clock"]
        return saved

    def notation_of(self, indices: list[int]) -> Notation:
        """Return the notation of the features at these indices. The target's index follows the last feature's."""
        if self.notation is None or max(indices, default=0) >= len(self.notation.percent):
            return Notation.plain(len(indices))
        return self.notation.of(indices)

    @classmethod
    def from_dict(cls, saved: dict[str, Any]) -> "Layout":
        try:
            return replace(cls(**saved), options=ReadOptions(**saved["options"]))
        except (TypeError, KeyError):
            raise InputError("The model file is damaged: its reading options make no sense.") from None

    def match(self, table: Table, *, lost_ok: bool = False) -> list[str | None]:
        """The table's column for each feature. None is a lost sensor."""
        found = [table.names.find(name) for name in self.features]
        if self.positional and table.source.channels and len(table.source.channels) == len(found):
            return list(table.source.channels)
        if self.positional and len(table.columns) == len(found):  # The file holds the features and nothing else.
            return list(table.columns)
        absent = [name for name, column in zip(self.features, found, strict=True) if column is None]
        if absent and self.positional:
            raise InputError(
                f"The model knows its {len(found)} features by position alone, but {table.path} has "
                f"{len(table.columns)} columns. Give the features and nothing else, or the same columns as in "
                "training, with no header."
            )
        if len(absent) == len(found):
            raise InputError(
                f"{table.path} has none of the model's columns: {listed(absent)}. It has {listed(table.columns)}. "
                "If it was misread, use --sep, --header-row or --sheet."
            )
        if absent and not lost_ok:
            raise InputError(
                f"{table.path} has no column {listed(absent)}, which the model needs. "
                "Use --absent-as-lost to treat it as a lost sensor."
            )
        if absent:
            notice(f"{listed(absent)} is absent from {table.path}, and counts as lost.")
        if len(set(present := [column for column in found if column])) < len(present):
            twice = [name for name, column in zip(self.features, found, strict=True) if present.count(column or "") > 1]
            raise InputError(f"The model's {listed(twice)} all match one column of {table.path}. Spell each exactly.")
        return found

    def open(self, paths: Sequence[Path], given: ReadOptions) -> list[Table]:
        """Open later files. An option from training applies unless it is given anew, or the file contradicts it."""
        given = replace(given, na_values=(*self.options.na_values, *given.na_values))
        remembered = replace(self.options, **{key: value for key, value in vars(given).items() if value is not None})

        def options_of(path: Path) -> ReadOptions:
            fits = remembered != given and path != STDIN and self._fits(path, remembered)
            return replace(remembered if fits else given, decimal=given.decimal)

        labelling = Labelling(self.target or "label", self.unlabelled, self.event_offset is not None)
        tables = open_tables(paths, options_of, [] if self.positional else self.features, labelling)
        for table in tables:
            table.assume_decimal(self.options.decimal)
        common_rate(tables, self.rate)
        return tables

    def _fits(self, path: Path, options: ReadOptions) -> bool:
        with collected_notices():
            try:
                columns = [] if is_recording(path) else open_source(path, options, self.features).columns
            except ValueError:
                return False
        shared = set(map(fold, columns)) & set(map(fold, self.features))
        return len(shared) >= len(self.features) or (self.positional and len(columns) == len(self.features))
