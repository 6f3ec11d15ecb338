"""The chain after the encoders: nodes → z-scores → repair → front ends → readouts → stacking."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.messages import InputError
from rvnn.model.arrays import Array, arange, namespace
from rvnn.model.column_map import ColumnMap
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features import FrontEnd, View
from rvnn.model.readouts import Readout
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.inspection import repair_observations


def by_member(outputs: Array, member: np.ndarray) -> Array:
    """From (members, n_cases, n_outputs), return each case's outputs by its own `member`, (n_cases,)."""
    return outputs[namespace(outputs).asarray(member, device=outputs.device), arange(len(member), outputs)]


@dataclass(frozen=True)
class Predictor:
    """The stages that make an answer. They compute in float64, with the library and on the device of their arrays."""

    repair: Repair  # with its marginals
    front_ends: list[FrontEnd]
    readouts: list[Readout]
    stacking: Stacking
    column_map: ColumnMap | None = None  # from the repair's nodes to the front ends', after a transfer
    centre: Array | None = None  # of the first view's rows, once updates have moved it from 0: (n_nodes, n_values)

    @property
    def learned_repair(self) -> Repair:
        """The repair of the nodes that the readouts learned from, whose z-scores they take."""
        return self.column_map.repair if self.column_map else self.repair

    def repaired(self, X: Observations) -> Repaired:
        """Return X as the front ends take it."""
        rows = repair_observations(self.repair, X)
        return self.column_map(rows) if self.column_map else rows

    @property
    def network(self) -> NetworkReadout:
        """The first readout, which every model has. It reads the first front end."""
        return cast(NetworkReadout, self.readouts[0])

    def novelty(self, view: View) -> Array:
        """Return how unlike the training cases each one of the first view is: (n_cases,).

        That is its regularised squared Mahalanobis distance xᵀ (C + I)⁻¹ x, scaled to about 1 in training.
        """
        x = view.values if self.centre is None else view.values - self.centre
        return (self.network.spectrum.whiten(x.swapaxes(0, 1), 1.0) ** 2).mean((0, 2))

    def usable(self, n_times: int) -> list[int]:
        """Return the indices of the readouts that have a weight, and that can take cases of this length."""
        lengths = [self.front_ends[readout.front_end].n_times for readout in self.readouts]
        indices = [p for p, length in enumerate(lengths) if length in (None, n_times) and self.stacking.weights[p]]
        if not indices:
            raise InputError(
                f"The windows have {n_times} samples, but this model takes each of {lengths[0]} samples as an "
                "input channel. Cut the windows to that length, or fit with summarize=True."
            )
        return indices

    def predict(self, X: Observations, member: np.ndarray | None = None) -> tuple[Array, View]:
        """Return probabilities or standardised targets, (n_cases, n_outputs), and the first front end's view.

        The members' answers are averaged, unless each case is given the one `member` that did not train on it.
        """
        readouts = {index: self.readouts[index] for index in self.usable(X.shape[-1])}
        repaired = self.repaired(X)
        needed = {0, *(readout.front_end for readout in readouts.values())}
        views = {index: self.front_ends[index].view(repaired) for index in needed}
        answers = self.stacking({index: each.outputs(views[each.front_end]) for index, each in readouts.items()})
        return answers.mean(0) if member is None else by_member(answers, member), views[0]
