"""How well a model does on labelled data, and what more damage would cost it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.fingerprint import fraction_seen
from rvnn.data.observations import Observations
from rvnn.datasets import damage_recordings, damage_table
from rvnn.fitting.encoders.covariates import plain_table
from rvnn.fitting.splits.dependence import Clues, Dependence, find_dependence
from rvnn.messages import InputError, collected_notices
from rvnn.model.arrays import row_chunks
from rvnn.model.fitted import Model
from rvnn.monitoring.scores import LEVEL, Predictions, Scores, score_predictions

RATES = (0.0, 0.1, 0.2, 0.35, 0.5)
_TABLE_DAMAGE = {
    "cells hidden": lambda X, rate: damage_table(X, missing=rate, random_state=0),
    "cells made outliers": lambda X, rate: damage_table(X, missing=0, outliers=rate, random_state=0),
}
_RECORDING_DAMAGE = {
    "channels lost": lambda X, rate: damage_recordings(X, lost_channels=rate, random_state=0),
    "samples hidden": lambda X, rate: damage_recordings(X, lost_channels=0, missing=rate, random_state=0),
}


@dataclass(frozen=True)
class Summary:
    """What `fit` and `evaluate` report."""

    classify: bool
    shape: tuple[int, ...]  # rows and features, or windows, channels and samples
    missing: float  # the fraction of the values
    scores: Scores | None  # None if nothing was held out
    dependence: Dependence | None  # of the rows behind the scores


@dataclass(frozen=True)
class Verdict:
    predictions: Predictions
    scores: Scores
    dependence: Dependence
    times: np.ndarray | None  # of the predictions' rows, if they follow each other in time


def summarise(model: Model, X: Observations, scores: Scores | None, dependence: Dependence | None) -> Summary:
    shape = len(X), model.inputs.n_features, *X.shape[2:]
    missing = np.isnan(X.substituted)[:, model.inputs.used].mean()
    return Summary(model.targets.classify, shape, float(missing), scores, dependence)


def fraction_trained_on(model: Model, X: Observations) -> float:
    """Return the fraction of X that the model has learned from, or 0 if that is too small to flatter a score."""
    hashes = np.concatenate([model.row_hashes(X[rows])[~X[rows].empty] for rows in row_chunks(X)])
    fraction = fraction_seen(hashes, model.training.seen, model.training.n_rows) or 0.0
    return fraction if fraction > 0.005 else 0.0


def _dependence(X: np.ndarray, truth: np.ndarray, clues: Clues) -> Dependence:
    """Find what a bootstrap must draw whole. Unlike a fit, it can use groups that each hold a class of their own."""
    for codes, name in (clues.groups, clues.group_name), (clues.files, "files"):
        if codes is not None and 1 < codes.max() + 1 < len(codes):
            return Dependence(name, "", codes)
    with collected_notices():
        targets = pd.factorize(truth)[0] if truth.ndim == 1 else truth
        return find_dependence(X, np.arange(len(X)), targets, replace(clues, groups=None, files=None))


def judge(model: Model, X: Observations, y: np.ndarray, clues: Clues, *, warn: bool = False) -> Verdict:
    """Score the model's answers to X against y."""
    if not model.targets.classify and np.ptp(y) == 0:
        raise InputError("R2 needs at least two different values of the target. Give more rows.")
    answers, truth = model.answer(X, warn=warn), model.targets.encode(y)
    dependence = _dependence(plain_table(X, model.inputs.columns), truth, clues)
    found = Predictions(
        outputs=answers.outputs,
        truth=truth,
        trivial=np.tile(model.targets.prior, (len(X), 1)),
        units=dependence.units(np.arange(len(X))),
        weights=np.ones(len(X)),
        covered=model.covers(answers, truth, LEVEL),
    )
    return Verdict(found, score_predictions(model.targets, found), dependence, dependence.times)


def under_damage(model: Model, X: Observations, y: np.ndarray, member: np.ndarray | None) -> dict[str, list[float]]:
    """Return the score at each of `RATES`, for two kinds of damage added to what is there.

    Given `member`, each row goes to the member that never saw it. A category or a date can be hidden, but is never
    made an outlier.
    """
    kinds = _TABLE_DAMAGE if X.ndim == 2 else _RECORDING_DAMAGE
    before, truth = np.where(X.censored, np.nan_to_num(X.substituted), X.values), model.targets.encode(y)

    def score(damaged: Observations) -> float:
        return model.targets.score(model.outputs(damaged, member), truth)

    def hit_by(after: np.ndarray) -> Observations:
        hit = (after != before) & (np.isnan(after) | model.inputs.numeric.reshape(-1, *[1] * (X.ndim - 2)))
        return replace(X.without(hit), values=np.where(hit, after, X.values))

    start = score(X)
    return {
        name: [start, *(score(hit_by(damage(before, rate))) for rate in RATES[1:])] for name, damage in kinds.items()
    }
