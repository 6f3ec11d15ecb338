"""What a fitted network can say about itself."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_is_fitted

from rvnn.data.observations import Observations
from rvnn.devices import placed_model
from rvnn.estimators.inputs import AcceptsGaps, read_later
from rvnn.estimators.logs import with_past
from rvnn.estimators.repair import CovarianceRepair, repair_of
from rvnn.estimators.targets import missing_targets
from rvnn.messages import InputError
from rvnn.model.fitted import Model
from rvnn.model.repair.recordings import instants
from rvnn.monitoring.diagnostics import FrequencyResponse, corrected_matrix, estimated_covariance, filter_responses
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
        model = self._fitted()
        return with_past(model, read_later(self, X, model.inputs), X)

    def _units(self) -> np.ndarray:
        """Return what each entry of a covariance of z-scores is multiplied by, in X's units."""
        spread = self._fitted().predictor.learned_repair.scaling.spread
        return np.outer(spread, spread)

    def _corrected_parts(self) -> list[np.ndarray]:
        matrix = corrected_matrix(self._fitted())
        units = 1 / self._units() if matrix.shift and matrix.shift.kind == "precision" else self._units()
        return [part * units for part in matrix.parts()]

    @property
    def node_names_(self) -> list[str]:
        """The name of each row of the matrices: a column's own, `colour=red`, `city (effect)` or `date (trend)`."""
        return self._fitted().node_names

    @property
    def covariance_(self) -> np.ndarray:
        """Ĉ, (n_features, n_features), in X's units. Like the other matrices, it is built when asked for.

        A category or a date has a row and a column for each of its nodes, which `node_names_` lists.
        """
        return estimated_covariance(self._fitted()) * self._units()

    @property
    def sparse_correction_(self) -> np.ndarray:
        """E_s, of `corrected_covariance_`."""
        return self._corrected_parts()[1]

    @property
    def low_rank_correction_(self) -> np.ndarray:
        """E_l, of `corrected_covariance_`."""
        return self._corrected_parts()[2]

    @property
    def corrected_covariance_(self) -> np.ndarray:
        """Ĉ + E_s + E_l: the one matrix that `frequency_response` and `stability` speak of too.

        It is the network's, with the `shift` of Ĉ in place of Ĉ. But where only a kernel readout has corrections, as in
        a default model of a table, it is that readout's, whose Ĉ stays the fit's through any `update`.
        """
        base, sparse, low_rank = self._corrected_parts()
        return base + sparse + low_rank

    @property
    def repair_(self) -> CovarianceRepair | None:
        """The model's fitted `CovarianceRepair`, or None with `repair=False`. It takes the columns of X."""
        model = self._fitted()
        return repair_of(model, self.covariance, self.device) if model.predictor.repair.gaussian else None

    def frequency_response(self) -> FrequencyResponse:
        """The response and the Lipschitz constant of each filter that runs on `corrected_covariance_`.

        The result's `readout` says whose those are: the "network"'s, or the "kernel"'s one filter.
        """
        return filter_responses(self._fitted())

    def stability(self, clean_covariance: ArrayLike | None = None, *, X_clean: ArrayLike | None = None) -> Stability:
        """δ, and the measured change of each filter on `corrected_covariance_` beside its bounds, against a clean one.

        Give that covariance, (n_features, n_features) in X's units, or undamaged data, or both. The data also
        gives the sampling term of the published bound, as a bootstrap estimate.
        """
        matrix, units, sampling_error = corrected_matrix(self._fitted()), self._units(), 0.0
        if X_clean is not None:
            if self.model_.predictor.column_map:
                raise InputError("This model's filters run on its old columns. Give their clean_covariance.")
            rows = instants(self.model_.encoders.nodes(self._read(X_clean)).values)
            if not np.isfinite(rows).all():
                raise InputError("X_clean has missing or infinite cells. Give only its complete rows.")
            sampling_error = bootstrap_error(rows / units.diagonal() ** 0.5, matrix.uncorrected)
            clean_covariance = (
                np.atleast_2d(np.cov(rows.T, bias=True)) if clean_covariance is None else clean_covariance
            )
        if np.shape(clean_covariance) != units.shape or not np.isfinite(clean_covariance).all():  # type: ignore[arg-type]
            raise InputError(f"Give X_clean, or a finite clean_covariance of shape {units.shape}.")
        (base, sparse, low_rank), clean = matrix.graph.parts(), matrix.uncorrected(np.asarray(clean_covariance) / units)
        filters = [each for layer in matrix.layers() for row in layer for each in row]
        return compare(matrix.readout, filters, base, base + sparse + low_rank, clean, sampling_error)

    def feature_importance(self, X: ArrayLike, y: ArrayLike) -> np.ndarray:
        """How much the loss on these rows rises when each column or channel is lost: (n_features,).

        Give rows that the model was not trained on. The loss is the log loss, or the squared error over the
        target's variance. A feature that repair can rebuild from the others costs little, whatever it measures.
        """
        cells, inputs = self._read(X), self.model_.inputs
        if np.shape(y)[:1] == (len(cells),) and (missing := missing_targets(y, inputs)).any():
            cells, y = cells[~missing], np.asarray(y)[~missing]
        return self._placed().costs_of_losing(cells, y).mean(1)
