"""The first stage: each of the user's columns becomes some of the network's nodes.

The stage takes the cells as `Inputs` reads them: a number, the index of a level, or a date's seconds. A number is its
own node. Every other kind of column has an encoder.
"""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Protocol

import numpy as np

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.model.encoders.angles import Angle
from rvnn.model.encoders.categories import Category
from rvnn.model.encoders.dates import Calendar


class Encoder(Protocol):
    @property
    def n_nodes(self) -> int: ...

    @property
    def safe_range(self) -> tuple[float, float]:
        """The values of its nodes that are never outliers."""

    def encode(self, cells: np.ndarray) -> np.ndarray:
        """Return the nodes of a column's cells, on a new last axis. Those of a missing cell are NaN."""

    def node_names(self, name: str, levels: list[str]) -> list[str]:
        """Name the nodes after their column, and after its levels if it has any."""


@dataclass(frozen=True)
class Encoders:
    """The encoders of a model's columns or channels, by their indices."""

    n_columns: int
    categories: dict[int, Category] = field(default_factory=dict)
    dates: dict[int, Calendar] = field(default_factory=dict)
    angles: dict[int, Angle] = field(default_factory=dict)
    left_out: list[int] = field(default_factory=list)  # These have no nodes.

    @cached_property
    def by_column(self) -> dict[int, Encoder]:
        return {**self.categories, **self.dates, **self.angles}

    @property
    def is_identity(self) -> bool:
        """Whether every column is its own node."""
        return not (self.by_column or self.left_out)

    @cached_property
    def widths(self) -> np.ndarray:
        """The number of each column's nodes."""
        widths = np.ones(self.n_columns, int)
        widths[self.left_out] = 0
        widths[list(self.by_column)] = [each.n_nodes for each in self.by_column.values()]
        return widths

    @cached_property
    def owners(self) -> np.ndarray:
        """The index of each node's column."""
        return np.repeat(np.arange(self.n_columns), self.widths)

    @cached_property
    def first_nodes(self) -> np.ndarray:
        """The index of each column's first node."""
        return self.widths.cumsum() - self.widths

    @cached_property
    def numbers(self) -> np.ndarray:
        """The indices of the columns of numbers, angles among them. Each has one node."""
        return np.setdiff1d(np.arange(self.n_columns), [*self.categories, *self.dates, *self.left_out])

    def span(self, column: int) -> slice:
        """Return a column's nodes."""
        return slice(self.first_nodes[column], self.first_nodes[column] + self.widths[column])

    def safe_ranges(self) -> np.ndarray | None:
        """Return each node's `safe_range`, (2, n_nodes), with NaN for a number. None means that all are numbers."""
        ranges = np.full((2, self.n_columns), np.nan)
        for column, encoder in self.by_column.items():
            ranges[:, column] = encoder.safe_range
        return ranges[:, self.owners] if self.by_column else None

    def nodes(self, X: Observations, member: np.ndarray | None = None) -> Observations:
        """Return the nodes of X's cells, on the second axis. If all columns are numbers, X is not copied.

        Each row's `member` matters only to the encoders that a fit tests.
        """
        if self.is_identity:
            return X
        nodes = X.map(lambda each: each[:, self.owners])
        for column, encoder in self.by_column.items():
            nodes.values[:, self.span(column)] = np.moveaxis(encoder.encode(X.values[:, column]), -1, 1)
        return nodes

    def of_numbers(self, by_node: np.ndarray, rest: np.ndarray) -> np.ndarray:
        """Return the array `rest`, with the columns of numbers taken from their nodes."""
        result = np.array(rest)
        result[:, self.numbers] = by_node[:, self.first_nodes[self.numbers]]
        return result

    def with_fills(self, X: Observations, nodes: Observations) -> Observations:
        """Return X's cells with the fills that the nodes of their numbers have."""
        if nodes.fill is None or nodes.fill_deviation is None:
            return X
        none = np.full(X.shape, np.nan)
        return replace(
            X, fill=self.of_numbers(nodes.fill, none), fill_deviation=self.of_numbers(nodes.fill_deviation, none)
        )

    def lead_time(self, X: Observations, member: np.ndarray | None = None) -> np.ndarray:
        """Return the days by which each row lies past the training rows, in whichever of its dates lies furthest."""
        leads = [each.lead_time(X.values[:, column]) for column, each in self.dates.items()]
        return np.max([np.zeros(len(X)), *leads], 0)

    def node_names(self, inputs: Inputs) -> list[str]:
        """Name each node after its column."""
        names = {index: [name] for index, name in enumerate(inputs.names) if self.widths[index]}
        for column, encoder in self.by_column.items():
            names[column] = encoder.node_names(inputs.names[column], inputs.level_names(column))
        return [name for column in sorted(names) for name in names[column]]
