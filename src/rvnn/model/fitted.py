"""Everything that a fit leaves behind. It holds no training row."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rvnn.data.fingerprint import row_hashes
from rvnn.data.inputs import Inputs
from rvnn.data.observations import Observations
from rvnn.data.time.log_clock import Times
from rvnn.messages import InputError, notice
from rvnn.model.arrays import keep_freed_memory, row_chunks, to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.ensemble.conformal import ClassSets, Intervals
from rvnn.model.features import View
from rvnn.model.predictor import Predictor
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.reference import Reference
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.logs.past import History, PastRepair
from rvnn.model.targets import Classes, Quantities


def _check_coverage(coverage: float) -> None:
    if not 0 < coverage < 1:
        raise InputError(f"The coverage must lie between 0 and 1, as in 0.9, not {coverage}.")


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
    held_out_interval: tuple[float, float] | None = None  # of the score, at 90%
    validation: str | None = None  # a sentence on what was held out, and why
    transferred: bool = False  # whether the model has been moved to other columns since
    recent_typos: float = 0.0  # a fading count of the far targets in small updates

    def none_held_out(self, what: str) -> InputError:
        reason = "this fit held none out. Fit with early_stopping=True"
        if self.transferred:
            reason = "their errors do not hold for the columns that this model was transferred to. Fit on those columns"
        return InputError(f"{what} come from held-out rows, and {reason}.")


@dataclass(frozen=True)
class Answers:
    outputs: np.ndarray  # probabilities or standardised targets, (n_cases, n_outputs)
    variance: np.ndarray  # (n_cases,): the mean posterior variance of the case's nodes
    novelty: np.ndarray  # (n_cases,)
    empty: np.ndarray  # (n_cases,): nothing was observed, so the outputs are the prior
    lead_time: np.ndarray  # (n_cases,): the days by which the case lies past the training rows


@dataclass(frozen=True)
class _Chunk:
    rows: slice
    outputs: np.ndarray
    view: View  # of the first front end
    empty: np.ndarray


@dataclass(frozen=True)
class Model:
    """Its methods take X's cells, as the `inputs` read them. The predictor and the reference are of the nodes."""

    inputs: Inputs
    encoders: Encoders
    targets: Classes | Quantities
    predictor: Predictor
    intervals: Intervals | None
    training: Training
    reference: Reference
    reading: dict[str, Any] | None = None  # how `rvnn fit` read its files
    sets: ClassSets | None = None
    past: PastRepair | None = None  # of a sequential model

    @property
    def network(self) -> NetworkReadout:
        return self.predictor.network

    @property
    def node_names(self) -> list[str]:
        """The names of the nodes that the readouts learned from."""
        return self.predictor.column_map.names if self.predictor.column_map else self.encoders.node_names(self.inputs)

    @property
    def column_repair(self) -> ColumnRepair:
        return ColumnRepair(self.encoders, self.predictor.repair, self.training.n_rows)

    def with_past(self, X: Observations, times: Times, history: History | None = None) -> Observations:
        """Return X with what a sequential model fills in from the rows before each. Any other model returns X.

        A log that comes in batches gives each of them the same `history`, which starts empty.
        """
        if not self.past:
            return X
        with np.errstate(all="ignore"):
            nodes = self.past.filled(
                self.predictor.repair, self.encoders.nodes(X), times, {} if history is None else history
            )
        return self.encoders.with_fills(X, nodes)

    def row_hashes(self, X: Observations) -> np.ndarray:
        """Return the hashes by which the model knows its training rows."""
        return row_hashes((self.encoders.nodes(X) if self.inputs.columns else X).values)

    def _predicted(self, X: Observations, member: np.ndarray | None, *, warn: bool) -> Iterator[_Chunk]:
        """Pass X through the predictor, a chunk of rows at a time. Empty rows get the prior."""
        X = self.encoders.nodes(X, member)
        if X.ndim == 3 and len(self.predictor.usable(X.shape[2])) < np.count_nonzero(self.predictor.stacking.weights):
            notice(
                f"The cases have {X.shape[2]} samples, and the model was fitted on {self.inputs.n_times}. "
                "It predicts without its view of the waveform, which needs that length."
            )
        empty = np.empty(len(X), bool)
        keep_freed_memory()
        for rows in row_chunks(X):
            with np.errstate(all="ignore"):
                outputs, view = self.predictor.predict(part := X[rows], None if member is None else member[rows])
            empty[rows] = part.empty
            yield _Chunk(rows, np.where(empty[rows, None], self.targets.prior, to_numpy(outputs)), view, empty[rows])
        if warn and empty.any():
            notice(
                f"Nothing is observed in {empty.sum()} of the {'rows' if X.ndim == 2 else 'cases'}, first at "
                f"index {empty.argmax()}. They get the prior: the class frequencies, or the mean."
            )

    def outputs(self, X: Observations, member: np.ndarray | None = None, *, warn: bool = False) -> np.ndarray:
        """Return the probabilities or standardised targets of X's rows or cases, (n_cases, n_outputs).

        `member` is as in `Predictor.predict`.
        """
        outputs = np.empty((len(X), len(self.targets.prior)))
        for chunk in self._predicted(X, member, warn=warn):
            outputs[chunk.rows] = chunk.outputs
        return outputs

    def answer(self, X: Observations, member: np.ndarray | None = None, *, warn: bool = False) -> Answers:
        """Return the `outputs`, with what intervals and sets need besides."""
        lead_time, outputs = self.encoders.lead_time(X, member), np.empty((len(X), len(self.targets.prior)))
        found = Answers(outputs, np.empty(len(X)), np.empty(len(X)), np.empty(len(X), bool), lead_time)
        for chunk in self._predicted(X, member, warn=warn):
            found.outputs[chunk.rows], found.empty[chunk.rows] = chunk.outputs, chunk.empty
            found.variance[chunk.rows] = to_numpy((chunk.view.uncertainty**2).mean(1))
            found.novelty[chunk.rows] = to_numpy(self.predictor.novelty(chunk.view))
        return found

    def interval(self, answers: Answers, coverage: float) -> np.ndarray:
        """Return the lower and upper ends, on a last axis, in the targets' units."""
        _check_coverage(coverage)
        if self.intervals is None or self.targets.classify:
            raise self.training.none_held_out("Intervals")
        size = self.intervals.size(answers.variance, answers.novelty, answers.lead_time)
        half = size * self.intervals.quantile(coverage)
        return np.stack([self.targets.values(answers.outputs + sign * half) for sign in (-1, 1)], -1)

    def class_sets(self, answers: Answers, coverage: float) -> np.ndarray:
        """Mark the classes in each case's set, (n_cases, n_classes). An empty case's set has them all."""
        _check_coverage(coverage)
        if self.sets is None and self.training.held_out_score is None:
            raise self.training.none_held_out("Sets of classes")
        if self.sets is None:
            raise InputError(
                "This classifier is from release 0.2.0 or earlier, which kept no scores for sets of classes. "
                "Fit it again."
            )
        return self.sets.contain(answers.outputs, coverage) | answers.empty[:, None]

    def covers(self, answers: Answers, truth: np.ndarray, coverage: float) -> np.ndarray | None:
        """Mark the cases whose set or interval holds their coded `truth`. Returns None if the model has neither."""
        if self.targets.classify:
            own = truth[:, None] == np.arange(len(self.targets.labels))
            return (self.class_sets(answers, coverage) & own).any(1) if self.sets else None
        if self.intervals is None or not self.intervals.supports(coverage):
            return None
        low, high = (self.targets.encode(end) for end in np.moveaxis(self.interval(answers, coverage), -1, 0))
        return ((low <= truth + 1e-9) & (truth - 1e-9 <= high)).all(1)

    def costs_of_losing(self, X: Observations, y: Any) -> np.ndarray:
        """Return the rise in each row's loss when each column is missing: (n_columns, n_rows)."""
        before, costs = self.targets.losses(self.outputs(X), y), []
        for column in range(X.shape[1]):
            costs.append(self.targets.losses(self.outputs(X.without_columns(column)), y) - before)
        return np.array(costs)
