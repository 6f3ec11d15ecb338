"""`CovarianceRepair`."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from rvnn.data.inputs import Inputs
from rvnn.devices import placed, resolve_device
from rvnn.estimators.inputs import AcceptsGaps, read_first, read_later, warn_unusable
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.recordings import RecordingRepair
from rvnn.model.repair import inspections
from rvnn.model.tables import TableRepair


class CovarianceRepair(OneToOneFeatureMixin, TransformerMixin, AcceptsGaps):
    """Flag the cells that disagree with the rest of their row, and fill them and the missing ones.

    X is (n_rows, n_features) or (n_cases, n_channels, n_times). NaN is missing, and infinity is flagged. In
    recordings, a sample is judged against its neighbours in time, and filled from time and the other channels.

    Parameters
    ----------
    covariance : "robust", "sample", an (n_features, n_features) matrix, or a scikit-learn covariance estimator
    device : "cpu" or "cuda"

    Attributes
    ----------
    location_ : (n_features,), in X's units
    covariance_ : (n_features, n_features), in X's units; positive definite, and built when asked for

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> X = rng.normal(size=(300, 1)) + 0.05 * rng.normal(size=(300, 5))
    >>> CovarianceRepair().fit(X).transform([[1.0, 1.0, -1.0, np.nan, 1.0]]).round(1)
    array([[1., 1., 1., 1., 1.]])
    """

    inputs_: Inputs
    stage_: TableRepair | RecordingRepair

    def __init__(self, *, covariance: Any = "robust", device: str = "cpu") -> None:
        self.covariance = covariance
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance, and how far healthy cells stray from it. y is ignored."""
        from rvnn.fitting.plain import covariance_rule
        from rvnn.fitting.repair import as_tensor, fit_repair, sample_size

        rule, device = covariance_rule(self.covariance), resolve_device(self.device)
        values, self.inputs_ = read_first(self, X, categorical=False)
        sample = as_tensor(values[spread_over(len(values), sample_size(values))], device)
        self.stage_ = to_numpy(fit_repair(sample, rule))
        warn_unusable(self.stage_.scaling, self.inputs_)
        return self

    @property
    def location_(self) -> np.ndarray:
        check_is_fitted(self)
        return self.stage_.scaling.values(self.stage_.gaussian.location)

    @property
    def covariance_(self) -> np.ndarray:
        check_is_fitted(self)
        return self.stage_.gaussian.dense() * np.outer(self.stage_.scaling.spread, self.stage_.scaling.spread)

    def _read(self, X: ArrayLike) -> np.ndarray:
        check_is_fitted(self)
        return read_later(self, X, self.inputs_)

    def _gather(self, X: ArrayLike, field: str) -> np.ndarray:
        X = self._read(X)
        result = np.empty(X.shape, bool if field == "flagged" else X.dtype)
        for rows, found in inspections(placed(self.stage_, self.device), X):
            result[rows] = getattr(found, field)
        return result

    def transform(self, X: ArrayLike) -> np.ndarray:
        """X with its missing and flagged cells replaced. Every other cell is kept bit for bit."""
        return self._gather(X, "filled")

    def flag(self, X: ArrayLike) -> np.ndarray:
        """Booleans of X's shape: observed, but an outlier."""
        return self._gather(X, "flagged")

    def outlyingness(self, X: ArrayLike) -> np.ndarray:
        """How far each cell lies from what the rest predict for it, in standard deviations; 0 where missing."""
        return self._gather(X, "outlyingness")

    def uncertainty(self, X: ArrayLike) -> np.ndarray:
        """The standard deviation of each replaced cell, in X's units; 0 elsewhere."""
        return self._gather(X, "uncertainty")

    def __sklearn_is_fitted__(self) -> bool:
        return "stage_" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
