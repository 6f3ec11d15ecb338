"""Whether the printed scores, their intervals and the sets of classes come true."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy.signal import lfilter
from scipy.stats import norm

import rvnn
from benchmarks.scoreboard import FOLDER, fit, part, show

DATA = FOLDER.parent / "data"
LEAST_ROWS = 200  # of a class whose coverage is counted

Trial = tuple[pd.DataFrame, pd.DataFrame]  # the training rows and the new ones, each with its target in "y"


def _air() -> Iterator[Trial]:
    frame = pd.read_parquet(DATA / "air_quality.parquet").rename(columns={"CO(GT)": "y"})
    frame = frame.drop(columns=["month", "NMHC(GT)", "C6H6(GT)", "NOx(GT)", "NO2(GT)"], errors="ignore")
    for start in 0, 2400, 4800:
        yield frame[start : start + 3000].dropna(subset="y"), frame[start + 3000 : start + 4500].dropna(subset="y")


def _eye_state() -> Iterator[Trial]:
    frame = pd.read_parquet(DATA / "eeg_eye_state.parquet").drop(columns="run").rename(columns={"eyeDetection": "y"})
    yield frame[:10000:5], frame[10000::5]


def _mice() -> Iterator[Trial]:
    task = part("tasks").TABLES["mice_protein"]()
    frame = pd.DataFrame(task.X).add_prefix("x").assign(y=task.y)
    for third in range(3):
        new = task.groups % 3 == third
        yield frame[~new].sample(frac=1, random_state=0), frame[new]


def _series(memory: float, signal: float, *, dated: bool) -> Iterator[Trial]:
    """Yield autoregressions of seven columns. The target is one of them, plus `signal` times two others."""
    for seed in range(10, 18):
        values = lfilter([1], [1, -memory], np.random.default_rng(seed).normal(size=(900, 7)), axis=0)
        frame = pd.DataFrame(values, columns=[*"abcdef", "y"]).eval(f"y = y + {signal} * (a + b)")
        frame = frame.assign(date=pd.date_range("2020", periods=900)) if dated else frame
        yield frame[:600], frame[600:]


def _replicates(*, damaged: bool) -> Iterator[Trial]:
    """Yield 60 subjects of 2 to 10 rows each, in a random order, and 300 new subjects."""
    for seed in range(10, 18):
        rng = np.random.default_rng(seed)
        subjects = rng.normal(size=(360, 3)) @ rng.normal(size=(3, 15)) + rng.normal(size=(360, 15))
        y = (subjects[:, 0] + 2 * rng.normal(size=360) > 0).astype(int)
        rows = np.r_[rng.permutation(np.arange(60).repeat(rng.integers(2, 11, 60))), 60:360]
        X = subjects[rows] + 0.4 * rng.normal(size=(len(rows), 15))
        X = rvnn.datasets.damage_table(X, missing=0.2, outliers=0.05, random_state=seed) if damaged else X
        frame = pd.DataFrame(X).add_prefix("x").assign(y=y[rows])
        yield frame[:-300], frame[-300:]


def _noise() -> Iterator[Trial]:
    for seed in range(100, 160):
        frame = pd.DataFrame(np.random.default_rng(seed).normal(size=(240, 50))).add_prefix("x")
        yield frame[:40].assign(y=np.arange(40) % 2), frame[40:].assign(y=np.arange(200) % 2)


TRIALS: dict[str, Callable[[], Iterator[Trial]]] = {
    "air quality": _air,
    "eye state": _eye_state,
    "mice, shuffled": _mice,
    "autoregression, dated": lambda: _series(0.9, 1, dated=True),
    "autoregression": lambda: _series(0.9, 1, dated=False),
    "random walks, dated": lambda: _series(1, 0, dated=True),
    "random walks": lambda: _series(1, 0, dated=False),
    "replicates": lambda: _replicates(damaged=False),
    "replicates, damaged": lambda: _replicates(damaged=True),
    "noise": _noise,
}


def _covered(model: rvnn.RVNNClassifier | rvnn.RVNNRegressor, X: object, y: np.ndarray) -> np.ndarray:
    if isinstance(model, rvnn.RVNNClassifier):
        return model.predict_set(X)[np.arange(len(y)), np.searchsorted(model.classes_, y)]
    lower, upper = model.predict_interval(X).T
    return (lower <= y) & (y <= upper)


def _outcome(train: pd.DataFrame, new: pd.DataFrame) -> dict[str, float]:
    kind = rvnn.RVNNRegressor if train["y"].dtype.kind == "f" else rvnn.RVNNClassifier
    model, X, y = (
        kind(random_state=0).fit(train.drop(columns="y"), train["y"]),
        new.drop(columns="y"),
        new["y"].to_numpy(),
    )
    return {"printed": model.held_out_score_, "true": model.score(X, y), "coverage": _covered(model, X, y).mean()}


def flattery() -> None:
    """The printed score beside that on later rows or new subjects, and the coverage there at 90%."""
    show(
        pd.DataFrame(
            {name: pd.DataFrame([_outcome(*each) for each in make()]).mean() for name, make in TRIALS.items()}
        ).T
    )


def dependence() -> None:
    """What is held out of each field table, with its rows shuffled."""
    for name, task in part("field").load(part("field").FOLDER).items():
        rows = np.random.default_rng(0).permutation(len(task.y))
        kind = rvnn.RVNNClassifier if task.classify else rvnn.RVNNRegressor
        print(f"{name:21}", kind.published(max_epochs=1).fit(task.X[rows], task.y[rows]).validation_, flush=True)


def _test_error(model: rvnn.RVNNClassifier | rvnn.RVNNRegressor, X: np.ndarray, y: np.ndarray) -> float:
    """Return the bootstrap standard error of the score on these rows."""
    answers, rows = model.predict(X), np.random.default_rng(0).integers(len(y), size=(1000, len(y)))
    if isinstance(model, rvnn.RVNNClassifier):
        return (answers == y)[rows].mean(1).std()
    return (np.square(answers - y)[rows].mean(1) / y[rows].var(1)).std()


def _agreement(model: rvnn.RVNNClassifier | rvnn.RVNNRegressor, X: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Return where the test score lies, and the chance that the two sampling errors allow it to lie inside."""
    (low, high), score = model.held_out_interval_, model.score(X, y)
    half = (high - low) / 2
    allowed = 2 * norm.cdf(half / np.hypot(half / norm.ppf(0.95), _test_error(model, X, y))) - 1
    places = {"below": score < low, "held": low <= score <= high, "above": score > high}
    return {"fits": 1, **places, "allowed": allowed, "excess": score - model.held_out_score_}


def coverage() -> None:
    """On three folds of each field table: whether the interval holds the test score, and the sets' coverage."""
    fits, classes = [], []
    for name, task in part("field").load(part("field").FOLDER).items():
        for fold in part("tasks").folds(type(task)(task.X, task.y, None, task.classify), "clean"):
            model, X, y = fit(task, fold), fold.X_test, fold.y_test
            fits.append({"held out": model.validation_.partition(",")[0], "table": name} | _agreement(model, X, y))
            if task.classify:
                classes.append(pd.DataFrame({"table": name, "class": y, "covered": _covered(model, X, y)}))
    table = pd.DataFrame(fits).groupby(["held out", "table"]).sum()
    for sums in table, table.groupby("held out").sum():
        show(sums.assign(excess=sums["excess"] / sums["fits"]))
    show(pd.concat(classes).groupby(["table", "class"])["covered"].agg(["size", "mean"]).query(f"size >= {LEAST_ROWS}"))
