"""What each part of the default model earns: the mean error ratio with that part removed."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import gmean

import rvnn
from benchmarks.scoreboard import FOLDER, best_peers, error_ratio, our_score, our_skill, part, show

TABLE_PARTS = {
    "nothing": {},
    "repair": {"repair": False},
    "warps and mixtures": {"mixture": False},
    "kernel readouts": {"kernel": False},
    "ranks": {"ranks": False},
    "E_s and E_l": {"correction": False},
    "the network's training": {"learning_rate": 1e-12, "max_epochs": 1},
    "simulated damage": {"simulate_damage": False},
    "screening of targets": {"screen_targets": False},
}
RECORDING_PARTS = {
    "nothing": {},
    "repair": {"repair": False},
    "bands": {"bands": False},
    "waveform": {"waveform": False},
    "ridge readout of the summaries": {"closed_form": False},
    "kernel readout": {"kernel": False},
}


def _field(condition: str, parameters: dict[str, Any]) -> float:
    script, best = part("field"), best_peers(condition, "field_peers.csv").score
    scores = {
        name: our_skill(task, list(part("tasks").folds(task, script.CONDITIONS[condition])), **parameters)
        for name, task in script.load(script.FOLDER).items()
    }
    return gmean(error_ratio(pd.Series(scores), best))


def _windows(condition: str, parameters: dict[str, Any]) -> float:
    tasks, best = {name: load() for name, load in part("tasks").RECORDINGS.items()}, best_peers(condition).score
    scores = [our_score(task, list(part("tasks").folds(task, condition)), **parameters) for task in tasks.values()]
    return gmean(error_ratio(np.array(scores), best[list(tasks)]))


def _trials(condition: str, parameters: dict[str, Any]) -> float:
    def fit(paradigm: str, rate: float, X: np.ndarray, y: np.ndarray, groups: np.ndarray) -> Any:
        return rvnn.RVNNClassifier(random_state=0, **parameters).fit(X, y, groups=groups)

    script, recorded = part("trials"), pd.read_csv(FOLDER / "trials_peers.csv")
    return gmean(script.compare(sorted(script.FOLDER.glob("*.npz")), recorded, condition, fit))


def ablation() -> None:
    """The error ratio on the field tables with one part removed. It takes about half an hour."""
    rows = {name: [_field("given", each), _field("damaged", each)] for name, each in TABLE_PARTS.items()}
    show(pd.DataFrame(rows, ["as given", "damaged"]).T)


def recording_ablation() -> None:
    """The error ratio on raw trials and on windows with one part removed. It takes over half an hour."""
    columns = {"trials, clean": (_trials, "clean"), "trials, damaged": (_trials, "damaged")}
    columns |= {"windows, clean": (_windows, "clean"), "windows, damaged": (_windows, "damaged")}
    rows = {
        name: [run(condition, each) for run, condition in columns.values()] for name, each in RECORDING_PARTS.items()
    }
    show(pd.DataFrame(rows, list(columns)).T)
