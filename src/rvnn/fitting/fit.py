"""One fit: each stage of the chain in turn."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.copies import repair_for_training
from rvnn.fitting.disclosure import SEED_ROWS, secret_generator
from rvnn.fitting.ensemble.conformal import fit_intervals
from rvnn.fitting.ensemble.stacking import fit_stacking
from rvnn.fitting.features.views import Front, fit_front
from rvnn.fitting.memory import check_memory
from rvnn.fitting.plan import plan_fit
from rvnn.fitting.readouts.kernel import fit_kernel
from rvnn.fitting.readouts.metric import GAMMA_LOW_RANK, GAMMA_SPARSE
from rvnn.fitting.readouts.network import Trained, fit_network
from rvnn.fitting.readouts.ridge import MOST_EXAMPLES, fit_ridge, fit_summary_ridge
from rvnn.fitting.runtime import naming_exhaustion
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Data, Panel, gather_examples, task_of
from rvnn.model.arrays import chunks, spread_over, to_numpy
from rvnn.model.ensemble.conformal import Intervals
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features import View
from rvnn.model.features.ranks import Ranks
from rvnn.model.predictor import Predictor, by_own_member, novelty_of
from rvnn.model.readouts import Readout
from rvnn.model.readouts.kernel import KernelReadout
from rvnn.progress import Progress


@dataclass(frozen=True)
class Chain:
    """A fit's results, as NumPy arrays."""

    predictor: Predictor
    judge: Predictor  # the same, with a member for each fold in every readout
    intervals: Intervals | None
    usual_novelty: float
    trained: Trained
    judged: np.ndarray  # places in `Data.rows` that were held out
    held_out: np.ndarray  # their probabilities or standardised targets, (n_judged, n_outputs)


@dataclass(frozen=True)
class Candidate:
    kept: Readout
    judged: Readout  # as `kept`, but no member has seen its own fold


def _metric_gammas(settings: Settings, n_rows: int) -> tuple[float, float]:
    """In nats over all the rows. A γ that the user gives is for each row, like the network's."""
    sparse = GAMMA_SPARSE if settings.gamma_sparse is None else settings.gamma_sparse * n_rows
    return sparse, GAMMA_LOW_RANK if settings.gamma_low_rank is None else settings.gamma_low_rank * n_rows


def _fit_view_readouts(
    front: Front, panel: Panel, data: Data, settings: Settings, generator: torch.Generator
) -> list[Candidate]:
    """A kernel readout for the first view and for the ranks, and a linear one for each other view."""
    task, candidates = task_of(data, panel.places, settings), []
    gammas = _metric_gammas(settings, len(panel.places)) if data.X.ndim == 2 else (math.inf, math.inf)
    secret = secret_generator(data.X[data.rows[spread_over(len(data.rows), SEED_ROWS)]], generator.initial_seed())
    for place, (front_end, values) in enumerate(zip(front.front_ends, panel.values, strict=True)):
        x, ranks = values[0].flatten(1), isinstance(front_end, Ranks)
        if place and not ranks:
            used = front.chosen[place].repeat_interleave(values.shape[3], 1) if place in front.chosen else None
            readout = fit_ridge(
                place, x, task.targets.float(), task.weights.float(), task.allowed, ~task.allowed, inputs=used
            )
            candidates.append(Candidate(readout, readout))
        elif settings.kernel:
            own = front.covariance.dense() if data.X.ndim == 2 and not ranks and not front.covariance.wide else None
            kernels = fit_kernel(place, x.double(), task, own, gammas, generator, secret, warp_targets=ranks)
            candidates.append(Candidate(kernels.final, kernels.by_member))
    return candidates


def _held_out_outputs(readout: Readout, panel: Panel, rows: Tensor, fold: Tensor) -> Tensor:
    """Of these rows of the panel, each by the member that left it out: (n_copies, n_rows, n_outputs)."""
    values, variance = panel.values[readout.front_end][:, rows].flatten(0, 1), panel.uncertainty[:, rows].flatten(0, 1)
    fold, parts = fold.repeat(len(panel.uncertainty)), []
    for part in chunks(len(values), max(2048, values[0].numel()), 2**20):
        parts.append(by_own_member(readout.outputs(View(values[part], variance[part])), fold[part]))
    return torch.cat(parts).unflatten(0, (len(panel.uncertainty), -1))


