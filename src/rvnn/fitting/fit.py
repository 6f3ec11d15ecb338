"""One fit: each stage of the chain in turn."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

from rvnn.data.observations import Observations
from rvnn.fitting.disclosure import covariance_rows, without_rare_cells
from rvnn.fitting.features.copies import repair_for_training
from rvnn.fitting.features.views import fit_features, gather_examples
from rvnn.fitting.memory import check_memory
from rvnn.fitting.plan import plan_fit
from rvnn.fitting.readouts import Candidate, Problem
from rvnn.fitting.repair import SAMPLE_CELLS, RepairOptions, sample_size
from rvnn.fitting.repair.given_covariance import gaussian_by_rule
from rvnn.fitting.repair.logs.past import filled_in_order, fit_past_repair
from rvnn.fitting.runtime import naming_exhaustion
from rvnn.fitting.settings import Settings
from rvnn.fitting.splits import Splits
from rvnn.fitting.stages import fit_of, fit_readouts, fit_repair
from rvnn.fitting.training_set import TrainingSet
from rvnn.fitting.validation import Validation, validate
from rvnn.model.arrays import spread_over, to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.predictor import Predictor
from rvnn.model.repair import Repair, ZeroFill
from rvnn.model.repair.logs.past import PastRepair
from rvnn.progress import Progress

# A repair on its own gets more. Every prediction pays for them, and more earns nothing on the field suite.
MIXTURE_WORK, LARGEST_MIXTURE = 6e7, 20
USUAL_QUANTILE = 0.95  # A row is unusual if its novelty is above this quantile of the training rows'.


@dataclass(frozen=True)
class Chain:
    """A fit's results, as NumPy arrays."""

    predictor: Predictor
    tested: Predictor  # the same, with a member for each of the splits in every readout
    validation: Validation
    usual_novelty: float
    gammas: tuple[float, float]  # of the first readout that has corrections; infinite where one was held at zero
    history: dict[str, list[float]]
    past: PastRepair | None


@dataclass(frozen=True)
class _Stages:
    """The stages up to the readouts, as one set of splits made them."""

    repair: Repair
    problem: Problem
    candidates: list[Candidate]

    def predictor(self, readouts: list[Any], stacking: Stacking) -> Predictor:
        """Leave out the readouts that have no weight, except for the network and those that an update can teach."""
        kept = [k for k, each in enumerate(readouts) if not k or stacking.weights[k] or fit_of(each).learn]
        used = sorted({readouts[index].front_end for index in kept})
        renumbered = [replace(readouts[index], front_end=used.index(readouts[index].front_end)) for index in kept]
        front_ends = [self.problem.features[index].front_end for index in used]
        return Predictor(self.repair, front_ends, renumbered, stacking.keeping(kept))

    def usual_novelty(self) -> float:
        network = Predictor(self.repair, [], [self.candidates[0].kept], Stacking([1.0], None))
        return float(network.novelty(self.problem.validation.view(0)).quantile(USUAL_QUANTILE)) + 1e-9


