"""Change a fitted model from new rows, without the old ones."""

import math
from dataclasses import replace

import numpy as np

from rvnn.data.fingerprint import sketch
from rvnn.data.observations import Observations
from rvnn.fitting.ensemble.conformal import update_intervals, update_sets
from rvnn.fitting.ensemble.stacking import update_stacking
from rvnn.fitting.readouts import UpdateStep
from rvnn.fitting.reference import update_reference
from rvnn.fitting.repair import sample_size
from rvnn.fitting.runtime import fit_settings
from rvnn.fitting.stages import fit_of, update_repair
from rvnn.fitting.update.novelty import with_new_novelty
from rvnn.fitting.update.screening import failed_sensors
from rvnn.messages import InputError
from rvnn.model.arrays import row_chunks, spread_over
from rvnn.model.features import View
from rvnn.model.fitted import Model
from rvnn.model.predictor import Predictor
from rvnn.monitoring.health import sensors_of
from rvnn.monitoring.health.faults import without_faults
from rvnn.monitoring.scores import LEVEL

MOST_LEARNED = 5000  # The readouts learn from so many rows of one update, which then stand for all of it.
JUDGED_FRACTION = 1 / 3  # The last rows of an update judge readouts that have learned only the first.
FEWEST_SPLIT = 50  # All the rows of a smaller update judge the readouts as they were.
LEAST_OLD_ROWS = 2  # However short the memory, the old rows weigh as much as this many new ones.


def _step(model: Model, n_new: int, memory: float | None) -> tuple[UpdateStep, float]:
    """Return how new rows weigh against the old, and the weight of them all.

    The new rows together get what they would have had if they had come one by one, each fading those before it.
    """
    training = model.training
    memory = memory or min(training.n_rows, MOST_LEARNED) / 2
    retained = math.exp(-n_new / memory)
    new = n_new if memory == math.inf else math.expm1(-n_new / memory) / math.expm1(-1 / memory)
    total = retained * (training.n_remembered or training.n_rows) + new
    return UpdateStep(n_new, retained, min(new / total, n_new / (n_new + LEAST_OLD_ROWS))), total


def _with_new_covariance(model: Model, X: Observations, weight: float) -> Model:
    """Move the repair, the readouts that follow it and the sensors' reference towards X.

    Behind a map, the readouts' covariance is that of other columns, so it stays.
    """
    nodes, predictor = model.encoders.nodes(X), model.predictor
    repair = update_repair(predictor.repair, nodes[spread_over(len(X), sample_size(nodes))], weight)
    readouts = [
        follow(each, repair, nodes, weight) if (follow := fit_of(each).follow) and not predictor.column_map else each
        for each in predictor.readouts
    ]
    moved = replace(model, predictor=replace(predictor, repair=repair, readouts=readouts))
    return replace(moved, reference=update_reference(model.reference, sensors_of(model), sensors_of(moved), X, weight))


def _with_new_errors(
    model: Model, X: Observations, targets: np.ndarray, before: np.ndarray, after: np.ndarray
) -> Model:
    """Let the intervals or sets learn from the outputs that X got `before` the model learned it.

    Row by row, the later errors would have been smaller. So the errors shrink as those of the last rows did `after`
    the first were learned. Each is measured against the size that the model now gives to such a row.
    """
    if model.sets:
        return replace(model, sets=update_sets(model.sets, before, targets))
    if model.targets.classify:
        return model
    errors, last = before - targets, slice(len(X) - len(after), None)
    if len(after) < len(X):
        old, new = (np.quantile(np.abs(each), LEVEL, 0) for each in (errors[last], after - targets[last]))
        errors = errors * np.where(new < old, new / old, 1)
    intervals = model.intervals and update_intervals(model.intervals, errors, model.answer(X))
    return replace(model, intervals=intervals, targets=model.targets.allowing(targets))


def _views(predictor: Predictor, X: Observations) -> list[View]:
    """Return every front end's view of X."""
    parts = [predictor.repaired(X[rows]) for rows in row_chunks(X)]
    views = [[front_end.view(part) for part in parts] for front_end in predictor.front_ends]
    return [
        View(np.concatenate([v.values for v in each]), np.concatenate([v.uncertainty for v in each])) for each in views
    ]


