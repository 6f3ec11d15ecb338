"""Plain PyTorch modules and functions, for people who write their own training loop.

Signals are node-major, (n_features, n_samples, channels), so that one matrix product shifts a whole batch.
"""

from rvnn.model.linalg.graph import covariance_filter, frequency_response
from rvnn.nn.correction import CorrectedCovariance, FactoredCovariance
from rvnn.nn.filters import CovarianceFilter, VNNLayer
from rvnn.nn.network import VNN
from rvnn.nn.penalties import L1Norm, SymmetricNuclearNorm
from rvnn.nn.readouts import MeanReadout, NodeReadout

__all__ = [
    "VNN",
    "CorrectedCovariance",
    "CovarianceFilter",
    "FactoredCovariance",
    "L1Norm",
    "MeanReadout",
    "NodeReadout",
    "SymmetricNuclearNorm",
    "VNNLayer",
    "covariance_filter",
    "frequency_response",
]
