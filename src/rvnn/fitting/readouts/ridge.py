"""Fit linear readouts of a recording's views by ridge regression."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.linalg import ridge_path
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.readouts.discriminant import fit_discriminant
from rvnn.fitting.training_set import Examples, TrainingSet
from rvnn.model.arrays import spread_over
from rvnn.model.linalg.factors import leading_axes
from rvnn.model.readouts.ridge import RidgeReadout

# The penalties on offer, for a view of unit total variance. Bands and waveforms have few cases for their width. The
# summaries are learned from many damaged copies of each case, and so can afford weaker penalties.
VIEW_RIDGES = (1e-4, 1e-3, 3e-3, 1e-2, 3e-2)
SUMMARY_RIDGES = (1e-7, 1e-6, 1e-5, 1e-4, 1e-3, 1e-2, 1e-1, 1.0)
VIEW_TOLERANCE = 1.02  # Among few cases, a held-out error within this factor of the least is as good.
MOST_EXAMPLES, MOST_NUMBERS = 8000, 2**24  # behind the readout of the summaries
MOST_COMPONENTS = 800  # Wider summaries are reduced to this many principal components...
COMPONENT_EXAMPLES = 2048  # ...which come from about this many examples.


def fit_ridge(
    front_end: int,
    x: Tensor,
    data: TrainingSet,
    ridges: Sequence[float] = VIEW_RIDGES,
    tolerance: float = VIEW_TOLERANCE,
    inputs: Tensor | None = None,
) -> tuple[RidgeReadout, RidgeReadout]:
    """Regress the data's targets on x, (n_rows, n_inputs), with an intercept that is not shrunk.

    Each member learns from its training rows, and from its `inputs`, (members, n_inputs). It takes the strongest of
    the `ridges` whose error is within `tolerance` of the least: on all the tuning rows in the readout to keep, which
    comes first, and on its advisers' in the one to score.
    """
    y, weights = data.responses.to(x), data.weights.to(x)
    paths, intercepts = [], []
    errors = x.new_zeros(len(data.splits), len(ridges), dtype=torch.float64)
    for member, (rows, held) in enumerate(zip(data.train, data.tuning, strict=True)):
        weight = weights[rows, None] / weights[rows].sum()
        x_mean, y_mean = ((weight * each[rows]).sum(0, keepdim=True) for each in (x, y))
        centred = (x[rows] - x_mean) * weight.sqrt() * (1 if inputs is None else inputs[member])
        paths.append(ridge_path(centred, (y[rows] - y_mean) * weight.sqrt(), ridges))
        intercepts.append(y_mean - x_mean.double() @ paths[-1])
        residuals = x[held].double() @ paths[-1] + intercepts[-1] - y[held]
        errors[member] = residuals.square().sum(2) @ weights[held].double()

    def chosen_by(seen: Tensor) -> RidgeReadout:
        good = seen <= tolerance * seen.amin(1, keepdim=True)
        index = torch.arange(len(seen)).to(seen.device), good.cumsum(1).argmax(1)
        return RidgeReadout(front_end, torch.stack(paths)[index], torch.stack(intercepts)[index])

    return chosen_by(errors.sum(0).expand_as(errors)), chosen_by(data.advice(errors))


def _fit_first_view(examples: Examples) -> Candidate:
    """Fit to the damaged copies too. A wide view is first reduced to its leading principal components."""
    rows, signals = spread_over(len(examples.data), MOST_EXAMPLES), examples.signals[0]
    n_copies = min(len(signals), max(1, min(MOST_EXAMPLES, MOST_NUMBERS // signals[0, 0].numel()) // len(rows)))
    data, x = examples.data.take(np.tile(rows, n_copies)), examples.view(0, slice(n_copies), rows).flat
    basis = torch.eye(min(x.shape[1], MOST_COMPONENTS)).to(x)
    if x.shape[1] > MOST_COMPONENTS:
        basis = leading_axes(x[:: 1 + len(x) // COMPONENT_EXAMPLES] - x.mean(0), MOST_COMPONENTS)[1]
    x = x @ basis
    if data.classify:
        kept, tested, advised = fit_discriminant(x, data)
    else:
        kept, advised = fit_ridge(0, x.double(), data, SUMMARY_RIDGES, 1)
        tested = kept
    kept, tested, advised = (replace(each, weights=basis.double() @ each.weights) for each in (kept, tested, advised))
    return Candidate(kept, tested, advised=advised)


def _fit_linear_view(problem: Problem, front_end: int) -> Candidate:
    """Fit a view's readout. The stacking chooses among many of these, so they need nested cross-validation.

    A readout that fits the other folds by luck tends to fit a member's own fold too, if it has learned from that fold.
    """
    view, data, nodes = problem.validation.view(front_end), problem.validation.data, problem.features[front_end].nodes
    inputs = None if nodes is None else nodes.repeat_interleave(view.values.shape[2], 1)
    kept, advised = fit_ridge(front_end, view.flat, data, inputs=inputs)
    if data.splits.reserved is not None:
        return Candidate(kept, kept, advised=advised)
    inner = [replace(data, splits=data.splits.without(member)) for member in range(len(data.splits))]
    nested = [fit_ridge(front_end, view.flat, each, inputs=inputs)[0] for each in inner]
    return Candidate(kept, kept, advised=advised, nested=nested)


def fit_ridge_readouts(problem: Problem) -> list[Candidate]:
    """Fit a readout to each linear view of recordings, and with `closed_form` to their first view."""
    recordings = problem.examples.data.X.ndim == 3
    candidates = [_fit_first_view(problem.examples)] if problem.settings.closed_form and recordings else []
    return candidates + [_fit_linear_view(problem, index) for index, each in enumerate(problem.features) if each.linear]
