"""What the classifier and the regressor share."""

from numbers import Real
from os import PathLike
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted

from rvnn.data.epochs import event_names
from rvnn.data.fingerprint import row_hashes, sketch
from rvnn.estimators.diagnostics import Diagnostics
from rvnn.estimators.giveaways import GIVEAWAY_ROWS, warn_of_giveaways
from rvnn.estimators.inputs import as_epochs, resolve_device
from rvnn.estimators.parameters import PUBLISHED, own_generator, settings_of
from rvnn.estimators.progress import progress_bar
from rvnn.estimators.state import moved, pack, placed
from rvnn.fitting.fit import Data, as_tensor, fit_predictor, row_chunks, spread_over
from rvnn.fitting.signals import PlainSignals
from rvnn.fitting.splits import NEVER, assign_folds
from rvnn.messages import InputError, notice
from rvnn.persist.container import write_model

PARAMETERS = """
    X is (n_rows, n_features), as an array or a frame, or (n_cases, n_channels, n_times), as an array or
    `mne.Epochs`. NaN is missing, and infinity is an outlier. `published()` gives the method as its authors describe it.

    Parameters
    ----------
    hidden : the channels of each layer of covariance filters
    order : the K of each filter
    correction : True, "sparse", "low_rank", or False for the plain VNN
    gamma_sparse, gamma_low_rank : the weights of ‖E_s‖₁ and ‖E_l‖_*, or "auto" to choose them on held-out rows
    covariance : "robust", "sample", a matrix in X's units, or a scikit-learn covariance estimator
    repair : flag outliers, and fill them and the gaps from the rest of the row
    readout : "node" sees each feature; "mean" averages over them
    whiten : filter the input by (C + αI)^-1/2
    uncertainty : give the network each filled value's standard deviation as a channel
    simulate_damage : train on copies with more cells or channels hidden
    regularize : input noise, dropout, weight decay, label smoothing and a falling learning rate
    ensemble : five readouts, each with one fold held out
    closed_form : wide ridge readouts, blended with the network on held-out rows
    calibrate : scale the network's probabilities on held-out rows; no effect on regression
    summarize : for recordings, pool a temporal filter bank over time; otherwise each time sample is an input channel
    learning_rate, batch_size : of Adam
    max_epochs : passes over the training rows; None chooses from their number
    early_stopping : stop when the held-out loss stops falling, and keep the best weights
    class_weight : None, "balanced" or a dict from label to weight; the classifier's only
    max_samples : train on at most this many rows, drawn at random
    mixed_precision : take the training's large products in bfloat16, where the hardware has it
    device : "cpu" or "cuda"
    verbose : show a progress bar
    random_state : None, an integer or a NumPy generator

    Attributes
    ----------
    covariance_, sparse_correction_, low_rank_correction_, corrected_covariance_ : (n_features, n_features)
    repair_ : CovarianceRepair, or None
    gamma_sparse_, gamma_low_rank_ : the weights used; infinite where a correction was held at zero
    held_out_score_, baseline_score_ : accuracy or R² on held-out rows, and that of the commonest class or the mean
    history_ : dict of lists: "step", "loss" and, with early stopping, "held_out_loss"
"""


def _weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    weights = np.ones(n_rows) if sample_weight is None or isinstance(sample_weight, Real) else np.asarray(sample_weight)
    weights = check_array(weights, ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,) or (weights < 0).any():
        raise InputError(f"sample_weight must hold {n_rows} numbers, one a row, and none below zero.")
    return weights


def _missing_targets(y: Any) -> None:
    if (missing := pd.isna(np.asarray(y))).any():
        raise InputError(f"Input y contains NaN: {missing.sum()} targets are missing. Leave those rows out.")


