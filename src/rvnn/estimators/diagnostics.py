"""What a fitted network can say about itself."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rvnn.estimators.inputs import DataReader
from rvnn.estimators.repair import CovarianceRepair, in_units
from rvnn.fitting.predictor import Predictor
from rvnn.messages import InputError
from rvnn.nn.filters import frequency_response
from rvnn.stability import Stability, bootstrap_error, compare, lipschitz


@dataclass(frozen=True)
class FrequencyResponse:
    """The gain of each filter on each principal component. Eigenvalues are over the uncorrected largest one."""

    eigenvalues: np.ndarray  # of the corrected covariance, ascending: (n_eigenvalues,)
    responses: list[np.ndarray]  # for each layer, (n_eigenvalues, in_channels, out_channels)
    lipschitz: list[np.ndarray]  # for each layer, P over the spectrum's range: (in_channels, out_channels)
    whitening: dict[float, np.ndarray]  # for each α in use, (n_eigenvalues,)


class Diagnostics(DataReader):
    _predictor: Predictor
    _loss: Callable[..., float]
    covariance: Any
    device: str

    def __sklearn_is_fitted__(self) -> bool:
        return "_predictor" in vars(self)

    def _matrices(self) -> list[np.ndarray]:
        check_is_fitted(self)
        spread = self._predictor.signals.scaling.spread * self._predictor.spectrum.largest**0.5
        return [in_units(part.detach(), spread) for part in self._predictor.model.covariance.parts()]

    @property
    def covariance_(self) -> np.ndarray:
        """Ĉ, (n_features, n_features), in X's units. Like the other matrices, it is built when asked for."""
        return self._matrices()[0]

    @property
    def sparse_correction_(self) -> np.ndarray:
        """E_s."""
        return self._matrices()[1]

    @property
    def low_rank_correction_(self) -> np.ndarray:
        """E_l."""
        return self._matrices()[2]

    @property
    def corrected_covariance_(self) -> np.ndarray:
        """Ĉ + E_s + E_l."""
        base, sparse, low_rank = self._matrices()
        return base + sparse + low_rank

    @property
    def repair_(self) -> CovarianceRepair | None:
        """The model's fitted `CovarianceRepair`, or None with `repair=False`. Its columns are the network's nodes."""
        check_is_fitted(self)
        if (fitted := self._predictor.signals.repair) is None:
            return None
        repair = CovarianceRepair(covariance=self.covariance, device=self.device)
        shared = "_columns", "_n_times", "_channel_names", "_sampling_rate", "n_features_in_", "feature_names_in_"
        repair.__dict__.update({name: vars(self)[name] for name in shared if name in vars(self)}, _repair=fitted)
        return repair

    def _taps(self) -> list[torch.Tensor]:
        return [layer.get_parameter("taps") for layer in self._predictor.model.network.layers]

    def frequency_response(self) -> FrequencyResponse:
        """Each filter's response over the spectrum, and its Lipschitz constant."""
        check_is_fitted(self)
        predictor, spectrum = self._predictor, self._predictor.spectrum
        eigenvalues = predictor.model.covariance.eigenvalues()
        low, high = eigenvalues[[0, -1]].tolist()
        alphas = sorted({predictor.alpha, *(readout.alpha for readout in predictor.readouts)} - {np.inf})
        return FrequencyResponse(
            eigenvalues=eigenvalues.numpy(),
            responses=[frequency_response(taps, eigenvalues).numpy() for taps in self._taps()],
            lipschitz=[np.apply_along_axis(lipschitz, 0, taps.numpy(), low, high) for taps in self._taps()],
            whitening={
                each: spectrum.response(eigenvalues.clamp(min=0) * spectrum.largest, each).numpy() for each in alphas
            },
        )

    def stability(self, clean_covariance: ArrayLike | None = None, *, X_clean: ArrayLike | None = None) -> Stability:
        """δ, and each filter's measured change beside its bounds, against a clean covariance.

        Give that covariance, (n_features, n_features) in X's units, or undamaged data, or both. The data also
        gives the sampling term of the published bound, as a bootstrap estimate.
        """
        check_is_fitted(self)
        unit = self._predictor.signals.scaling.spread.numpy() * self._predictor.spectrum.largest**0.5
        sampling_error = 0.0
        if X_clean is not None:
            rows = np.moveaxis(self._read(X_clean, reset=False), 1, -1).reshape(-1, len(unit))
            if not np.isfinite(rows).all():
                raise InputError("X_clean has missing or infinite cells. Give only its complete rows.")
            sampling_error = bootstrap_error(rows / unit)
            clean_covariance = (
                np.atleast_2d(np.cov(rows.T, bias=True)) if clean_covariance is None else clean_covariance
            )
        if np.shape(clean_covariance) != (len(unit),) * 2 or not np.isfinite(clean_covariance).all():  # type: ignore[arg-type]
            raise InputError(f"Give X_clean, or a finite clean_covariance of shape ({len(unit)}, {len(unit)}).")
        base, sparse, low_rank = (part.numpy() for part in self._predictor.model.covariance.parts())
        taps = np.concatenate([each.flatten(1).T.numpy() for each in self._taps()])
        return compare(
            taps, base, base + sparse + low_rank, np.asarray(clean_covariance) / unit / unit[:, None], sampling_error
        )

    def _cost_of_losing(self, X: np.ndarray, y: Any, sets: list[Any], fold: np.ndarray | None = None) -> np.ndarray:
        """The rise in loss when each set of nodes is missing."""
        before, costs = self._loss(X, y, fold), []
        for nodes in sets:
            without = X.copy()
            without[:, nodes] = np.nan
            costs.append(self._loss(without, y, fold) - before)
        return np.array(costs)

    def feature_importance(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """How much the loss on these rows rises when each column or channel is lost: (n_features_in_,).

        Give rows that the model was not trained on. The loss is the log loss, or the squared error over the
        target's variance. A feature that repair can rebuild from the others costs little, whatever it measures.
        """
        nodes = self._read(X, reset=False)
        owners = np.array(self._columns.owners if self._columns else range(self.n_features_in_))
        return self._cost_of_losing(nodes, y, [owners == place for place in range(self.n_features_in_)])
