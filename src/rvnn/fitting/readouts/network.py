"""Train the network, and choose on held-out rows the weights γ that were left at "auto"."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.fitting.plan import Schedule
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.readouts.loop import RVNN, held_out_loss, train
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Examples
from rvnn.model.arrays import CHUNK_CELLS, mapped
from rvnn.model.features import LARGEST_SIGNAL
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.reference import as_rows
from rvnn.model.repair import Repair
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import VNN
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm
from rvnn.progress import Progress

PATH = (1e-1, 1e-2, 1e-3)  # γ_l. γ_s is this over √N, which shrinks a gradient of pure noise about as much.


@dataclass(frozen=True)
class _Trial:
    model: RVNN
    gamma_sparse: float
    gamma_low_rank: float
    history: dict[str, list[float]]


def _penalties(gamma_sparse: float, gamma_low_rank: float) -> dict[str, Penalty]:
    both: dict[str, Penalty] = {"sparse": L1Norm(gamma_sparse), "low_rank": SymmetricNuclearNorm(gamma_low_rank)}
    return {
        name: both[name] for name, gamma in zip(both, (gamma_sparse, gamma_low_rank), strict=True) if gamma < math.inf
    }


def _train_with_gammas(
    fresh: RVNN,
    examples: Examples,
    schedule: Schedule,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> _Trial:
    """Train with the automatic corrections at zero, then anew from the same start for each γ of the path.

    An ensemble's automatic corrections stay at zero: its members would share them, so no row could judge them.
    """
    n_nodes, rows = examples.signals[0].shape[2], examples.data.train
    start = generator.get_state()

    def trial(level: float) -> _Trial:
        sparse = level / n_nodes**0.5 if settings.gamma_sparse is None else settings.gamma_sparse
        low_rank = level if settings.gamma_low_rank is None else settings.gamma_low_rank
        model, penalties = deepcopy(fresh), _penalties(sparse, low_rank)
        history = train(model, examples, rows, schedule, penalties, generator.set_state(start), progress)
        return _Trial(model, sparse, low_rank, history)

    if not settings.searches_gamma or not settings.order or settings.ensemble:
        return trial(math.inf)
    return min(map(trial, (math.inf, *PATH)), key=lambda each: held_out_loss(each.model, examples))


def _graph(covariance: Gaussian, spectrum: Spectrum) -> Covariance:
    """Return the covariance over its largest eigenvalue, as a module that can be corrected."""
    if not covariance.wide:
        return CorrectedCovariance(covariance.dense() / spectrum.largest)
    strengths = (spectrum.eigenvalues - spectrum.rest) / spectrum.largest
    return FactoredCovariance(spectrum.axes, strengths, covariance.noise / spectrum.largest)


def _whiten_in_place(signals: Tensor, spectrum: Spectrum, alpha: float) -> None:
    for part in signals.flatten(0, 1).split(max(1, CHUNK_CELLS // signals.shape[2])):
        part[:, :, :-1] = spectrum.whiten(part[:, :, :-1].transpose(0, 1), alpha).transpose(0, 1)


def _frozen(model: RVNN, exact: Covariance, spectrum: Spectrum, alpha: float) -> NetworkReadout:
    """Return the trained weights in float64, over the covariance as it was before it was rounded for training."""
    model = model.double()
    graph = replace(exact.stage(), sparse=model.covariance.sparse, low_rank=model.covariance.low_rank)
    taps, biases = ([layer.get_parameter(name) for layer in model.network.layers] for name in ("taps", "bias"))
    return mapped(NetworkReadout(0, spectrum, alpha, graph, taps, biases, model.network.readout.stage()), Tensor.detach)


def fit_network(problem: Problem) -> list[Candidate]:
    """Train the network on every row. The examples are whitened in place, as a large table has no room for a copy."""
    data, signals, plan, settings = problem.examples.data, problem.examples.signals[0], problem.plan, problem.settings
    spectrum, in_channels = problem.covariance.spectrum(), plan.n_values + settings.uncertainty
    _whiten_in_place(signals, spectrum, plan.alpha)
    network = VNN(
        in_channels,
        data.n_outputs,
        settings.hidden,
        settings.order,
        readout=settings.readout,
        n_features=signals.shape[2],
        members=len(data.splits),
        n_skip=plan.n_values,
        generator=problem.generator,
    )
    fresh = RVNN(network, _graph(problem.covariance, spectrum)).to(settings.device, torch.float32)
    examples = Examples(data, [signals[..., :in_channels]])
    with torch.enable_grad():
        best = _train_with_gammas(fresh, examples, plan.schedule, settings, problem.generator, problem.progress)
    readout = _frozen(best.model, _graph(problem.covariance, spectrum), spectrum, plan.alpha)
    return [Candidate(readout, readout, (best.gamma_sparse, best.gamma_low_rank), best.history)]


def follow_network(network: NetworkReadout, repair: Repair, X: Observations, weight: float) -> NetworkReadout:
    """Run the filters on the new covariance, with the taps and the corrections that they have.

    That is the updated repair's covariance. With no repair, it is the old one mixed with X's at this `weight`.
    """
    largest = network.spectrum.largest
    if repair.gaussian:
        return replace(network, graph=network.graph.rebased(repair.gaussian, largest))
    z = np.nan_to_num(repair.scaling.transform(as_rows(X)[0])).clip(-LARGEST_SIGNAL, LARGEST_SIGNAL)
    return replace(network, graph=network.graph.mixed_with(z / largest**0.5, weight))
