"""Polynomial filters over a covariance matrix."""

import torch
from torch import Tensor, nn

from rvnn.nn.correction import LowRankPlusDiagonal

Shift = Tensor | LowRankPlusDiagonal


def covariance_filter(x: Tensor, cov: Shift, taps: Tensor, bias: Tensor | None = None) -> Tensor:
    """The sum over k of Cᵏ x H_k, plus `bias`. No power of C is formed.

    Parameters
    ----------
    x : (n_features, n_samples, in_channels)
    cov : (n_features, n_features)
    taps : (order + 1, in_channels, out_channels)
    bias : (out_channels,), optional

    Returns
    -------
    (n_features, n_samples, out_channels)

    Examples
    --------
    >>> x, cov = torch.tensor([1.0, 0.0]).view(2, 1, 1), torch.tensor([[2.0, 1.0], [1.0, 2.0]])
    >>> covariance_filter(x, cov, torch.ones(2, 1, 1)).flatten()
    tensor([3., 1.])
    """
    n_features, n_samples, n_in = x.shape
    n_taps, _, n_out = taps.shape
    bias = taps.new_zeros(n_out) if bias is None else bias

    def shift(signal: Tensor) -> Tensor:
        return (cov @ signal.reshape(n_features, -1)).view(signal.shape)

    x = x.flatten(0, 1)
    if n_in > n_out and n_taps > 1:  # Horner's rule shifts the output, which is the narrower side.
        out = x @ taps[-1]
        for order in reversed(range(n_taps - 1)):
            out = torch.addmm(shift(out), x, taps[order])
        out = out + bias
    else:
        shifts = [x]
        for _ in range(n_taps - 1):
            shifts.append(shift(shifts[-1]))
        if n_in * n_taps <= max(
            n_out, 8
        ):  # Thin inputs are cheaper to copy side by side than the output is to revisit.
            out = torch.cat([*shifts, x.new_ones(len(x), 1)], 1) @ torch.cat([taps.flatten(0, 1), bias[None]])
        else:
            out = torch.addmm(bias, x, taps[0])
            for shifted, tap in zip(shifts[1:], taps[1:], strict=True):
                out.addmm_(shifted, tap)
    return out.view(n_features, n_samples, n_out)


def frequency_response(taps: Tensor, eigenvalues: Tensor) -> Tensor:
    """h(λ) = Σ h_k λᵏ, the gain on each principal component. taps: (order + 1, ...); returns (n_eigenvalues, ...).

    >>> frequency_response(torch.tensor([1.0, -0.5]), torch.tensor([0.0, 2.0]))
    tensor([1., 0.])
    """
    return torch.tensordot(eigenvalues[:, None] ** torch.arange(len(taps), device=taps.device), taps, 1)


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
