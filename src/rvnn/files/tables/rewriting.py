"""Put repaired cells back into a table. Every other cell keeps its spelling, and every column its type."""

from collections.abc import Iterator
from functools import cache
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rvnn.data.cells import equals_code
from rvnn.data.inputs import Inputs
from rvnn.data.notation import Notation
from rvnn.data.observations import Observations
from rvnn.files.tables.parquet import ParquetSource, plain_frame
from rvnn.files.tables.sources import RecordSource
from rvnn.files.tables.spelling import Spelling
from rvnn.files.tables.table import Table

DIGITS = 4  # of a column's spread, kept in a repaired value at most
MORE_DECIMALS = 8  # A cell beyond a limit gets up to this many more than its column has, so as to stay beyond it.
SPELLING_ROWS = 2000


def _decimals(sample: np.ndarray, spread: np.ndarray) -> np.ndarray:
    """Return how many decimals each column of the sample, (n_rows, n_columns), has, or needs for `DIGITS`."""
    decimals = np.maximum(0, DIGITS - 1 - np.floor(np.log10(spread))).astype(int)
    sample = np.where(np.isfinite(sample), sample, 0)
    for count in reversed(range(min(decimals.max(), 16))):
        with np.errstate(over="ignore", invalid="ignore"):
            decimals[equals_code(sample, sample.round(count)).all(0) & (count < decimals)] = count
    return decimals


def _round(values: np.ndarray, decimals: np.ndarray) -> np.ndarray:
    with np.errstate(over="ignore", invalid="ignore"):
        scale = 10.0**decimals
        rounded = np.rint(values * scale) / scale
    return np.where(np.isfinite(rounded), rounded, values) + 0.0  # Adding 0 turns -0 into 0.


def _capacity(dtype: Any) -> tuple[float, float]:
    """Return the least and the greatest value that a column of this type can hold."""
    kind = getattr(dtype, "pyarrow_dtype", None)
    if kind is not None and pa.types.is_decimal(kind):
        most = 10.0 ** (kind.precision - kind.scale) - 10.0**-kind.scale
        return -most, most
    plain = np.dtype(getattr(dtype, "numpy_dtype", dtype) if pd.api.types.is_numeric_dtype(dtype) else float)
    if plain.kind in "iu":
        return np.iinfo(plain).min, np.floor(np.nextafter(np.iinfo(plain).max + 1.0, 0))
    return (0, 1) if plain.kind == "b" else (-np.inf, np.inf)


def _with_levels(column: pa.DictionaryArray, rows: pa.Array, levels: pa.Array) -> pa.Array:
    """Set some cells of a dictionary column, and keep the order of its dictionary."""
    dictionary = pc.unique(pa.concat_arrays([column.dictionary, levels]))
    indices = pc.replace_with_mask(column.indices, rows, pc.index_in(levels, dictionary).cast(column.type.index_type))
    return pa.DictionaryArray.from_arrays(indices, dictionary, ordered=column.type.ordered)


class _StoredRows:
    """Hands out a Parquet data set's rows as they are stored, in order."""

    def __init__(self, source: ParquetSource) -> None:
        self.tables: Iterator[pa.Table] = source.tables()
        self.rest = source.schema.empty_table()

    def take(self, n_rows: int) -> pa.Table:
        while len(self.rest) < n_rows:
            self.rest = pa.concat_tables([self.rest, next(self.tables)]) if len(self.rest) else next(self.tables)
        taken, self.rest = self.rest.slice(0, n_rows), self.rest.slice(n_rows)
        return taken