def _with_new_readouts(
    predictor: Predictor, views: list[View], responses: np.ndarray, step: UpdateStep
) -> tuple[Predictor, np.ndarray]:
    """Teach the readouts that can learn, and weigh them all anew. Also returns the judged answers to the last rows.

    Each is judged on all the rows before it learns, and again on the last ones after it has learned the first.
    """

    def squared_error(index: int, outputs: np.ndarray, rows: slice) -> float:
        errors = predictor.stacking.answer(index, outputs).mean(0) - responses[rows]
        return len(responses) * float(np.mean(np.square(errors).sum(1) * step.row_weights[rows]))

    readouts, errors, judged, last = [], [], [], slice(step.n_first, None)
    for index, readout in enumerate(predictor.readouts):
        view, learn = views[readout.front_end], fit_of(readout).learn
        before = readout.outputs(view)
        readout, after = learn(readout, view, responses, step) if learn else (readout, before[:, last])
        readouts.append(readout)
        judged.append(after)
        errors.append((squared_error(index, before, slice(None)), squared_error(index, after, last)))
    counts = step.n_rows * (responses.mean(0) if predictor.stacking.inverse_temperatures else np.ones(1))
    stacking = update_stacking(predictor.stacking, np.array(errors).T, step.retained, counts)
    return replace(predictor, readouts=readouts, stacking=stacking), stacking(dict(enumerate(judged))).mean(0)


def _with_new_targets(
    model: Model, X: Observations, targets: np.ndarray, weights: np.ndarray, step: UpdateStep
) -> tuple[Model, np.ndarray]:
    """Teach the readouts X's rows, which have these `weights` among themselves. They are then no longer new.

    Also returns the judged answers of `_with_new_readouts`.
    """
    n_first = round((1 - JUDGED_FRACTION) * len(X)) if len(X) >= FEWEST_SPLIT else 0
    responses = np.eye(len(model.targets.prior))[targets] if model.targets.classify else targets
    views, step = _views(model.predictor, model.encoders.nodes(X)), replace(step, row_weights=weights, n_first=n_first)
    predictor, judged = _with_new_readouts(model.predictor, views, responses, step)
    return with_new_novelty(replace(model, predictor=predictor), views[0], step.weight), judged


def check_learns(model: Model, X: Observations) -> None:
    """Raise an `InputError` unless the model can learn targets for X."""
    if not any(fit_of(each).learn for each in model.predictor.readouts):
        raise InputError(
            "This model kept no sums to learn targets from: it is from release 0.1.0 (file format 1), or was fitted "
            "with kernel=False or as published. Fit it again, or update it without targets."
        )
    if X.ndim == 3 and X.shape[2] != model.inputs.n_times:
        raise InputError(f"To learn targets, cases need the training length, {model.inputs.n_times} samples.")


@fit_settings()
@np.errstate(all="ignore")
def update_model(
    model: Model, X: Observations, targets: np.ndarray | None, weights: np.ndarray, memory: float | None
) -> Model:
    """Return the model after new rows, by exponential forgetting.

    `targets` are class codes or standardised values, and the rows' `weights` in the readouts are 1 on average in
    training. An old row's weight falls by e with every `memory` new ones.
    """
    model, faults = failed_sensors(model, X, labelled=targets is not None)
    sound, (step, n_remembered) = without_faults(X, faults), _step(model, len(X), memory)
    model = replace(model, training=replace(model.training, n_remembered=n_remembered))
    seen = np.flatnonzero(~model.encoders.nodes(sound).empty)
    moved = _with_new_covariance(model, sound, step.weight)
    if targets is None or not len(seen):
        return moved
    rows = seen[spread_over(len(seen), MOST_LEARNED)]
    sample = sound[rows]
    taught, judged = _with_new_targets(moved, sample, targets[rows], weights[rows], step)
    taught = _with_new_errors(taught, sample, targets[rows], model.outputs(sample), judged)
    hashes = sketch(np.r_[model.training.seen, model.row_hashes(sound[seen])])
    return replace(taught, training=replace(taught.training, seen=hashes))
