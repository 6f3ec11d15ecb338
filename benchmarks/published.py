"""The published method on public data: the structure of its corrections, its shifts, and transfer between atlases."""

import argparse
import warnings

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from sklearn.metrics import r2_score
from sklearn.model_selection import train_test_split

import rvnn
from benchmarks.scoreboard import FOLDER
from rvnn.workflows.comparison.baselines import long_schedule

DATA = FOLDER.parent / "data"
DAMAGE = {"missing": 0.1, "outliers": 0.02}
MOST_FEATURES = 200  # Past this, one search takes longer than those of all the other tables.
SHIFTS = "covariance", "hard", "soft", "precision"
N_TRAINED, N_PAIRED = 700, 200  # people; the other 347 are tested


def _skill(model: rvnn.RVNNClassifier | rvnn.RVNNRegressor, X: np.ndarray, y: np.ndarray) -> float:
    """Return R², of the target or of the class probabilities against the classes' indicators."""
    if isinstance(model, rvnn.RVNNRegressor):
        return model.score(X, y)
    return r2_score(y[:, None] == model.classes_, model.predict_proba(X), multioutput="variance_weighted")


def _fit(name: str, seed: int, **parameters: object) -> tuple[rvnn.RVNNClassifier | rvnn.RVNNRegressor, float]:
    """Fit the published method to three quarters of a damaged field table, and score it on the rest."""
    X = pd.read_parquet(DATA / "field" / f"{name}.parquet")
    y = X.pop("target")
    kind = rvnn.RVNNRegressor if pd.api.types.is_float_dtype(y) else rvnn.RVNNClassifier
    X = rvnn.datasets.damage_table(X.to_numpy(float), **DAMAGE, random_state=seed)
    X_train, X_test, y_train, y_test = train_test_split(X, y.to_numpy(), random_state=seed)
    with warnings.catch_warnings(action="ignore"):
        model = kind.published(random_state=seed, **parameters).fit(X_train, y_train)
        return model, _skill(model, X_test, y_test)


def corrections(name: str, seed: int) -> dict[str, float]:
    model, score = _fit(name, seed)
    spread = np.sqrt(model.covariance_.diagonal() + 1e-300)
    rank = np.linalg.matrix_rank(model.low_rank_correction_ / spread / spread[:, None], rtol=1e-9)
    plain = _fit(name, seed, correction=False)[1]
    long = _fit(name, seed, correction=False, **long_schedule(model.model_.training.n_rows, model.batch_size))[1]
    found = {"VNN": plain, "VNN, long": long, "RVNN": score, "gain": score - plain, "ahead": float(score > plain)}
    return found | {"E_s non-zero": (model.sparse_correction_ != 0).mean(), "rank / N": rank / len(spread)}


def shifts(name: str, seed: int) -> dict[str, float]:
    return {shift: _fit(name, seed, correction=False, shift=shift)[1] for shift in SHIFTS}


def transfer(name: str, seed: int) -> dict[str, float]:
    """Learn log age from one atlas, and test on the other. Nothing is fitted to the tested people."""
    atlases = [pd.read_parquet(DATA / "atlases" / f"thickness_{size}.parquet") for size in name.split(" to ")]
    y = np.log(atlases[0]["age"].to_numpy())
    old, new = (each.drop(columns=["age", "site"]) for each in atlases)
    train, test = np.split(np.random.default_rng(seed).permutation(len(y)), [N_TRAINED])
    with warnings.catch_warnings(action="ignore"):
        plain = rvnn.RVNNRegressor.published(correction=False, random_state=seed).fit(old.iloc[train], y[train])
        default = rvnn.RVNNRegressor(random_state=seed).fit(old.iloc[train], y[train])
        paired = default.transfer(new.iloc[train[:N_PAIRED]], paired=old.iloc[train[:N_PAIRED]])
        return {
            "VNN": plain.score(old.iloc[test], y[test]),
            "its filters alone": plain.transfer(new.iloc[train]).score(new.iloc[test], y[test]),
            "default": default.score(old.iloc[test], y[test]),
            "paired": paired.score(new.iloc[test], y[test]),
        }


def _field_tables() -> list[str]:
    paths = sorted((DATA / "field").glob("*.parquet"))
    return [path.stem for path in paths if pd.read_parquet(path).shape[1] <= MOST_FEATURES]


def main() -> None:
    measures = {each.__name__: each for each in (corrections, shifts, transfer)}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.published", description=__doc__)
    parser.add_argument("measure", choices=list(measures))
    parser.add_argument("--seeds", type=int, nargs="+", default=[10, 11, 12, 13, 14])
    parser.add_argument("--jobs", type=int, default=-1)
    given = parser.parse_args()
    names = ["68 to 148", "148 to 68"] if given.measure == "transfer" else _field_tables()
    cases = pd.MultiIndex.from_product([names, given.seeds], names=["data", "seed"])
    found = pd.DataFrame(Parallel(given.jobs)(delayed(measures[given.measure])(*case) for case in cases), cases)
    by_data = found.groupby("data")
    for table in found, by_data.agg(["mean", "sem"]), by_data.agg(["median", "max"]), found.agg(["mean", "max"]):
        print(table.to_string(float_format="{:.3f}".format), end="\n\n")


if __name__ == "__main__":
    main()
