"""Compare the models on damaged digits."""

from collections.abc import Iterator
from dataclasses import dataclass

from sklearn.datasets import load_digits
from sklearn.impute import SimpleImputer
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from rvnn.datasets import damage_table
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.robust_pca import RobustPCA

MISSING, OUTLIERS = 0.2, 0.05


@dataclass(frozen=True)
class Demo:
    shape: tuple[int, ...]
    n_tested: int
    scores: Iterator[tuple[str, float]]  # Each model is fitted when its score is asked for.


def demo(seed: int) -> Demo:
    X, y = load_digits(return_X_y=True)
    X = damage_table(X[:, X.std(0) > 1], missing=MISSING, outliers=OUTLIERS, random_state=seed)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    brief = {"max_epochs": 30, "random_state": seed}
    plain = RVNNClassifier.published(correction=False, **brief)
    models = {
        "Mean filling, then an SVM": make_pipeline(SimpleImputer(), StandardScaler(), SVC()),
        "Plain VNN, 30 epochs": plain,
        "Robust PCA, then that VNN": make_pipeline(StandardScaler(), RobustPCA(tol=1e-4), plain),
        "Published RVNN, 30 epochs": RVNNClassifier.published(gamma_sparse=1e-3, gamma_low_rank=1e-2, **brief),
        "RVNN, our default": RVNNClassifier(random_state=seed),
    }
    scores = ((name, model.fit(X_train, y_train).score(X_test, y_test)) for name, model in models.items())
    return Demo(X.shape, len(X_test), scores)
