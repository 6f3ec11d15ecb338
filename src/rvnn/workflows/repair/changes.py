"""The list of the cells that a repair changed. A replaced measurement can always be had back from it."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.disk import is_stream
from rvnn.files.tables.writing import Writer, csv_writer, table_writer

REASONS = ("missing", "outlier", "below limit", "above limit")
MISSING, OUTLIER, BELOW_LIMIT, ABOVE_LIMIT = range(len(REASONS))
UNCHANGED = -1


@dataclass(frozen=True)
class Piece:
    """Some rows of a table, and what the repair made of them. The arrays are (n_rows, n_features)."""

    old: pd.DataFrame  # the features' cells as the file has them
    new: np.ndarray  # numbers, and the indices of levels
    reason: np.ndarray  # an index in `REASONS`, or `UNCHANGED`
    measured: np.ndarray  # The cell held a number or a limit, though perhaps one that was taken for missing.
    outlyingness: np.ndarray
    probability: np.ndarray
    levels: dict[int, np.ndarray] = field(default_factory=dict)  # of each category, as the file spells them

    def _new_cells(self, rows: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """Return numbers, or else text throughout, so that the list's column has one type in every piece."""
        if not self.levels:
            return self.new[rows, indices]
        pairs = zip(self.new[rows, indices].tolist(), indices.tolist(), strict=True)
        return np.array([self.levels[at][int(new)] if at in self.levels else repr(new) for new, at in pairs], object)

    def changes(self, done: int, cells: np.ndarray) -> pd.DataFrame:
        """Return a row for each of these cells. `done` rows of the table came before the piece."""
        rows, indices = cells.nonzero()
        old, reason = self.old.iloc[np.unique(rows)].astype(object).to_numpy(), self.reason[rows, indices]
        old = old[np.unique(rows, return_inverse=True)[1], indices]
        return pd.DataFrame(
            {
                "row": done + rows + 1,
                "column": self.old.columns.to_numpy(object)[indices],
                "old": pd.array(["" if pd.isna(cell) else str(cell) for cell in old], object),
                "new": self._new_cells(rows, indices),
                "outlyingness": np.where(reason == OUTLIER, self.outlyingness[rows, indices].round(1), np.nan),
                "reason": np.array(REASONS, object)[reason],
                "probability": np.where(reason == OUTLIER, self.probability[rows, indices].round(3), np.nan),
            }
        )


def default_list(output: Path | None) -> Path | None:
    """Return where the changes go if the user names no file: beside the output, or None for standard error."""
    return None if output is None or is_stream(output) else output.with_name(f"{output.name}.changes.csv")


class ChangeList:
    """A file gets every change. Standard error gets only the measurements that were replaced."""

    def __init__(self, write: Writer, *, complete: bool) -> None:
        self.write, self.complete, self.has_measurements = write, complete, False

    def add(self, piece: Piece, done: int, draw: int | None) -> None:
        changed = piece.reason != UNCHANGED
        replaced = changed & piece.measured
        self.has_measurements |= bool(replaced.any())
        if self.complete or replaced.any():
            frame = piece.changes(done, changed if self.complete else replaced)
            if draw:
                frame.insert(0, "draw", draw)
            self.write(frame)


@contextmanager
def change_list(path: Path | None, *, wanted: bool) -> Iterator[ChangeList]:
    """Yield the list. A file that is not `wanted` in any case is removed if no measurement was replaced."""
    with ExitStack() as stack:
        write = stack.enter_context(table_writer(path)) if path else csv_writer(sys.stderr)
        changes = ChangeList(write, complete=path is not None)
        yield changes
    if path and not wanted and not changes.has_measurements:
        path.unlink()
