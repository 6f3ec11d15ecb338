"""Judge the readouts on their test rows: fit the stacking and the intervals there, and keep the held-out answers."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.ensemble.conformal import fit_intervals, fit_sets
from rvnn.fitting.ensemble.cross_fitting import CrossFittedStacking, cross_fit_stacking
from rvnn.fitting.ensemble.stacking import fit_stacking
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.splits import NEVER
from rvnn.fitting.training_set import Examples
from rvnn.model.arrays import chunks, spread_over, to_numpy
from rvnn.model.ensemble.conformal import ClassSets, Intervals
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.predictor import by_member
from rvnn.model.readouts import Readout


@dataclass(frozen=True)
class Validation:
    stacking: Stacking  # for the model, from all the test rows
    cross_fitted: CrossFittedStacking  # for the members while they are tested
    tester: np.ndarray  # for each row of the training set, the member that may be scored on it, or `NEVER`
    scored: np.ndarray  # those of such rows that are in the validation sample
    outputs: np.ndarray  # their probabilities or standardised targets, (n_scored, n_outputs)
    intervals: Intervals | None = None
    sets: ClassSets | None = None


def _held_out_outputs(readout: Readout, examples: Examples, rows: np.ndarray) -> Tensor:
    """Return the outputs for all copies of these rows by the members tested on them: (n_copies, n_rows, n_outputs)."""
    n_copies = len(examples.signals[0])
    if not len(rows):
        return examples.data.responses.new_empty(n_copies, 0, examples.data.n_outputs)
    view = examples.view(readout.front_end, slice(None), rows)
    tester = np.tile(examples.data.splits.tester[rows], n_copies)
    parts = chunks(len(tester), max(2048, view.values[0].numel()), 2**20)
    outputs = torch.cat([by_member(readout.outputs(view[part]), tester[part]) for part in parts])
    return outputs.unflatten(0, (n_copies, -1))


def validate(problem: Problem, candidates: list[Candidate]) -> Validation:
    """Pass the test rows of the validation sample through the members that are tested on them."""
    data, examples, settings = problem.examples.data, problem.validation, problem.settings
    tester = data.splits.tester
    sample = spread_over(len(data), problem.plan.validation_rows)
    rows = np.flatnonzero(tester[sample] != NEVER)
    judged, outputs = examples.data.take(rows), [_held_out_outputs(each.tested, examples, rows) for each in candidates]

    # Recordings always keep the network, since it takes cases of any length.
    options = {"calibrate": settings.calibrate, "keep_first": data.X.ndim == 3}
    stacking = fit_stacking(outputs, judged.targets, judged.weights, **options)
    for index, each in enumerate(candidates):
        outputs[index] = _held_out_outputs(each.advised, examples, rows) if each.advised else outputs[index]

    def advice(member: int) -> list[Tensor]:
        pairs = zip(candidates, outputs, strict=True)
        return [_held_out_outputs(each.nested[member], examples, rows) if each.nested else own for each, own in pairs]

    nested = any(each.nested for each in candidates)
    cross_fitted = cross_fit_stacking(map(advice, range(len(data.splits))), judged, nested=nested, **options)
    answers, truth = to_numpy(cross_fitted.by_tester(outputs, judged.splits.tester)), to_numpy(judged.targets)

    intervals = sets = None
    if len(rows) and data.classify:
        sets = fit_sets(answers[0], truth)
    elif len(rows):
        variance = examples.view(0, slice(None), rows).uncertainty.double().square().mean(1).view(len(answers), -1)
        lead_time = np.zeros(len(rows)) if judged.lead_time is None else judged.lead_time[judged.rows]
        intervals = fit_intervals(answers - truth, to_numpy(variance), lead_time)
    if data.splits.reserved is not None:
        tester = np.where(data.splits.reserved, tester, NEVER)
    counts = tester[sample[rows]] != NEVER
    return Validation(stacking, cross_fitted, tester, sample[rows][counts], answers[0, counts], intervals, sets)
