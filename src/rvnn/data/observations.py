"""What is known of each cell: its value, or a bound on it, or nothing."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

BOUND_MARGIN = 1e-3  # Where a number must stand in for ">100", it lies this fraction above 100.


@dataclass(frozen=True)
class Observations:
    """A table or recordings, with bounds on the cells that are censored at a detection limit.

    All the arrays have one shape. A cell that is missing or censored has the value NaN.

    | Cell                  | lower | upper |
    |-----------------------|-------|-------|
    | measured or missing   | NaN   | NaN   |
    | "<0.5"                | -inf  | 0.5   |
    | ">100"                | 100   | inf   |
    | "n.d.", with no limit | -inf  | NaN   |

    A sequential model adds what the earlier rows say of each untrusted cell, as a `fill` and its standard deviation.
    Both are NaN in the other cells. So a row keeps its past when it is taken out of its log.

    Until a model's `Inputs` have encoded them, the values may be a frame that also has columns of text.
    """

    values: Any
    lower: np.ndarray | None = None  # Both are None if no cell is censored, so that plain data costs nothing.
    upper: np.ndarray | None = None
    fill: np.ndarray | None = None
    fill_deviation: np.ndarray | None = None

    @classmethod
    def of(cls, X: Any) -> "Observations":
        """Return X itself if it is observations already, and otherwise X as values with no bounds."""
        return X if isinstance(X, cls) else cls(X)

    @classmethod
    def concatenate(
        cls, parts: Sequence["Observations"], join: Callable[[Any], Any] = np.concatenate
    ) -> "Observations":
        """Put the rows of some observations under each other. `join` does so for their values."""
        joined = {}
        for name in (each.name for each in fields(cls)[1:]):
            if any(getattr(part, name) is not None for part in parts):
                joined[name] = np.concatenate([part._or_nan(getattr(part, name)) for part in parts])
        return cls(join([part.values for part in parts]), **joined)

    def _or_nan(self, array: np.ndarray | None) -> np.ndarray:
        return np.full(self.shape, np.nan) if array is None else array

    def bounds(self) -> np.ndarray:
        """Return the lower and the upper bounds, on a first axis, even if no cell is censored."""
        return np.array([self._or_nan(self.lower), self._or_nan(self.upper)])

    def map(self, function: Callable[[Any], Any]) -> "Observations":
        """Rearrange all the arrays alike. Where the `function` puts NaN, a cell is missing."""
        arrays = self.values, self.lower, self.upper, self.fill, self.fill_deviation
        return Observations(*(None if each is None else function(each) for each in arrays))

    def __getitem__(self, index: Any) -> "Observations":
        return self.map(lambda each: each[index])

    def __len__(self) -> int:
        return len(self.values)

    @property
    def shape(self) -> tuple[int, ...]:
        return self.values.shape

    @property
    def ndim(self) -> int:
        return self.values.ndim

    @property
    def row_size(self) -> int:
        """The number of cells in a row or a case."""
        return math.prod(self.shape[1:])

    @property
    def n_instants(self) -> int:
        """The number of a table's rows, or of the instants in all the cases."""
        return len(self) * math.prod(self.shape[2:])

    def without(self, cells: np.ndarray) -> "Observations":
        """Return a copy in which these cells are missing. The marks are broadcast to the data's shape."""
        return self.map(lambda each: np.where(cells, np.nan, each))

    def without_columns(self, columns: Any) -> "Observations":
        """Return a copy in which the columns or channels at these indices are missing."""
        return self.without(np.isin(np.arange(self.shape[1]), columns).reshape(-1, *[1] * (self.ndim - 2)))

    def without_sensors(self, marks: np.ndarray) -> "Observations":
        """Return the data with the marked cells or whole channels of cases missing. `marks` is (n_rows, n_columns)."""
        return self.without(marks.reshape(*marks.shape, *[1] * (self.ndim - 2))) if marks.any() else self

    def widened(self, columns: np.ndarray) -> "Observations":
        """Return a wider table, in which the marked `columns` hold this one's and the others are missing."""

        def widen(narrow: np.ndarray) -> np.ndarray:
            wide = np.full((len(narrow), len(columns)), np.nan)
            wide[:, columns] = narrow
            return wide

        return self.map(widen)

    def censoring(self, side: np.ndarray, limit: np.ndarray) -> "Observations":
        """Return a copy in which each cell lies below its `limit` where `side` is -1, and above it where that is 1."""
        if not side.any():
            return self
        lower, upper = self.bounds()
        lower = np.select([side < 0, side > 0], [-np.inf, limit], lower)
        upper = np.select([side < 0, side > 0], [limit, np.inf], upper)
        return replace(self, values=np.where(side == 0, self.values, np.nan), lower=lower, upper=upper)

    @cached_property
    def side(self) -> np.ndarray:
        """-1 for a cell below its limit, 1 for one above it, and 0 for any other."""
        if self.lower is None or self.upper is None:
            return np.broadcast_to(np.int8(0), self.shape)
        return np.isposinf(self.upper).astype(np.int8) - np.isneginf(self.lower)

    @property
    def limit(self) -> np.ndarray:
        """Each censored cell's limit. It is NaN where none was given, and in the other cells."""
        bounds = self.bounds()
        return np.where(self.side < 0, bounds[1], bounds[0])

    @property
    def censored(self) -> np.ndarray:
        return self.side != 0

    @property
    def any_censored(self) -> bool:
        return self.lower is not None and bool(self.side.any())

    @property
    def known(self) -> np.ndarray:
        """Which cells have a finite value, a bound or a fill."""
        known = np.isfinite(self.values) if self.lower is None else np.isfinite(self.values) | self.censored
        return known if self.fill is None else known | ~np.isnan(self.fill)

    @property
    def empty(self) -> np.ndarray:
        """Which rows or cases have nothing `known`: (n_rows,)."""
        return np.logical_not(self.known.any(tuple(range(1, self.ndim))))

    @property
    def at_limits(self) -> np.ndarray:
        """The values, with each censored cell at its limit, or else at its column's least or greatest number."""
        if not self.any_censored:
            return self.values
        values = np.where(self.censored, self.limit, self.values)
        ends = np.select([self.side < 0, self.side > 0], [np.fmin.reduce(values), np.fmax.reduce(values)], np.nan)
        return np.where(np.isnan(values), ends, values)

    @cached_property
    def substituted(self) -> np.ndarray:
        """The values, with a stand-in in each censored cell, for methods that cannot use a bound.

        Below a positive limit the stand-in is half of it, as is usual for assays. Otherwise it lies just past the
        limit. A cell with no stated limit stays missing.
        """
        if not self.any_censored:
            return self.values
        side, limit = self.side, self.limit
        past = limit + side * BOUND_MARGIN * np.where(limit == 0, 1, np.abs(limit))
        return np.where(side == 0, self.values, np.where((side < 0) & (limit > 0), limit / 2, past))


def _holds_masks(X: Any) -> bool:
    """Whether X is a list that has masked arrays or cells in it, at any depth."""
    if not isinstance(X, list | tuple) or not X:
        return False
    kinds = set(map(type, X))
    if any(issubclass(kind, np.ma.MaskedArray) for kind in kinds):
        return True
    return any(issubclass(kind, list | tuple) for kind in kinds) and any(map(_holds_masks, X))


def with_nan(X: Any) -> Any:
    """Return X with NaN for each masked cell, None, `pd.NA` and `pd.NaT`. Anything that has none stays as it is."""
    if _holds_masks(X):
        X = [with_nan(each) for each in X]
    if np.ma.isMaskedArray(X):
        if not np.ma.getmaskarray(X).any():
            return X.data
        return np.ma.filled(X if X.dtype.kind == "f" else X.astype(float if X.dtype.kind in "iub" else object), np.nan)
    if isinstance(X, list | tuple | np.ndarray) and (cells := np.asarray(X)).dtype == object:
        return np.where(pd.isna(cells), np.nan, cells)
    return X
