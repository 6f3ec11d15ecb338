"""How well a model does on labelled data, and what more damage would cost it."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.fingerprint import row_hashes, share_seen
from rvnn.datasets import damage_recordings, damage_table
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.loading import Estimator
from rvnn.fitting.fit import row_chunks
from rvnn.messages import InputError

RATES = (0.0, 0.1, 0.2, 0.35, 0.5)
MOST_BLOCKS = 80


@dataclass(frozen=True)
class Verdict:
    score: float  # accuracy or R²
    baseline: float  # of the training set's commonest class, or its mean
    truth: np.ndarray  # places among the classes (-1 for an unknown label), or values
    predicted: np.ndarray


def share_trained_on(model: Estimator, X: np.ndarray) -> float | None:
    return share_seen(np.concatenate([row_hashes(X[rows]) for rows in row_chunks(X)]), model._seen)


def judge(
    model: Estimator, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None = None, *, warn: bool = False
) -> Verdict:
    """Score the model on an array that it has read. Given `fold`, each row goes to the member that never saw it."""
    outputs, prior = model._outputs(X, fold, warn=warn)[0], np.tile(model._prior, (len(X), 1))
    if isinstance(model, RVNNClassifier):
        truth, predicted = model._codes(y), outputs.argmax(1)
    else:
        if len(y) < 2 or np.ptp(y) == 0:
            raise InputError("R2 needs at least two different values of the target. Give more rows.")
        outputs, prior = model._values(outputs).ravel(), model._values(prior).ravel()
        truth, predicted = y.astype(float), outputs
    return Verdict(model._score_outputs(outputs, truth), model._score_outputs(prior, truth), truth, predicted)


def under_damage(model: Estimator, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None) -> dict[str, list[float]]:
    """The score at each of `RATES`, for two kinds of damage added to what is there."""
    if X.ndim == 2:
        kinds = {
            "cells hidden": lambda rate: damage_table(X, missing=rate, random_state=0),
            "cells made outliers": lambda rate: damage_table(X, missing=0, outliers=rate, random_state=0),
        }
    else:
        kinds = {
            "channels lost": lambda rate: damage_recordings(X, lost_channels=rate, random_state=0),
            "samples hidden": lambda rate: damage_recordings(X, lost_channels=0, missing=rate, random_state=0),
        }
    start = judge(model, X, y, fold).score
    return {
        name: [start, *(judge(model, damage(rate), y, fold).score for rate in RATES[1:])]
        for name, damage in kinds.items()
    }


def costs_of_losing(
    model: Estimator, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None
) -> tuple[list[str], np.ndarray]:
    """The rise in loss without each column. Many columns are taken in blocks of neighbours."""
    names = model._columns.names if model._columns else model._node_names()
    owners = np.array(model._columns.owners if model._columns else range(len(names)))
    blocks = np.array_split(np.unique(owners), min(len(set(owners)), MOST_BLOCKS if len(names) < 500 else 20))
    labels = [names[block[0]] if len(block) == 1 else f"{names[block[0]]} to {names[block[-1]]}" for block in blocks]
    return labels, model._cost_of_losing(X, y, [np.isin(owners, block) for block in blocks], fold)
