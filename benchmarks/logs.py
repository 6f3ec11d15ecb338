"""The repair in time: its fills, their intervals, its flags, and sequential models."""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import gmean

from benchmarks.scoreboard import FOLDER, part, show
from rvnn import CovarianceRepair, RVNNRegressor

N_WALKS = 10
SHORT_ROWS = 200, 500
SPIKE_RATE, SPIKE_SIZES = 0.01, {"small": (1.5, 3), "large": (5, 10)}  # in standard deviations of the column
TRAINING_HOURS, TEST_HOURS, STARTS = 3000, 1500, (0, 2250, 4500)
SENSORS = ["PT08.S1(CO)", "PT08.S2(NMHC)", "PT08.S3(NOx)", "PT08.S4(NO2)", "PT08.S5(O3)", "T", "RH", "AH"]
TARGETS, OUTAGE_RATES = ["CO(GT)", "C6H6(GT)", "NO2(GT)"], (0.1, 0.3)


def _error_and_coverage(repair: CovarianceRepair, X: np.ndarray, holed: np.ndarray) -> tuple[float, float]:
    """Return the squared error of the fills, and the fraction of the hidden cells that their 90% intervals hold."""
    filled, hidden = repair.transform(holed), np.isnan(holed) & ~np.isnan(X)
    covered = np.abs(filled - X) <= 1.645 * repair.uncertainty(holed)
    return part("fill").error(X, holed, filled), covered[hidden].mean()


def logs() -> None:
    """Four logs with three kinds of hole, against the best of four imputers, and the coverage of 90% intervals."""
    script, rows = part("logs"), {}
    best = pd.read_csv(FOLDER / "logs_peers.csv").groupby(["task", "holes"]).error.min()
    for key, X, holed in script.problems(script.FOLDER):
        repair = CovarianceRepair(sequential=True).fit(holed)
        error, covered = _error_and_coverage(repair, X, holed)
        rows[key] = {
            "ratio": error / best[key],
            "by rows": part("fill").error(X, holed, CovarianceRepair().fit_transform(holed)) / best[key],
            "covered": covered,
            "flagged": repair.flag(holed).sum(),
        }
    show(table := pd.DataFrame(rows).T)
    print(f"error ratio {gmean(table.ratio):.3f}, and by rows {gmean(table['by rows']):.3f}")


def _best_peer_error(X: np.ndarray, holed: np.ndarray) -> float:
    centre, spread = np.nanmean(holed, 0), np.nanstd(holed, 0)
    fills = (impute((holed - centre) / spread) * spread + centre for impute in part("logs").PEERS.values())
    return min(part("fill").error(X, holed, each) for each in fills)


def short_logs() -> None:
    """The same, on each log's first few hundred rows, in the columns that vary there."""
    script, rows = part("logs"), {}
    for n_rows, path, holes in product(SHORT_ROWS, sorted(script.FOLDER.glob("*.parquet")), script.HOLES):
        X = pd.read_parquet(path).to_numpy(float)[:n_rows]
        holed = np.where(script.hide(X.shape, holes), np.nan, X)
        X, holed = (each[:, np.nanstd(holed, 0) > 1e-9] for each in (X, holed))
        error, covered = _error_and_coverage(CovarianceRepair(sequential=True).fit(holed), X, holed)
        rows[n_rows, path.stem, holes] = {"ratio": error / _best_peer_error(X, holed), "covered": covered}
    show(table := pd.DataFrame(rows).T)
    show(table.groupby(level=0).agg({"ratio": [gmean, "max"], "covered": ["mean", "min"]}))


def _walks() -> Iterator[tuple[int, np.ndarray]]:
    for n_columns in 1, 5:
        for seed in range(N_WALKS):
            yield n_columns, np.random.default_rng(seed).normal(size=(2000, n_columns)).cumsum(0)


def random_walks() -> None:
    """The squared error on independent random walks, over that of linear interpolation, which is the best there."""
    script, rows = part("logs"), []
    for (n_columns, X), holes in ((walk, holes) for walk in _walks() for holes in script.HOLES):
        holed = np.where(script.hide(X.shape, holes), np.nan, X)
        fills = CovarianceRepair(sequential=True).fit_transform(holed), script.interpolate(holed)
        ours, lines = (part("fill").error(X, holed, each) for each in fills)
        rows.append((n_columns, holes, ours / lines))
    show(
        pd.DataFrame(rows, columns=["columns", "holes", "ratio"])
        .groupby(["columns", "holes"])
        .ratio.agg(["mean", "max"])
    )


def log_flags() -> None:
    """The fraction of planted spikes that are flagged, and the number of other cells, in time and by rows."""
    script, rows = part("logs"), {}
    for path in sorted(script.FOLDER.glob("*.parquet")):
        X, rng = pd.read_parquet(path).to_numpy(float), np.random.default_rng(0)
        for name, sizes in SPIKE_SIZES.items():
            hit = (rng.random(X.shape) < SPIKE_RATE) & ~np.isnan(X)
            spiked = X + hit * rng.choice([-1, 1], X.shape) * rng.uniform(*sizes, X.shape) * np.nanstd(X, 0)
            for sequential in True, False:
                flagged = CovarianceRepair(sequential=sequential).fit(spiked).flag(spiked)
                rows[path.stem, name, sequential] = {"found": flagged[hit].mean(), "others": flagged[~hit].sum()}
    show(pd.DataFrame(rows).T.unstack())


def _outages(shape: tuple[int, int], rate: float) -> np.ndarray:
    """Mark this fraction of the cells, in outages of one sensor for 4 to 48 rows."""
    rng, hidden = np.random.default_rng(0), np.zeros(shape, bool)
    while hidden.mean() < rate:
        start = rng.integers(shape[0])
        hidden[start : start + rng.integers(4, 49), rng.integers(shape[1])] = True
    return hidden


def sequential_model() -> None:
    """The squared error on the air log's next hours, with outages of single sensors in training and test hours."""
    air, rows = pd.read_parquet(FOLDER.parent / "data/air_quality.parquet").set_index("timestamp"), {}
    for rate, target, start in product(OUTAGE_RATES, TARGETS, STARTS):
        X, y = air[SENSORS].mask(_outages((len(air), len(SENSORS)), rate)), air[target]
        train, test = np.split(np.arange(start, start + TRAINING_HOURS + TEST_HOURS), [TRAINING_HOURS])
        train, errors = train[y.iloc[train].notna()], {}
        for name, sequential in ("by rows", False), ("sequential", True):
            model = RVNNRegressor(sequential=sequential, random_state=0).fit(X.iloc[train], y.iloc[train])
            errors[name] = ((model.predict(X.iloc[test]) - y.iloc[test]) ** 2).mean()
        rows[rate, target, start] = errors | {"ratio": errors["sequential"] / errors["by rows"]}
    show(table := pd.DataFrame(rows).T)
    show(table.ratio.groupby(level=[0, 1]).agg(gmean).unstack().assign(all=table.ratio.groupby(level=0).agg(gmean)))
