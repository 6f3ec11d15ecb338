"""Fill the holes of tables that have categories, against missForest.

A fifth of the cells are hidden at random, in every column. The target is left out. A category is scored by the
fraction of its hidden cells that get their true level, and a number by its squared error over its column's variance.
Dates inform both methods, and are not scored.
"""

import time
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor

import rvnn
from benchmarks.scoreboard import FOLDER, show

HIDDEN_FRACTION = 0.2
N_TREES, MOST_ROUNDS = 100, 10  # missForest's own defaults, as is a choice among √p columns at each split


def read_table(path: Path) -> pd.DataFrame:
    """Return a table without its target, and without identifiers: text with over one value for every two rows."""
    table = pd.read_parquet(path).drop(columns="target")
    text = table.select_dtypes(exclude=["number", "datetime"])
    return table.drop(columns=text.columns[text.nunique() > len(table) / 2])


def holed_table(table: pd.DataFrame) -> pd.DataFrame:
    """Hide cells at random."""
    return table.mask(np.random.default_rng(0).random(table.shape) < HIDDEN_FRACTION)


def _forest_fill(filled: pd.DataFrame, name: str, missing: pd.Series) -> np.ndarray:
    """Predict one column's missing cells from all the others, whose categories are indicators."""
    X = pd.get_dummies(filled.drop(columns=name)).to_numpy(np.float32)
    numeric = pd.api.types.is_numeric_dtype(filled[name])
    kind, leaf = (RandomForestRegressor, 5) if numeric else (RandomForestClassifier, 1)
    tried = int((filled.shape[1] - 1) ** 0.5) / (filled.shape[1] - 1)
    forest = kind(N_TREES, max_features=tried, min_samples_split=leaf + 1, random_state=0)
    return forest.fit(X[~missing], filled[name][~missing]).predict(X[missing])


def miss_forest(holed: pd.DataFrame) -> pd.DataFrame:
    """Impute as Stekhoven and Bühlmann (2012) describe: column by column, until neither kind of change shrinks."""
    holed = holed.assign(
        **{name: (holed[name] - holed[name].min()).dt.days for name in holed.select_dtypes("datetime")}
    )
    numbers = holed.select_dtypes("number").columns
    text = holed.columns.difference(numbers)
    filled = holed.fillna({name: holed[name].mean() if name in numbers else holed[name].mode()[0] for name in holed})
    last_change = np.full(2, np.inf)
    for _ in range(MOST_ROUNDS):
        before = filled.copy()
        for name in holed.isna().sum().sort_values(kind="stable").index:
            filled.loc[holed[name].isna(), name] = _forest_fill(filled, name, holed[name].isna())
        moved = ((filled[numbers] - before[numbers]) ** 2).sum().sum() / (filled[numbers] ** 2).sum().sum()
        change = np.array([moved, (filled[text] != before[text]).sum().sum()])
        if (change >= last_change).all():
            return before
        last_change = change
    return filled


def fill_scores(table: pd.DataFrame, holed: pd.DataFrame, filled: pd.DataFrame) -> tuple[float, float]:
    """Return the categories' accuracy and the numbers' error."""
    hidden, numbers = holed.isna() & table.notna(), table.select_dtypes("number").columns
    text = table.select_dtypes(exclude=["number", "datetime"]).columns
    right = (filled[text] == table[text]).to_numpy()[hidden[text]]
    errors = ((filled[numbers] - table[numbers]) / table[numbers].std(ddof=0)).to_numpy(float)[hidden[numbers]]
    return float(right.mean()), float(np.mean(errors**2))


def mixed_fill() -> None:
    """The repair of the eight mixed tables, beside missForest's."""
    methods = {"rvnn": rvnn.CovarianceRepair().fit_transform, "missForest": miss_forest}
    rows = {}
    for path in sorted((FOLDER.parent / "data" / "mixed").glob("*.parquet")):
        table = read_table(path)
        holed = holed_table(table)
        for name, method in methods.items():
            start = time.process_time()
            rows[path.stem, name] = (*fill_scores(table, holed, method(holed)), time.process_time() - start)
    results = pd.DataFrame(rows, ["accuracy", "error", "seconds"]).T.unstack()
    show(pd.concat([results, results.mean().to_frame("mean").T]))
