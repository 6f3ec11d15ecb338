"""The field tables, the fills and the raw trials, each as its own script on the scoreboard scores it."""

import pandas as pd

from benchmarks.scoreboard import FOLDER, part, show
from rvnn import CovarianceRepair


def field() -> None:
    """Twenty tables from many fields, against the best of nine peers on each."""
    script, recorded = part("field"), pd.read_csv(FOLDER / "field_peers.csv")
    for condition in script.CONDITIONS:
        print(condition, script.summary(script.compare(script.load(script.FOLDER), recorded, condition)))


def fill() -> None:
    """The repair alone, against the best of three imputers."""
    script = part("fill")
    show(table := script.compare(part("field").FOLDER, pd.read_csv(FOLDER / "fill_peers.csv")))
    print(script.summary(table))


def trials() -> None:
    """Raw EEG and EMG trials, against each paradigm's standard pipeline."""
    script, recorded = part("trials"), pd.read_csv(FOLDER / "trials_peers.csv")
    for condition in script.CONDITIONS:
        print(
            condition, part("field").summary(script.compare(sorted(script.FOLDER.glob("*.npz")), recorded, condition))
        )


def untouched() -> None:
    """The rows in which the repair replaces a measured cell, on the field tables as given with under 100 columns."""
    script, rows = part("field"), {}
    for name, task in script.load(script.FOLDER).items():
        if task.X.shape[1] < 100:
            flagged = CovarianceRepair().fit(task.X).flag(task.X)
            rows[name] = {"cells": flagged.sum(), "rows": flagged.any(1).sum(), "percent": 100 * flagged.any(1).mean()}
    show(pd.DataFrame(rows).T)
