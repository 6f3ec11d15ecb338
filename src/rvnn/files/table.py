"""A table file whose every cell has been looked at once, so that each column is read one way throughout."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from rvnn.data.cells import meaningful, read_cells, read_labels, read_number
from rvnn.data.names import Names, listed
from rvnn.files.sources import ReadOptions, Source
from rvnn.messages import InputError, notice

MOST_NOTICES = 10
MOST_SPELLINGS = 100


class Table:
    """Surveys a source in one pass, then reads any of its chunks as numbers or as labels."""

    def __init__(self, path: Path, source: Source, options: ReadOptions) -> None:
        self.path, self.source, self.options = path, source, options
        self.columns, self.names, self.n_rows = source.columns, Names(source.columns), 0
        self.odd_labels: Sequence[str] = ()  # A model's categories and classes that look like marks of missing.
        counts = np.zeros((5, len(self.columns)), int)
        self._words: dict[str, list[str]] = {}  # Each column's first few words, with their rows.
        self._two_ways: dict[str, tuple[int, str]] = {}  # Each column's first number with two readings.
        self._spellings: dict[str, set[str]] = {}  # Some of each column's, if it holds words.
        for chunk in source.chunks():
            cells = read_cells(chunk, options.na_values)
            point, comma = ~np.isnan(cells.point), ~np.isnan(cells.comma)
            counts += [
                each.sum(0) for each in (cells.number, cells.word, cells.bound != 0, comma & ~point, point & ~comma)
            ]
            self.n_rows += len(chunk)
            for place in np.flatnonzero(cells.word.any(0)):
                if len(seen := self._spellings.setdefault(self.columns[place], set())) < MOST_SPELLINGS:
                    seen.update(map(str, chunk.iloc[:, place].dropna().unique()[:MOST_SPELLINGS]))
                found = self._words.setdefault(self.columns[place], [])
                for row in np.flatnonzero(cells.word[:, place])[: 3 - len(found)]:
                    found.append(f"{str(chunk.iat[row, place])[:40]!r} in row {chunk.index[row]}")
            two_ways, with_comma = cells.two_ways, np.abs(cells.point) > np.abs(cells.comma)
            for place in np.flatnonzero(two_ways.any(0)):
                row = np.argmax(two_ways[:, place].astype(int) + with_comma[:, place])
                if "," not in self._two_ways.get(self.columns[place], (0, ""))[1]:
                    self._two_ways[self.columns[place]] = chunk.index[row], str(chunk.iat[row, place])
        if not self.n_rows:
            raise InputError(f"{path} has no rows of data.")
        self.counts = pd.DataFrame(counts.T, self.columns, ["numbers", "words", "bounds", "commas", "points"])
        # A column's own plain cells settle its decimal mark. Where it has none, the whole file's do.
        self._votes = self.counts["commas"] - self.counts["points"]
        self._file_votes = self._votes[self.counts["numbers"] >= self.counts["words"]].sum()
        votes = self._votes.where(self._votes != 0, self._file_votes)
        self.decimal_comma = pd.Series(options.decimal == ",", self.columns) if options.decimal else votes > 0
        self.numeric = self.counts["numbers"] >= self.counts["words"]  # Numbers, perhaps with stray words.

    def assume_decimal(self, mark: str | None) -> None:
        """Take this decimal mark if neither the user nor the file has settled it."""
        if mark and not self.options.decimal and not self._file_votes:
            self.options, self.decimal_comma[:] = replace(self.options, decimal=mark), mark == ","

    def check_numbers(self, columns: Sequence[str]) -> None:
        """Say what reading these columns as numbers involves, or refuse where it would be a guess."""
        notices, inferred = [], []
        for name, n_words in self.counts["words"][list(columns)].items():
            if n_words:
                more = f" and {n_words - 3} more" if n_words > 3 else ""
                notices.append(
                    f"Column {name!r} holds numbers, so these count as missing: {', '.join(self._words[name])}{more}."
                )
            if name in self._two_ways and not self.options.decimal:
                row, cell = self._two_ways[name]
                if "," in cell and not self._votes[name] and not self._file_votes:
                    raise InputError(
                        f"{cell!r} in row {row} of column {name!r} can be read two ways. Use --decimal , if the comma "
                        "is a decimal mark, or --decimal . if it marks thousands."
                    )
                thousands = ("," in cell) != self.decimal_comma[name]
                if thousands or (not self._votes[name] and ("," in cell or self.source.separator == ";")):
                    inferred.append((name, cell, "thousands" if thousands else "decimals"))
        for message in notices[:MOST_NOTICES]:
            notice(message)
        if len(notices) > MOST_NOTICES:
            notice(f"{len(notices) - MOST_NOTICES} more columns hold stray words.")
        for meaning in "thousands", "decimals":
            if alike := [(name, cell) for name, cell, taken in inferred if taken == meaning]:
                notice(
                    f"Numbers such as {alike[0][1]!r} in {listed(name for name, _ in alike)} could be read two ways. "
                    f"Their mark is taken for {meaning}; use --decimal to say otherwise."
                )
        if limited := [name for name, count in self.counts["bounds"][list(columns)].items() if count]:
            notice(
                f"Detection limits in {listed(limited)}: <x and >x are bounds, and n.d. or its like lies below "
                "the smallest measured value."
            )

    def _codes(self, classes: bool) -> Sequence[str]:
        """--na-value 0 is for readings that were not taken. A class named 0 is no such reading."""
        codes = self.options.na_values
        return [code for code in codes if not (classes and (zero := read_number(code)) and zero.point == 0)]

    def numbers(self, chunk: pd.DataFrame, columns: list[str], *, classes: bool = False) -> np.ndarray:
        """(n_rows, n_columns), NaN where a cell is missing or no number."""
        return read_cells(chunk[columns], self._codes(classes)).values(self.decimal_comma[columns].to_numpy())

    def labels(self, chunk: pd.DataFrame, column: str, *, classes: bool = False) -> pd.Series:
        values = meaningful(self._spellings.get(column, ()))
        if "NA" in values & self._spellings.get(column, set()) and "na" not in map(str.lower, self.options.na_values):
            notice(f"In {column!r}, NA is read as a code like the others. If it means missing, add --na-value NA.")
        return read_labels(chunk[column], self._codes(classes), {*values, *self.odd_labels})

    def read(self, chunk: pd.DataFrame, numbers: list[str], labels: list[str]) -> pd.DataFrame:
        frame = pd.DataFrame(self.numbers(chunk, numbers), chunk.index, numbers)
        return pd.concat([frame, *(self.labels(chunk, name) for name in labels)], axis=1)
