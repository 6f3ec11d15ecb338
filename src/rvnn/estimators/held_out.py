"""What a fit held out, and how the model's members did there."""

from dataclasses import dataclass, replace

import numpy as np

from rvnn.fitting.fit import Chain
from rvnn.fitting.splits import NEVER
from rvnn.fitting.splits.dependence import Dependence
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.arrays import row_chunks, to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.fitted import Model
from rvnn.model.predictor import Predictor
from rvnn.model.targets import Classes, Quantities
from rvnn.monitoring.scores import Predictions, Scores, score_predictions


@dataclass(frozen=True)
class HeldOut:
    dependence: Dependence  # of the rows that were trained on
    encoders: Encoders  # those of `tested`
    tested: Predictor  # like the model's, but with members that can predict a training row without having seen it
    tester: np.ndarray  # for each of X's rows, the member of `tested` that may be scored on it, or `NEVER`
    rows: np.ndarray  # those of X's rows that gave the score
    times: np.ndarray | None  # theirs, if they follow each other in time
    predictions: Predictions
    scores: Scores

    def tested_model(self, model: Model) -> Model:
        """Return the model with the members that were tested."""
        return replace(model, encoders=self.encoders, predictor=self.tested)


def _trivial_outputs(data: TrainingSet, weights: np.ndarray) -> np.ndarray:
    """Return the class frequencies or the mean of each member's training rows, (members, n_outputs)."""
    own = data.splits.train * weights
    return own @ to_numpy(data.responses) / own.sum(1, keepdims=True)


def held_out_results(
    chain: Chain,
    encoders: Encoders,
    data: TrainingSet,
    dependence: Dependence,
    coding: Classes | Quantities,
    weights: np.ndarray,
) -> HeldOut | None:
    """Score the chain's held-out answers, if it has any. `weights` are those of X's rows, without the classes'.

    The data has the splits that were tested. In time, the baseline too knows only what a member has learned.
    """
    validation, weights = chain.validation, weights[data.rows]
    if not len(scored := validation.scored):
        return None
    trivial, times = np.tile(coding.prior, (len(scored), 1)), dependence.times
    if times is not None:
        trivial = _trivial_outputs(data, weights)[validation.tester[scored]]
    empty = np.concatenate([data.cases(scored[part]).empty for part in row_chunks(data.X, len(scored))])
    outputs = np.where(empty[:, None], trivial, validation.outputs)
    found = Predictions(outputs, to_numpy(data.targets)[scored], trivial, dependence.units(scored), weights[scored])
    found = found if coding.classify else replace(found, truth=found.truth.astype(float))
    tester = np.full(len(data.X), NEVER)
    tester[data.rows] = validation.tester
    times = None if times is None else times[scored]
    return HeldOut(
        dependence, encoders, chain.tested, tester, data.rows[scored], times, found, score_predictions(coding, found)
    )
