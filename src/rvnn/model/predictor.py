"""The chain: values → marginals → repair → front ends → readouts → blend."""

from dataclasses import dataclass
from typing import cast

import numpy as np

from rvnn.data.observations import Observations
from rvnn.messages import InputError
from rvnn.model.arrays import Array, arange, namespace
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features import FrontEnd, View
from rvnn.model.readouts import Readout
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.repair import Repair
from rvnn.model.repair.inspection import repair_observations


def by_member(outputs: Array, member: np.ndarray) -> Array:
    """From (members, n_cases, n_outputs), return each case's outputs by its own `member`, (n_cases,)."""
    return outputs[namespace(outputs).asarray(member, device=outputs.device), arange(len(member), outputs)]


@dataclass(frozen=True)
class Predictor:
    """It computes in float64, with the library and on the device that its arrays have."""

    repair: Repair  # with its marginals
    front_ends: list[FrontEnd]
    readouts: list[Readout]
    stacking: Stacking

    @property
    def network(self) -> NetworkReadout:
        """The first readout, which every model has. It reads the first front end."""
        return cast(NetworkReadout, self.readouts[0])

    def novelty(self, view: View) -> Array:
        """Return how unlike the training cases each one of the first view is: (n_cases,).

        That is its regularised squared Mahalanobis distance xᵀ (C + I)⁻¹ x, scaled to about 1 in training.
        """
        return (self.network.spectrum.whiten(view.values.swapaxes(0, 1), 1.0) ** 2).mean((0, 2))

    def usable(self, n_times: int) -> list[int]:
        """The places of the readouts that have a weight, and can take cases of this length."""
        lengths = [self.front_ends[readout.front_end].n_times for readout in self.readouts]
        places = [p for p, length in enumerate(lengths) if length in (None, n_times) and self.stacking.weights[p]]
        if not places:
            raise InputError(
                f"The windows have {n_times} samples, but this model takes each of {lengths[0]} samples as an "
                "input channel. Cut the windows to that length, or fit with summarize=True."
            )
        return places

    def predict(self, X: Observations, member: np.ndarray | None = None) -> tuple[Array, View]:
        """Return probabilities or standardised targets, (n_cases, n_outputs), and the first front end's view.

        The members' answers are averaged, unless each case is given the one `member` that did not train on it.
        """
        readouts = {place: self.readouts[place] for place in self.usable(X.shape[-1])}
        repaired = repair_observations(self.repair, X)
        needed = {0, *(readout.front_end for readout in readouts.values())}
        views = {place: self.front_ends[place].view(repaired) for place in needed}
        answers = self.stacking({place: each.outputs(views[each.front_end]) for place, each in readouts.items()})
        return answers.mean(0) if member is None else by_member(answers, member), views[0]
