"""A readout turns one view into outputs: a logit for each class, or each standardised target."""

from dataclasses import dataclass
from typing import Protocol

from rvnn.model.arrays import Array
from rvnn.model.features import View
from rvnn.model.linalg.graph import Graph


@dataclass(frozen=True)
class Description:
    """What a readout can tell the diagnostics and the report. It leaves out whatever it does not have."""

    graph: Graph | None = None  # Ĉ, E_s and E_l in z-scores, if it has learned the corrections for a kernel
    filter: Array | None = None  # (n_nodes, width): that kernel's F, with F Fᵀ ∝ (Ĉ + E_s + E_l + αI)⁻¹
    input_weights: Array | None = None  # (members, n_nodes * n_values, n_outputs), if it is linear


class Readout(Protocol):
    @property
    def front_end(self) -> int:
        """The index, among the model's front ends, of the one that it reads."""

    def outputs(self, view: View) -> Array:
        """Return (members, n_cases, n_outputs). Each member was trained on its own rows of the fit's `Splits`."""

    def describe(self) -> Description: ...
