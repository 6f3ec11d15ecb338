"""Prediction from tables with categories and dates."""

from unittest.mock import patch

import numpy as np
import pandas as pd

import rvnn
from benchmarks.scoreboard import FOLDER, part, show
from rvnn.datasets import make_low_rank_regression

NOISE_LEVELS = 200


def mixed() -> None:
    """Eight tables with categories and dates, against the best of five peers on each."""
    script = part("mixed")
    print(part("field").summary(script.compare(script.FOLDER, pd.read_csv(FOLDER / "mixed_peers.csv"))))


def pooling() -> None:
    """The same, if a model could name a level of one row: what the pooling of rare levels costs."""
    with patch("rvnn.data.levels.FEWEST_MEMBERS", 1), patch("rvnn.fitting.encoders.categories.FEWEST_MEMBERS", 1):
        mixed()


def _cost_of_noise(X: pd.DataFrame, y: np.ndarray, seed: int) -> float:
    """Return the test R² of a fit to two thirds of the rows, less that with one more column, of random levels."""
    rng = np.random.default_rng(seed)
    noisy = X.assign(noise=[f"level {each}" for each in rng.integers(NOISE_LEVELS, size=len(X))])
    train = rng.random(len(X)) < 2 / 3
    without, with_noise = (
        rvnn.RVNNRegressor(random_state=seed).fit(each[train], y[train]).score(each[~train], y[~train])
        for each in (X, noisy)
    )
    return without - with_noise


def noise() -> None:
    """What a category of pure noise costs in R², at three seeds, on the larger field regressions and generated rows."""
    field = part("field")
    tables = {name: task for name, task in field.load(field.FOLDER).items() if not task.classify and len(task.X) > 750}
    tables |= {f"generated, {n} rows": make_low_rank_regression(n, 10, random_state=0) for n in (900, 3000)}
    costs = {
        name: [_cost_of_noise(pd.DataFrame(each.X).add_prefix("x"), each.y, seed) for seed in range(3)]
        for name, each in tables.items()
    }
    show(table := pd.DataFrame(costs).T)
    print(f"mean {table.mean(axis=None):.4f}, largest {table.max(axis=None):.4f}")
