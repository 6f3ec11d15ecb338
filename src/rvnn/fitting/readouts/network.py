"""Train the network, and choose on held-out rows the weights γ that were left at "auto"."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rvnn.fitting.plan import Plan, Schedule
from rvnn.fitting.readouts.loop import MOST_CHECKED, RVNN, held_out_losses, train
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Examples
from rvnn.model.arrays import CHUNK_CELLS, mapped
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts.network import NetworkReadout
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import VNN
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm
from rvnn.progress import Progress

PATH = (1e-1, 1e-2, 1e-3)  # γ_l. γ_s is this over √N, which shrinks a gradient of pure noise about as much.


@dataclass(frozen=True)
class Trained:
    readout: NetworkReadout
    gamma_sparse: float  # infinite where the correction was held at zero
    gamma_low_rank: float
    history: dict[str, list[float]]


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
    members, n_nodes = fresh.network.members, examples.signals.shape[2]
    allowed = examples.fold != torch.arange(members, device=examples.fold.device)[:, None]
    if settings.shares_corrections and (allowed & (examples.fold != 0)).any(1).all():
        allowed &= examples.fold != 0
    start = generator.get_state()

    def trial(level: float) -> _Trial:
        sparse = level / n_nodes**0.5 if settings.gamma_sparse is None else settings.gamma_sparse
        low_rank = level if settings.gamma_low_rank is None else settings.gamma_low_rank
        model, penalties = deepcopy(fresh), _penalties(sparse, low_rank)
        history = train(model, examples, allowed, schedule, penalties, generator.set_state(start), progress)
        return _Trial(model, sparse, low_rank, history)

    if not settings.searches_gamma or not settings.order or members > 1:
        return trial(math.inf)
    held = (examples.fold == 0).nonzero()[:, 0]
    held = held[:: 1 + len(held) // MOST_CHECKED]
    return min(
        map(trial, (math.inf, *PATH)), key=lambda each: float(held_out_losses(each.model, examples, held).mean())
    )


def _graph(covariance: Gaussian, spectrum: Spectrum) -> Covariance:
    """The covariance over its largest eigenvalue, ready to be corrected."""
    if not covariance.wide:
        return CorrectedCovariance(covariance.dense() / spectrum.largest)
    strengths = (spectrum.eigenvalues - spectrum.rest) / spectrum.largest
    return FactoredCovariance(spectrum.axes, strengths, covariance.noise / spectrum.largest)


def _whiten_in_place(signals: Tensor, spectrum: Spectrum, alpha: float) -> None:
    for part in signals.flatten(0, 1).split(max(1, CHUNK_CELLS // signals.shape[2])):
        part[:, :, :-1] = spectrum.whiten(part[:, :, :-1].transpose(0, 1), alpha).transpose(0, 1)


def _frozen(model: RVNN, exact: Covariance, spectrum: Spectrum, alpha: float) -> NetworkReadout:
    """The trained weights in float64, over the covariance as it was before it was rounded for training."""
    model = model.double()
    graph = replace(exact.stage(), sparse=model.covariance.sparse, low_rank=model.covariance.low_rank)
    taps, biases = ([layer.get_parameter(name) for layer in model.network.layers] for name in ("taps", "bias"))
    return mapped(NetworkReadout(0, spectrum, alpha, graph, taps, biases, model.network.readout.stage()), Tensor.detach)


def fit_network(
    examples: Examples,
    covariance: Gaussian,
    spectrum: Spectrum,
    plan: Plan,
    n_outputs: int,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> Trained:
    """The examples are whitened in place, since a large table leaves no room for a copy."""
    _whiten_in_place(examples.signals, spectrum, plan.alpha)
    in_channels = plan.n_values + settings.uncertainty
    network = VNN(
        in_channels,
        n_outputs,
        settings.hidden,
        settings.order,
        readout=settings.readout,
        n_features=examples.signals.shape[2],
        members=int(examples.fold.max()) + 1 if settings.ensemble else 1,
        n_skip=plan.n_values,
        generator=generator,
    )
    fresh = RVNN(network, _graph(covariance, spectrum)).to(settings.device, torch.float32)
    examples = replace(examples, signals=examples.signals[..., :in_channels])
    with torch.enable_grad():
        best = _train_with_gammas(fresh, examples, plan.schedule, settings, generator, progress)
    readout = _frozen(best.model, _graph(covariance, spectrum), spectrum, plan.alpha)
    return Trained(readout, best.gamma_sparse, best.gamma_low_rank, best.history)
