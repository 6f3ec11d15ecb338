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
from rvnn.data.fingerprint import sketch
from rvnn.data.inputs import Inputs
from rvnn.data.levels import merge_spellings
from rvnn.data.names import listed
from rvnn.data.notation import Notation
from rvnn.data.observations import Observations, with_nan
from rvnn.devices import resolve_device
from rvnn.estimators.held_out import HeldOut, held_out_results
from rvnn.estimators.inputs import as_pandas, note_odd_columns, read_first
from rvnn.estimators.logs import NO_TIME, training_log
from rvnn.estimators.parameters import checked, own_generator
from rvnn.estimators.targets import split_limits, weighted_targets
from rvnn.fitting.disclosure import with_lone_classes_swapped
from rvnn.fitting.encoders import Encoding, fit_encoders
from rvnn.fitting.encoders.covariates import plain_table
from rvnn.fitting.fit import Chain, fit_chain
from rvnn.fitting.reference import learn_reference
from rvnn.fitting.repair.given_covariance import covariance_rule
from rvnn.fitting.runtime import fit_settings
from rvnn.fitting.settings import Settings
from rvnn.fitting.splits import Splits, ensemble_splits
from rvnn.fitting.splits.dependence import Clues, Dependence, find_dependence
from rvnn.fitting.targets.censoring import with_censored_drawn
from rvnn.fitting.targets.coding import class_factors, fit_classes, fit_quantities
from rvnn.fitting.targets.leakage import LEAKAGE_ROWS, warn_of_leakage
from rvnn.fitting.targets.outliers import outlying_targets
from rvnn.fitting.training_set import TrainingSet
from rvnn.messages import InputError, checking_input, notice
from rvnn.model.arrays import row_chunks, spread_over
from rvnn.model.fitted import Model, Training
from rvnn.model.targets import Classes, Quantities
from rvnn.monitoring.health.residuals import Sensors
from rvnn.progress import progress_bar


@dataclass(frozen=True)
class Fit:
    model: Model
    X: Observations  # the cells, as the model's inputs read them
    y: Any  # the targets that it learned, with a draw for each censored one
    held_out: HeldOut | None  # None if the parameters asked for nothing that needs held-out rows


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


def _screened(plain: np.ndarray, cells: np.ndarray, y: Any, weights: np.ndarray, names: Any) -> list[int]:
    """Return the `screened_rows` among those that have a weight."""
    if weights.all():
        return screened_rows(plain, cells, y, names)
    rows = np.flatnonzero(weights)
    names = rows if names is None else names[rows]
    return rows[screened_rows(plain[rows], cells[rows], np.asarray(y)[rows], names)].tolist()


