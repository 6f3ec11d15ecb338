"""One fit: each stage of the chain in turn."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.disclosure import covariance_rows, without_rare_values
from rvnn.fitting.ensemble.conformal import fit_intervals
from rvnn.fitting.ensemble.stacking import fit_stacking
from rvnn.fitting.features.copies import repair_for_training
from rvnn.fitting.features.views import fit_features, gather_examples
from rvnn.fitting.memory import check_memory
from rvnn.fitting.plan import plan_fit
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.repair import SAMPLE_CELLS, RepairOptions, sample_size
from rvnn.fitting.repair.given_covariance import gaussian_by_rule
from rvnn.fitting.runtime import naming_exhaustion
from rvnn.fitting.settings import Settings
from rvnn.fitting.splits import NEVER
from rvnn.fitting.stages import fit_of, fit_readouts, fit_repair
from rvnn.fitting.training_set import Examples, TrainingSet
from rvnn.model.arrays import chunks, spread_over, to_numpy
from rvnn.model.ensemble.conformal import Intervals
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.predictor import Predictor, by_member
from rvnn.model.readouts import Readout
from rvnn.model.repair import Repair, ZeroFill
from rvnn.progress import Progress

READY_FRACTION = 0.01  # The least prior probability of an outlier. It keeps a model of clean data ready for damage.
MIXTURE_WORK = 6e7  # Less than a repair on its own gets: imputations matter less here, and every prediction pays.
USUAL_QUANTILE = 0.95  # A row is unusual if its novelty is above this quantile of the training rows'.


@dataclass(frozen=True)
class Chain:
    """A fit's results, as NumPy arrays."""

    predictor: Predictor
    tested: Predictor  # the same, with a member for each of the splits in every readout
    intervals: Intervals | None
    usual_novelty: float
    gammas: tuple[float, float]  # infinite where a correction was held at zero
    history: dict[str, list[float]]
    tester: np.ndarray  # for each row of the training set, the member of `tested` that may judge it, or `NEVER`
    judged: np.ndarray  # the rows of the training set that did judge the model
    held_out: np.ndarray  # their probabilities or standardised targets, (n_judged, n_outputs)


def _sample(data: TrainingSet, settings: Settings) -> TrainingSet:
    """Return the rows behind the repair and the front ends, without the values that would give one person away."""
    plain = settings.covariance and not settings.repair  # A covariance by rule is cheap, so it can use more rows.
    sample = data.take(
        spread_over(len(data), max(2, 4 * SAMPLE_CELLS // data.X.row_size) if plain else sample_size(data.X))
    )
    X = sample.cases()
    X = replace(X, values=without_rare_values(X.values)) if X.ndim == 2 else X
    return replace(sample, X=X, rows=np.arange(len(X)))


def _fit_repair(sample: TrainingSet, settings: Settings) -> tuple[Repair, Gaussian]:
    """Return the repair, and the covariance that the filters run on."""
    rule = settings.covariance
    if sample.X.ndim == 2 and not rule:
        sample = sample.take(covariance_rows(sample.X.values))
    X = sample.cases()
    options = RepairOptions(settings.device, rule, settings.mixture, READY_FRACTION, MIXTURE_WORK, settings.repair)
    fitted = fit_repair(X, options, sample.groups)
    covariance = gaussian_by_rule(rule, X, fitted.scaling, settings.device) if rule else fitted.gaussian
    assert covariance, "With no rule, a repair estimates the covariance."
    return fitted if settings.repair else ZeroFill(fitted.scaling), covariance


def _held_out_outputs(readout: Readout, examples: Examples, rows: np.ndarray) -> Tensor:
    """Return the outputs for all copies of these rows by the members tested on them: (n_copies, n_rows, n_outputs)."""
    view, n_copies = examples.view(readout.front_end, slice(None), rows), len(examples.signals[0])
    tester = np.tile(examples.data.splits.tester[rows], n_copies)
    parts = chunks(len(tester), max(2048, view.values[0].numel()), 2**20)
    outputs = torch.cat([by_member(readout.outputs(view[part]), tester[part]) for part in parts])
    return outputs.unflatten(0, (n_copies, -1))


def _assemble(repair: Repair, problem: Problem, readouts: list[Any], stacking: Stacking) -> Predictor:
    """Leave out the readouts that have no weight, except for the network and those that an update can teach."""
    kept = [index for index, each in enumerate(readouts) if not index or stacking.weights[index] or fit_of(each).learn]
    used = sorted({readouts[index].front_end for index in kept})
    renumbered = [replace(readouts[index], front_end=used.index(readouts[index].front_end)) for index in kept]
    return Predictor(repair, [problem.features[index].front_end for index in used], renumbered, stacking.keeping(kept))


def _conclude(repair: Repair, problem: Problem, candidates: list[Candidate]) -> Chain:
    """Fit the stacking and the intervals to the test rows of the validation sample."""
    data, validation, settings = problem.examples.data, problem.validation, problem.settings
    tester = (data.splits.first() if settings.shares_corrections else data.splits).tester
    sample = spread_over(len(data), problem.plan.validation_rows)
    rows = np.flatnonzero(tester[sample] != NEVER)
    judged = validation.data.take(rows)
    outputs = [_held_out_outputs(each.tested, validation, rows) for each in candidates] if len(rows) else []
    # Recordings always keep the network, since it takes cases of any length.
    stacking = fit_stacking(
        outputs, judged.targets, judged.weights, calibrate=settings.calibrate, keep_first=data.X.ndim == 3
    )
    predictor = _assemble(repair, problem, [each.kept for each in candidates], stacking)
    usual_novelty = float(predictor.novelty(validation.view(0)).quantile(USUAL_QUANTILE)) + 1e-9
    held_out = to_numpy(stacking(dict(enumerate(outputs)))) if outputs else np.empty((1, 0, data.n_outputs))
    intervals = None
    if outputs and not data.classify:
        variance = validation.view(0, slice(None), rows).uncertainty.double().square().mean(1).view(len(held_out), -1)
        intervals = fit_intervals(held_out - to_numpy(judged.targets), to_numpy(variance), usual_novelty)
    chain = Chain(
        predictor=predictor,
        tested=_assemble(repair, problem, [each.tested for each in candidates], stacking),
        intervals=intervals,
        usual_novelty=usual_novelty,
        gammas=[each.gammas for each in candidates if each.gammas][-1],
        history=candidates[0].history,
        tester=tester,
        judged=sample[rows],
        held_out=held_out[0],
    )
    return to_numpy(chain)


@naming_exhaustion()
def fit_chain(data: TrainingSet, settings: Settings, generator: torch.Generator, progress: Progress) -> Chain:
    """Fit the repair, the front ends, the readouts, the stacking and the intervals, in that order."""
    shape = len(data), *data.X.shape[1:]
    check_memory(shape, len(data.splits), settings)
    progress("Estimating the covariance", 0)
    sample = _sample(data, settings)
    repair, covariance = _fit_repair(sample, settings)
    features = fit_features(sample, len(data), repair, covariance, settings, generator)

    n_values = features[0].front_end.view(repair_for_training(repair, data.X[:1])).values.shape[2]
    plan = plan_fit(shape, n_values, int(data.splits.train[0].sum()), settings)
    examples, validation = gather_examples(data, repair, features, plan, generator, progress)

    progress("Solving the readouts", 0)
    problem = Problem(features, covariance, examples, validation, plan, settings, generator, progress)
    return _conclude(repair, problem, fit_readouts(problem))