def rows_to_sample(X: Observations, n_rows: int, settings: Settings) -> np.ndarray:
    """Return the indices, among so many rows like X's, of those behind the repair and the front ends."""
    plain = settings.covariance and not settings.repair  # A covariance by rule is cheap, so it can use more rows.
    return spread_over(n_rows, max(2, 4 * SAMPLE_CELLS // X.row_size) if plain else sample_size(X))


def _sample(data: TrainingSet, settings: Settings) -> TrainingSet:
    """Return the `rows_to_sample`, without the values that would give one person away."""
    sample = data.take(rows_to_sample(data.X, len(data), settings))
    return replace(sample, X=without_rare_cells(sample.cases()), rows=np.arange(len(sample)))


def fit_covariance(
    X: Observations, groups: np.ndarray | None, encoders: Encoders | None, settings: Settings
) -> tuple[Repair, Gaussian]:
    """Return the repair of a sample, and the covariance that the filters run on."""
    rule = settings.covariance
    if X.ndim == 2 and not rule:
        rows = covariance_rows(X.values)
        X, groups = X[rows], None if groups is None else groups[rows]
    options = RepairOptions(
        settings.device,
        rule,
        settings.mixture,
        ready=True,
        most_work=MIXTURE_WORK,
        largest_mixture=LARGEST_MIXTURE,
        wanted=settings.repair,
    )
    fitted = fit_repair(X, replace(options, safe=encoders.safe_ranges() if encoders else None), groups)
    covariance = gaussian_by_rule(rule, X, fitted.scaling, settings.device) if rule else fitted.gaussian
    assert covariance, "With no rule, a repair estimates the covariance."
    return fitted if settings.repair else ZeroFill(fitted.scaling), covariance


def _with_past(data: TrainingSet, repair: Repair) -> tuple[PastRepair | None, TrainingSet]:
    """Fit the repair in time to a log's training rows. Returns it, and the data with every row's fills."""
    if not (data.log and data.encoders):
        return None, data
    clock, times = data.log
    past = fit_past_repair(repair, data.X, data.encoders, clock, times, data.rows)
    return past, replace(data, X=filled_in_order(past, repair, data.X, times)) if past else data


def _fit_stages(
    data: TrainingSet,
    sample: TrainingSet,
    repair: Repair,
    covariance: Gaussian,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> _Stages:
    """Fit the front ends to the data's `_sample`, and the readouts to all of it."""
    features = fit_features(sample, len(data), repair, covariance, settings, generator)

    n_values = features[0].front_end.view(repair_for_training(repair, data.X[:1])).values.shape[2]
    n_trained, categorical = int(data.splits.train[0].sum()), bool(data.encoders and data.encoders.categories)
    plan = plan_fit((len(data), *data.X.shape[1:]), n_values, n_trained, settings, categorical=categorical)
    examples, validation = gather_examples(data, repair, features, plan, generator, progress)

    progress("Solving the readouts", 0)
    problem = Problem(
        features, covariance, sample.X.n_instants, examples, validation, plan, settings, generator, progress
    )
    return _Stages(repair, problem, fit_readouts(problem))


def _as_tested(stages: _Stages, test_nodes: Observations) -> Problem:
    """Return the problem whose validation sample has these nodes, and not the ones that were trained on."""
    problem = stages.problem
    data, plan = replace(problem.validation.data, X=test_nodes), problem.plan
    _, validation = gather_examples(data, stages.repair, problem.features, plan, problem.generator, problem.progress)
    return replace(problem, validation=validation)


@naming_exhaustion()
def fit_chain(
    data: TrainingSet,
    trial: Splits | None,
    test_nodes: Observations | None,
    settings: Settings,
    generator: torch.Generator,
    progress: Progress,
) -> tuple[Chain, Observations]:
    """Fit the repair, the front ends, the readouts, the stacking and the intervals, in that order.

    Also returns the data's nodes, with the fills that a sequential model has given them.

    With `trial` splits, such as forward ones, the readouts are fitted twice. Those of the trial are only tested, since
    they have not learned every row, and those of the data's own splits are kept. `test_nodes` are those that
    the trial's members get of their test rows, if they differ from the data's.
    """
    check_memory((len(data), *data.X.shape[1:]), len(data.splits), settings)
    progress("Estimating the covariance", 0)
    judged = replace(data, splits=trial or data.splits)
    sample = _sample(judged, settings)
    repair, covariance = fit_covariance(sample.X, sample.groups, data.encoders, settings)
    past, data = _with_past(data, repair)
    if past:
        judged = replace(judged, X=data.X)
        sample = _sample(judged, settings)
        test_nodes = test_nodes and replace(test_nodes, fill=data.X.fill, fill_deviation=data.X.fill_deviation)
    stages = _fit_stages(judged, sample, repair, covariance, settings, generator, progress)
    validation = validate(_as_tested(stages, test_nodes) if test_nodes else stages.problem, stages.candidates)
    tested = stages.predictor([each.scored for each in stages.candidates], validation.cross_fitted)
    if trial:
        del stages  # Its examples are as large as the data.
        stages = _fit_stages(data, _sample(data, settings), repair, covariance, settings, generator, progress)

    candidates, usual_novelty = stages.candidates, stages.usual_novelty()
    intervals = validation.intervals and replace(validation.intervals, usual_novelty=usual_novelty)
    chain = Chain(
        predictor=stages.predictor([each.kept for each in candidates], validation.stacking),
        tested=tested,
        validation=replace(validation, intervals=intervals),
        usual_novelty=usual_novelty,
        gammas=next((each.gammas for each in candidates if min(each.gammas) < math.inf), (math.inf, math.inf)),
        history=candidates[0].history,
        past=past,
    )
    return to_numpy(chain), data.X
