"""`RVNNClassifier`."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from rvnn.data.limits import MAX_CLASSES
from rvnn.data.names import listed
from rvnn.estimators.base import PARAMETERS, BaseRVNN
from rvnn.messages import InputError


class RVNNClassifier(ClassifierMixin, BaseRVNN):
    __doc__ = f"""A robust covariance neural network for two or more classes.
    {PARAMETERS}    classes_ : (n_classes,)
    """

    _saved = (*BaseRVNN._saved, "classes_")
    class_weight: dict[Any, float] | str | None

    def _encode(self, y: Any, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        y = column_or_1d(y, warn=True)
        if y.dtype.kind in "fc":
            check_classification_targets(y)
        codes, classes = pd.factorize(y, sort=True)
        classes = np.asarray(classes, y.dtype)
        if len(classes) > MAX_CLASSES:
            raise InputError(
                f"The target has {len(classes):,} classes, and the limit is {MAX_CLASSES:,}. Is it a quantity?"
            )
        mass = np.bincount(codes, weights, len(classes))
        if (mass > 0).sum() < 2:
            raise InputError(
                f"The target has only one class, {listed(classes[mass > 0].tolist())}. At least two are needed."
            )
        if isinstance(self.class_weight, dict):
            if (unknown := set(self.class_weight) - set(classes.tolist())) and set(classes.tolist()) - set(
                self.class_weight
            ):
                raise InputError(
                    f"class_weight names {listed(unknown)}, but the classes are {listed(classes.tolist())}."
                )
            factors = np.array([self.class_weight.get(label, 1) for label in classes.tolist()], float)
        else:
            factors = np.ones(len(classes)) if self.class_weight is None else 1 / np.where(mass > 0, mass, 1)
        if (
            not (isinstance(self.class_weight, dict) or self.class_weight in (None, "balanced"))
            or not 0 <= factors.min() <= factors.max() < np.inf
        ):
            raise InputError(
                f"class_weight must be None, 'balanced' or a dict of weights from 0, not {self.class_weight!r}."
            )
        self.classes_ = classes
        return codes.astype(np.int64), weights * factors[codes], mass / mass.sum()

    def _score_outputs(self, outputs: np.ndarray, targets: np.ndarray, weights: np.ndarray | None = None) -> float:
        return float(np.average(outputs.argmax(1) == targets, weights=weights))

    def _codes(self, y: Any) -> np.ndarray:
        """Each label's place among the classes, or -1."""
        return pd.Index(self.classes_).get_indexer(column_or_1d(y))

    def _loss(self, X: np.ndarray, y: Any, fold: np.ndarray | None) -> float:
        codes = self._codes(y)
        if len(codes) != len(X) or (codes < 0).all():
            raise InputError(f"y must hold {len(X)} labels from among {listed(self.classes_.tolist())}.")
        return float(-np.log(self._outputs(X, fold)[0][np.arange(len(X)), codes][codes >= 0] + 1e-15).mean())

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`: (n_rows, n_classes)."""
        return self._outputs(self._read(X, reset=False), warn=True)[0]

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]
