"""From an estimator and the arguments of its `fit` to a fitted model. This is where torch is first imported."""

from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils.validation import check_array, check_consistent_length

from rvnn.data.epochs import as_epochs, event_names
from rvnn.data.fingerprint import row_hashes, sketch
from rvnn.data.levels import merge_spellings
from rvnn.data.masks import with_nan
from rvnn.data.names import listed
from rvnn.data.notation import Notation
from rvnn.devices import resolve_device
from rvnn.estimators.inputs import as_pandas, note_odd_columns, read_first
from rvnn.estimators.parameters import checked, own_generator
from rvnn.estimators.targets import weighted_targets
from rvnn.fitting.disclosure import with_lone_classes_swapped
from rvnn.fitting.fit import Chain, fit_chain
from rvnn.fitting.repair.given_covariance import covariance_rule
from rvnn.fitting.runtime import fit_settings
from rvnn.fitting.settings import Settings
from rvnn.fitting.splits import NEVER, assign_folds
from rvnn.fitting.splits.near_duplicates import FEWEST_ROWS, MOST_ROWS, find_near_duplicates, warn_of_near_duplicates
from rvnn.fitting.targets.coding import class_factors, fit_classes, fit_quantities
from rvnn.fitting.targets.leakage import LEAKAGE_ROWS, warn_of_leakage
from rvnn.fitting.targets.outliers import outlying_targets
from rvnn.fitting.training_set import Data
from rvnn.messages import InputError, checking_input, notice
from rvnn.model.arrays import row_chunks, spread_over
from rvnn.model.fitted import Model, Training
from rvnn.model.reference import learn_reference
from rvnn.model.repair.inspection import repair_observations
from rvnn.model.targets import Classes, Quantities
from rvnn.progress import progress_bar


@dataclass(frozen=True)
class Fit:
    model: Model
    judge: Model  # the same, able to predict each training row by members that never saw it
    X: np.ndarray  # the nodes' values
    fold: np.ndarray  # for each of X's rows, the member that never saw it, or `NEVER`
    held_out: tuple[np.ndarray, np.ndarray]  # the held-out rows' outputs, and their coded targets


def settings_of(parameters: dict[str, Any]) -> Settings:
    parameters = checked(parameters)
    parameters["covariance"] = covariance_rule(parameters["covariance"])
    parameters["device"] = resolve_device(parameters["device"])
    return Settings(**{name: parameters[name] for name in Settings.__dataclass_fields__})


def _sample_weights(sample_weight: ArrayLike | None, n_rows: int) -> np.ndarray:
    weights = np.ones(n_rows) if sample_weight is None or isinstance(sample_weight, Real) else with_nan(sample_weight)
    with checking_input():
        weights = check_array(np.asarray(weights), ensure_2d=False, dtype=np.float64, input_name="sample_weight")
    if weights.shape != (n_rows,) or (weights < 0).any():
        raise InputError(f"sample_weight must hold {n_rows} numbers, one a row, and none below zero.")
    if not weights.any():
        raise InputError("Every sample_weight is zero. At least two rows need a positive weight.")
    return weights


def _check_targets(X: np.ndarray, y: Any, groups: ArrayLike | None) -> None:
    with checking_input():
        check_consistent_length(X, y, groups)
    if (missing := pd.isna(np.asarray(y))).any():
        raise InputError(f"Input y contains NaN: {missing.sum()} targets are missing. Leave those rows out.")


def _without_misspellings(y: Any) -> Any:
    """Merge the rare spellings of text labels. A categorical type states its classes, so those stay as they are."""
    labels = np.asarray(y)
    if labels.ndim != 1 or isinstance(getattr(y, "dtype", None), pd.CategoricalDtype):
        return y
    if labels.dtype.kind not in "OUT" or not all(isinstance(each, str) for each in pd.unique(labels.astype(object))):
        return y
    return np.asarray(merge_spellings(pd.Series(labels.astype(object), dtype=object), "y"), labels.dtype)


def _screened(values: np.ndarray, y: Any, weights: np.ndarray, names: Any) -> list[int]:
    """Return the `screened_rows` among those that have a weight."""
    if weights.all():
        return screened_rows(values, y, names)
    rows = np.flatnonzero(weights)
    return rows[screened_rows(values[rows], np.asarray(y)[rows], rows if names is None else names[rows])].tolist()


def _of_kept_epochs(given: Any, X: Any, offered: list[np.ndarray]) -> Any:
    """Lazy epochs drop their bad ones as they are read, and what was given for those must go too."""
    if not offered:
        return given
    kept = np.concatenate([np.isin(old, epochs.selection) for old, epochs in zip(offered, as_epochs(X), strict=True)])
    return np.asarray(given)[kept] if np.shape(given)[:1] == kept.shape else given


def _row_factors(class_weight: Any, coding: Classes | Quantities, targets: np.ndarray) -> np.ndarray | float:
    if isinstance(coding, Classes):
        return class_factors(class_weight, coding)[targets]
    if class_weight is not None:
        raise InputError("class_weight is for the classifier. To weigh rows, pass sample_weight to fit.")
    return 1.0


def _used_rows(weights: np.ndarray, most: int | None, rng: np.random.Generator) -> np.ndarray:
    rows = np.flatnonzero(weights)
    if len(rows) < 2:
        raise InputError("Only 1 sample has a weight above zero. At least two rows need one.")
    return np.sort(rng.choice(rows, most, replace=False)) if most and most < len(rows) else rows