def _assemble(front: Front, readouts: list[Readout], stacking: Stacking) -> Predictor:
    """Without unused ridge readouts. The network and the kernel readouts stay, for diagnostics and `update`."""
    kept = [
        place
        for place, each in enumerate(readouts)
        if stacking.weights[place] or isinstance(each, KernelReadout) or not place
    ]
    used = sorted({0, *(readouts[place].front_end for place in kept)})
    renumbered = [replace(readouts[place], front_end=used.index(readouts[place].front_end)) for place in kept]  # type: ignore[type-var]
    return Predictor(front.repair, [front.front_ends[place] for place in used], renumbered, stacking.keeping(kept))


def _conclude(
    front: Front, candidates: list[Candidate], trained: Trained, panel: Panel, data: Data, settings: Settings
) -> Chain:
    """Fit the blend and the intervals to the panel's held-out rows."""
    fold, device = data.fold[panel.places], panel.uncertainty.device
    judged = (fold >= 0) & (fold < (1 if settings.shares_corrections else data.members(settings)))
    places, rows = panel.places[judged], torch.from_numpy(judged).to(device)
    targets, weights, folds = (
        torch.from_numpy(each[places]).to(device) for each in (data.targets, data.weights, data.fold)
    )
    outputs = [_held_out_outputs(each.judged, panel, rows, folds) for each in candidates] if len(places) else []
    # Recordings always keep the network, since it takes cases of any length.
    stacking = fit_stacking(outputs, targets, weights, calibrate=settings.calibrate, keep_first=data.X.ndim == 3)
    novelty = novelty_of(panel.values[0][0], trained.readout.spectrum)
    usual_novelty = float(novelty.quantile(0.95)) + 1e-9
    held_out, intervals = np.empty((1, 0, data.n_outputs)), None
    if outputs:
        held_out = to_numpy(stacking(dict(enumerate(outputs))))
    if outputs and stacking.inverse_temperatures is None:
        variance = panel.uncertainty[:, rows].double().square().mean(2)
        intervals = replace(
            fit_intervals(held_out - data.targets[places], to_numpy(variance)), usual_novelty=usual_novelty
        )
    predictor = _assemble(front, [each.kept for each in candidates], stacking)
    judge = _assemble(front, [each.judged for each in candidates], stacking)
    return to_numpy(Chain(predictor, judge, intervals, usual_novelty, trained, places, held_out[0]))


@naming_exhaustion()
def fit_chain(data: Data, settings: Settings, generator: torch.Generator, progress: Progress) -> Chain:
    shape, members = (len(data.rows), *data.X.shape[1:]), data.members(settings)
    check_memory(shape, members, settings)
    progress("Estimating the covariance", 0)
    front = fit_front(data, settings, generator)
    spectrum = front.covariance.spectrum()
    n_values = front.front_ends[0].view(repair_for_training(front.repair, data.X[:1])).values.shape[2]
    plan = plan_fit(shape, n_values, int((data.fold != 0).sum()), settings)
    examples, panel = gather_examples(data, front.repair, front.front_ends, plan, generator, progress)

    progress("Solving the readouts", 0)
    solved = []
    if settings.closed_form and data.X.ndim == 3:
        rows = spread_over(len(data.rows), MOST_EXAMPLES)
        task = task_of(data, rows, settings)
        ridge = fit_summary_ridge(
            examples.signals[:, rows, :, :-1], task.targets, task.weights, task.allowed, task.classify
        )
        solved.append(Candidate(ridge, ridge))
    solved += _fit_view_readouts(front, panel, data, settings, generator) if settings.holds_out else []
    trained = fit_network(examples, front.covariance, spectrum, plan, data.n_outputs, settings, generator, progress)
    if any(isinstance(each.kept, KernelReadout) and each.kept.graph for each in solved):
        sparse, low_rank = _metric_gammas(settings, len(panel.places))
        trained = replace(trained, gamma_sparse=sparse / len(panel.places), gamma_low_rank=low_rank / len(panel.places))
    return _conclude(front, [Candidate(trained.readout, trained.readout), *solved], trained, panel, data, settings)
