"""Turn a frame's columns into the network's nodes: numbers as they are, categories as indicators."""

import re
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.cells import meaningful, read_cells, read_labels
from rvnn.data.identifiers import spelt_as_codes
from rvnn.data.names import Names, listed
from rvnn.messages import InputError, notice

MOST_CATEGORIES = 50
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d$"
    r"|(\d{1,2}[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d",
    re.IGNORECASE,
)


def categories(labels: pd.Series) -> list[str] | None:
    """The values of a text column, or None if it holds identifiers, dates or free text."""
    present = labels.dropna()
    values = present.unique()
    if len(values) > min(MOST_CATEGORIES, max(2, len(present) // 2)):
        return None
    return None if 2 * sum(bool(_DATE.match(value)) for value in values) > len(values) else sorted(values)


def warn_left_out(names: list[str], advice: str = "") -> None:
    if names:
        notice(f"Left out {listed(names)}: identifiers, dates or free text are no features.{advice}")


@dataclass(frozen=True)
class Columns:
    """How to read each column of a frame, by position.

    A column's `levels` are None if it holds numbers, and empty if it is left out. Two categories make one node.
    """

    names: list[str]
    levels: list[list[str] | None]

    @classmethod
    def of(cls, frame: pd.DataFrame) -> "Columns":
        levels: list[list[str] | None] = []
        for place, dtype in enumerate(frame.dtypes):
            if pd.api.types.is_numeric_dtype(dtype):
                levels.append(None)
            elif dtype.kind in "mM":
                levels.append([])
            else:
                cells, column = read_cells(frame.iloc[:, [place]]), frame.iloc[:, place]
                numeric = cells.number.sum() >= cells.word.sum() and not spelt_as_codes(column)
                numeric &= not isinstance(dtype, pd.CategoricalDtype)
                levels.append(
                    None
                    if numeric
                    else categories(read_labels(column, values=meaningful(column.dropna().unique()[:100]))) or []
                )
        columns = cls([str(name) for name in frame.columns], levels)
        warn_left_out([name for name, each in zip(columns.names, levels, strict=True) if each == []])
        if not columns.nodes:
            raise InputError("No column holds numbers or categories, so there is nothing to learn from.")
        return columns

    @property
    def nodes(self) -> list[str]:
        """The name of each node: its column's, or column=category."""
        pairs = zip(self.names, self.levels, strict=True)
        return [
            node
            for name, levels in pairs
            for node in ([name] if levels is None else [f"{name}={level}" for level in _shown(levels)])
        ]

    @property
    def owners(self) -> list[int]:
        """The place of each node's column."""
        return [place for place, levels in enumerate(self.levels) for _ in ([0] if levels is None else _shown(levels))]

    def encode(self, frame: pd.DataFrame) -> np.ndarray:
        """(n_rows, n_nodes). An unseen category, or a word among numbers, is missing."""
        numeric = [place for place, levels in enumerate(self.levels) if levels is None]
        cells = read_cells(frame.iloc[:, numeric])
        for doubtful, what in (
            (cells.word, "is no number, and counts as missing"),
            (np.abs(cells.point) > np.abs(cells.comma), "is read with a thousands comma"),
        ):
            for row, place in np.argwhere(doubtful)[:1]:
                cell, name = frame.iat[row, numeric[place]], self.names[numeric[place]]
                notice(f"{cell!r} in row {frame.index[row]} of {name!r} {what} ({doubtful.sum()} in all).")
        if len(numeric) == len(self.levels):
            return cells.values()
        blocks = dict(zip(numeric, cells.values().T, strict=True))
        for place, levels in enumerate(self.levels):
            if levels:
                labels, known = read_labels(frame.iloc[:, place], values=levels), Names(levels)
                spellings = {label: level for label in labels.dropna().unique() if (level := known.find_label(label))}
                labels = labels.map(spellings).astype(object)
                indicators = labels.to_numpy()[:, None] == np.array(_shown(levels), object)
                blocks[place] = np.where(labels.isin(levels).to_numpy()[:, None], indicators, np.nan)
        return np.column_stack([blocks[place] for place in sorted(blocks)])


def _shown(levels: list[str]) -> list[str]:
    return levels[1:] if len(levels) == 2 else levels