class BaseRVNN(Diagnostics):
    _saved: ClassVar[tuple[str, ...]] = (
        *("_predictor", "_columns", "_n_times", "_channel_names", "_sampling_rate", "_prior", "_seen", "_recipe"),
        *("n_features_in_", "feature_names_in_", "gamma_sparse_", "gamma_low_rank_", "history_"),
        *("held_out_score_", "baseline_score_"),
    )
    _recipe: dict[str, Any] | None  # how `rvnn fit` read its files

    def __init__(
        self,
        *,
        hidden: int | tuple[int, ...] = (2,),
        order: int = 1,
        correction: bool | str = True,
        gamma_sparse: float | str = "auto",
        gamma_low_rank: float | str = "auto",
        covariance: Any = "robust",
        repair: bool = True,
        readout: str = "node",
        whiten: bool = True,
        uncertainty: bool = True,
        simulate_damage: bool = True,
        regularize: bool = True,
        ensemble: bool = True,
        closed_form: bool = True,
        calibrate: bool = True,
        summarize: bool = True,
        learning_rate: float = 8e-3,
        max_epochs: int | None = None,
        batch_size: int = 128,
        early_stopping: bool = False,
        class_weight: dict[Any, float] | str | None = None,
        max_samples: int | None = None,
        mixed_precision: bool = True,
        device: str = "cpu",
        verbose: bool = False,
        random_state: int | np.random.RandomState | np.random.Generator | None = None,
    ) -> None:
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})

    @classmethod
    def published(cls, **overrides: Any) -> Self:
        """The published method: every addition of ours is off, unless `overrides` switch it on again."""
        return cls(**(PUBLISHED | overrides))  # type: ignore[arg-type]

    def _encode(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Learn the targets' coding. Returns the coded targets, the rows' weights, and the prior output."""
        raise NotImplementedError

    def _score_outputs(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
        raise NotImplementedError

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Fit to X and y. Rows of one group, such as a subject, stay together whenever rows are held out.

        With `mne.Epochs`, y defaults to the names of their events.
        """
        self._fit(X, y, sample_weight, groups)
        return self

    def _fit(
        self,
        X: Any,
        y: Any,
        sample_weight: ArrayLike | None,
        groups: ArrayLike | None,
        channels: list[str] | None = None,
    ) -> np.ndarray:
        """Fit, and return each row's fold: the member that never saw it, or `NEVER`."""
        parameters = self.get_params(deep=False)
        settings, rng = settings_of(parameters), own_generator(parameters["random_state"])
        self.__dict__.pop("_predictor", None)
        if y is None and not as_epochs(X):
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None.")
        y, named = event_names(as_epochs(X)) if y is None else y, hasattr(X, "columns")
        X = self._read(X, reset=True)
        self._channel_names = channels or self._channel_names
        check_consistent_length(X, y, groups)
        _missing_targets(y)
        given = _weights(sample_weight, len(X))
        if not given.any():
            raise InputError("Every sample_weight is zero. At least two rows need a positive weight.")
        targets, weights, self._prior = self._encode(y, given)
        rows = np.flatnonzero(weights)
        if len(rows) < 2:
            raise InputError("Only 1 sample has a weight above zero. At least two rows need one.")
        if (parameters["max_samples"] or len(rows)) < len(rows):
            rows = np.sort(rng.choice(rows, parameters["max_samples"], replace=False))
        if named:
            sample = rows[spread_over(len(rows), min(len(rows), GIVEAWAY_ROWS))]
            warn_of_giveaways(X[sample], targets[sample], self._node_names(), self._columns)
        fold = np.full(len(rows), NEVER)
        if settings.holds_out:
            codes = (
                None
                if groups is None
                else pd.factorize(np.asarray(groups).reshape(len(X))[rows], use_na_sentinel=False)[0]
            )
            fold = assign_folds(len(rows), targets[rows] if targets.ndim == 1 else None, codes, rng)
        relative = torch.from_numpy(weights[rows] / weights[rows].mean()).float()
        data = Data(X, rows, torch.from_numpy(targets[rows]), relative, torch.from_numpy(fold), len(self._prior))
        with progress_bar(parameters["verbose"]) as progress:
            fit = fit_predictor(data, settings, torch.Generator().manual_seed(int(rng.integers(2**63))), progress)

        self._predictor = fit.predictor if settings.device.type == "cpu" else moved(fit.predictor, torch.device("cpu"))
        self._warn_unusable(self._predictor.signals.scaling)
        self._seen = sketch(np.concatenate([row_hashes(X[rows[chunk]]) for chunk in row_chunks(X, len(rows))]))
        self.gamma_sparse_, self.gamma_low_rank_ = fit.trained.gamma_sparse, fit.trained.gamma_low_rank
        self.history_, self._recipe, judged = fit.trained.history, None, rows[fit.judged.numpy()]
        self.held_out_score_, self.baseline_score_ = (
            self._score_outputs(outputs, targets[judged], given[judged]) if len(judged) else None
            for outputs in (fit.held_out.numpy(), np.tile(self._prior, (len(judged), 1)))
        )
        folds = np.full(len(X), NEVER)
        folds[rows] = np.where(fold < self._predictor.model.network.members, fold, NEVER)
        return folds

    def _outputs(
        self, X: np.ndarray, fold: np.ndarray | None = None, *, warn: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Probabilities or standardised targets of an array that `_read` returned, and each row's doubt."""
        if X.ndim == 3 and isinstance(self._predictor.signals, PlainSignals) and X.shape[2] != self._n_times:
            raise InputError(
                f"The windows have {X.shape[2]} samples, but this model takes each of {self._n_times} samples as an "
                "input channel. Cut the windows to that length, or fit with summarize=True."
            )
        device = resolve_device(self.device)
        predictor = placed(self._predictor, device)
        outputs, doubt, empty = np.empty((len(X), len(self._prior))), np.empty(len(X)), np.empty(len(X), bool)
        for rows in row_chunks(X):
            found = predictor.predict(
                as_tensor(X[rows], device), None if fold is None else torch.from_numpy(fold[rows])
            )
            outputs[rows], doubt[rows] = (each.cpu().numpy() for each in found)
            empty[rows] = ~np.isfinite(X[rows]).any(tuple(range(1, X.ndim)))
        if empty.any():
            outputs[empty] = self._prior
            if warn:
                notice(
                    f"Nothing is observed in {empty.sum()} of the {'rows' if X.ndim == 2 else 'cases'}, first at index "
                    f"{empty.argmax()}. They get the prior: the training set's class shares, or its mean."
                )
        return outputs, doubt

    def save(self, path: str | PathLike[str]) -> None:
        """Write the model, whole or not at all, for `rvnn.load`. A covariance estimator is saved as its matrix."""
        check_is_fitted(self)
        parameters, arrays = self.get_params(deep=False) | {"device": "cpu"}, {}  # type: ignore[var-annotated]
        if hasattr(self.covariance, "fit"):
            parameters["covariance"] = self.covariance_
        if isinstance(parameters["random_state"], np.random.RandomState | np.random.Generator):
            parameters["random_state"] = None
        description = {
            "kind": self.__sklearn_tags__().estimator_type,
            "parameters": pack(parameters, arrays),
            "state": pack({name: vars(self)[name] for name in self._saved if name in vars(self)}, arrays),
        }
        write_model(Path(path), description, arrays)
