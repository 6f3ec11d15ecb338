"""The corrected matrix of a fitted model, and the filters that run on it. Every diagnostic speaks of this one."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rvnn.model.arrays import Array, mapped
from rvnn.model.fitted import Model
from rvnn.model.linalg.graph import Graph
from rvnn.model.linalg.shifts import Shift
from rvnn.monitoring.stability import Filter, InverseRootFilter, PolynomialFilter


@dataclass(frozen=True)
class CorrectedMatrix:
    """The network's matrix, unless that has no corrections and a kernel readout's has, as in a default model."""

    graph: Graph  # over `divisor`
    divisor: float  # the uncorrected matrix's largest eigenvalue, in z-scores
    shift: Shift | None  # None if the uncorrected matrix is the covariance itself
    taps: Sequence[Array] = ()  # of the network's layers, if the matrix is the network's
    kernel_filter: Array | None = None  # the kernel's F, if it is the kernel's

    @property
    def readout(self) -> str:
        return "network" if self.kernel_filter is None else "kernel"

    def layers(self) -> list[list[list[Filter]]]:
        """Return the filters, by layer, input channel and output channel. A kernel's costs an eigendecomposition."""
        if self.kernel_filter is not None:
            return [[[_kernel_filter(self.graph, self.kernel_filter)]]]
        return [
            [[PolynomialFilter(each) for each in by_output] for by_output in np.moveaxis(taps, 0, -1)]
            for taps in self.taps
        ]

    def parts(self) -> list[np.ndarray]:
        """Return the uncorrected matrix, E_s and E_l, in z-scores."""
        return [part * self.divisor for part in self.graph.parts()]

    def uncorrected(self, covariance: np.ndarray) -> np.ndarray:
        """Return the matrix that the filters would run on with no corrections, given a covariance of z-scores."""
        return self.shift.of(covariance) if self.shift else covariance / self.divisor


def _kernel_filter(graph: Graph, matrix: Array) -> InverseRootFilter:
    """Read the response off a kernel's filter F. Along an axis v with eigenvalue λ, 1 / ‖Fᵀ v‖² is a line in λ."""
    eigenvalues, axes = np.linalg.eigh(sum(graph.parts()))
    line = np.linalg.lstsq(np.vander(eigenvalues, 2), 1 / np.square(axes.T @ matrix).sum(1))[0]
    return InverseRootFilter(*line)


def corrected_matrix(model: Model) -> CorrectedMatrix:
    """Return the matrix of the readout that has learned the corrections, or else the network's."""
    network, largest = model.network, model.network.spectrum.largest
    for found in (each.describe() for each in model.predictor.readouts if not each.front_end):
        if found.graph and not network.is_corrected:
            graph = mapped(found.graph, lambda part: part / largest)
            return CorrectedMatrix(graph, largest, None, kernel_filter=found.filter)
    divisor = network.shift.divisor if network.shift else largest
    return CorrectedMatrix(network.graph, divisor, network.shift, network.taps)


def estimated_covariance(model: Model) -> np.ndarray:
    """Return Ĉ in z-scores."""
    network = model.network
    return network.shift.covariance if network.shift else network.graph.parts()[0] * network.spectrum.largest


@dataclass(frozen=True)
class FrequencyResponse:
    """The gain of each filter on each axis of the corrected matrix. Eigenvalues are over the uncorrected largest."""

    readout: str  # whose matrix and filters these are: "network", or "kernel", which has one filter
    eigenvalues: np.ndarray  # of the corrected matrix, ascending: (n_eigenvalues,)
    responses: list[np.ndarray]  # for each layer, (n_eigenvalues, in_channels, out_channels)
    lipschitz: list[np.ndarray]  # for each layer, P over the spectrum's range: (in_channels, out_channels)
    whitening: dict[float, np.ndarray]  # for the α in front of the network, if any: (n_eigenvalues,)


def filter_responses(model: Model) -> FrequencyResponse:
    """Evaluate the filters that run on the corrected matrix over its spectrum."""
    matrix, network = corrected_matrix(model), model.network
    eigenvalues, whitening = matrix.graph.eigenvalues(), {}
    if matrix.readout == "network" and not matrix.shift and network.alpha < np.inf:
        whitening[network.alpha] = network.spectrum.response(eigenvalues.clip(min=0) * matrix.divisor, network.alpha)
    layers = matrix.layers()
    gains = [[[each(eigenvalues) for each in row] for row in layer] for layer in layers]
    slopes = [[[each.lipschitz(*eigenvalues[[0, -1]]) for each in row] for row in layer] for layer in layers]
    responses = [np.moveaxis(np.array(each), -1, 0) for each in gains]
    return FrequencyResponse(matrix.readout, eigenvalues, responses, [np.array(each) for each in slopes], whitening)
