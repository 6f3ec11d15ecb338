"""One fit: each stage of the chain in turn."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import substituted
from rvnn.fitting.blend import fit_blend
from rvnn.fitting.committee import RepairOptions
from rvnn.fitting.copies import mend_for_training
from rvnn.fitting.examples import Data, Examples, draw_sample, gather_examples
from rvnn.fitting.intervals import fit_intervals
from rvnn.fitting.marginals import moment_scaling
from rvnn.fitting.network import Trained, fit_network
from rvnn.fitting.plan import check_memory, plan_fit
from rvnn.fitting.repair import SAMPLE_CELLS, as_tensor, fit_repair, sample_size
from rvnn.fitting.ridge import fit_ridges
from rvnn.fitting.settings import Settings
from rvnn.fitting.summaries import fit_summaries
from rvnn.model.arrays import chunks, finite_or_nan, spread_over, to_numpy
from rvnn.model.frontends import LARGEST_SIGNAL, FrontEnd, View
from rvnn.model.frontends.cells import Cells
from rvnn.model.gaussian import FactorGaussian
from rvnn.model.intervals import Intervals
from rvnn.model.marginals import LARGEST_SCORE
from rvnn.model.predictor import Predictor, by_own_member, doubt_of
from rvnn.model.readouts import Readout
from rvnn.model.recordings import instants
from rvnn.model.repair import Repair, ZeroFill
from rvnn.model.whitening import Spectrum
from rvnn.progress import Progress

READY_SHARE = 0.01  # The least prior share of outliers. It keeps a model of clean data ready for later damage.
MIXTURE_WORK = 6e7  # Less than a repair on its own gets, since every damaged copy of every row is filled too.
MOST_JUDGED = 20_000  # held-out rows behind the blend, the intervals and the held-out score


@dataclass(frozen=True)
class Chain:
    """A fit's results, as NumPy arrays."""

    predictor: Predictor
    intervals: Intervals | None
    trained: Trained
    judged: np.ndarray  # places in `Data.rows` that were held out
    held_out: np.ndarray  # their probabilities or standardised targets, (n_judged, n_outputs)


@dataclass(frozen=True)
class Front:
    """The stages before the readouts."""

    repair: Repair
    front_end: FrontEnd
    covariance: Tensor | FactorGaussian  # of the scores; the filters run on it
    n_values: int  # of each node in the front end's view


def _fit_covariance(
    X: np.ndarray, groups: np.ndarray | None, settings: Settings
) -> tuple[Repair, Tensor | FactorGaussian]:
    x = as_tensor(substituted(X), settings.device)
    rule, rows = settings.covariance, x if x.ndim == 2 else instants(x)
    if rule and not settings.repair:
        scaling = moment_scaling(rows)
        return ZeroFill(scaling), rule(scaling.scores(finite_or_nan(rows)), scaling)
    fitted = fit_repair(X, RepairOptions(rule, settings.mixture, READY_SHARE, MIXTURE_WORK), settings.device, groups)
    repair = fitted if settings.repair else ZeroFill(fitted.scaling)
    if rule:
        return repair, rule(fitted.scaling.scores(finite_or_nan(rows)), fitted.scaling)
    return repair, fitted.gaussian if isinstance(fitted.gaussian, FactorGaussian) else fitted.gaussian.dense()


def _fit_front(data: Data, settings: Settings, generator: torch.Generator) -> Front:
    X, plain = data.X, settings.covariance and not settings.repair
    places = spread_over(len(data.rows), max(2, 4 * SAMPLE_CELLS // X[0].size) if plain else sample_size(X))
    x = X[data.rows[places]]
    repair, covariance = _fit_covariance(x, None if data.groups is None else data.groups[places], settings)
    front_end: FrontEnd = Cells(
        LARGEST_SIGNAL if settings.repair else LARGEST_SCORE, X.shape[2] if X.ndim == 3 else None
    )
    if X.ndim == 3 and settings.summarize:
        trusted = torch.cat([mend_for_training(repair, x[part]).trusted for part in chunks(len(x), X[0].size)])
        dense = covariance if isinstance(covariance, Tensor) else covariance.dense()
        front_end = fit_summaries(trusted, dense, generator, fill=settings.repair)
    return Front(repair, front_end, covariance, front_end.view(mend_for_training(repair, x[:1])).values.shape[2])


def _judged_examples(examples: Examples, n_judges: int) -> tuple[Examples, Tensor]:
    """A copy of some rows of the first `n_judges` folds, with a few damaged copies of each, and those rows' places."""
    rows = ((examples.fold >= 0) & (examples.fold < n_judges)).nonzero()[:, 0]
    rows = rows[spread_over(len(rows), min(MOST_JUDGED, 8 * SAMPLE_CELLS // examples.signals[0, 0].numel()))]
    signals = examples.signals[: 2 if len(rows) > 1000 else 4, rows]
    return Examples(signals, examples.targets[rows], examples.weights[rows], examples.fold[rows]), rows


def _held_out_outputs(readout: Readout, judged: Examples) -> Tensor:
    """(n_copies, n_rows, n_outputs), each row by the member that left it out."""
    signals, fold, parts = judged.signals.flatten(0, 1), judged.fold.repeat(len(judged.signals)), []
    for part in chunks(len(signals), max(512, signals[0].numel()), 2**20):
        view = View(signals[part, :, :-1], signals[part, :, -1])
        parts.append(by_own_member(readout.outputs(view), fold[part]))
    return torch.cat(parts).unflatten(0, (len(judged.signals), -1))


def fit_chain(data: Data, settings: Settings, generator: torch.Generator, progress: Progress) -> Chain:
    shape = (len(data.rows), *data.X.shape[1:])
    members = int(data.fold.max()) + 1 if settings.ensemble else 1
    check_memory(shape, members, settings)
    progress("Estimating the covariance", 0)
    front = _fit_front(data, settings, generator)
    spectrum = Spectrum.of(front.covariance)
    plan = plan_fit(shape, front.n_values, int((data.fold != 0).sum()), settings)
    examples = gather_examples(data, front.repair, front.front_end, plan.n_copies, generator, progress)
    judged, places = _judged_examples(examples, 1 if settings.shares_corrections else members)

    solved: list[Readout] = []
    if settings.closed_form:
        progress("Solving the wide readouts", 0)
        sample = draw_sample(examples, data.n_outputs, members, generator)
        x = examples.view(sample.copies, sample.rows).flat
        solved += [each for alpha in plan.ridge_alphas for each in fit_ridges(0, x, sample, spectrum, alpha, generator)]
    trained = fit_network(examples, front.covariance, spectrum, plan, data.n_outputs, settings, generator, progress)

    readouts = [trained.readout, *solved]
    outputs = [_held_out_outputs(readout, judged) for readout in readouts] if len(places) else []
    blend = fit_blend(outputs, judged.targets, judged.weights, calibrate=settings.calibrate)
    kept = [place for place, weight in enumerate(blend.weights) if weight]
    predictor = Predictor(front.repair, [front.front_end], [readouts[place] for place in kept], blend.keeping(kept))
    held_out, intervals = torch.empty(1, 0, data.n_outputs), None
    if outputs:
        held_out = blend(dict(enumerate(outputs)))
    if outputs and blend.sharpness is None:
        doubt = doubt_of(View(judged.signals, judged.signals[..., -1].double()))
        intervals = fit_intervals(to_numpy(held_out - judged.targets), to_numpy(doubt))
    return to_numpy(Chain(predictor, intervals, trained, to_numpy(places), to_numpy(held_out[0])))