def _completed(plain: np.ndarray, y: np.ndarray, side: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Draw the censored targets of the rows that have a weight."""
    y, rows = np.array(y, float), np.flatnonzero(weights)
    for column, sides in zip(y.reshape(len(y), -1).T, side.reshape(len(y), -1).T, strict=True):
        if sides[rows].all():
            raise InputError("Every target lies beyond a limit. A fit needs some that were measured.")
        column[rows] = with_censored_drawn(plain[rows], column[rows], sides[rows])
    notice(f"{np.count_nonzero(side[rows]):,} of the targets lie beyond a limit, and are fitted as censored.")
    return y


def _of_kept_epochs(given: Any, X: Any, offered: list[np.ndarray]) -> Any:
    """Lazy epochs drop their bad ones as they are read, and what was given for those must go too."""
    if not offered:
        return given
    kept = np.concatenate([np.isin(old, epochs.selection) for old, epochs in zip(offered, as_epochs(X), strict=True)])
    return np.asarray(given)[kept] if np.shape(given)[:1] == kept.shape else given


def _row_factors(class_weight: Any, coding: Classes | Quantities, targets: np.ndarray) -> np.ndarray | float:
    if coding.classify:
        return class_factors(class_weight, coding)[targets]
    if class_weight is not None:
        raise InputError("class_weight is for the classifier. To weigh rows, pass sample_weight to fit.")
    return 1.0


def _used_rows(weights: np.ndarray, most: int | None, rng: np.random.Generator) -> np.ndarray:
    rows = np.flatnonzero(weights)
    if len(rows) < 2:
        raise InputError("Only 1 sample has a weight above zero. At least two rows need one.")
    return np.sort(rng.choice(rows, most, replace=False)) if most and most < len(rows) else rows


def _group_codes(groups: ArrayLike | None) -> np.ndarray | None:
    return None if groups is None else pd.factorize(np.asarray(with_nan(groups)).ravel(), use_na_sentinel=False)[0]


def screened_rows(plain: np.ndarray, cells: np.ndarray, y: Any, names: Any) -> list[int]:
    """Return the rows whose targets are outliers. A notice names them by `names`, or by their indices."""
    with checking_input():
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y").reshape(len(plain), -1)
    if len(rows := outlying_targets(plain, y, cells)):
        named = listed((rows if names is None else np.asarray(names)[rows]).tolist(), most=20)
        notice(
            f"Left out the rows {named}: their targets, {listed(y[rows].ravel().tolist())}, lie far from the others, "
            "and nothing in the features predicts that."
        )
    return rows.tolist()


def _record(chain: Chain, n_rows: int, held_out: HeldOut | None) -> Training:
    """Say how the fit went. The rows' hashes are added once there is a model to take them."""
    training = Training(
        *chain.gammas, chain.history, None, None, np.empty(0), n_rows, usual_novelty=chain.usual_novelty
    )
    if not held_out:
        return training
    score = held_out.scores.main
    return replace(
        training,
        held_out_score=score.value,
        held_out_interval=(score.low, score.high),
        baseline_score=held_out.scores.baseline,
        validation=held_out.dependence.sentence,
    )


def _knowing_its_rows(model: Model, X: Observations, rows: np.ndarray) -> Model:
    seen = sketch(np.concatenate([model.row_hashes(X[rows[part]]) for part in row_chunks(X, len(rows))]))
    return replace(model, training=replace(model.training, seen=seen))


@dataclass(frozen=True)
class _Design:
    dependence: Dependence
    folds: Splits  # of the members that are kept
    trial: Splits | None = None  # of those that are tested, if they are others
    all_folds: Splits | None = None  # from which the members' were taken, to cross-fit the encoders


def _design(
    X: np.ndarray, rows: np.ndarray, targets: np.ndarray, clues: Clues, settings: Settings, rng: np.random.Generator
) -> _Design:
    """Split these `rows` of X as their dependence demands. The coded `targets` and the `clues` are theirs."""
    if not settings.holds_out:
        return _Design(Dependence("nothing", "Nothing was held out.", clues.groups), Splits.none(len(rows)))
    dependence, classes = find_dependence(X, rows, targets, clues), targets if targets.ndim == 1 else None
    folds = ensemble_splits(len(rows), classes, dependence.groups, rng)
    tested = dependence.forward or folds
    tested = tested if settings.members_can_judge else tested.first()
    if settings.early_stopping or len(tested) == 1:  # One choice then serves all the test rows.
        tested = tested.reserving(dependence.units(np.arange(len(rows))), classes)
    if dependence.forward or (settings.ensemble and not settings.members_can_judge):
        return _Design(dependence, folds if settings.ensemble else folds.first(), tested, folds)
    return _Design(dependence, tested, None, folds)


def _encode(
    X: Observations,
    inputs: Inputs,
    rows: np.ndarray,
    targets: np.ndarray,
    design: _Design,
    settings: Settings,
    seed: int,
) -> Encoding:
    """Fit the encoders to these `rows` of X, whose coded `targets` are given."""
    if targets.ndim == 1:
        X = replace(X, values=with_lone_classes_swapped(X.values, rows, targets, seed))
    responses = (targets[:, None] == np.unique(targets) if targets.ndim == 1 else targets).astype(float)
    folds, forward = design.all_folds, design.dependence.forward
    return fit_encoders(X, inputs, rows, responses, folds, forward, angles=settings.looks_for_outliers)


def _training_set(
    encoding: Encoding,
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    design: _Design,
    n_outputs: int,
    device: str,
) -> TrainingSet:
    """Gather these `rows` of the nodes. The coded `targets` and the `weights` are theirs."""
    y, weight = (torch.from_numpy(each).to(device) for each in (targets, weights / weights.mean()))
    # A repair that was calibrated on groups that the search found flagged more true values in the field tables.
    named = None if design.dependence.found or design.dependence.times is not None else design.dependence.groups
    return TrainingSet(
        encoding.nodes, rows, y, weight, design.folds, named, n_outputs, encoding.encoders, encoding.lead_time
    )


def _read(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    sample_weight: ArrayLike | None,
    groups: ArrayLike | None,
    notation: Notation | None,
) -> tuple[Observations, Inputs, Any, np.ndarray, Any]:
    """Check the arguments of `fit`. Returns the cells and their `Inputs`, then y, the weights and the groups."""
    if y is None and not as_epochs(X):
        raise InputError(f"{type(estimator).__name__} requires y to be passed, but the target y is None.")
    offered = [epochs.selection.copy() for epochs in as_epochs(X)]
    with checking_input():
        y = with_nan(y)
    cells, inputs = read_first(estimator, X, y, notation)
    y, sample_weight, groups = (_of_kept_epochs(each, X, offered) for each in (y, sample_weight, groups))
    y = event_names(as_epochs(X)) if y is None else y
    _check_targets(cells.values, y, groups)
    y, weights = weighted_targets(y, _sample_weights(sample_weight, len(cells)), inputs)
    y = _without_misspellings(y) if is_classifier(estimator) and not notation and not offered else y
    return cells, inputs, y, weights, groups


@fit_settings()
def fit_model(
    estimator: BaseEstimator,
    X: Any,
    y: Any,
    sample_weight: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    channels: list[str] | None = None,
    clues: Clues | None = None,
    notation: Notation | None = None,
) -> Fit:
    """Fit a model with the estimator's parameters.

    A command gives its own `clues`, in place of `groups` and X's frame. It also gives the `notation` by which it has
    read its files, and its columns and labels are then taken as they are.
    """
    parameters = estimator.get_params(deep=False)
    settings, rng = settings_of(parameters), own_generator(parameters["random_state"])
    y, side = (y, None) if is_classifier(estimator) or y is None else split_limits(y)
    cells, inputs, y, given, groups = _read(estimator, X, y, sample_weight, groups, notation)
    inputs = replace(inputs, channel_names=channels or inputs.channel_names)
    frame, plain = as_pandas(Observations.of(X).values), plain_table(cells, inputs.columns)

    screens = settings.screen_targets and not is_classifier(estimator)
    suspects = _screened(plain, cells.values, y, given, None if frame is None else frame.index) if screens else []
    given = np.where(np.isin(np.arange(len(given)), suspects), 0, given)
    y = y if side is None else _completed(plain, y, side, given)
    coding = fit_classes(y, given) if is_classifier(estimator) else fit_quantities(y, given)
    coded = coding.encode(y)
    weights = given * _row_factors(parameters["class_weight"], coding, coded)
    rows = _used_rows(weights, parameters["max_samples"], rng)
    if frame is not None:
        some = rows[spread_over(len(rows), LEAKAGE_ROWS)]
        warn_of_leakage(cells.values[some], coded[some], inputs)

    targets = coded[rows].astype(np.int64 if coding.classify else np.float32)
    clues = clues or Clues(_group_codes(groups), frame=frame)
    design = _design(plain, rows, targets, clues.take(rows), settings, rng)
    seed = int(rng.integers(2**63))
    encoding = _encode(cells, inputs, rows, targets, design, settings, seed)
    data = _training_set(encoding, rows, targets, weights[rows], design, len(coding.prior), settings.device)
    if parameters["sequential"]:
        data = replace(data, log=training_log(cells, clues, repair=settings.repair))
    with progress_bar(parameters["verbose"]) as progress:
        generator = torch.Generator().manual_seed(seed)
        chain, nodes = fit_chain(data, design.trial, encoding.test_nodes, settings, generator, progress)
    if data.log and not chain.past:
        notice(NO_TIME.format(data.log[0].describe()))
    encoders, repair, validation = encoding.encoders, chain.predictor.repair, chain.validation
    note_odd_columns(encoders, repair.scaling, inputs)

    judged = replace(data, X=nodes, splits=design.trial or data.splits)
    held_out = held_out_results(chain, encoding.tested, judged, design.dependence, coding, given)
    training = replace(_record(chain, len(rows), held_out), suspect_rows=suspects)
    reference = learn_reference(Sensors(encoders, repair), cells, rows, targets, design.dependence)
    model = Model(
        inputs,
        encoders,
        coding,
        chain.predictor,
        validation.intervals,
        training,
        reference,
        sets=validation.sets,
        past=chain.past,
    )
    return Fit(_knowing_its_rows(model, cells, rows), encoders.with_fills(cells, nodes), y, held_out)
