"""Stack each member's readouts by weights that its own test rows did not choose."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from rvnn.fitting.ensemble.stacking import fit_inverse_temperature, fit_stacking
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.arrays import Array, namespace
from rvnn.model.ensemble.stacking import Stacking

FEW_ADVISING_ROWS = 100
PLAINLY_BETTER = 2.0  # standard errors


@dataclass(frozen=True)
class CrossFittedStacking(Stacking):
    """One stacking for each member. Its own weights are their means, and only tell which readouts are in use."""

    members: list[Stacking] = field(default_factory=list)

    def __call__(self, outputs: dict[int, Array]) -> Array:
        """Combine the outputs of some readouts, each (members, n_cases, n_outputs)."""
        answers = [
            stacking({index: each[member] for index, each in outputs.items()})
            for member, stacking in enumerate(self.members)
        ]
        return namespace(answers[0]).stack(answers)

    def keeping(self, indices: list[int]) -> "CrossFittedStacking":
        weights = [self.weights[index] for index in indices]
        return CrossFittedStacking(weights, None, members=[each.keeping(indices) for each in self.members])

    def by_tester(self, outputs: list[Tensor], tester: np.ndarray) -> Tensor:
        """Combine held-out outputs, each (n_copies, n_rows, n_outputs), by the stacking of each row's `tester`."""
        answers = outputs[0].new_empty(outputs[0].shape)
        for member, stacking in enumerate(self.members):
            rows = np.flatnonzero(tester == member)
            answers[:, rows] = stacking({index: each[:, rows] for index, each in enumerate(outputs)})
        return answers


def _even_stacking(outputs: list[Tensor], targets: Tensor, weights: Tensor, *, calibrate: bool) -> Stacking:
    """Return the stacking that prefers no readout: equal weights, and one temperature."""
    even = [1 / len(outputs)] * len(outputs)
    if targets.is_floating_point():
        return Stacking(even, None)
    shared = fit_inverse_temperature(torch.stack(outputs).mean(0), targets, weights.double())
    return Stacking(even, [shared if index or calibrate else 1.0 for index in range(len(outputs))])


def _unless_by_chance(chosen: Stacking, even: Stacking, outputs: list[Tensor], data: TrainingSet) -> Stacking:
    """Return the `chosen` stacking if its squared errors are plainly less than the `even` one's, and else that.

    The advisers have trained on the fold that is to be scored, so a readout that suits their rows by chance tends to
    suit that fold too. On 40 rows of noise, such a choice would add 0.01 to the accuracy.
    """
    truth = functional.one_hot(data.targets, data.n_outputs) if data.classify else data.targets
    first, second = ((each(dict(enumerate(outputs))) - truth).square().sum(1) for each in (even, chosen))
    gains = (first - second) * data.weights
    return chosen if gains.mean() * len(gains) ** 0.5 > PLAINLY_BETTER * gains.std(correction=0) else even


def cross_fit_stacking(
    advice: Iterable[list[Tensor]], data: TrainingSet, *, nested: bool, calibrate: bool, keep_first: bool
) -> CrossFittedStacking:
    """Fit each member's stacking to its advisers' rows. The last two options are those of `fit_stacking`.

    The `advice` has, for each member, every readout's held-out outputs for all the rows. It is `nested` if readouts
    were fitted again for it, without that member's fold.
    """
    members = []
    for outputs, advisers in zip(advice, data.splits.advisers, strict=True):
        rows = np.flatnonzero(data.splits.tuning[advisers].any(0))
        own, advising = [each[:, rows] for each in outputs], data.take(rows)
        chosen = fit_stacking(own, advising.targets, advising.weights, calibrate=calibrate, keep_first=keep_first)
        if 0 < len(rows) < FEW_ADVISING_ROWS and not nested:
            undamaged = [each[0] for each in own]
            even = _even_stacking(undamaged, advising.targets, advising.weights, calibrate=calibrate)
            chosen = _unless_by_chance(chosen, even, undamaged, advising)
        members.append(chosen)
    return CrossFittedStacking(np.mean([each.weights for each in members], 0).tolist(), None, members=members)
