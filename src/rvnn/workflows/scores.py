"""How well a model does on labelled data, and what more damage would cost it."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from rvnn.data.fingerprint import fraction_seen, row_hashes
from rvnn.data.observations import Observations
from rvnn.datasets import damage_recordings, damage_table
from rvnn.messages import InputError
from rvnn.model.arrays import row_chunks
from rvnn.model.fitted import Model

RATES = (0.0, 0.1, 0.2, 0.35, 0.5)
UNBALANCED = 1.5  # the largest class over the smallest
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
    score: float | None  # accuracy or R²
    baseline: float | None  # of the training set's commonest class, or its mean
    shape: tuple[int, ...]  # rows and features, or windows, channels and samples
    missing: float  # the fraction of the values
    by_class: dict[str, float]  # balanced_accuracy and auc, if the classes are unbalanced


@dataclass(frozen=True)
class Verdict:
    score: float
    baseline: float
    truth: np.ndarray  # places among the classes (-1 for an unknown label), or values
    predicted: np.ndarray
    outputs: np.ndarray  # probabilities or standardised targets


def class_scores(model: Model, outputs: np.ndarray, codes: np.ndarray) -> dict[str, float]:
    """With unbalanced classes, the means over the classes of the recall and of the AUC against the rest."""
    if not model.targets.classify or len(present := np.unique(codes[codes >= 0])) < 2:
        return {}
    counts, prior = np.bincount(codes[codes >= 0])[present], model.targets.prior
    if counts.max() < UNBALANCED * counts.min() and prior.max() < UNBALANCED * prior.min():
        return {}
    ranks, recalls, areas = pd.DataFrame(outputs).rank().to_numpy(), [], []
    for index, count in zip(present, counts, strict=True):
        recalls.append(np.mean(outputs[codes == index].argmax(1) == index))
        areas.append((ranks[codes == index, index].mean() - (count + 1) / 2) / (len(codes) - count))  # Mann-Whitney
    return {"balanced_accuracy": float(np.mean(recalls)), "auc": float(np.mean(areas))}


def summarise(
    model: Model, X: Observations, score: float | None, baseline: float | None, outputs: np.ndarray, truth: np.ndarray
) -> Summary:
    shape, classify = (len(X), model.inputs.n_features, *X.shape[2:]), model.targets.classify
    missing = float(np.isnan(X.substituted).mean())
    return Summary(classify, score, baseline, shape, missing, class_scores(model, outputs, truth))


def fraction_trained_on(model: Model, X: Observations) -> float | None:
    return fraction_seen(np.concatenate([row_hashes(X.values[rows]) for rows in row_chunks(X)]), model.training.seen)


def judge(
    model: Model, X: Observations, y: np.ndarray, member: np.ndarray | None = None, *, warn: bool = False
) -> Verdict:
    """Given `member`, each row goes to the member that never saw it."""
    targets, outputs = model.targets, model.answer(X, member, warn=warn).outputs
    coded, prior = targets.encode(y), np.tile(targets.prior, (len(X), 1))
    scores = targets.score(outputs, coded), targets.score(prior, coded)
    if targets.classify:
        return Verdict(*scores, coded, outputs.argmax(1), outputs)
    if len(y) < 2 or np.ptp(y) == 0:
        raise InputError("R2 needs at least two different values of the target. Give more rows.")
    return Verdict(*scores, y.astype(float), targets.values(outputs).ravel(), outputs)


def under_damage(model: Model, X: Observations, y: np.ndarray, member: np.ndarray | None) -> dict[str, list[float]]:
    """The score at each of `RATES`, for two kinds of damage added to what is there."""
    kinds = _TABLE_DAMAGE if X.ndim == 2 else _RECORDING_DAMAGE
    before, start = np.where(X.censored, np.nan_to_num(X.substituted), X.values), judge(model, X, y, member).score

    def score(after: np.ndarray) -> float:
        hit = after != before
        return judge(model, replace(X.without(hit), values=np.where(hit, after, X.values)), y, member).score

    return {name: [start, *(score(damage(before, rate)) for rate in RATES[1:])] for name, damage in kinds.items()}
