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
        return self._answer(X).outputs

    def predict(self, X: ArrayLike) -> np.ndarray:
        """The likeliest class of each row."""
        best = self.predict_proba(X).argmax(1)
        return self.classes_[best]

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """The accuracy on the rows whose target is neither masked nor a code for missing."""
        return super().score(X, *weighted_targets(y, sample_weight, self._fitted().inputs))
