"""A whole readout in one file: least squares on the first view and its squares."""

from dataclasses import dataclass, replace

import numpy as np
import torch

from rvnn.fitting.readouts import Candidate
from rvnn.fitting.stages import ReadoutFit
from rvnn.model.arrays import Array, like, namespace
from rvnn.model.readouts import Description


def squares(view):
    xp = namespace(view.flat)
    return xp.concat([view.flat, view.flat**2, xp.ones_like(view.flat[:, :1])], axis=1)


@dataclass(frozen=True)
class SquaresReadout:
    front_end: int
    weights: Array  # (members, 2 * n_inputs + 1, n_outputs)

    def outputs(self, view):
        return like(self.weights, squares(view)) @ self.weights

    def describe(self):
        return Description()


def fit(problem):
    x, data = squares(problem.validation.view(0)).double(), problem.validation.data
    readout = SquaresReadout(0, torch.stack([x[rows].pinverse() @ data.responses[rows] for rows in data.train]))
    return [Candidate(readout, readout)]


def learn(readout, view, responses, step):
    def taught(rows):
        new = np.linalg.pinv(squares(view[rows])) @ responses[rows]
        return replace(readout, weights=readout.weights + step.weight * (new - readout.weights))

    return taught(slice(None)), taught(slice(step.n_first)).outputs(view[step.n_first :])


FIT = ReadoutFit(fit, learn=learn)
