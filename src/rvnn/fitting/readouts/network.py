"""Train the network, and choose on held-out rows the weights γ that were left at "auto"."""

import math
from copy import deepcopy
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.fitting.plan import Schedule
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.readouts.gamma_search import Trial, choose_gammas
from rvnn.fitting.readouts.loop import held_out_losses, train
from rvnn.fitting.repair import sampled_instants
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Examples
from rvnn.model.arrays import CHUNK_CELLS, mapped
from rvnn.model.features import LARGEST_SIGNAL
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.linalg.graph import DenseGraph, symmetric
from rvnn.model.linalg.shifts import Shift
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.repair import Repair
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import RVNN, VNN
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm
from rvnn.progress import Progress

ROUNDING = 1e-5  # An eigenvalue of a float32 matrix that is under this fraction of the largest counts as zero.
History = dict[str, list[float]]


def _penalties(gamma_sparse: float, gamma_low_rank: float) -> dict[str, Penalty]:
    both: dict[str, Penalty] = {"sparse": L1Norm(gamma_sparse), "low_rank": SymmetricNuclearNorm(gamma_low_rank)}
    return {
        name: both[name] for name, gamma in zip(both, (gamma_sparse, gamma_low_rank), strict=True) if gamma < math.inf
    }


def _leading_eigenpairs(low_rank: Tensor) -> tuple[Tensor, Tensor]:
    """Return in float64 the eigenvalues of a trained E_l that are not float32's rounding, and their vectors."""
    matrix = low_rank.detach().double()
    if not matrix.any():  # as in the default model, which need not pay N³ for it
        return matrix[0, :0], matrix[:, :0]
    values, vectors = torch.linalg.eigh(matrix)
    kept = values.abs() > ROUNDING * values.abs().max()
    return values[kept], vectors[:, kept]


def _train_with_gammas(
    fresh: RVNN,
    examples: Examples,
    schedule: Schedule,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> tuple[RVNN, tuple[float, float], History]:
    """Train the network, and return it with its γ_s and γ_l. Each pair that is tried has the same start and batches.

    An ensemble's automatic corrections stay at zero: its members would share them, so no row could judge them.
    """
    given, start = (settings.gamma_sparse, settings.gamma_low_rank), generator.get_state()

    def trained(*gammas: float) -> tuple[RVNN, History]:
        model, rows = deepcopy(fresh), examples.data.train
        return model, train(model, examples, rows, schedule, _penalties(*gammas), generator.set_state(start), progress)

    def trial(gamma_sparse: float, gamma_low_rank: float) -> Trial[tuple[RVNN, History]]:
        model, history = trained(gamma_sparse, gamma_low_rank)
        sizes = int(model.covariance.sparse.count_nonzero()), len(_leading_eigenpairs(model.covariance.low_rank)[0])
        losses = held_out_losses(model, examples).cpu().numpy()
        return Trial((model, history), (gamma_sparse, gamma_low_rank), losses, sizes)

    if settings.searches_gamma and settings.order and not settings.ensemble:
        best = choose_gammas(trial, given, examples.signals[0].shape[2])
        return best.fitted[0], best.gammas, best.fitted[1]
    gamma_sparse, gamma_low_rank = (math.inf if each is None else each for each in given)
    model, history = trained(gamma_sparse, gamma_low_rank)
    return model, (gamma_sparse, gamma_low_rank), history


def _graph(kind: str, covariance: Gaussian, spectrum: Spectrum, n_samples: int) -> tuple[Covariance, Shift | None]:
    """Return the filters' matrix over its largest eigenvalue, as a module that can be corrected, and its shift."""
    if kind != "covariance":
        shift, matrix = Shift.fitted(kind, covariance.dense(), n_samples)
        return CorrectedCovariance(matrix), shift
    if not covariance.wide:
        return CorrectedCovariance(covariance.dense() / spectrum.largest), None
    strengths = (spectrum.eigenvalues - spectrum.rest) / spectrum.largest
    return FactoredCovariance(spectrum.axes, strengths, covariance.noise / spectrum.largest), None


def _whiten_in_place(signals: Tensor, spectrum: Spectrum, alpha: float) -> None:
    for part in signals.flatten(0, 1).split(max(1, CHUNK_CELLS // signals.shape[2])):
        part[:, :, :-1] = spectrum.whiten(part[:, :, :-1].transpose(0, 1), alpha).transpose(0, 1)


def _frozen(model: RVNN, exact: Covariance, spectrum: Spectrum, alpha: float, shift: Shift | None) -> NetworkReadout:
    """Return the trained weights in float64, over the covariance as it was before it was rounded for training."""
    model = model.double()
    values, vectors = _leading_eigenpairs(model.covariance.low_rank)
    graph = replace(exact.stage(), sparse=model.covariance.sparse, low_rank=symmetric((vectors * values) @ vectors.T))
    taps, biases = ([layer.get_parameter(name) for layer in model.network.layers] for name in ("taps", "bias"))
    head = model.network.readout.stage()
    if not head.takes_any_nodes:  # Its weights are most of a model file, and their last digits are training's noise.
        head = mapped(head, lambda each: each.half().double())
    return mapped(NetworkReadout(0, spectrum, alpha, graph, taps, biases, head, shift), Tensor.detach)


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
        width=plan.width,
        generator=problem.generator,
    )
    exact, shift = _graph(settings.shift, problem.covariance, spectrum, problem.n_samples)
    fresh = RVNN(network, deepcopy(exact)).to(settings.device, torch.float32)
    examples = Examples(data, [signals[..., :in_channels]])
    with torch.enable_grad():
        model, gammas, history = _train_with_gammas(
            fresh, examples, plan.schedule, settings, problem.generator, problem.progress
        )
    readout = _frozen(model, exact, spectrum, plan.alpha, shift)
    return [Candidate(readout, readout, gammas, history)]


def on_covariance(network: NetworkReadout, covariance: Gaussian, n_samples: int) -> NetworkReadout:
    """Return the same taps and head on the covariance of any nodes, from so many samples, with no corrections."""
    spectrum = covariance.spectrum()
    graph, shift = _graph(network.shift.kind if network.shift else "covariance", covariance, spectrum, n_samples)
    return replace(network, spectrum=spectrum, graph=graph.stage(), shift=shift)


def follow_network(network: NetworkReadout, repair: Repair, X: Observations, weight: float) -> NetworkReadout:
    """Run the filters on the new covariance, with the taps and the corrections that they have.

    That is the updated repair's covariance. With no repair, it is the old one mixed with X's at this `weight`.
    """
    largest, graph, shift = network.spectrum.largest, network.graph, network.shift
    if shift:
        graph = DenseGraph(shift.covariance / largest, graph.sparse, graph.low_rank)
    if repair.gaussian:
        graph = graph.rebased(repair.gaussian, largest)
    else:
        z = np.nan_to_num(repair.scaling.transform(sampled_instants(X))).clip(-LARGEST_SIGNAL, LARGEST_SIGNAL)
        graph = graph.mixed_with(z / largest**0.5, weight)
    if shift:
        shift = replace(shift, covariance=graph.parts()[0] * largest)
        graph = DenseGraph(shift.of(shift.covariance), graph.sparse, graph.low_rank)
    return replace(network, graph=graph, shift=shift)
