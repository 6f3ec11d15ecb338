"""What several commands print."""

import json

import numpy as np
from sklearn.base import is_classifier

from rvnn.estimators.loading import Estimator
from rvnn.messages import notice


def show_score(
    model: Estimator, score: float | None, baseline: float | None, X: np.ndarray, where: str, *, as_json: bool
) -> None:
    metric, trivial = ("accuracy", "the commonest class") if is_classifier(model) else ("r2", "the mean")
    missing = float(np.isnan(X).mean())
    if score is not None and baseline is not None and score <= baseline:
        notice(f"The model is no better than always answering {trivial}.")
    if as_json:
        facts = {"metric": metric, "score": score, "baseline": baseline, "missing": missing}
        print(json.dumps(facts | {"rows": len(X), "features": model.n_features_in_}))
        return
    shape = f"{len(X):,} rows of {model.n_features_in_:,} features"
    if X.ndim == 3:
        shape = f"{len(X):,} windows of {X.shape[1]:,} channels by {X.shape[2]:,} samples"
    print(f"{shape}; {missing:.1%} of the values are missing.")
    if score is not None:
        name = "Accuracy" if is_classifier(model) else "R2"
        print(f"{name} on {where}: {score:.3f} (always answering {trivial}: {baseline:.3f})")
