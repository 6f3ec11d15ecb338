"""Claim 3: seizures and activities against the missing rate, in the set-ups of the authors' other papers."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from sklearn.model_selection import GroupShuffleSplit

from experiments.drawing import save, with_error
from experiments.runner import Runner
from rvnn.report.comparison import against_damage
from rvnn.workflows.comparison.baselines import BASELINES
from rvnn.workflows.comparison.experiment import Level, Split, score_model

FILES = {"kramer_ecog.npz": "seizures", "mhealth_6ch.npz": "MHEALTH", "daily_sports.npz": "Daily and Sports"}
RATES = [0, 0.2, 0.5]
N_INSTANTS = 10_000  # of the 64,000, so that five seeds take minutes and not hours
TEST_INSTANTS, TEST_SUBJECTS = 0.1, 0.2


def _instants(X: np.ndarray, y: np.ndarray, seed: int) -> Split:
    """A row is one instant of all the channels. The rows are split at random, which leaks between neighbours."""
    cases, times = np.divmod(np.random.default_rng(seed).permutation(len(X) * X.shape[2])[:N_INSTANTS], X.shape[2])
    tested = np.arange(len(cases)) < TEST_INSTANTS * len(cases)
    return Split(X[cases, :, times].astype(float), y[cases], True, ~tested, tested, seed)


def _windows(X: np.ndarray, y: np.ndarray, subjects: np.ndarray, seed: int) -> Split:
    """A window's samples are its nodes' input channels. Whole subjects are held out."""
    train, test = next(GroupShuffleSplit(1, test_size=TEST_SUBJECTS, random_state=seed).split(X, groups=subjects))
    return Split(X.astype(float), y, True, train, test, seed, subjects)


def classification(file: str, model: str, seed: int, max_epochs: int | None) -> list[dict]:
    X, y, groups = (np.load(file)[name] for name in ("X", "y", "groups"))
    split = _instants(X, y, seed) if FILES[Path(file).name] == "seizures" else _windows(X, y, groups, seed)
    return score_model(split, model, [Level(missing=rate) for rate in RATES], max_epochs)


def real_data(runner: Runner) -> None:
    if absent := [name for name in FILES if not (runner.data / name).exists()]:
        print(f"Claim 3 is skipped: {runner.data} does not hold {' or '.join(absent)}. See --data.")
        return
    rows = runner.sweep(classification, file=[str(runner.data / name) for name in FILES], model=list(BASELINES))
    rows["task"] = [FILES[Path(file).name] for file in rows.file]
    figure, panels = Figure((11, 6.4), layout="constrained"), rows.groupby(["task", "test"], sort=False)
    for ax, ((task, test), part) in zip(figure.subplots(2, len(FILES), sharey="col").T.flat, panels, strict=True):
        against_damage(ax, part, "missing", "score")
        ax.set(title=f"{task}; {test} test rows", ylabel="accuracy")
    save(runner, "recordings", figure)

    scores = rows.pivot_table("score", ["task", "test", "model", "seed"], "rate", sort=False)
    scores["lost"] = scores[RATES[0]] - scores[RATES[-1]]
    lost = scores["lost"].unstack("model")
    scores["lost beyond the RVNN"] = lost.sub(lost["RVNN"], axis=0).stack().reorder_levels(scores.index.names)
    runner.table("recordings", scores.groupby(["task", "test", "model"], sort=False).agg(with_error))
