"""Arrays, frames and MNE epochs as one float array: (n_rows, n_features) or (n_cases, n_channels, n_times)."""

import sys
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from rvnn.covariance.scaling import Scaling
from rvnn.data.columns import Columns
from rvnn.data.epochs import read_epochs
from rvnn.data.limits import check_columns
from rvnn.data.names import listed
from rvnn.messages import InputError, notice


def as_epochs(X: Any) -> list[Any]:
    """X's `mne.Epochs`, if any. Cross-validation turns one into a list of them."""
    parts = X if isinstance(X, list) else [X]
    mne = sys.modules.get("mne")
    return parts if mne and parts and isinstance(parts[0], mne.BaseEpochs) else []


def _as_pandas(X: Any) -> pd.DataFrame | None:
    polars = sys.modules.get("polars")
    return X.to_pandas() if polars and isinstance(X, polars.DataFrame) else X if isinstance(X, pd.DataFrame) else None


def _check_lengths(X: Any) -> None:
    if isinstance(X, list | tuple) or (isinstance(X, np.ndarray) and X.dtype == object and X.ndim == 1):
        shapes = {np.shape(case) for case in X} if len(X) and np.ndim(X[0]) == 2 else set()
        if len(shapes) > 1:
            raise InputError(
                f"The cases have unequal shapes (channels, length): {listed(sorted(shapes))}. "
                "Cut them to one length, or pad the short ones with NaN."
            )


class DataReader(BaseEstimator):
    """An estimator that reads its input at prediction as it did at `fit`."""

    _columns: Columns | None  # how to read a frame that held more than numbers
    _n_times: int | None  # of the recordings given to fit; None for a table
    _channel_names: list[str] | None
    _sampling_rate: float | None
    n_features_in_: int

    def _read(self, X: Any, *, reset: bool, categorical: bool = True) -> np.ndarray:
        """A float array, which is X itself where it can be: memory maps and float32 are not copied."""
        if reset:
            self._columns = self._channel_names = self._sampling_rate = None
        else:
            check_is_fitted(self)
            if self._is_ready(X):  # scikit-learn's checks would be a tenth of the time to predict one row.
                return X
        if epochs := as_epochs(X):
            X, names, rate = read_epochs(epochs, self._channel_names, self._sampling_rate)
            if reset:
                self._channel_names, self._sampling_rate = names, rate
        _check_lengths(X)
        given = X
        if (frame := _as_pandas(X)) is not None:
            check_columns(frame.shape[1])
            validate_data(self, given, reset=reset, skip_check_array=True)
            text = [name for name, dtype in frame.dtypes.items() if not pd.api.types.is_numeric_dtype(dtype)]
            columns = self._columns or (
                Columns(list(map(str, frame.columns)), [None] * frame.shape[1]) if text else None
            )
            if reset and text:
                columns = Columns.of(frame)
                self._columns = columns if any(levels is not None for levels in columns.levels) else None
                if self._columns and not categorical:
                    raise InputError(f"Only numbers can be repaired, but {listed(text)} hold text. Leave those out.")
            X = columns.encode(frame) if columns else frame
        elif self._columns and np.ndim(X) == 2:
            validate_data(self, X, reset=False, skip_check_array=True)
            frame = pd.DataFrame(X)
            X = self._columns.encode(frame)
        X = check_array(
            X,
            dtype=[np.float64, np.float32],
            ensure_all_finite=False,
            allow_nd=True,
            ensure_min_samples=1 + reset,
            estimator=self,
        )
        self._check_axes(X, reset=reset)
        if frame is None:
            validate_data(self, X, reset=reset, skip_check_array=True)
        return X

    def _is_ready(self, X: Any) -> bool:
        """Whether X is a plain table of floats, as the one given to `fit` was."""
        if self._columns or self._n_times or hasattr(self, "feature_names_in_") or type(X) is not np.ndarray:
            return False
        return X.dtype == np.float64 and X.shape[1:] == (self.n_features_in_,) and len(X) > 0

    def _check_axes(self, X: np.ndarray, *, reset: bool) -> None:
        layouts = "a table, (rows, features)", "recordings, (cases, channels, time)"
        if X.ndim > 3 or not X.size:
            raise InputError(f"X has shape {X.shape}. Give {layouts[0]}, or {layouts[1]}.")
        check_columns(X.shape[1])
        if reset:
            self._n_times = X.shape[2] if X.ndim == 3 else None
        elif (X.ndim == 3) != (self._n_times is not None):
            raise InputError(
                f"X has shape {X.shape}, but the model was fitted on {layouts[X.ndim == 2]}. Give it the same."
            )
        elif X.ndim == 3 and X.shape[1] != self.n_features_in_:
            raise InputError(
                f"X has {X.shape[1]} channels, but the model was fitted on {self.n_features_in_}. Give (cases, "
                "channels, time) with the same channels in the same order, and NaN for any that are lost."
            )

    def _node_names(self) -> list[str]:
        if self._columns:
            return self._columns.nodes
        names = self._channel_names or getattr(self, "feature_names_in_", None)
        return [f"x{place}" for place in range(self.n_features_in_)] if names is None else list(names)

    def _warn_unusable(self, scaling: Scaling) -> None:
        if unusable := (~scaling.varying).nonzero()[:, 0].tolist():
            names = self._node_names()
            notice(
                f"No use can be made of {listed((names[place] for place in unusable), most=20)}: "
                "constant, empty, or with only one or two values."
            )

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.three_d_array = True
        return tags


def resolve_device(device: Any) -> torch.device:
    try:
        found = torch.device(device)
    except (RuntimeError, TypeError):
        found = None
    if found is None or found.type not in ("cpu", "cuda"):
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if found.type == "cuda" and (found.index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"The device {device!r} is not available: PyTorch sees {torch.cuda.device_count()} CUDA GPUs here. "
            "Use 'cpu', or install a CUDA build of PyTorch on a machine that has one."
        )
    return found
