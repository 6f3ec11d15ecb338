"""The table of fits: how each kind of repair and readout is fitted and updated.

A new repair or readout takes one line here. Outside this table and `persist`, nothing asks for a stage's class.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from rvnn.data.observations import Observations
from rvnn.fitting.readouts import Candidate, Problem, UpdateStep
from rvnn.fitting.readouts.kernel import fit_kernel_readouts
from rvnn.fitting.readouts.kernel_update import learn_kernel
from rvnn.fitting.readouts.network import fit_network, follow_network
from rvnn.fitting.readouts.ridge import fit_ridge_readouts
from rvnn.fitting.repair import RepairOptions
from rvnn.fitting.repair.given_covariance import as_instants
from rvnn.fitting.repair.marginals import moment_scaling
from rvnn.fitting.repair.recordings import fit_recording_repair, update_recording_repair
from rvnn.fitting.repair.table import fit_table_repair
from rvnn.fitting.repair.table_update import update_table_repair
from rvnn.fitting.runtime import fit_settings, naming_exhaustion
from rvnn.messages import InputError
from rvnn.model.features import View
from rvnn.model.readouts import Readout
from rvnn.model.readouts.kernel import KernelReadout
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.readouts.ridge import RidgeReadout
from rvnn.model.repair import Repair, ZeroFill
from rvnn.model.repair.recordings import RecordingRepair
from rvnn.model.repair.table import TableRepair


@dataclass(frozen=True)
class RepairFit:
    """How one kind of repair is made.

    `fit` takes the data and the rows' groups, and returns the stage as tensors on the options' device. `update` takes
    the stage as NumPy arrays, new rows, and their fraction of all the weight. Without it, an update is refused.
    """

    suits: Callable[[Observations, RepairOptions], bool]
    fit: Callable[[Observations, RepairOptions, np.ndarray | None], Repair]
    update: Callable[[Any, Observations, float], Repair] | None = None


@dataclass(frozen=True)
class ReadoutFit:
    """How one kind of readout is made. An update weighs every readout anew, and may also change it in two ways.

    `follow` adapts it to an updated repair and to new rows, with their fraction of all the weight. `learn` teaches it
    the responses to a view of new rows. It also returns its outputs for the rows after the step's `n_first`, from when
    it had learned those first rows alone.
    """

    fit: Callable[[Problem], list[Candidate]]
    follow: Callable[[Any, Repair, Observations, float], Readout] | None = None
    learn: Callable[[Any, View, np.ndarray, UpdateStep], tuple[Readout, np.ndarray]] | None = None


REPAIRS: dict[type, RepairFit] = {  # The last that suits the data is fitted.
    TableRepair: RepairFit(lambda X, _: X.ndim == 2, fit_table_repair, update_table_repair),
    RecordingRepair: RepairFit(lambda X, _: X.ndim == 3, fit_recording_repair, update_recording_repair),
    ZeroFill: RepairFit(
        suits=lambda _, options: options.rule is not None and not options.wanted,
        fit=lambda X, options, _: ZeroFill(moment_scaling(as_instants(X, options.device))),
        update=lambda repair, *_: repair,
    ),
}

READOUTS: dict[type, ReadoutFit] = {  # A model has them in this order.
    NetworkReadout: ReadoutFit(fit_network, follow=follow_network),
    KernelReadout: ReadoutFit(fit_kernel_readouts, learn=learn_kernel),
    RidgeReadout: ReadoutFit(fit_ridge_readouts),
}


@fit_settings()
@naming_exhaustion()
def fit_repair(X: Observations, options: RepairOptions, groups: np.ndarray | None = None) -> Repair:
    """Fit the repair that suits X. The rows or cases of one group stay together in every inner split."""
    return next(each for each in reversed(REPAIRS.values()) if each.suits(X, options)).fit(X, options, groups)


def update_repair(repair: Repair, X: Observations, weight: float) -> Repair:
    """Move a repair towards new rows, which have this fraction of all the weight."""
    if not (entry := REPAIRS.get(type(repair))) or not entry.update:
        raise InputError(f"This model's repair, {type(repair).__name__}, has no update. Fit the model again instead.")
    return entry.update(repair, X, weight)


def fit_readouts(problem: Problem) -> list[Candidate]:
    """Fit every kind of readout. The network comes first in the list, but is fitted last: it whitens its examples."""
    fitted = [each.fit(problem) for each in reversed(READOUTS.values())]
    return [candidate for candidates in reversed(fitted) for candidate in candidates]


def fit_of(readout: Readout) -> ReadoutFit:
    """Return a readout's line of the table. One that only older model files hold neither follows nor learns."""
    return READOUTS.get(type(readout), ReadoutFit(lambda _: []))
