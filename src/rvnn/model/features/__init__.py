"""A front end is one view of a repaired case."""

from dataclasses import dataclass
from typing import Any, Protocol

from rvnn.model.arrays import Array
from rvnn.model.repair import Repaired

LARGEST_SIGNAL = 12.0  # A repaired row's trusted cells can still be far out, when they all are.


@dataclass(frozen=True)
class View:
    values: Array  # (n_cases, n_nodes, n_values)
    uncertainty: Array  # (n_cases, n_nodes): a cell's posterior standard deviation, or a channel's missing fraction

    def __getitem__(self, cases: Any) -> "View":
        return View(self.values[cases], self.uncertainty[cases])

    @property
    def flat(self) -> Array:
        return self.values.reshape(len(self.values), -1)


class FrontEnd(Protocol):
    @property
    def n_times(self) -> int | None:
        """The one length of case that it can take; None for any."""

    def view(self, repaired: Repaired) -> View: ...

    def describe(self, rate: float | None) -> list[str]:
        """Name the view for a report, or else each of its nodes. `rate` is the recordings' sampling rate in Hz."""


def frequency_span(low: float, high: float, rate: float | None) -> str:
    """Spell a band whose ends are fractions of the Nyquist rate.

    >>> frequency_span(0.25, 0.5, 100)
    '12.5-25 Hz'
    """
    scale, unit = (rate / 2, "Hz") if rate else (0.5, "cycles a sample")
    return f"{low * scale:.3g}-{high * scale:.3g} {unit}"
