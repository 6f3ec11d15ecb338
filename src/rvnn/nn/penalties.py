"""The penalties on the corrections. Each owns its value and its proximal step, so both share one weight."""

from dataclasses import dataclass
from typing import Protocol

import torch
from torch import Tensor
from torch.nn import functional


class Penalty(Protocol):
    """What `ProximalAdam` needs of a convex penalty. Any class with these two methods serves."""

    def value(self, matrix: Tensor) -> Tensor:
        """Return the penalty, with its weight."""

    def prox(self, matrix: Tensor, step: float | Tensor) -> Tensor:
        """Return the minimiser of ½ ‖Z - matrix‖² + step x value(Z)."""


def _shrink(values: Tensor, threshold: float | Tensor) -> Tensor:
    if isinstance(threshold, Tensor):
        return values - values.clamp(-threshold, threshold)
    return functional.softshrink(values, threshold)


@dataclass(frozen=True)
class L1Norm:
    """weight x the sum of the absolute entries.

    >>> L1Norm(2.0).prox(torch.tensor([-2.0, 0.25, 3.0]), step=0.25)
    tensor([-1.5000,  0.0000,  2.5000])
    """

    weight: float

    def value(self, matrix: Tensor) -> Tensor:
        return self.weight * matrix.abs().sum()

    def prox(self, matrix: Tensor, step: float | Tensor) -> Tensor:
        """The minimiser of ½ ‖Z - matrix‖² + step x value(Z). Small entries become exactly zero."""
        return _shrink(matrix, step * self.weight)


@dataclass(frozen=True)
class SymmetricNuclearNorm:
    """weight x the sum of the absolute eigenvalues of a symmetric matrix."""

    weight: float

    def value(self, matrix: Tensor) -> Tensor:
        return self.weight * torch.linalg.eigvalsh(matrix).abs().sum()

    def prox(self, matrix: Tensor, step: float | Tensor) -> Tensor:
        """The minimiser of ½ ‖Z - matrix‖² + step x value(Z). Small eigenvalues become exactly zero."""
        eigenvalues, basis = torch.linalg.eigh(matrix)
        shrunk = (basis * _shrink(eigenvalues, step * self.weight)) @ basis.mT
        return (shrunk + shrunk.mT) / 2
