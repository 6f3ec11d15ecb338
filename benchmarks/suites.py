"""The field tables, the fills, the raw trials and service, each as its own script on the scoreboard scores it."""

import pandas as pd

from benchmarks.scoreboard import FOLDER, part, show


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


def service() -> None:
    """Naming failed sensors, and keeping up with drift."""
    script = part("service")
    show(script.health([script.drift_test, script.q_statistic, script.rvnn_health]))
    show(script.update())
