"""Turn a frame's columns into the network's nodes: numbers as they are, categories as indicators."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from rvnn.data.cells import holds_numbers, meaningful, read_cells, read_labels
from rvnn.data.identifiers import spelt_as_codes
from rvnn.data.levels import merge_spellings, named_levels
from rvnn.data.names import Names, listed
from rvnn.data.notation import Notation
from rvnn.data.observations import Observations
from rvnn.data.rarity import FEWEST_MEMBERS, first_copies
from rvnn.messages import InputError, notice

POOL = "(other)"  # what a node's name calls the levels that are too rare to be named


def warn_left_out(names: list[str], advice: str = "") -> None:
    if names:
        notice(f"Left out {listed(names)}: names, identifiers, dates or free text are no features.{advice}")


def warn_of_row_numbers(names: list[str], advice: str) -> None:
    if names:
        notice(f"Left out {listed(names)}: a row number, identifier or clock. {advice}")


def numeric_columns(frame: pd.DataFrame, codes: Sequence[str] = ()) -> np.ndarray:
    """Mark the columns that hold numbers, by their types or else by their cells."""
    numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    for index in np.flatnonzero(~numeric):
        column = frame.iloc[:, index]
        if column.dtype.kind not in "mM" and not isinstance(column.dtype, pd.CategoricalDtype):
            cells = read_cells(column.to_frame(), codes)
            n_limits = np.count_nonzero(cells.bound)
            numbers = holds_numbers(cells.number.sum() - n_limits, np.array(n_limits), cells.word.sum())
            numeric[index] = numbers and not spelt_as_codes(column)
    return numeric


def _labels(column: pd.Series, codes: Sequence[str]) -> pd.Series:
    """Read a column of text. A categorical type states its levels, so their spellings stay as they are."""
    labels = read_labels(column, codes, meaningful(column.dropna().unique()[:100]))
    if isinstance(column.dtype, pd.CategoricalDtype) or labels.nunique() > len(labels) / 2:
        return labels
    return merge_spellings(labels, column.name)


@dataclass(frozen=True)
class Columns:
    """How to read each column of a frame, by position.

    A column's `levels` are None if it holds numbers, and empty if it is left out. Two categories make one node.
    """

    names: list[str]
    levels: list[list[str] | None]
    pooled: list[int] = field(default_factory=list)  # the columns in which all unnamed levels are one more category

    @classmethod
    def of(
        cls, frame: pd.DataFrame, numeric: np.ndarray, unused: np.ndarray, codes: Sequence[str], y: pd.DataFrame
    ) -> "Columns":
        """Find the levels of the columns that are neither `numeric` nor `unused`. The targets y tell copies apart."""
        names = [str(name) for name in frame.columns]
        levels: list[list[str] | None] = [None if each else [] for each in numeric & ~unused]
        text = [index for index in np.flatnonzero(~numeric).tolist() if frame.dtypes.iloc[index].kind not in "mM"]
        labels = {index: _labels(frame.iloc[:, index], codes) for index in text}
        labels = {index: each for index, each in labels.items() if named_levels(each)[0]}
        pooled = []
        if labels:
            keys = pd.DataFrame(np.column_stack([*labels.values(), y.to_numpy(object)]))
            copies = first_copies(read_cells(frame.iloc[:, numeric & ~unused]).values(), keys.astype(str))
        for index, each in labels.items():
            named, has_pool = named_levels(each, copies)
            levels[index] = named
            if has_pool:
                pooled.append(index)
            if named and (n_rare := each.nunique() - len(named)):
                notice(
                    f"{n_rare} of the levels of {names[index]!r} have under {FEWEST_MEMBERS} rows. The model does not "
                    f"name them: they count as {'one level' if has_pool else 'missing'}."
                )
        warn_left_out([names[index] for index in np.flatnonzero(~numeric) if not levels[index]])
        columns = cls(names, levels, pooled)
        if not columns.nodes:
            raise InputError("No column holds numbers or categories, so there is nothing to learn from.")
        return columns

    def _indicated(self, index: int) -> list[str | None]:
        """Return the levels of a column of text that have a node. None is the pool."""
        levels: list[str | None] = [*(self.levels[index] or []), *([None] if index in self.pooled else [])]
        return levels[1:] if len(levels) == 2 else levels

    def _nodes_of(self, index: int) -> list[str]:
        if self.levels[index] is None:
            return [self.names[index]]
        return [f"{self.names[index]}={POOL if level is None else level}" for level in self._indicated(index)]

    @property
    def nodes(self) -> list[str]:
        """The name of each node: its column's, or column=category."""
        return [node for index in range(len(self.names)) for node in self._nodes_of(index)]

    @property
    def owners(self) -> list[int]:
        """The index of each node's column."""
        return [index for index in range(len(self.names)) for _ in self._nodes_of(index)]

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

    def _indicators(self, column: pd.Series, index: int, codes: Sequence[str]) -> np.ndarray:
        levels = self.levels[index] or []
        found, labels = pd.factorize(read_labels(column, codes, levels))
        known, indicated = Names(levels), self._indicated(index)
        rows = np.full((len(labels) + 1, len(indicated)), np.nan)  # The last is for missing cells, whose code is -1.
        for row, label in zip(rows, labels, strict=False):
            if (level := known.find_label(label)) is not None or index in self.pooled:
                row[:] = [level == each for each in indicated]
        return rows[found]

    def encode(self, frame: pd.DataFrame, notation: Notation) -> Observations:
        """Return (n_rows, n_nodes). A word among numbers is missing, and so is an unnamed level with no pool."""
        numeric = [index for index, levels in enumerate(self.levels) if levels is None]
        numbers = self._numbers(frame, numeric, notation.of(numeric))
        if len(numeric) == len(self.levels):
            return numbers
        owners = np.array(self.owners)
        nodes = numbers.widened(np.isin(owners, numeric))
        for index, levels in enumerate(self.levels):
            if levels:
                nodes.values[:, owners == index] = self._indicators(frame.iloc[:, index], index, notation.given or ())
        return nodes
