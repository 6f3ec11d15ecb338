"""What a fitted network can say about itself."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rvnn.data.observations import Observations
from rvnn.devices import placed_model
from rvnn.estimators.inputs import AcceptsGaps, read_later
from rvnn.estimators.repair import CovarianceRepair, repair_of
from rvnn.estimators.targets import missing_targets
from rvnn.messages import InputError
from rvnn.model.fitted import Model
from rvnn.monitoring.diagnostics import FrequencyResponse, filter_responses, matrices
from rvnn.monitoring.stability import Stability, bootstrap_error, compare


def _of_training(name: str, text: str) -> Any:
    return property(lambda self: getattr(self._fitted().training, name), doc=text)


class Diagnostics(AcceptsGaps):
    model_: Model
    covariance: Any
    device: str

    gamma_sparse_ = _of_training("gamma_sparse", "The weight of ‖E_s‖₁; infinite where E_s was held at zero.")
    gamma_low_rank_ = _of_training("gamma_low_rank", "The weight of ‖E_l‖_*, likewise.")
    held_out_score_ = _of_training("held_out_score", "Accuracy or R² on held-out rows.")
    held_out_interval_ = _of_training("held_out_interval", "The 90% bootstrap interval of `held_out_score_`.")
    validation_ = _of_training("validation", "A sentence on what was held out, and why.")
    baseline_score_ = _of_training("baseline_score", "That of always answering the commonest class or the mean.")
    suspect_rows_ = _of_training("suspect_rows", "The indices of the rows whose targets were outliers.")
    history_ = _of_training("history", 'Lists of "step", "loss" and, with early stopping, "held_out_loss".')

    def __sklearn_is_fitted__(self) -> bool:
        return "model_" in vars(self)

    def _fitted(self) -> Model:
        if "model_" not in vars(self):
            check_is_fitted(self)
        return self.model_

    def _placed(self) -> Model:
        return placed_model(self._fitted(), self.device)

    def _read(self, X: Any) -> Observations:
        return read_later(self, X, self._fitted().inputs)

    def _matrices(self) -> list[np.ndarray]:
        spread = self._fitted().predictor.repair.scaling.spread
        return [part * np.outer(spread, spread) for part in matrices(self.model_)]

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
        model = self._fitted()
        return repair_of(model, self.covariance, self.device) if model.predictor.repair.gaussian else None

    def frequency_response(self) -> FrequencyResponse:
        """Each filter's response over the spectrum, and its Lipschitz constant."""
        return filter_responses(self._fitted())

    def stability(self, clean_covariance: ArrayLike | None = None, *, X_clean: ArrayLike | None = None) -> Stability:
        """δ, and each filter's measured change beside its bounds, against a clean covariance.

        Give that covariance, (n_features, n_features) in X's units, or undamaged data, or both. The data also
        gives the sampling term of the published bound, as a bootstrap estimate.
        """
        network = self._fitted().network
        unit = self.model_.predictor.repair.scaling.spread * network.spectrum.largest**0.5
        sampling_error = 0.0
        if X_clean is not None:
            rows = np.moveaxis(self._read(X_clean).values, 1, -1).reshape(-1, len(unit))
            if not np.isfinite(rows).all():
                raise InputError("X_clean has missing or infinite cells. Give only its complete rows.")
            sampling_error = bootstrap_error(rows / unit)
            clean_covariance = (
                np.atleast_2d(np.cov(rows.T, bias=True)) if clean_covariance is None else clean_covariance
            )
        if np.shape(clean_covariance) != (len(unit),) * 2 or not np.isfinite(clean_covariance).all():  # type: ignore[arg-type]
            raise InputError(f"Give X_clean, or a finite clean_covariance of shape ({len(unit)}, {len(unit)}).")
        base, sparse, low_rank = network.graph.parts()
        taps = np.concatenate([each.reshape(len(each), -1).T for each in network.taps])
        return compare(
            taps, base, base + sparse + low_rank, np.asarray(clean_covariance) / unit / unit[:, None], sampling_error
        )

    def feature_importance(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """How much the loss on these rows rises when each column or channel is lost: (n_features_in_,).

        Give rows that the model was not trained on. The loss is the log loss, or the squared error over the
        target's variance. A feature that repair can rebuild from the others costs little, whatever it measures.
        """
        nodes, inputs = self._read(X), self.model_.inputs
        columns = [np.flatnonzero(inputs.owners == index) for index in range(inputs.n_features)]
        if np.shape(y)[:1] == (len(nodes),) and (missing := missing_targets(y, inputs)).any():
            nodes, y = nodes[~missing], np.asarray(y)[~missing]
        return self._placed().costs_of_losing(nodes, y, columns).mean(1)
