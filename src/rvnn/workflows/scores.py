"""How well a model does on labelled data, and what more damage would cost it."""

from dataclasses import dataclass

import numpy as np

from rvnn.data.fingerprint import row_hashes, share_seen
from rvnn.datasets import damage_recordings, damage_table
from rvnn.messages import InputError
from rvnn.model.arrays import row_chunks
from rvnn.model.fitted import Model
from rvnn.model.targets import Classes

RATES = (0.0, 0.1, 0.2, 0.35, 0.5)
MOST_BLOCKS = 80


@dataclass(frozen=True)
class Summary:
    """What `fit` and `evaluate` report."""

    classify: bool
    score: float | None  # accuracy or R²
    baseline: float | None  # of the training set's commonest class, or its mean
    shape: tuple[int, ...]  # rows and features, or windows, channels and samples
    missing: float  # the share of the values


@dataclass(frozen=True)
class Verdict:
    score: float
    baseline: float
    truth: np.ndarray  # places among the classes (-1 for an unknown label), or values
    predicted: np.ndarray


def summarise(model: Model, X: np.ndarray, score: float | None, baseline: float | None) -> Summary:
    shape = (len(X), model.inputs.n_features, *X.shape[2:])
    return Summary(isinstance(model.targets, Classes), score, baseline, shape, float(np.isnan(X).mean()))


def share_trained_on(model: Model, X: np.ndarray) -> float | None:
    return share_seen(np.concatenate([row_hashes(X[rows]) for rows in row_chunks(X)]), model.training.seen)


def judge(model: Model, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None = None, *, warn: bool = False) -> Verdict:
    """Given `fold`, each row goes to the member that never saw it."""
    targets, outputs = model.targets, model.answer(X, fold, warn=warn).outputs
    coded, prior = targets.encode(y), np.tile(targets.prior, (len(X), 1))
    scores = targets.score(outputs, coded), targets.score(prior, coded)
    if isinstance(targets, Classes):
        return Verdict(*scores, coded, outputs.argmax(1))
    if len(y) < 2 or np.ptp(y) == 0:
        raise InputError("R2 needs at least two different values of the target. Give more rows.")
    return Verdict(*scores, y.astype(float), targets.values(outputs).ravel())


def under_damage(model: Model, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None) -> dict[str, list[float]]:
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


def costs_of_losing(model: Model, X: np.ndarray, y: np.ndarray, fold: np.ndarray | None) -> dict[str, float]:
    """The rise in loss without each column. Many columns are taken in blocks of neighbours."""
    names, owners = model.inputs.names, model.inputs.owners
    blocks = np.array_split(np.unique(owners), min(len(set(owners)), MOST_BLOCKS if len(names) < 500 else 20))
    labels = [names[block[0]] if len(block) == 1 else f"{names[block[0]]} to {names[block[-1]]}" for block in blocks]
    costs = model.costs_of_losing(X, y, [np.isin(owners, block) for block in blocks], fold)
    return dict(zip(labels, costs.mean(1), strict=True))
