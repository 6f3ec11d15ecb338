"""Claim 3: seizures and activities against the missing rate, with whole seizures and subjects held out."""

from pathlib import Path

import numpy as np
from sklearn.model_selection import GroupShuffleSplit

from experiments.drawing import against_damage
from experiments.models import Pursuit, pca_classifier, plain_vnn, published_rvnn
from experiments.runner import Runner
from rvnn import RVNNClassifier
from rvnn.datasets import damage_recordings

FILES = {"kramer_ecog.npz": "seizures", "daily_sports.npz": "activities"}


def _windows(path: Path) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Seizures as one 50 ms window in every 200 ms, and activities as the first second of each segment."""
    X, y, groups = (np.load(path)[name] for name in ("X", "y", "groups"))
    if FILES[path.name] == "activities":
        return X[:, :, :25].astype(float), y, groups
    count = X.shape[2] // 80
    return np.concatenate(np.split(X, count, 2))[:, :, :20].astype(float), np.tile(y, count), np.tile(groups, count)


def _flat(X: np.ndarray) -> np.ndarray:
    return X.reshape(len(X), -1)


def classification(file: str, rate: float, seed: int, max_epochs: int | None) -> list[dict]:
    clean, labels, all_groups = _windows(Path(file))
    if max_epochs:  # The tiny run.
        clean, labels, all_groups = clean[::5, :6], labels[::5], all_groups[::5]
    train, test = next(GroupShuffleSplit(1, test_size=0.25, random_state=seed).split(clean, groups=all_groups))
    damaged = damage_recordings(clean, lost_channels=0, missing=rate, random_state=seed)
    X, y, groups, common = (
        damaged[train],
        labels[train],
        all_groups[train],
        {"random_state": seed, "max_epochs": max_epochs},
    )
    pursuit = Pursuit(X)
    models = {
        "VNN-P": (plain_vnn(RVNNClassifier, X, y, groups, **common), np.asarray),
        "RPCA+VNN": (plain_vnn(RVNNClassifier, pursuit(X), y, groups, **common), pursuit),
        "RVNN": (published_rvnn(RVNNClassifier, X, y, groups, **common), np.asarray),
        "PCA+classifier": (pca_classifier(_flat(X), y, groups, seed), _flat),
        "our default": (RVNNClassifier(**common).fit(X, y, groups=groups), np.asarray),
    }
    return [
        {
            "task": FILES[Path(file).name],
            "model": name,
            "test": kind,
            "accuracy": model.score(prepare(rows[test]), labels[test]),
        }
        for name, (model, prepare) in models.items()
        for kind, rows in (("clean", clean), ("damaged", damaged))
    ]


def real_data(runner: Runner) -> None:
    if absent := [name for name in FILES if not (runner.data / name).exists()]:
        print(f"Claim 3 is skipped: {runner.data} does not hold {' or '.join(absent)}. See --data.")
        return
    rows = runner.sweep(classification, file=[str(runner.data / name) for name in FILES], rate=[0, 0.2, 0.5])
    against_damage(runner, "recordings", rows, "task", "accuracy")
