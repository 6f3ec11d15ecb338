"""`RVNNClassifier`."""

from typing import cast

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin

from rvnn.estimators.base import PARAMETERS, BaseRVNN
from rvnn.estimators.targets import weighted_targets
from rvnn.model.targets import Classes


class RVNNClassifier(ClassifierMixin, BaseRVNN):
    __doc__ = f"""A robust covariance neural network for two or more classes.
    {PARAMETERS}"""

    @property
    def classes_(self) -> np.ndarray:
        """The labels, sorted: (n_classes,)."""
        return cast(Classes, self._fitted().targets).labels

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """The probability of each of `classes_`: (n_rows, n_classes)."""
        return self._outputs(X)

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def predict_set(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Which of `classes_` each row may be: booleans, (n_rows, n_classes).

        The sets are conformal, and hold about `coverage` of the rows of every class. A class with too few held-out
        rows to tell is in every set. An empty set marks a row that is typical of no class.
        """
        return self._fitted().class_sets(self._answer(X), coverage)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the rows whose target is neither masked nor a code for missing."""
        return super().score(X, *weighted_targets(y, sample_weight, self._fitted().inputs))
