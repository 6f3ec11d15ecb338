"""What a model was fitted on, so that later data is read the same way."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.columns import Columns
from rvnn.data.names import Names
from rvnn.data.notation import Notation, guess_codes
from rvnn.data.observations import Observations
from rvnn.messages import InputError


@dataclass(frozen=True)
class Inputs:
    n_features: int
    feature_names: list[str] | None = None  # of a frame
    columns: Columns | None = None  # how to read a frame that held more than numbers
    n_times: int | None = None  # of recordings; None for a table
    channel_names: list[str] | None = None
    sampling_rate: float | None = None
    limits: np.ndarray | None = None  # each column's detection limit, or NaN
    notation: Notation | None = None  # of the columns, and then of the targets; None for the plain one

    @cached_property
    def feature_notation(self) -> Notation:
        return self.notation.of(slice(self.n_features)) if self.notation else Notation.plain(self.n_features)

    def coded_targets(self, y: np.ndarray) -> np.ndarray:
        """Mark the rows of y, (n_rows, n_targets), that hold a code for missing: one from training, or a new one."""
        if not self.notation or len(self.notation.percent) != self.n_features + y.shape[1]:
            return np.zeros(len(y), bool)
        notation = self.notation.of(slice(self.n_features, None))
        if notation.given is None:
            notation = replace(notation, codes=np.r_[notation.codes, guess_codes(y, ["y"] * y.shape[1])])
        return np.any(notation.coded(y), axis=1)

    @property
    def names(self) -> list[str]:
        """Of the columns or channels."""
        return self.channel_names or self.feature_names or [f"x{index}" for index in range(self.n_features)]

    @property
    def numeric(self) -> np.ndarray:
        """Mark the columns or channels that hold numbers."""
        return self.columns.numeric if self.columns else np.ones(self.n_features, bool)

    @property
    def used(self) -> np.ndarray:
        """Mark those that are not left out."""
        return ~np.isin(np.arange(self.n_features), self.columns.left_out if self.columns else [])

    def level_names(self, column: int) -> list[str]:
        """Return the named levels of a category, and none for any other column."""
        return self.columns.categories[column].names if self.columns and column in self.columns.categories else []

    def read(self, X: Observations) -> Observations:
        """Return the cells, as `Columns.read` gives them, from the model's own columns in their order."""
        if self.columns:
            return self.with_bounds(self.columns.read(pd.DataFrame(X.values), self.feature_notation), X)
        return self.with_bounds(self.feature_notation.blanked(Observations(np.asarray(X.values, float))), X)

    def with_bounds(self, X: Observations, given: Observations | None = None) -> Observations:
        """Give X the bounds of the `given` cells that it was read from, and censor it at `limits`."""
        if given is not None and given.any_censored:
            X = X.censoring(given.side, given.limit)
        if self.limits is None:
            return X
        return X.censoring(np.where(X.values <= self.limits.astype(X.values.dtype), -1, 0), self.limits)

    def with_limits(self, detection_limits: Any) -> "Inputs":
        """From a dict whose keys are columns' names or indices."""
        if detection_limits is None:
            return self
        if not isinstance(detection_limits, Mapping) or self.n_times:
            raise InputError("detection_limits must be a dict from a table's column, by name or index, to its limit.")
        limits, names = np.full(self.n_features, np.nan), Names(self.names)
        for column, limit in detection_limits.items():
            by_place = isinstance(column, int | np.integer) and -self.n_features <= column < self.n_features
            index = column if by_place else self.names.index(names.require(str(column), "detection_limits"))
            if not (isinstance(limit, Real) and math.isfinite(limit) and self.numeric[index]):
                raise InputError(f"The detection limit of {column!r} must be a finite number, for a column of numbers.")
            limits[index] = limit
        return replace(self, limits=limits)
