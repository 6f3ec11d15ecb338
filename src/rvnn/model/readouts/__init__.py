"""A readout turns one view into outputs: a logit for each class, or each standardised target."""

from typing import Protocol

from rvnn.model.arrays import Array
from rvnn.model.features import View


class Readout(Protocol):
    @property
    def front_end(self) -> int:
        """The place, among the model's front ends, of the one that it reads."""

    def outputs(self, view: View) -> Array:
        """(members, n_cases, n_outputs). Of several members, member m was trained without fold m."""
