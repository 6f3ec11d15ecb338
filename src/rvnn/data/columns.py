"""Read each of a frame's columns as one number a cell: a number as it is, a level's index, or a date's seconds."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from rvnn.data.cells import read_cells, read_labels
from rvnn.data.levels import Levels
from rvnn.data.names import Names, listed
from rvnn.data.notation import Notation
from rvnn.data.observations import Observations
from rvnn.data.time.formats import DateFormat
from rvnn.messages import notice

NEW_LEVEL_CHANCE = 0.005  # Unnamed levels are commoner than in training if chance gives as many less often than this...
NEW_LEVEL_GROWTH = 1.25  # ...at this multiple of their usual rate, which is itself an estimate.


def are_commoner(levels: Levels, cells: np.ndarray) -> bool:
    """Whether the unnamed levels are commoner among a category's cells than they were in training."""
    n_unnamed, n_observed = np.count_nonzero(cells == levels.unnamed), np.count_nonzero(~np.isnan(cells))
    usual = min(NEW_LEVEL_GROWTH * levels.usually_unnamed, (1 + levels.usually_unnamed) / 2)
    return bool(n_unnamed and bdtrc(n_unnamed - 1, n_observed, usual) < NEW_LEVEL_CHANCE)


@dataclass(frozen=True)
class Columns:
    """How to read each column of a frame. The fields go by the columns' positions, and the others hold numbers."""

    names: list[str]
    categories: dict[int, Levels] = field(default_factory=dict)
    dates: dict[int, DateFormat] = field(default_factory=dict)
    left_out: list[int] = field(default_factory=list)

    @property
    def numeric(self) -> np.ndarray:
        """Mark the columns of numbers."""
        return ~np.isin(np.arange(len(self.names)), [*self.categories, *self.dates, *self.left_out])

    def _numbers(self, frame: pd.DataFrame, numeric: list[int], notation: Notation) -> Observations:
        cells = read_cells(frame.iloc[:, numeric], notation.given or ())
        votes = cells.comma_votes
        decimal_comma = np.where(votes, votes, votes.sum()) > 0
        for doubtful, what in (
            (cells.word & np.isnan(cells.point), "is no number, and counts as missing"),
            ((np.abs(cells.point) > np.abs(cells.comma)) & ~decimal_comma, "is read with a thousands comma"),
        ):
            for row, index in np.argwhere(doubtful)[:1]:
                cell, name = frame.iat[row, numeric[index]], self.names[numeric[index]]
                notice(f"{cell!r} in row {frame.index[row]} of {name!r} {what} ({doubtful.sum()} in all).")
        return notation.blanked(cells.observations(decimal_comma, notation.percent))

    def _level_indices(self, column: pd.Series, index: int, codes: Sequence[str]) -> np.ndarray:
        levels = self.categories[index]
        found, labels = pd.factorize(read_labels(column, codes, levels.names))
        known, positions = Names(levels.names), {name: position for position, name in enumerate(levels.names)}
        indices = np.array([positions.get(known.find_label(label) or "", levels.unnamed) for label in labels], float)
        cells = np.append(indices, np.nan)[found]  # The code of a missing cell is -1.
        if are_commoner(levels, cells):
            commonest = pd.Series(labels[found[cells == levels.unnamed]]).value_counts().index
            notice(
                f"{self.names[index]!r} has more levels that the model has no name for than training had, such as "
                f"{listed(commonest[:3])}. They count as {'its rare levels do' if levels.pooled else 'missing'}."
            )
        return cells

    def read(self, frame: pd.DataFrame, notation: Notation) -> Observations:
        """Return (n_rows, n_columns). A word among numbers is missing, and so is all of a column that is left out."""
        numeric, codes = np.flatnonzero(self.numeric).tolist(), notation.given or ()
        numbers = self._numbers(frame, numeric, notation.of(numeric))
        if len(numeric) == len(self.names):
            return numbers
        X = numbers.widened(self.numeric)
        for index in self.categories:
            X.values[:, index] = self._level_indices(frame.iloc[:, index], index, codes)
        for index, date_format in self.dates.items():
            X.values[:, index] = date_format.read(frame.iloc[:, index].rename(self.names[index]), codes).seconds
        return X
