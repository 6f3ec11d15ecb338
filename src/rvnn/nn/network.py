"""The covariance neural network."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Literal

import torch
from torch import Tensor, nn

from rvnn.messages import InputError
from rvnn.model.readouts.network import Dropout, propagate
from rvnn.nn.correction import Covariance
from rvnn.nn.filters import CovarianceFilter, Shift
from rvnn.nn.readouts import MeanReadout, NodeReadout


class VNN(nn.Module):
    """Layers of covariance filters, then a readout. With a `CorrectedCovariance`, it makes an `RVNN`.

    Parameters
    ----------
    in_channels, n_outputs : int
    hidden
        The channels of each layer.
    order
        The K of each filter.
    readout
        "mean", as published, or "node", which needs `n_features`.
    members
        How many readouts share the filters; see `MeanReadout`.
    width
        The units in each of the node readout's hidden layers.
    n_skip
        How many of the input's first channels the node readout also sees directly.
    generator
        Draws the first weights; by default, torch's global generator does.

    Examples
    --------
    >>> VNN(1, 3)(torch.randn(5, 8, 1), torch.eye(5)).shape
    torch.Size([8, 3])
    """

    def __init__(
        self,
        in_channels: int,
        n_outputs: int,
        hidden: Sequence[int] = (32, 32),
        order: int = 1,
        *,
        readout: Literal["mean", "node"] = "mean",
        n_features: int | None = None,
        members: int = 1,
        n_skip: int = 0,
        width: int = 128,
        generator: torch.Generator | None = None,
    ) -> None:
        super().__init__()
        self.members = members
        self.layers = nn.ModuleList(
            CovarianceFilter(before, after, order, generator=generator)
            for before, after in pairwise([in_channels, *hidden])
        )
        self.readout: MeanReadout | NodeReadout
        if readout == "mean":
            self.readout = MeanReadout(hidden[-1], n_outputs, members=members, generator=generator)
        elif readout == "node" and n_features:
            self.readout = NodeReadout(
                n_features, n_skip + hidden[-1], n_outputs, width, members, n_plain=n_skip, generator=generator
            )
        else:
            raise InputError(f"readout must be 'mean', or 'node' with n_features. Got {readout!r} and {n_features}.")

    def forward(self, x: Tensor, cov: Shift, dropout: Dropout | None = None) -> Tensor:
        """x: (n_features, n_samples, in_channels); cov: (n_features, n_features). Returns (n_samples, n_outputs)."""
        return self.readout(propagate(x, cov, list(self.layers), self.readout.stage()), dropout)


class RVNN(nn.Module):
    """A `network` that runs on its own corrected `covariance`.

    It takes (n_features, n_samples, in_channels) to (n_samples, n_outputs), the mean over the network's members.
    """

    def __init__(self, network: VNN, covariance: Covariance) -> None:
        super().__init__()
        self.network = network
        self.covariance = covariance

    def by_member(self, x: Tensor) -> Tensor:
        """Return every member's outputs for the same samples: (members, n_samples, n_outputs)."""
        members = self.network.members
        return self.network(x.repeat(1, members, 1), self.covariance()).unflatten(0, (members, -1))

    def forward(self, x: Tensor) -> Tensor:
        return self.by_member(x).mean(0)
