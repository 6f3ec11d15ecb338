"""Let the rows that a model has learned stop counting as new to it."""

from dataclasses import replace

import numpy as np

from rvnn.fitting.disclosure import secret_noise
from rvnn.fitting.fit import USUAL_QUANTILE
from rvnn.model.features import View
from rvnn.model.fitted import Model

TAIL_POWER = 3  # The fraction of the old rows whose novelty passes t is taken to fall as t to this power.
FACTORS = np.geomspace(1 / 30, 1000, 20_001)  # by which the limit may move in one update


def tracked_quantile(old: float, new: np.ndarray, weight: float) -> float:
    """Return the `USUAL_QUANTILE` of a mixture: of rows that had the `old` one, and of `new` ones with this weight."""
    tail = 1 - USUAL_QUANTILE
    beyond_new = 1 - np.searchsorted(np.sort(new), old * FACTORS, "right") / len(new)
    beyond = (1 - weight) * np.minimum(tail * FACTORS**-TAIL_POWER, 1) + weight * beyond_new
    return old * float(FACTORS[np.count_nonzero(beyond[:-1] > tail)])


def with_new_novelty(model: Model, view: View, weight: float) -> Model:
    """Move the centre and the limit of the novelty towards those of new rows in the first view, with this `weight`."""
    if not model.training.usual_novelty:
        return model
    old = model.predictor.centre
    if old is None:  # It starts within the training mean's own error of 0, so that the first row cannot be read back.
        old = secret_noise(view.values, view.values.shape[1:]) / model.training.n_rows**0.5
    predictor = replace(model.predictor, centre=old + weight * (view.values.mean(0) - old))
    limit = tracked_quantile(model.training.usual_novelty, predictor.novelty(view), weight)
    return replace(
        model,
        predictor=predictor,
        training=replace(model.training, usual_novelty=limit),
        intervals=model.intervals and replace(model.intervals, usual_novelty=limit),
    )
