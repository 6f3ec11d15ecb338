"""Learn the targets' coding."""

from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.class_weight import compute_class_weight
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, column_or_1d

from rvnn.data.limits import MAX_CLASSES
from rvnn.data.names import listed
from rvnn.fitting.targets.bounds import bounds
from rvnn.messages import InputError, checking_input
from rvnn.model.targets import Classes, Quantities


def fit_classes(y: Any, weights: np.ndarray) -> Classes:
    """Return the sorted labels, and their weighted frequencies."""
    with checking_input():
        y = column_or_1d(y, warn=True)
        if y.dtype.kind in "fc":
            check_classification_targets(y)
    codes, labels = pd.factorize(y, sort=True)
    labels = np.asarray(labels, y.dtype)
    if len(labels) > MAX_CLASSES:
        raise InputError(f"The target has {len(labels):,} classes, and the limit is {MAX_CLASSES:,}. Is it a quantity?")
    mass = np.bincount(codes, weights, len(labels))
    if (mass > 0).sum() < 2:
        raise InputError(
            f"The target has only one class, {listed(labels[mass > 0].tolist())}. At least two are needed."
        )
    return Classes(labels, mass / mass.sum())


def class_factors(choice: Any, classes: Classes) -> np.ndarray:
    """Return each class's weight, from a `class_weight` parameter."""
    present, factors = classes.prior > 0, np.ones(len(classes.labels))
    labels = classes.labels[present]
    with checking_input():
        factors[present] = compute_class_weight(choice, classes=labels, y=labels, sample_weight=classes.prior[present])
    if not 0 <= factors.min() <= factors.max() < np.inf:
        raise InputError(f"class_weight must be None, 'balanced' or a dict of weights from 0, not {choice!r}.")
    return factors


def fit_quantities(y: Any, weights: np.ndarray) -> Quantities:
    """Return each target's weighted mean and standard deviation, its floor and its ceiling."""
    with checking_input():
        y = check_array(y, ensure_2d=False, dtype=np.float64, input_name="y")
    mean = np.asarray(np.average(y, 0, weights))
    reach = np.abs(y - mean)[weights > 0].max(0)
    centred = ((y - mean) / np.where(reach > 0, reach, 1)).clip(-1, 1)  # So that no square overflows.
    spread = np.asarray(np.sqrt(np.average(centred**2, 0, weights)) * reach)
    ends = np.array([bounds(each) for each in y[weights > 0].reshape(-1, mean.size).T])
    return Quantities(mean, spread, ends[:, 0].reshape(mean.shape), ends[:, 1].reshape(mean.shape))
