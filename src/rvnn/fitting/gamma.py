"""Train a network, and choose on held-out rows the weights γ that were left at "auto"."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import torch

from rvnn.fitting.loop import MOST_CHECKED, RVNN, Examples, Schedule, held_out_losses, train
from rvnn.fitting.settings import Progress, Settings
from rvnn.nn.penalties import L1Norm, Penalty, SymmetricNuclearNorm

PATH = (1e-1, 1e-2, 1e-3)  # γ_l. γ_s is this over √N, which shrinks a gradient of pure noise about as much.
PROBE_STEPS = 16
LEAST_GAIN = 0.02  # A probe must lower the held-out loss by this share, and by two standard errors.


@dataclass(frozen=True)
class Trained:
    model: RVNN
    gamma_sparse: float  # infinite where the correction was held at zero
    gamma_low_rank: float
    history: dict[str, list[float]]


def _penalties(gamma_sparse: float, gamma_low_rank: float) -> dict[str, Penalty]:
    both: dict[str, Penalty] = {"sparse": L1Norm(gamma_sparse), "low_rank": SymmetricNuclearNorm(gamma_low_rank)}
    return {
        name: both[name] for name, gamma in zip(both, (gamma_sparse, gamma_low_rank), strict=True) if gamma < math.inf
    }


def train_with_gammas(
    fresh: RVNN,
    examples: Examples,
    schedule: Schedule,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> Trained:
    """Train with the automatic corrections at zero, then try each γ of the path.

    A single network is trained anew, from the same start, for each γ. An ensemble costs too much for that, and
    its members share the corrections, so none of its rows would stay held out. There each γ is a probe: the
    network is frozen, and the corrections alone train without the first fold, which then judges them.
    """
    members, n_nodes = fresh.network.members, examples.signals.shape[2]
    allowed = examples.fold != torch.arange(members, device=examples.fold.device)[:, None]
    start = generator.get_state()

    def gammas(level: float) -> tuple[float, float]:
        sparse = level / n_nodes**0.5 if settings.gamma_sparse is None else settings.gamma_sparse
        return sparse, level if settings.gamma_low_rank is None else settings.gamma_low_rank

    def from_scratch(level: float) -> Trained:
        model = deepcopy(fresh)
        history = train(
            model, examples, allowed, schedule, _penalties(*gammas(level)), generator.set_state(start), progress
        )
        return Trained(model, *gammas(level), history)

    def probe(level: float) -> Trained:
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
        return Trained(model, *gammas(level), plain.history)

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
