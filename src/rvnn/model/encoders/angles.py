"""An angle as a number that is cut open where its values are fewest."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Angle:
    """Its one node lies within half a turn of the `centre`, so that 359° stands beside 1° if the centre is north."""

    start: float  # of the column's values: 0, or half a turn below
    turn: float
    centre: float
    n_nodes = 1

    @property
    def safe_range(self) -> tuple[float, float]:
        return self.centre - self.turn / 2, self.centre + self.turn / 2

    def encode(self, cells: np.ndarray) -> np.ndarray:
        """A value outside the turn is no angle. It stays as it is, so that the repair can flag it."""
        low, inside = self.safe_range[0], (cells >= self.start) & (cells <= self.start + self.turn)
        with np.errstate(invalid="ignore"):
            return np.where(inside, low + (cells - low) % self.turn, cells)[..., None]

    def decode(self, node: np.ndarray) -> np.ndarray:
        """Return a node's values within the column's own turn.

        >>> Angle(0, 360, 10).decode(np.array([-5.0, 20.0]))
        array([355.,  20.])
        """
        with np.errstate(invalid="ignore"):
            return self.start + (node - self.start) % self.turn

    def node_names(self, name: str, levels: list[str]) -> list[str]:
        return [name]
