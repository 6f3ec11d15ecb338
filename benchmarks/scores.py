"""How well rvnn predicts and repairs."""

from functools import cache

import numpy as np
import pandas as pd
from scipy.stats import gmean
from sklearn.metrics import log_loss

from benchmarks.ablation import ablation, recording_ablation
from benchmarks.categories import mixed, noise, pooling
from benchmarks.faults import FAULTS
from benchmarks.imputation import censored_fill, pooled_coverage
from benchmarks.logs import log_flags, logs, random_walks, sequential_model, short_logs
from benchmarks.mixed_fill import mixed_fill
from benchmarks.scoreboard import FOLDER, best_peers, error_ratio, fit, main, our_score, part, peer_score, show
from benchmarks.service import months, moves, service
from benchmarks.suites import field, fill, trials, untouched
from benchmarks.validation import coverage, dependence, flattery
from rvnn import CovarianceRepair
from rvnn.datasets import damage_table, make_low_rank_regression


@cache
def _ratios(names: tuple[str, ...], condition: str, **parameters: object) -> pd.DataFrame:
    tasks, table = part("tasks"), best_peers(condition).loc[list(names), ["peer", "score"]]
    loaded = [tasks.TASKS[name]() for name in names]
    table["rvnn"] = [our_score(task, list(tasks.folds(task, condition)), **parameters) for task in loaded]
    return table.assign(ratio=error_ratio(table.rvnn, table.score))


def _conditions(names: list[str]) -> None:
    for condition in "damaged", "surprise", "clean":
        show(table := _ratios(tuple(names), condition))
        without = f", {gmean(table.ratio.drop('tecator')):.3f} without tecator" if "tecator" in names else ""
        print(f"{condition}: error ratio {gmean(table.ratio):.3f}{without}\n")


def tables() -> None:
    """Accuracy or R2, beside the best peer's."""
    _conditions(part("tasks").TABLES)


def recordings() -> None:
    """Accuracy, beside the best peer's."""
    _conditions(part("tasks").RECORDINGS)


def faults() -> None:
    """The error ratio under other damage, against the better of two peers. One fold of each table."""
    tasks, rows = part("tasks"), {}
    for fault in FAULTS:
        for name, load in tasks.TABLES.items():
            folds = [next(tasks.folds(task := load(), "damaged", damage=fault))]
            best = max(peer_score(peer, task, folds) for peer in ("clean+svm", "boosting"))
            rows.setdefault(fault.__name__, {})[name] = error_ratio(our_score(task, folds), best)
    show((table := pd.DataFrame(rows).T).assign(all=gmean(table, 1)))


def _calibration_error(probabilities: np.ndarray, y: np.ndarray) -> float:
    """The mean gap between confidence and accuracy, over 15 equal ranges of confidence."""
    confidence = probabilities.max(1)
    gaps = np.bincount((confidence * 15).astype(int).clip(max=14), confidence - (probabilities.argmax(1) == y))
    return np.abs(gaps).sum() / len(y)


def calibration() -> None:
    """Log loss and calibration error on damaged tables, beside those of cleaning followed by an MLP."""
    tasks, (prepare, peer), rows = part("tasks"), part("peers").TABLE_PEERS["clean+mlp"], []
    for name, load in tasks.TABLES.items():
        for fold in tasks.folds(task, "damaged") if (task := load()).classify else []:
            train, test = prepare(fold)
            ours, theirs = fit(task, fold), peer(True).fit(train, fold.y_train)
            for model, found in ("rvnn", ours.predict_proba(fold.X_test)), ("peer", theirs.predict_proba(test)):
                loss = log_loss(fold.y_test, found, labels=ours.classes_)
                rows.append((name, model, loss, _calibration_error(found, fold.y_test)))
    show(pd.DataFrame(rows, columns=["task", "model", "log loss", "error"]).groupby(["task", "model"]).mean().unstack())


def repair() -> None:
    """Repair on data whose truth is known, and on real recordings."""
    print("KL {:.2f}, flag F1 {:.3f}, RMSE {:.3f}, {:.1f} s".format(*part("repair").measure()))
    X = make_low_rank_regression(4000, 30, noise=0.3, random_state=0).X
    holed = damage_table(X[1000:], missing=0.1, random_state=0)
    model = CovarianceRepair().fit(X[:1000])
    covered = (np.abs(model.transform(holed) - X[1000:]) < 1.645 * model.uncertainty(holed))[np.isnan(holed)]
    print(f"Gaussian data: {model.flag(X[1000:]).mean():.3%} flagged; 90% intervals cover {covered.mean():.1%}")
    X = pd.read_parquet(FOLDER.parent / "data/eeg_eye_state.parquet").drop(columns=["eyeDetection", "run"])
    flagged = CovarianceRepair().fit(X).flag(X)
    n_caught = flagged[[898, 10386, 11509, 13179]].any(1).sum()
    print(f"eeg_eye_state: {n_caught} of 4 spike rows; {flagged.mean():.2%} of cells")
    ecog = np.load(FOLDER.parent / "data/kramer_ecog.npz")
    X, ictal = np.concatenate(np.split(ecog["X"], 40, 2)), np.tile(ecog["y"] == 1, 40)
    print(f"ECoG: {(CovarianceRepair().fit_transform(X) != X)[ictal].mean():.3%} of the seizures' samples change")


if __name__ == "__main__":
    main(
        [
            field,
            mixed,
            pooling,
            noise,
            fill,
            mixed_fill,
            censored_fill,
            pooled_coverage,
            untouched,
            logs,
            short_logs,
            random_walks,
            log_flags,
            sequential_model,
            trials,
            service,
            moves,
            months,
            tables,
            recordings,
            repair,
            calibration,
            flattery,
            dependence,
            coverage,
            faults,
            ablation,
            recording_ablation,
        ],
        __doc__,
    )