def _group_codes(groups: ArrayLike | None, rows: np.ndarray) -> np.ndarray | None:
    return (
        None if groups is None else pd.factorize(np.asarray(with_nan(groups)).ravel()[rows], use_na_sentinel=False)[0]
    )


def screened_rows(values: np.ndarray, y: Any, names: Any) -> list[int]:
    """The rows whose targets look like slips. They are named by `names`, or by their places."""
    with checking_input():
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y").reshape(len(values), -1)
    if len(rows := outlying_targets(values, y)):
        named = listed((rows if names is None else np.asarray(names)[rows]).tolist(), most=20)
        notice(
            f"Left out the rows {named}: their targets, {listed(y[rows].ravel().tolist())}, lie far from the others, "
            "and nothing in the features foretells that."
        )
    return rows.tolist()


def _note_near_duplicates(model: Model, data: Data, frame: Any) -> None:
    """A run of rows is looked at, since a sample from all over would part the twins."""
    places = slice(min(MOST_ROWS, max(FEWEST_ROWS, 2**18 // data.X.shape[1])))
    with np.errstate(all="ignore"):
        z = repair_observations(model.predictor.repair, data.X[data.rows[places]]).imputation.values.clip(-5, 5)
    if (nearest := find_near_duplicates(z, data.targets[places])) is not None:
        warn_of_near_duplicates(nearest, frame.iloc[data.rows[places]] if isinstance(frame, pd.DataFrame) else None)


def _record(chain: Chain, data: Data, coding: Classes | Quantities, weights: np.ndarray) -> Training:
    """`weights` are the sample weights of `data.rows`, without the classes'."""
    judged, trained = chain.judged, chain.trained
    held_out, baseline = (
        coding.score(outputs, data.targets[judged], weights[judged]) if len(judged) else None
        for outputs in (chain.held_out, np.tile(coding.prior, (len(judged), 1)))
    )
    seen = sketch(np.concatenate([row_hashes(data.X[data.rows[part]]) for part in row_chunks(data.X, len(data.rows))]))
    record = Training(
        trained.gamma_sparse, trained.gamma_low_rank, trained.history, held_out, baseline, seen, len(data.rows)
    )
    return replace(record, usual_novelty=chain.usual_novelty)


@fit_settings()
def fit_model(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    channels: list[str] | None = None,
    other_columns: pd.DataFrame | None = None,
    notation: Notation | None = None,
) -> Fit:
    """`other_columns` are those of X's rows that are no features. One may be named as a likely group.

    A command gives the `notation` by which it has read its files. Its columns and labels are then taken as they are.
    """
    parameters = estimator.get_params(deep=False)
    settings, rng = settings_of(parameters), own_generator(parameters["random_state"])
    if y is None and not as_epochs(X):
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    offered = [epochs.selection.copy() for epochs in as_epochs(X)]
    with checking_input():
        y = with_nan(y)
    values, inputs = read_first(estimator, X, y, notation)
    y, sample_weight, groups = (_of_kept_epochs(each, X, offered) for each in (y, sample_weight, groups))
    inputs = replace(inputs, channel_names=channels or inputs.channel_names)
    y = event_names(as_epochs(X)) if y is None else y
    _check_targets(values, y, groups)

    y, given = weighted_targets(y, _sample_weights(sample_weight, len(values)), inputs)
    y = _without_misspellings(y) if is_classifier(estimator) and not notation and not offered else y
    screens = settings.screen_targets and not is_classifier(estimator)
    suspects = _screened(values, y, given, X.index if isinstance(X, pd.DataFrame) else None) if screens else []
    given = np.where(np.isin(np.arange(len(given)), suspects), 0, given)
    coding = fit_classes(y, given) if is_classifier(estimator) else fit_quantities(y, given)
    targets = coding.encode(y)
    weights = given * _row_factors(parameters["class_weight"], coding, targets)
    rows = _used_rows(weights, parameters["max_samples"], rng)
    targets = targets[rows].astype(np.int64 if isinstance(coding, Classes) else np.float32)
    if hasattr(X, "columns"):
        some = spread_over(len(rows), LEAKAGE_ROWS)
        warn_of_leakage(values[rows[some]], targets[some], inputs.nodes, inputs.columns)

    codes, fold = _group_codes(groups, rows), np.full(len(rows), NEVER)
    if settings.holds_out:
        fold = assign_folds(len(rows), targets if isinstance(coding, Classes) else None, codes, rng)
    seed = int(rng.integers(2**63))
    learned = with_lone_classes_swapped(values, rows, targets, seed) if isinstance(coding, Classes) else values
    data = Data(learned, rows, targets, weights[rows] / weights[rows].mean(), fold, codes, len(coding.prior))
    with progress_bar(parameters["verbose"]) as progress:
        chain = fit_chain(data, settings, torch.Generator().manual_seed(seed), progress)
    note_odd_columns(chain.predictor.repair.scaling, inputs)

    folds = np.full(len(values), NEVER)
    folds[rows] = np.where(fold <= fold[chain.judged].max(initial=NEVER), fold, NEVER)
    reference = learn_reference(chain.predictor.repair, values)
    training = replace(_record(chain, replace(data, X=values), coding, given[rows]), suspect_rows=suspects)
    model = Model(inputs, coding, chain.predictor, chain.intervals, training, reference=reference)
    if groups is None and values.ndim == 2 and len(chain.judged):
        _note_near_duplicates(
            model, data, as_pandas(X) if other_columns is None else pd.concat([other_columns, X], axis=1)
        )
    return Fit(model, replace(model, predictor=chain.judge), values, folds, (chain.held_out, targets[chain.judged]))
