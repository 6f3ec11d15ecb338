"""Put repaired numbers back into a table, in its own style."""

import numpy as np
import pandas as pd

from rvnn.files.sources import RecordSource
from rvnn.files.table import Table

DIGITS = 4  # of a column's spread, kept in a repaired value


class Rewriter:
    """A repaired value is rounded like its column. In text, every other cell keeps its spelling."""

    def __init__(self, table: Table, features: list[str], sample: np.ndarray, spread: np.ndarray) -> None:
        self.table, self.features = table, features
        sample = sample.reshape(-1, len(features))
        finite = np.isfinite(sample)
        whole = (np.where(finite, sample, 0) % 1 == 0).all(0) & finite.any(0)
        decimals = np.maximum(0, DIGITS - 1 - np.floor(np.log10(spread))).astype(int)
        self.decimals = np.where(whole, 0, decimals)

    def rounded(self, values: np.ndarray, censored: np.ndarray) -> np.ndarray:
        """A `censored` cell keeps more digits, so as to stay inside its limit."""
        with np.errstate(over="ignore", invalid="ignore"):
            columns = [column.round(decimals) for column, decimals in zip(values.T, self.decimals, strict=True)]
        result = np.where(np.isfinite(columns), columns, values.T).T + 0.0  # Adding 0 turns -0 into 0.
        result[censored] = [float(f"{value:.{2 * DIGITS}g}") for value in values[censored]]
        return result

    def _spelled(self, values: np.ndarray, column: str) -> list[str]:
        texts = [repr(value).removesuffix(".0") for value in values.tolist()]
        return [text.replace(".", ",") for text in texts] if self.table.decimal_comma[column] else texts

    def frame(self, chunk: pd.DataFrame, values: np.ndarray, replaced: np.ndarray, *, as_text: bool) -> pd.DataFrame:
        source = self.table.source
        if not (as_text and isinstance(source, RecordSource)):
            numbers = pd.DataFrame(values, chunk.index, self.features)
            return pd.concat([chunk.drop(columns=self.features), numbers], axis=1)[chunk.columns]
        cells = chunk.to_numpy(object, copy=True)
        for feature, place in enumerate(chunk.columns.get_indexer(self.features)):
            rows = replaced[:, feature]
            cells[rows, place] = self._spelled(values[rows, feature], self.features[feature])
        return pd.DataFrame(cells, columns=source.header, dtype=object)
