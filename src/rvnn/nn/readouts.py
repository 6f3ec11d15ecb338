"""From signals on the nodes to one output for each sample.

A readout can hold several `members`: copies with their own weights, computed together. The samples then come in as
many equal runs, one run for each member.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

from rvnn.nn.filters import uniform

Dropout = Callable[[Tensor], Tensor]


class MemberLinear(nn.Module):
    """(members, n_samples, n_in) to (members, n_samples, n_out)."""

    def __init__(self, members: int, n_in: int, n_out: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.weight = uniform(members, n_in, n_out, fan_in=n_in, generator=generator)
        self.bias = uniform(members, 1, n_out, fan_in=n_in, generator=generator)

    def forward(self, x: Tensor) -> Tensor:
        return torch.baddbmm(self.bias.to(x.dtype), x, self.weight.to(x.dtype))


class MeanReadout(nn.Module):
    """The published readout: the mean over the nodes, then a small MLP. It serves any number of nodes.

    Takes (n_features, n_samples, channels), and returns (n_samples, n_outputs).
    """

    def __init__(
        self,
        channels: int,
        n_outputs: int,
        width: int = 32,
        members: int = 1,
        *,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.members = members
        self.hidden = MemberLinear(members, channels, width, generator)
        self.output = MemberLinear(members, width, n_outputs, generator)

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        pooled = x.sum(0).to(self.output.weight.dtype) / len(x)  # A sum's gradient is a view; a mean's is a copy.
        hidden = functional.leaky_relu(self.hidden(pooled.unflatten(0, (self.members, -1))))
        return self.output(dropout(hidden) if dropout else hidden).flatten(0, 1)


class NodeReadout(nn.Module):
    """A gain and a bias for each node and channel, then an MLP that sees every node, beside a linear path.

    Takes (n_features, n_samples, channels), and returns (n_samples, n_outputs). The first `n_plain` channels
    stay linear after their gain; the others pass through LeakyReLU.
    """

    slope: Tensor

    def __init__(
        self,
        n_features: int,
        channels: int,
        n_outputs: int,
        width: int = 128,
        members: int = 1,
        *,
        n_plain: int = 0,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.members, self.width, n_in = members, width, n_features * channels
        self.gain = nn.Parameter(torch.ones(members, 1, n_in))
        self.bias = nn.Parameter(torch.zeros(members, 1, n_in))
        self.first = MemberLinear(members, n_in, width + n_outputs, generator)  # The last columns are the linear path.
        self.second = MemberLinear(members, width, width, generator)
        self.output = MemberLinear(members, width, n_outputs, generator)
        self.register_buffer("slope", torch.where(torch.arange(n_in) % channels < n_plain, 1, 0.01))
        with torch.no_grad():
            self.first.weight[:, :, width:] = 0

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        x = x.transpose(0, 1).reshape(self.members, -1, self.gain.shape[2])
        x = torch.addcmul(self.bias.to(x.dtype), x, self.gain.to(x.dtype))
        x = functional.prelu(x.flatten(0, 1), self.slope.to(x.dtype)).view_as(x)
        hidden, linear = self.first(x).split([self.width, self.output.bias.shape[2]], 2)
        for layer in self.second, self.output:
            hidden = functional.silu(hidden)
            hidden = layer(dropout(hidden) if dropout else hidden)
        return (hidden + linear).flatten(0, 1).to(self.gain.dtype)
