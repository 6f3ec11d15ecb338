"""`rvnn demo`."""

import warnings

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


def run(seed: int) -> None:
    X, y = load_digits(return_X_y=True)
    X = damage_table(X[:, X.std(0) > 1], missing=MISSING, outliers=OUTLIERS, random_state=seed)
    X_train, X_test, y_train, y_test = train_test_split(X, y, stratify=y, random_state=seed)
    print(f"scikit-learn's digits: {len(X):,} rows of {X.shape[1]} pixels.")
    print(f"{MISSING:.0%} of the cells are hidden, and {OUTLIERS:.0%} are made outliers.\n")
    brief = {"max_epochs": 30, "random_state": seed}
    plain = RVNNClassifier.published(correction=False, **brief)
    models = {
        "Mean filling, then an SVM": make_pipeline(SimpleImputer(), StandardScaler(), SVC()),
        "Plain VNN, 30 epochs": plain,
        "Robust PCA, then that VNN": make_pipeline(StandardScaler(), RobustPCA(tol=1e-4), plain),
        "Published RVNN, 30 epochs": RVNNClassifier.published(gamma_sparse=1e-3, gamma_low_rank=1e-2, **brief),
        "RVNN, our default": RVNNClassifier(random_state=seed),
    }
    print(f"{'Model':<28}Accuracy on {len(X_test)} test rows")
    for name, model in models.items():
        with warnings.catch_warnings(action="ignore"):
            print(f"{name:<28}{model.fit(X_train, y_train).score(X_test, y_test):.3f}", flush=True)
    print("\nOn your own file: rvnn fit data.csv --target COLUMN -o model.rvnn --report report.html")
