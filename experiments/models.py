"""The models that are compared. Each but our default gets three fits, and keeps the best on held-out rows."""

from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupShuffleSplit
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from rvnn import RobustPCA

LEARNING_RATES = 1e-3, 3e-3, 1e-2
GAMMAS = (1e-2, 1e-1), (1e-3, 1e-2), (1e-4, 1e-3)  # γ_s and γ_l
RANKS = 5, 20, 80
BATCH_SIZE = 64


def _best(models: list[Any], X: np.ndarray, y: np.ndarray, groups: np.ndarray | None) -> Any:
    return max((model.fit(X, y, groups=groups) for model in models), key=lambda model: model.held_out_score_)


def plain_vnn(kind: Any, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None, **common: Any) -> Any:
    rates = LEARNING_RATES
    models = [kind.published(correction=False, learning_rate=rate, batch_size=BATCH_SIZE, **common) for rate in rates]
    return _best(models, X, y, groups)


def published_rvnn(kind: Any, X: np.ndarray, y: np.ndarray, groups: np.ndarray | None = None, **common: Any) -> Any:
    models = [kind.published(gamma_sparse=s, gamma_low_rank=r, batch_size=BATCH_SIZE, **common) for s, r in GAMMAS]
    return _best(models, X, y, groups)


class Pursuit:
    """Robust PCA on standardised rows, or on the instants of recordings."""

    MOST_ROWS = 3000

    def __init__(self, X: np.ndarray) -> None:
        rows = self._rows(X)
        rows = rows[np.random.default_rng(0).permutation(len(rows))[: self.MOST_ROWS]]
        self.steps = make_pipeline(StandardScaler(), RobustPCA(tol=1e-4)).fit(rows)

    @staticmethod
    def _rows(X: np.ndarray) -> np.ndarray:
        return np.moveaxis(X, 1, -1).reshape(-1, X.shape[1])

    def __call__(self, X: np.ndarray) -> np.ndarray:
        return np.moveaxis(self.steps.transform(self._rows(X)).reshape(np.moveaxis(X, 1, -1).shape), -1, 1)


def pca_classifier(X: np.ndarray, y: np.ndarray, groups: np.ndarray, seed: int) -> GridSearchCV:
    """PCA of the flattened windows, then logistic regression."""
    steps = make_pipeline(SimpleImputer(), StandardScaler(), PCA(random_state=seed), LogisticRegression(max_iter=300))
    split = GroupShuffleSplit(1, test_size=0.2, random_state=seed)
    return GridSearchCV(steps, {"pca__n_components": RANKS}, cv=split).fit(X, y, groups=groups)
