"""Stack each member's readouts by weights that its own test rows did not choose."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np
from torch import Tensor

from rvnn.fitting.ensemble.stacking import fit_stacking
from rvnn.fitting.training_set import TrainingSet
from rvnn.model.arrays import Array, namespace
from rvnn.model.ensemble.stacking import Stacking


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


def cross_fit_stacking(advice: Iterable[list[Tensor]], data: TrainingSet, **options: bool) -> CrossFittedStacking:
    """Fit each member's stacking to its advisers' rows. `options` are those of `fit_stacking`.

    The `advice` has, for each member, every readout's held-out outputs for all the rows.
    """
    members = []
    for outputs, advisers in zip(advice, data.splits.advisers, strict=True):
        rows = np.flatnonzero(data.splits.tuning[advisers].any(0))
        members.append(
            fit_stacking([each[:, rows] for each in outputs], data.targets[rows], data.weights[rows], **options)
        )
    return CrossFittedStacking(np.mean([each.weights for each in members], 0).tolist(), None, members=members)
