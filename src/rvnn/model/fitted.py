"""Everything that a fit leaves behind. It holds no training row."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.messages import InputError, notice
from rvnn.model.arrays import row_chunks, to_numpy
from rvnn.model.ensemble.conformal import Intervals
from rvnn.model.predictor import Predictor
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.reference import Reference
from rvnn.model.targets import Classes, Quantities


@dataclass(frozen=True)
class Training:
    """How the fit went."""

    gamma_sparse: float  # infinite where the correction was held at zero
    gamma_low_rank: float
    history: dict[str, list[float]]
    held_out_score: float | None
    baseline_score: float | None
    seen: np.ndarray  # a sketch of the training rows' hashes
    n_rows: int  # that `fit` had
    suspect_rows: list[int] = field(default_factory=list)  # left out for their targets
    n_remembered: float | None = None  # the weight of all the rows so far, after fading
    usual_novelty: float | None = None  # what 95% of the training rows stay under


@dataclass(frozen=True)
class Answers:
    outputs: np.ndarray  # probabilities or standardised targets, (n_cases, n_outputs)
    variance: np.ndarray  # (n_cases,): the mean posterior variance of the case's nodes
    novelty: np.ndarray  # (n_cases,)
    empty: np.ndarray  # (n_cases,): nothing was observed, so the outputs are the prior


@dataclass(frozen=True)
class Model:
    inputs: Inputs
    targets: Classes | Quantities
    predictor: Predictor
    intervals: Intervals | None
    training: Training
    reference: Reference
    reading: dict[str, Any] | None = None  # how `rvnn fit` read its files

    @property
    def network(self) -> NetworkReadout:
        return self.predictor.network

    def answer(self, X: Observations, member: np.ndarray | None = None, *, warn: bool = False) -> Answers:
        """Answer for the nodes' observations. `member` is as in `Predictor.predict`."""
        found = Answers(
            np.empty((len(X), len(self.targets.prior))), np.empty(len(X)), np.empty(len(X)), np.empty(len(X), bool)
        )
        if X.ndim == 3 and len(self.predictor.usable(X.shape[2])) < np.count_nonzero(self.predictor.stacking.weights):
            notice(
                f"The cases have {X.shape[2]} samples, and the model was fitted on {self.inputs.n_times}. "
                "It predicts without its view of the waveform, which needs that length."
            )
        for rows in row_chunks(X):
            with np.errstate(all="ignore"):
                outputs, view = self.predictor.predict(X[rows], None if member is None else member[rows])
            found.outputs[rows], found.variance[rows] = to_numpy(outputs), to_numpy((view.uncertainty**2).mean(1))
            found.novelty[rows] = to_numpy(self.predictor.novelty(view))
            found.empty[rows] = X[rows].empty
        if found.empty.any():
            found.outputs[found.empty] = self.targets.prior
            if warn:
                notice(
                    f"Nothing is observed in {found.empty.sum()} of the {'rows' if X.ndim == 2 else 'cases'}, first at "
                    f"index {found.empty.argmax()}. They get the prior: the class frequencies, or the mean."
                )
        return found

    def interval(self, answers: Answers, coverage: float) -> np.ndarray:
        """Return the lower and upper ends, on a last axis, in the targets' units."""
        if not 0 < coverage < 1:
            raise InputError(f"The coverage must lie between 0 and 1, as in 0.9, not {coverage}.")
        if self.intervals is None or self.targets.classify:
            raise InputError(
                "Intervals come from held-out rows, and this fit held none out. Fit with early_stopping=True."
            )
        half = self.intervals.half_width(answers.variance, answers.novelty, coverage)
        return np.stack([self.targets.values(answers.outputs + sign * half) for sign in (-1, 1)], -1)

    def costs_of_losing(self, X: Observations, y: Any, sets: list[Any]) -> np.ndarray:
        """Return the rise in each row's loss when each set of nodes is missing: (n_sets, n_rows)."""
        before, costs = self.targets.losses(self.answer(X).outputs, y), []
        for nodes in sets:
            costs.append(self.targets.losses(self.answer(X.without_columns(nodes)).outputs, y) - before)
        return np.array(costs)
