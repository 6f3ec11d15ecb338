"""Watch the sensors of the rows that stream past a model, and do without those that have failed."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from rvnn.data.names import Names, listed
from rvnn.data.observations import Observations
from rvnn.files.batches import Batch
from rvnn.files.examples import DataSet
from rvnn.messages import notice
from rvnn.model.fitted import Model
from rvnn.monitoring.health import model_health, sensors_of
from rvnn.monitoring.health.faults import NEW_LEVELS, OTHER_UNITS, SHIFTED_LEVELS
from rvnn.monitoring.health.gate import Gate
from rvnn.monitoring.health.process import Process, process_of

WATCHED_CELLS, FEWEST_ROWS = 200_000, 20  # of the sample that is checked afterwards
QUIET_ROWS = 500  # A sensor that is left out again within so many rows gets no new notice.
MOST_NAMED = 6
VERBS = {OTHER_UNITS: f"is in {OTHER_UNITS}", SHIFTED_LEVELS: f"has {SHIFTED_LEVELS}"}


def kept_columns(model: Model, keep: Sequence[str]) -> list[int]:
    """Return the indices of the features that `--keep` names."""
    names = model.inputs.names
    return [names.index(Names(names).require(name, "--keep")) for name in keep]


class Watch:
    """The watch over one file or pipe. Its `Gate` sees every row, and an even sample is checked afterwards."""

    def __init__(self, model: Model, keep: Sequence[int]) -> None:
        self.model, self.gate = model, Gate(sensors_of(model), model.reference, keep)
        self.n_rows = 0
        self.rows_before = 0  # A pipe's reader counts the rows of each arrival from 1.
        self.last_left_out: dict[int, int] = {}  # for a column, the index of that row
        self.sample: list[Observations] = []
        self.stride, self.n_sampled = 1, 0  # The second counts the rows since the last report.

    def _announce(self, marks: np.ndarray, first_rows: np.ndarray) -> None:
        starts = []
        for column in np.flatnonzero(marks.any(0)).tolist():
            rows = np.flatnonzero(marks[:, column])
            gaps = np.diff(self.n_rows + rows, prepend=self.last_left_out.get(column, -np.inf))
            starts += [(self.rows_before + int(first_rows[row]), column) for row in rows[gaps > QUIET_ROWS]]
            self.last_left_out[column] = self.n_rows + int(rows[-1])
        for row, column in sorted(starts):
            notice(
                f"The sensor {listed([self.model.inputs.names[column]])} has failed. From row {row:,} until it "
                "recovers, the answers do without it. See `rvnn check`, or overrule this with --keep."
            )

    def _add_to_sample(self, X: Observations) -> None:
        self.sample.append(X[-self.n_sampled % self.stride :: self.stride].map(np.copy))
        self.n_sampled += len(X)
        while sum(map(len, self.sample)) > max(100, WATCHED_CELLS // X.row_size):
            self.sample, self.stride = [Observations.concatenate(self.sample)[::2]], 2 * self.stride

    def left_out(self, X: Observations, first_rows: np.ndarray) -> np.ndarray:
        """Take the next rows' cells, and mark the sensors that each is to do without: (n_rows, n_columns)."""
        marks = self.gate.left_out(X)
        self._announce(marks, first_rows)
        self._add_to_sample(X)
        self.n_rows += len(X)
        return marks

    def _note_faults(self, X: Observations) -> Process:
        """Name the faults that the gate has not acted on. Reading has named the new levels already."""
        health, names = model_health(self.model, X), self.model.inputs.names
        named = {
            each.column: f"{listed([names[each.column]])} {VERBS.get(each.status, f'is {each.status}')}"
            for each in health.faults
            if each.status != NEW_LEVELS and each.column not in self.last_left_out
        }
        if named:
            listing = ", ".join(list(named.values())[:MOST_NAMED]) + ", ..." * (len(named) > MOST_NAMED)
            notice(f"A sensor seems to have failed: {listing}. See `rvnn check`.")
        return process_of(self.model, X, health)

    def report(self) -> None:
        """Check the rows since the last report."""
        if self.n_sampled >= FEWEST_ROWS:
            for sentence in self._note_faults(Observations.concatenate(self.sample)).sentences():
                notice(sentence)
        self.sample, self.stride, self.n_sampled = [], 1, 0


def watched(model: Model, keep: Sequence[int], batches: Iterable[Batch], *, reports: bool) -> Iterator[Batch]:
    """Watch a file's batches while they still have every row. Their `about` says which sensors to do without."""
    watch = Watch(model, keep)
    for batch in batches:
        marks = watch.left_out(model.inputs.read(batch.X), batch.about["first_row"].to_numpy())
        left_out = {f"without {column}": marks[:, column] for column in np.flatnonzero(marks.any(0))}
        yield Batch(batch.X, batch.about.assign(**left_out))
    if reports:
        watch.report()


def trusted_cells(examples: DataSet) -> Observations:
    """Return the cells of `watched` examples, without the sensors that `predict` would leave out."""
    names = [f"without {column}" for column in range(examples.X.shape[1])]
    return examples.X.without_sensors(examples.about.reindex(columns=names).eq(True).to_numpy())
