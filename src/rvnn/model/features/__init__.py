"""A front end is one view of a repaired case."""

from dataclasses import dataclass
from typing import Protocol

from rvnn.model.arrays import Array
from rvnn.model.repair import Repaired

LARGEST_SIGNAL = 12.0  # A repaired row's trusted cells can still be far out, when they all are.


@dataclass(frozen=True)
class View:
    values: Array  # (n_cases, n_nodes, n_values)
    uncertainty: Array  # (n_cases, n_nodes): the uncertainty of each node's values

    @property
    def flat(self) -> Array:
        return self.values.reshape(len(self.values), -1)


class FrontEnd(Protocol):
    @property
    def n_times(self) -> int | None:
        """The one length of case that it can take; None for any."""

    def view(self, repaired: Repaired) -> View: ...