class Rewriter:
    """A repaired value is rounded and spelt like the rest of its column."""

    def __init__(
        self, table: Table, inputs: Inputs, notation: Notation, sample: np.ndarray, spread: np.ndarray
    ) -> None:
        """`sample` holds some cells of the `inputs`, (n_rows, n_features), and `spread` the scales of the numbers."""
        self.table, self.inputs, self.notation = table, inputs, notation
        self.features = features = inputs.names
        self.indices = pd.Index(table.columns).get_indexer(features)
        self.decimals = _decimals(sample[:: 1 + len(sample) // SPELLING_ROWS], spread)
        self.low, self.high = np.array([_capacity(dtype) for dtype in table.head.dtypes[features]], float).T
        self.low[~inputs.numeric], self.high[~inputs.numeric] = -np.inf, np.inf
        self.spelling, self.levels = cache(self._spelling), cache(self._levels)
        self._stored: _StoredRows | None = None

    def _spelling(self, feature: int) -> Spelling:
        name = self.features[feature]
        cells = self.table.head[name].iloc[:: 1 + len(self.table.head) // 200]
        return Spelling.of(cells, self.table.decimal_comma[name], self.notation.percent[feature])

    def _levels(self, feature: int) -> np.ndarray:
        """Return each level of a category as the table first spells it."""
        name, rows = self.features[feature], self.table.surveyed
        spelt = dict(zip(self.table.labels(rows, name)[::-1], rows[name][::-1].map(str), strict=True))
        return np.array([spelt.get(level, level) for level in self.inputs.level_names(feature)], object)

    def rounded(self, values: np.ndarray, old: Observations) -> np.ndarray:
        """Round (n_rows, n_features). A censored cell keeps as many more decimals as it takes to stay beyond its
        limit, and off zero.
        """
        result = _round(values, self.decimals).clip(self.low, self.high)
        if not old.any_censored:
            return result
        for more in range(1, MORE_DECIMALS + 1):
            beyond = np.where(np.isnan(old.limit), np.sign(result - values) != -old.side, False)
            beyond |= np.sign(result - old.limit) == old.side
            result = np.where((old.side == 0) | (beyond & (result != 0)), result, _round(values, self.decimals + more))
        return result

    def _spelt(self, values: np.ndarray, feature: int) -> list[str]:
        if self.inputs.level_names(feature):
            return self.levels(feature)[values.astype(int)].tolist()
        return list(map(self.spelling(feature).spell, values.tolist()))

    def _text(self, chunk: pd.DataFrame, values: np.ndarray, changed: np.ndarray, header: list[str]) -> pd.DataFrame:
        cells = chunk.to_numpy(object, copy=True)
        for feature in np.flatnonzero(changed.any(0)).tolist():
            rows = changed[:, feature]
            cells[rows, self.indices[feature]] = self._spelt(values[rows, feature], feature)
        return pd.DataFrame(cells, columns=header, dtype=object)

    def _typed(self, chunk: pd.DataFrame, values: np.ndarray) -> pa.Table:
        """Return a chunk under Arrow's types. Of text, the features become numbers where that loses nothing."""
        source = self.table.source
        if isinstance(source, ParquetSource):
            if self._stored is None or chunk.index[0] == 1:
                self._stored = _StoredRows(source)
            return self._stored.take(len(chunk))
        if not isinstance(source, RecordSource):
            return pa.Table.from_pandas(chunk, preserve_index=False).replace_schema_metadata()
        columns = [pa.array(cells, pa.string(), mask=cells == "") for cells in chunk.to_numpy(object).T]
        lossless = ~self.table.counts.loc[self.features, ["words", "long"]].any(axis=1)
        for feature in np.flatnonzero(lossless & self.inputs.numeric):
            columns[self.indices[feature]] = pa.array(values[:, feature], from_pandas=True)
        return pa.table(columns, self.table.columns)

    def _patched(self, column: pa.ChunkedArray, values: np.ndarray, rows: np.ndarray, feature: int) -> pa.Array:
        kind = column.type
        if pa.types.is_dictionary(kind):
            levels = pa.array(self._spelt(values[rows], feature)).cast(kind.value_type)
            return _with_levels(column.combine_chunks(), pa.array(rows), levels)
        if pa.types.is_primitive(kind):
            return pc.replace_with_mask(
                column.combine_chunks(), pa.array(rows), pa.array(values[rows]).cast(kind, safe=False)
            )
        spelt = pa.array(self._spelt(values[rows], feature))
        return pc.replace_with_mask(column.cast(pa.string()).combine_chunks(), pa.array(rows), spelt).cast(kind)

    def rewritten(
        self, chunk: pd.DataFrame, values: np.ndarray, changed: np.ndarray, *, as_text: bool
    ) -> pd.DataFrame | pa.Table:
        """Return the next chunk of the table, with the `changed` cells set to `values`, both (n_rows, n_features)."""
        if as_text and isinstance(self.table.source, RecordSource):
            return self._text(chunk, values, changed, self.table.source.header)
        typed = self._typed(chunk, values)
        columns = typed.columns
        for feature in np.flatnonzero(changed.any(0)).tolist():
            index = self.indices[feature]
            columns[index] = self._patched(columns[index], values[:, feature], changed[:, feature], feature)
        if not as_text:
            return pa.Table.from_arrays(columns, schema=typed.schema)
        # As a Python float, the 10.78 of a float32 would be spelt 10.779999732971191.
        columns = [each.cast(pa.string()) if pa.types.is_float32(each.type) else each for each in columns]
        return plain_frame(pa.table(columns, typed.column_names))
