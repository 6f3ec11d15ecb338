"""Polynomial filters over a covariance matrix."""

import torch
from torch import Tensor, nn

from rvnn.model.linalg.graph import LowRankPlusDiagonal, covariance_filter

Shift = Tensor | LowRankPlusDiagonal


def uniform(*shape: int, fan_in: int, generator: torch.Generator | None) -> nn.Parameter:
    """Weights drawn as `torch.nn.Linear` draws its own."""
    return nn.Parameter(torch.empty(shape).uniform_(-(fan_in**-0.5), fan_in**-0.5, generator=generator))


class CovarianceFilter(nn.Module):
    """A bank of learned filters: `covariance_filter` with parameters `taps` and `bias`. It computes in x's dtype."""

    def __init__(
        self, in_channels: int, out_channels: int, order: int = 1, *, generator: torch.Generator | None = None
    ) -> None:
        super().__init__()
        fan_in = (order + 1) * in_channels
        self.taps = uniform(order + 1, in_channels, out_channels, fan_in=fan_in, generator=generator)
        self.bias = uniform(out_channels, fan_in=fan_in, generator=generator)

    def forward(self, x: Tensor, cov: Shift) -> Tensor:
        return covariance_filter(x, cov.to(x.dtype), self.taps.to(x.dtype), self.bias.to(x.dtype))


class VNNLayer(CovarianceFilter):
    """A filter bank followed by LeakyReLU."""

    def forward(self, x: Tensor, cov: Shift) -> Tensor:
        return nn.functional.leaky_relu(super().forward(x, cov))
