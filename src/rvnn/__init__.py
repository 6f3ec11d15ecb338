"""Robust Covariance Neural Networks: learn from correlated data with holes and spikes."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from rvnn import datasets, nn
    from rvnn.estimators.classifier import RVNNClassifier
    from rvnn.estimators.loading import load
    from rvnn.estimators.regressor import RVNNRegressor
    from rvnn.estimators.repair import CovarianceRepair
    from rvnn.estimators.robust_pca import RobustPCA
    from rvnn.report.plots import plot_damage, plot_frequency_response, plot_importance, plot_matrix

__version__ = "0.1.0"
__all__ = [
    "CovarianceRepair",
    "RVNNClassifier",
    "RVNNRegressor",
    "RobustPCA",
    "datasets",
    "load",
    "nn",
    "plot_damage",
    "plot_frequency_response",
    "plot_importance",
    "plot_matrix",
]

_HOMES = {
    "CovarianceRepair": "estimators.repair",
    "RVNNClassifier": "estimators.classifier",
    "RVNNRegressor": "estimators.regressor",
    "RobustPCA": "estimators.robust_pca",
    "load": "estimators.loading",
} | {name: "report.plots" for name in __all__ if name.startswith("plot_")}


def __getattr__(name: str) -> Any:
    """Import on first use, so that `rvnn --help` does not wait for PyTorch."""
    if name in _HOMES:
        return getattr(import_module(f"rvnn.{_HOMES[name]}"), name)
    if name in __all__:
        return import_module(f"rvnn.{name}")
    raise AttributeError(f"module 'rvnn' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
