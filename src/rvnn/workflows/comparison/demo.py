"""The experiment in small, on generated data of the kind that the method was made for."""

from collections.abc import Iterator

import numpy as np

from rvnn.datasets import make_low_rank_regression
from rvnn.workflows.comparison.experiment import Level, Split, score_models

N_TRAIN, N_TEST, N_FEATURES, RANK = 600, 1000, 16, 2
NOISE = 0.2
EPOCHS = 125  # of both schedules. On this data, twice as many move a plain VNN's R² by 0.03 at most.
DAMAGE = Level(missing=0.1, outliers=0.05)


def demo(seed: int) -> Iterator[tuple[str, float]]:
    """Yield each model's name and its R² on damaged test rows, as soon as it is fitted."""
    data = make_low_rank_regression(N_TRAIN + N_TEST, N_FEATURES, rank=RANK, noise=NOISE, random_state=seed)
    trained = np.arange(len(data.y)) < N_TRAIN
    for records in score_models([Split(data.X, data.y, False, trained, ~trained, seed)], [DAMAGE], max_epochs=EPOCHS):
        yield from ((each["model"], each["score"]) for each in records if each["test"] == "damaged")
