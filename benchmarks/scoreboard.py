"""The scoreboard: public tasks, fixed folds and peer pipelines, kept in ../shared/scoreboard beside the checkout."""

import argparse
import sys
import time
import warnings
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

import rvnn

FOLDER = Path(__file__).resolve().parents[2] / "shared" / "scoreboard"


def part(name: str) -> ModuleType:
    if not FOLDER.is_dir():
        raise SystemExit(f"This benchmark needs the scoreboard, in {FOLDER}.")
    if str(FOLDER) not in sys.path:
        sys.path.append(str(FOLDER))
    return import_module(name)


def fit(task: Any, fold: Any, **parameters: Any) -> Any:
    kind = rvnn.RVNNClassifier if task.classify else rvnn.RVNNRegressor
    return kind(random_state=0, **parameters).fit(fold.X_train, fold.y_train, groups=fold.groups_train)


def our_score(task: Any, folds: list[Any], **parameters: Any) -> float:
    return np.mean([fit(task, fold, **parameters).score(fold.X_test, fold.y_test) for fold in folds])


def our_skill(task: Any, folds: list[Any], **parameters: Any) -> float:
    """R² of the target or of the class probabilities, as on the field suite."""
    return np.mean([part("field").skill(task, fold, fit(task, fold, **parameters), fold.X_test) for fold in folds])


def peer_score(name: str, task: Any, folds: list[Any]) -> float:
    prepare, model = part("peers").TABLE_PEERS[name]
    pairs = [(fold, *prepare(fold)) for fold in folds]
    return np.mean(
        [model(task.classify).fit(train, fold.y_train).score(test, fold.y_test) for fold, train, test in pairs]
    )


def best_peers(condition: str, file: str = "peers.csv") -> pd.DataFrame:
    """The recorded peer and score that is best on each task."""
    recorded = pd.read_csv(FOLDER / file)
    return recorded[recorded.condition == condition].sort_values("score").groupby("task").last()


def error_ratio(ours: Any, theirs: Any) -> Any:
    return part("score").error_ratio(ours, theirs)


def timed(work: Callable[..., object], *arguments: Any) -> float:
    """Return the seconds that a call takes."""
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def show(table: pd.DataFrame) -> None:
    print(table.to_string(float_format="{:.3f}".format), flush=True)


def main(sections: list[Callable[[], None]], description: str | None) -> None:
    """Run the sections named on the command line, or all of them."""
    by_name = {section.__name__: section for section in sections}
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("sections", nargs="*", help=", ".join(by_name))
    names = parser.parse_args().sections or list(by_name)
    if unknown := set(names) - set(by_name):
        parser.error(f"There is no section {', '.join(unknown)}.")
    warnings.simplefilter("ignore")
    for name in names:
        print(f"\n{name}: {by_name[name].__doc__}", flush=True)
        by_name[name]()
