"""The experiment in small, on generated data of the kind that the method was made for."""

from collections.abc import Iterator

import numpy as np

from rvnn.datasets import make_low_rank_regression
from rvnn.workflows.comparison.baselines import BASELINES
from rvnn.workflows.comparison.experiment import Level, Split, score_model

N_TRAIN, N_TEST, N_FEATURES, RANK = 600, 1000, 16, 3
DAMAGE = Level(missing=0.1, outliers=0.05)


def demo(seed: int) -> Iterator[tuple[str, float]]:
    """Yield each model's name and its R² on damaged test rows, as soon as it is fitted."""
    data, rows = (
        make_low_rank_regression(N_TRAIN + N_TEST, N_FEATURES, rank=RANK, random_state=seed),
        np.arange(N_TRAIN + N_TEST),
    )
    split = Split(data.X, data.y, False, rows[:N_TRAIN], rows[N_TRAIN:], seed)
    for name in BASELINES:
        yield (
            name,
            next(float(each["score"]) for each in score_model(split, name, [DAMAGE]) if each["test"] == "damaged"),
        )
