"""The trained network: layers of covariance filters, then a head.

A head holds several members: copies with their own weights, computed together. It takes signals of shape
(n_nodes, runs, n_samples, channels), with one run of samples for each member or one for all.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np

from rvnn.model.arrays import Array, affine, chunks, leaky_relu, like, mapped, namespace
from rvnn.model.compiled.elementwise import gated, silu
from rvnn.model.compiled.panels import MemberPanels
from rvnn.model.features import View
from rvnn.model.linalg.factors import CHUNK_NUMBERS
from rvnn.model.linalg.graph import FEW_CHANNELS, Graph, covariance_filter
from rvnn.model.linalg.shifts import Shift
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts import Description

Dropout = Callable[[Array], Array]


@dataclass(frozen=True)
class Linear:
    weight: Array  # (members, n_in, n_out)
    bias: Array  # (members, 1, n_out)

    @cached_property
    def _panels(self) -> MemberPanels:
        return MemberPanels.of(self.weight, self.bias)

    def __call__(self, x: Array) -> Array:
        if isinstance(x, np.ndarray) and x.dtype == np.float32:
            return self._panels.affine(x)
        return affine(x, like(x, self.weight), like(x, self.bias))


@dataclass(frozen=True)
class MeanHead:
    """The published head: the mean over the nodes, then a small MLP."""

    hidden: Linear
    output: Linear
    n_skip = 0
    takes_any_nodes = True
    activates = False  # whether the head itself applies the last layer's LeakyReLU

    def __call__(self, x: Array, dropout: Dropout | None = None) -> Array:
        pooled = like(self.output.weight, x.sum(0)) / len(x)  # A sum's gradient is a view; a mean's is a copy.
        hidden = leaky_relu(self.hidden(pooled))
        return self.output(dropout(hidden) if dropout else hidden)


@dataclass(frozen=True)
class NodeHead:
    """A gain, a bias and a LeakyReLU for each node and channel, then an MLP, beside a linear path."""

    gain: Array  # (members, 1, n_nodes * channels)
    bias: Array
    slope: Array  # (n_nodes * channels,)
    first: Linear  # Its last columns are the linear path.
    second: Linear
    output: Linear
    n_skip: int  # how many of the network's input channels it sees directly
    takes_any_nodes = False
    activates = True

    def __call__(self, x: Array, dropout: Dropout | None = None) -> Array:
        x = namespace(x).moveaxis(x, 0, 2).reshape(x.shape[1], x.shape[2], -1)
        if isinstance(x, np.ndarray):
            x, activate = self.first(gated(x, self.gain, self.bias, self.slope)), silu
        else:  # A tensor may be in bfloat16, and stays so.
            x = self.first(leaky_relu(x * like(x, self.gain) + like(x, self.bias), like(x, self.slope)))
            activate = namespace(x).nn.functional.silu
        width = self.second.weight.shape[1]
        hidden, linear = x[:, :, :width], x[:, :, width:]
        for layer in self.second, self.output:
            hidden = activate(hidden)
            hidden = layer(dropout(hidden) if dropout else hidden)
        return like(self.gain, hidden + linear)


def _side_by_side(inputs: Array, signal: Array) -> Array:
    """Join two sets of channels. A few are laid out with the samples last, as `covariance_filter` leaves them."""
    xp = namespace(signal)
    if inputs.shape[2] + signal.shape[2] > FEW_CHANNELS:
        return xp.concat([inputs, signal], axis=2)
    return xp.concat([inputs.mT, signal.mT], axis=1).mT


def propagate(
    x: Array, shift: Any, filters: Sequence[Callable[[Array, Any], Array]], head: MeanHead | NodeHead
) -> Array:
    """Pass x, (n_nodes, n_samples, channels), through the layers, and return what the head takes.

    A layer is a bank of `filters` over the matrix `shift`, and then LeakyReLU. Training and prediction both run this.
    """
    signal = x
    for layer, bank in enumerate(filters, 1):
        signal = bank(signal, shift)
        if layer < len(filters) or not head.activates:
            signal = leaky_relu(signal)
    return _side_by_side(x[:, :, : head.n_skip], signal) if head.n_skip else signal


@dataclass(frozen=True)
class NetworkReadout:
    front_end: int
    spectrum: Spectrum  # of the covariance in z-scores
    alpha: float  # of the whitening filter before the layers
    graph: Graph  # over the uncorrected matrix's largest eigenvalue
    taps: Sequence[Array]  # for each layer, (order + 1, in_channels, out_channels)
    biases: Sequence[Array]
    head: MeanHead | NodeHead
    shift: Shift | None = None  # how the graph's base comes from the covariance, if it is not the covariance itself

    @property
    def is_corrected(self) -> bool:
        return bool(self.graph.sparse.any() or self.graph.low_rank.any())

    @property
    def members(self) -> int:
        return len(self.head.output.weight)

    @cached_property
    def _single_head(self) -> MeanHead | NodeHead:
        """A node head in float32, in which it was trained, since it is costly. The published head stays as it is."""
        if self.head.takes_any_nodes:
            return self.head
        return mapped(self.head, lambda each: namespace(each).astype(each, namespace(each).float32))

    @cached_property
    def _whitening(self) -> Array | None:
        """The whitening filter as one matrix, where that is cheaper than its two factors."""
        axes = self.spectrum.axes
        if math.isinf(self.alpha) or axes.shape[1] < len(axes):
            return None
        return (axes * self.spectrum.response(self.spectrum.eigenvalues, self.alpha)) @ axes.T

    def _filtered(self, x: Array) -> Array:
        layers = zip(self.taps, self.biases, strict=True)
        filters = [partial(covariance_filter, taps=taps, bias=bias) for taps, bias in layers]
        return propagate(x, self.graph.shift, filters, self.head)[:, None]

    def signals(self, view: View) -> Array:
        """Return the first layer's input, (n_nodes, n_cases, in_channels)."""
        first = self.taps[0]
        x = like(first, view.values).swapaxes(0, 1)
        if self._whitening is None:
            x = self.spectrum.whiten(x, self.alpha)
        else:
            x = (self._whitening @ x.reshape(len(x), -1)).reshape(x.shape)
        if first.shape[1] > x.shape[2]:
            x = namespace(x).concat([x, like(first, view.uncertainty).T[:, :, None]], axis=2)
        return x

    def outputs(self, view: View) -> Array:
        xp, x = namespace(view.values), self.signals(view)
        row_size = len(x) * max(max(taps.shape[1:]) for taps in self.taps) + 128
        head, parts = self._single_head, chunks(x.shape[1], min(row_size * self.members, 2**12), CHUNK_NUMBERS)
        return like(x, xp.concat([head(self._filtered(x[:, part])) for part in parts], axis=1))

    def describe(self) -> Description:
        return Description()
