"""Times and file sizes beside those of an earlier commit and of CatBoost, in one run on one thread.

It needs this repository's git history, `pip install catboost`, and an idle machine.
"""

import argparse
import io
import multiprocessing
import os
import subprocess
import sys
import tarfile
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
from scipy.stats import gmean

import rvnn
from benchmarks.scoreboard import part, show, timed

ROOT = Path(__file__).resolve().parents[1]
TABLES = "concrete", "satellite", "crime_rates", "dermatology"
BATCH_ROWS, SINGLE_ROWS = 10_000, 200
REPEATS = {"fit": 5, "batch": 15, "row": 25, "file": 1}  # The least counts. So a first call's preparations do not.
UNITS = {"fit": "fit, s", "batch": "10,000 rows, ms", "row": "one row, ms", "file": "file, kB"}


class _Contender:
    """One model on the first fold of one table. It lives in a process of its own, which has that commit's rvnn."""

    current: "_Contender"

    def __init__(self, peer: bool, table: str, damage: str, path: Path) -> None:
        warnings.simplefilter("ignore")
        self.peer, self.path, self.task = peer, path, part("field").load(part("field").FOLDER)[table]
        self.fold = next(part("tasks").folds(self.task, damage))
        self.rows = np.resize(self.fold.X_test, (BATCH_ROWS, self.fold.X_test.shape[1]))

    def fit(self) -> float:
        """Return the seconds of a fit. Its model is then saved, and the one that is loaded again predicts."""
        if self.peer:
            model = part("field")._catboost(self.task.classify, self.rows.shape[1])
        else:
            model = (rvnn.RVNNClassifier if self.task.classify else rvnn.RVNNRegressor)(random_state=0)
        seconds = timed(model.fit, self.fold.X_train, self.fold.y_train)
        (model.save_model if self.peer else model.save)(str(self.path))
        model = model if self.peer else rvnn.load(self.path)
        predict = model.predict_proba if self.task.classify else model.predict
        self.predict = partial(predict, thread_count=1) if self.peer else predict
        return seconds

    def batch(self) -> float:
        return 1000 * timed(self.predict, self.rows)

    def row(self) -> float:
        return 1000 * np.median([timed(self.predict, row[None]) for row in self.rows[:SINGLE_ROWS]])

    def file(self) -> float:
        return self.path.stat().st_size / 1000


def _begin(*arguments: Any) -> None:
    _Contender.current = _Contender(*arguments)


def _measure(name: str) -> float:
    return getattr(_Contender.current, name)()


def _process(source: Path) -> ProcessPoolExecutor:
    """Start a process on one thread, which imports rvnn from `source`."""
    with patch.object(sys, "path", [str(source), *sys.path]), patch.dict(os.environ, OMP_NUM_THREADS="1"):
        process = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        process.submit(int).result()
    return process


def _figures(processes: dict[str, ProcessPoolExecutor], path: Path) -> pd.DataFrame:
    """The contenders take turns at each measure, so that a machine whose speed drifts favours none of them."""
    rows = []
    for table, (condition, damage) in product(TABLES, part("field").CONDITIONS.items()):
        for index, (name, process) in enumerate(processes.items()):
            process.submit(_begin, name == "CatBoost", table, damage, path / f"model{index}").result()
        for measure, repeats in REPEATS.items():
            for _, (name, process) in product(range(repeats), processes.items()):
                rows.append((name, table, condition, measure, process.submit(_measure, measure).result()))
    frame = pd.DataFrame(rows, columns=["name", "table", "condition", "measure", "value"])
    return frame.pivot_table("value", ["name", "table", "condition"], "measure", "min", sort=False)


def compare(commit: str) -> None:
    """Print our figures, and then their ratios to those of the `commit` and of CatBoost."""
    archive = subprocess.run(["git", "archive", commit, "src"], cwd=ROOT, check=True, capture_output=True).stdout
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(tarfile.open(fileobj=io.BytesIO(archive))).extractall(folder, filter="data")
        sources = {"now": ROOT / "src", commit: folder / "src", "CatBoost": ROOT / "src"}
        figures = _figures({name: stack.enter_context(_process(each)) for name, each in sources.items()}, folder)
    show(figures.loc["now"].rename(columns=UNITS))
    for name in commit, "CatBoost":
        ratios = figures.loc["now"] / figures.loc[name]
        ratios.loc[("geometric mean", ""), :] = gmean(ratios)
        print(f"\nOver {name}:")
        show(ratios)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("commit", nargs="?", default="b356852", help="by default, that of release 0.2.0")
    compare(parser.parse_args().commit)
