"""Train the network, and choose on held-out rows the weights γ that were left at "auto"."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rvnn.fitting.examples import Examples
from rvnn.fitting.loop import MOST_CHECKED, RVNN, Schedule, held_out_losses, train
from rvnn.fitting.plan import Plan
from rvnn.fitting.settings import Settings
from rvnn.model.arrays import CHUNK_CELLS, mapped
from rvnn.model.gaussian import FactorGaussian
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.whitening import Spectrum
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import VNN
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm
from rvnn.progress import Progress

PATH = (1e-1, 1e-2, 1e-3)  # γ_l. γ_s is this over √N, which shrinks a gradient of pure noise about as much.
PROBE_STEPS = 16
LEAST_GAIN = 0.02  # A probe must lower the held-out loss by this share, and by two standard errors.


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
    """Train with the automatic corrections at zero, then try each γ of the path.

    A single network is trained anew, from the same start, for each γ. An ensemble costs too much for that, and
    its members share the corrections, so none of its rows would stay held out. There each γ is a probe: the
    network is frozen, and the corrections alone train without the first fold, which then judges them.
    """
    members, n_nodes = fresh.network.members, examples.signals.shape[2]
    allowed = examples.fold != torch.arange(members, device=examples.fold.device)[:, None]
    if settings.shares_corrections and (allowed & (examples.fold != 0)).any(1).all():
        allowed &= examples.fold != 0
    start = generator.get_state()

    def gammas(level: float) -> tuple[float, float]:
        sparse = level / n_nodes**0.5 if settings.gamma_sparse is None else settings.gamma_sparse
        return sparse, level if settings.gamma_low_rank is None else settings.gamma_low_rank

    def from_scratch(level: float) -> _Trial:
        model = deepcopy(fresh)
        history = train(
            model, examples, allowed, schedule, _penalties(*gammas(level)), generator.set_state(start), progress
        )
        return _Trial(model, *gammas(level), history)

    def probe(level: float) -> _Trial:
        model = RVNN(plain.model.network.requires_grad_(False), deepcopy(plain.model.covariance))
        brief = replace(
            schedule, steps=PROBE_STEPS, batch_size=math.ceil(schedule.batch_size / 2), early_stopping=False
        )
        train(
            model,
            examples,
            allowed & (examples.fold != 0),
            brief,
            _penalties(*gammas(level)),
            generator,
            lambda *_: None,
        )
        return _Trial(model, *gammas(level), plain.history)

    best = plain = from_scratch(math.inf)
    if (
        not settings.searches_gamma
        or not settings.order
        or (members > 1 and not (allowed & (examples.fold != 0)).any(1).all())
    ):
        return plain
    held = (examples.fold == 0).nonzero()[:, 0]
    held = held[:: 1 + len(held) // MOST_CHECKED]
    before, best_gain = held_out_losses(plain.model, examples, held), 0.0
    for level in PATH:
        trial = probe(level) if members > 1 else from_scratch(level)
        gain = before - held_out_losses(trial.model, examples, held)
        needed = max(LEAST_GAIN * before.mean(), 2 * gain.std(correction=0) / len(held) ** 0.5) if members > 1 else 0
        if gain.mean() > max(best_gain, needed):
            best, best_gain = trial, float(gain.mean())
    return best


def _graph(covariance: Tensor | FactorGaussian, spectrum: Spectrum) -> Covariance:
    """The covariance over its largest eigenvalue, ready to be corrected."""
    if isinstance(covariance, Tensor):
        return CorrectedCovariance(covariance / spectrum.largest)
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
    covariance: Tensor | FactorGaussian,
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
