"""Repair a log that is too long to hold, or whose rows are out of order: its cells wait on disk."""

import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.names import fold
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import LogClock, find_log_clock
from rvnn.data.time.timeline import Timeline
from rvnn.estimators.repair import CovarianceRepair
from rvnn.files.choosing import find_dates
from rvnn.files.tables.table import Table
from rvnn.model.arrays import chunks
from rvnn.model.repair.inspection import Inspection

RESULT = np.dtype([("filled", float), ("outlyingness", np.float32), ("probability", np.float32), ("replaced", bool)])


def group_labels(table: Table, chunks: Iterable[pd.DataFrame], group: str) -> Iterator[tuple[pd.DataFrame, pd.Series]]:
    """Yield each chunk with its rows' groups. A row with no group, as in an outage, belongs to the group above it."""
    last = ""
    for chunk in chunks:
        groups = table.labels(chunk, group).ffill().fillna(last)
        last = groups.iloc[-1]
        yield chunk, groups


def find_timeline(
    table: Table, time: str | None, group: str | None, dropped: list[str]
) -> tuple[LogClock, Timeline] | None:
    """Return the clock that is named as `time` or found, and the timeline of the table's rows by it."""
    sample = table.head.drop(
        columns=[name for name in {*dropped, group, *table.source.opaque} if name and name != time]
    )
    dates = [name for name in find_dates(table, list(sample.columns))[0] if not table.numeric[name]]

    def with_dates(chunk: pd.DataFrame) -> pd.DataFrame:
        return chunk[sample.columns].assign(**{name: table.dates(chunk, name, None) for name in dates})

    groups = None
    if group:
        labels = (each.map(fold) for _, each in group_labels(table, table.source.chunks(), group))
        groups = np.concatenate([pd.util.hash_array(each.to_numpy(object)) for each in labels])
    found = find_log_clock(with_dates(sample), lambda: map(with_dates, table.source.chunks()), time, groups)
    return found and (found[0], Timeline.of(table.n_rows, found[1].steps, found[1].codes))


def _written(stack: ExitStack, parts: Iterable[np.ndarray], dtype: np.dtype, n_columns: int) -> np.ndarray:
    """Write rows to a temporary file, and map it. A full disk is then an error here, and no crash later on."""
    file = stack.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    for part in parts:
        file.write(np.ascontiguousarray(part, dtype).tobytes())
    file.flush()
    return np.asarray(np.memmap(file, dtype, "r+")).reshape(-1, n_columns)


@dataclass(frozen=True)
class SpooledLog:
    """A log's cells, and the results of its repair, in temporary files that have the rows' own order."""

    cells: Observations
    results: np.ndarray  # (n_rows, n_features), of `RESULT`
    timeline: Timeline

    @classmethod
    def of(
        cls, parts: Iterable[Observations], n_features: int, timeline: Timeline, *, censored: bool, stack: ExitStack
    ) -> "SpooledLog":
        """The files last as long as the `stack`. The cells' bounds are kept if any may be `censored`."""
        arrays = (np.hstack([each.values, *each.bounds()]) if censored else each.values for each in parts)
        n_arrays = 3 if censored else 1
        cells = _written(stack, arrays, np.dtype(float), n_arrays * n_features)
        blanks = (np.zeros((len(cells[part]), n_features), RESULT) for part in chunks(len(cells), n_features))
        return cls(Observations(*np.hsplit(cells, n_arrays)), _written(stack, blanks, RESULT, n_features), timeline)

    def repair(self, estimator: CovarianceRepair, progress: Callable[[float], None]) -> None:
        """Fill in the results, tile by tile."""
        done = 0
        for rows, found in estimator.scan_observations(self.cells, self.timeline):
            for name in RESULT.names or ():
                self.results[name][rows] = getattr(found, name)
            done += len(found.filled)
            progress(done / len(self.cells))

    def draw(self, estimator: CovarianceRepair, rng: np.random.Generator) -> None:
        """Replace the fills by a draw."""
        for rows, tables in estimator.sample_observations(self.cells, self.timeline, 1, rng):
            self.results["filled"][rows] = tables[0]

    def inspection(self, rows: slice) -> Inspection:
        """Return the results of some rows, without their uncertainty."""
        filled, outlyingness, probability = (
            self.results[name][rows].astype(float) for name in ("filled", "outlyingness", "probability")
        )
        replaced = self.results["replaced"][rows]
        return Inspection(replaced & (probability > 0.5), replaced, filled, 0 * filled, outlyingness, probability)
