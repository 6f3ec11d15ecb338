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
    for place in np.flatnonzero(~numeric):
        column = frame.iloc[:, place]
        if column.dtype.kind not in "mM" and not isinstance(column.dtype, pd.CategoricalDtype):
            cells = read_cells(column.to_frame(), codes)
            n_limits = np.count_nonzero(cells.bound)
            numbers = holds_numbers(cells.number.sum() - n_limits, np.array(n_limits), cells.word.sum())
            numeric[place] = numbers and not spelt_as_codes(column)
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
        text = [place for place in np.flatnonzero(~numeric).tolist() if frame.dtypes.iloc[place].kind not in "mM"]
        labels = {place: _labels(frame.iloc[:, place], codes) for place in text}
        labels = {place: each for place, each in labels.items() if named_levels(each)[0]}
        pooled = []
        if labels:
            keys = pd.DataFrame(np.column_stack([*labels.values(), y.to_numpy(object)]))
            copies = first_copies(read_cells(frame.iloc[:, numeric & ~unused]).values(), keys.astype(str))
        for place, each in labels.items():
            named, has_pool = named_levels(each, copies)
            levels[place] = named
            if has_pool:
                pooled.append(place)
            if named and (n_rare := each.nunique() - len(named)):
                notice(
                    f"{n_rare} of the levels of {names[place]!r} have under {FEWEST_MEMBERS} rows. The model does not "
                    f"name them: they count as {'one level' if has_pool else 'missing'}."
                )
        warn_left_out([names[place] for place in np.flatnonzero(~numeric) if not levels[place]])
        columns = cls(names, levels, pooled)
        if not columns.nodes:
            raise InputError("No column holds numbers or categories, so there is nothing to learn from.")
        return columns

    def _indicated(self, place: int) -> list[str | None]:
        """Return the levels of a column of text that have a node. None is the pool."""
        levels: list[str | None] = [*(self.levels[place] or []), *([None] if place in self.pooled else [])]
        return levels[1:] if len(levels) == 2 else levels

    def _nodes_of(self, place: int) -> list[str]:
        if self.levels[place] is None:
            return [self.names[place]]
        return [f"{self.names[place]}={POOL if level is None else level}" for level in self._indicated(place)]

    @property
    def nodes(self) -> list[str]:
        """The name of each node: its column's, or column=category."""
        return [node for place in range(len(self.names)) for node in self._nodes_of(place)]

    @property
    def owners(self) -> list[int]:
        """The place of each node's column."""
        return [place for place in range(len(self.names)) for _ in self._nodes_of(place)]

    def _numbers(self, frame: pd.DataFrame, numeric: list[int], notation: Notation) -> Observations:
        cells = read_cells(frame.iloc[:, numeric], notation.given or ())
        votes = cells.comma_votes
        decimal_comma = np.where(votes, votes, votes.sum()) > 0
        for doubtful, what in (
            (cells.word & np.isnan(cells.point), "is no number, and counts as missing"),
            ((np.abs(cells.point) > np.abs(cells.comma)) & ~decimal_comma, "is read with a thousands comma"),
        ):
            for row, place in np.argwhere(doubtful)[:1]:
                cell, name = frame.iat[row, numeric[place]], self.names[numeric[place]]
                notice(f"{cell!r} in row {frame.index[row]} of {name!r} {what} ({doubtful.sum()} in all).")
        return notation.blanked(cells.observations(decimal_comma, notation.percent))

    def _indicators(self, column: pd.Series, place: int, codes: Sequence[str]) -> np.ndarray:
        levels = self.levels[place] or []
        found, labels = pd.factorize(read_labels(column, codes, levels))
        known, indicated = Names(levels), self._indicated(place)
        rows = np.full((len(labels) + 1, len(indicated)), np.nan)  # The last is for missing cells, whose code is -1.
        for row, label in zip(rows, labels, strict=False):
            if (level := known.find_label(label)) is not None or place in self.pooled:
                row[:] = [level == each for each in indicated]
        return rows[found]

    def encode(self, frame: pd.DataFrame, notation: Notation) -> Observations:
        """Return (n_rows, n_nodes). A word among numbers is missing, and so is an unnamed level with no pool."""
        numeric = [place for place, levels in enumerate(self.levels) if levels is None]
        numbers = self._numbers(frame, numeric, notation.of(numeric))
        if len(numeric) == len(self.levels):
            return numbers
        owners = np.array(self.owners)
        nodes = numbers.widened(np.isin(owners, numeric))
        for place, levels in enumerate(self.levels):
            if levels:
                nodes.values[:, owners == place] = self._indicators(frame.iloc[:, place], place, notation.given or ())
        return nodes
