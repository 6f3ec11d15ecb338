"""The chain: values → marginals → repair → front ends → readouts → blend."""

from dataclasses import dataclass

import numpy as np

from rvnn.messages import InputError
from rvnn.model.arrays import Array, arange, namespace
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features import FrontEnd, View
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts import Readout
from rvnn.model.repair import Repair
from rvnn.model.repair.inspection import repair_observations


def novelty_of(values: Array, spectrum: Spectrum) -> Array:
    """How unlike the training cases each one is: the mean square of its values, (n_nodes, n_values), whitened."""
    return (spectrum.whiten(values.swapaxes(0, 1), 1.0) ** 2).mean((0, 2))


def by_own_member(outputs: Array, fold: Array) -> Array:
    """From (members, n_cases, n_outputs), each case's outputs by the member that left its fold out."""
    return outputs[fold % len(outputs), arange(len(fold), outputs)]


@dataclass(frozen=True)
class Predictor:
    """It computes in float64, with the library and on the device that its arrays have."""

    repair: Repair  # with its marginals
    front_ends: list[FrontEnd]
    readouts: list[Readout]
    stacking: Stacking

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

    def predict(self, X: np.ndarray, fold: np.ndarray | None = None) -> tuple[Array, View]:
        """Probabilities or standardised targets, (n_cases, n_outputs), and the first front end's view.

        Given training cases' folds, each is predicted by the members that left it out.
        """
        readouts = {place: self.readouts[place] for place in self.usable(X.shape[-1])}
        repaired = repair_observations(self.repair, X)
        needed = {0, *(readout.front_end for readout in readouts.values())}
        views = {place: self.front_ends[place].view(repaired) for place in needed}
        answers = self.stacking({place: each.outputs(views[each.front_end]) for place, each in readouts.items()})
        if fold is None:
            return answers.mean(0), views[0]
        return by_own_member(answers, namespace(answers).asarray(fold, device=answers.device)), views[0]
