"""The published method as plain PyTorch modules and functions, for people who write their own training loop.

Signals are node-major, (n_features, n_samples, channels), so that one matrix product shifts a whole batch.
"""

from rvnn.model.linalg.graph import covariance_filter, frequency_response
from rvnn.model.linalg.shifts import hard_threshold, soft_threshold, sparse_precision, universal_threshold
from rvnn.nn.correction import CorrectedCovariance, FactoredCovariance, sample_covariance
from rvnn.nn.filters import CovarianceFilter, VNNLayer
from rvnn.nn.fitted import FittedRVNN
from rvnn.nn.network import RVNN, VNN
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm
from rvnn.nn.proximal import ProximalAdam
from rvnn.nn.readouts import MeanReadout, NodeReadout

__all__ = [
    "RVNN",
    "VNN",
    "CorrectedCovariance",
    "CovarianceFilter",
    "FactoredCovariance",
    "FittedRVNN",
    "L1Norm",
    "MeanReadout",
    "NodeReadout",
    "Penalty",
    "ProximalAdam",
    "SymmetricNuclearNorm",
    "VNNLayer",
    "covariance_filter",
    "frequency_response",
    "hard_threshold",
    "sample_covariance",
    "soft_threshold",
    "sparse_precision",
    "universal_threshold",
]
