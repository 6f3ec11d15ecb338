"""From signals on the nodes to one output for each sample.

A readout can hold several `members`: copies with their own weights, computed together. The samples then come in as
many equal runs, one run for each member.
"""

import torch
from torch import Tensor, nn

from rvnn.model.readouts.network import Dropout, Linear, MeanHead, NodeHead
from rvnn.nn.filters import uniform


class MemberLinear(nn.Module):
    """(members, n_samples, n_in) to (members, n_samples, n_out)."""

    def __init__(self, members: int, n_in: int, n_out: int, generator: torch.Generator | None) -> None:
        super().__init__()
        self.weight = uniform(members, n_in, n_out, fan_in=n_in, generator=generator)
        self.bias = uniform(members, 1, n_out, fan_in=n_in, generator=generator)

    def stage(self) -> Linear:
        return Linear(self.weight, self.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.stage()(x)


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

    def stage(self) -> MeanHead:
        """The record that computes for this module, over the module's own tensors."""
        return MeanHead(self.hidden.stage(), self.output.stage())

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        return self.stage()(x.unflatten(1, (self.members, -1)), dropout).flatten(0, 1)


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
        self.members, self.width, self.n_plain = members, width, n_plain
        n_in = n_features * channels
        self.gain = nn.Parameter(torch.ones(members, 1, n_in))
        self.bias = nn.Parameter(torch.zeros(members, 1, n_in))
        self.first = MemberLinear(members, n_in, width + n_outputs, generator)  # The last columns are the linear path.
        self.second = MemberLinear(members, width, width, generator)
        self.output = MemberLinear(members, width, n_outputs, generator)
        self.register_buffer("slope", torch.where(torch.arange(n_in) % channels < n_plain, 1, 0.01))
        with torch.no_grad():
            self.first.weight[:, :, width:] = 0

    def stage(self) -> NodeHead:
        """The record that computes for this module, over the module's own tensors."""
        layers = self.first.stage(), self.second.stage(), self.output.stage()
        return NodeHead(self.gain, self.bias, self.slope, *layers, self.n_plain)

    def forward(self, x: Tensor, dropout: Dropout | None = None) -> Tensor:
        return self.stage()(x.unflatten(1, (self.members, -1)), dropout).flatten(0, 1)
