"""`CovarianceRepair`."""

from collections.abc import Iterator
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from rvnn.estimators.inputs import DataReader, resolve_device
from rvnn.estimators.parameters import covariance_rule
from rvnn.estimators.state import moved, placed
from rvnn.fitting.fit import as_tensor, row_chunks, sample_size, spread_over
from rvnn.repair.recordings import RecordingRepair, fit_recording_repair
from rvnn.repair.tables import Inspection, TableRepair, fit_table_repair


def in_units(matrix: Tensor, spread: Tensor) -> np.ndarray:
    """A covariance of scores, in the units of the data."""
    return (matrix * (spread * spread[:, None])).numpy()


class CovarianceRepair(OneToOneFeatureMixin, TransformerMixin, DataReader):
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

    _repair: TableRepair | RecordingRepair

    def __init__(self, *, covariance: Any = "robust", device: str = "cpu") -> None:
        self.covariance = covariance
        self.device = device

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Estimate the covariance, and how far healthy cells stray from it. y is ignored."""
        return self._fit(X)

    def _fit(self, X: ArrayLike, channels: list[str] | None = None) -> Self:
        rule, device = covariance_rule(self.covariance), resolve_device(self.device)
        X = self._read(X, reset=True, categorical=False)
        self._channel_names = channels or self._channel_names
        x = as_tensor(X[spread_over(len(X), sample_size(X))], device)
        self._repair = moved((fit_table_repair if X.ndim == 2 else fit_recording_repair)(x, rule), torch.device("cpu"))
        self._warn_unusable(self._repair.scaling)
        return self

    @property
    def location_(self) -> np.ndarray:
        check_is_fitted(self)
        return self._repair.scaling.values(self._repair.gaussian.location).numpy()

    @property
    def covariance_(self) -> np.ndarray:
        check_is_fitted(self)
        return in_units(self._repair.gaussian.dense(), self._repair.scaling.spread)

    def _inspections(self, X: np.ndarray) -> Iterator[tuple[slice, Inspection]]:
        """What repair finds in each chunk of rows, with values and uncertainties in X's units."""
        device = resolve_device(self.device)
        repair = placed(self._repair, device)
        for rows in row_chunks(X):
            with torch.inference_mode():
                x = as_tensor(X[rows], device)
                found, scaling = repair.inspect(x), repair.scaling
                filled = scaling.values(found.filled.transpose(1, -1)).transpose(1, -1).where(found.replaced, x)
                uncertainty = (found.uncertainty.transpose(1, -1) * scaling.spread).transpose(1, -1)
            yield (
                rows,
                moved(
                    Inspection(found.flagged, found.replaced, filled, uncertainty, found.outlyingness),
                    torch.device("cpu"),
                ),
            )

    def _gather(self, X: ArrayLike, field: str) -> np.ndarray:
        X = self._read(X, reset=False)
        result = np.empty(X.shape, bool if field == "flagged" else X.dtype)
        for rows, found in self._inspections(X):
            result[rows] = getattr(found, field).numpy()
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
        return "_repair" in vars(self)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
