"""One fit, from the data to a `Predictor`."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import torch
from torch import Tensor

from rvnn.covariance.gaussian import FactorGaussian
from rvnn.covariance.scaling import finite_or_nan, moment_scaling
from rvnn.fitting.blend import Blend, fit_blend
from rvnn.fitting.closed_form import fit_ridge_readouts
from rvnn.fitting.gamma import Trained, train_with_gammas
from rvnn.fitting.intervals import fit_intervals
from rvnn.fitting.loop import RVNN, Examples
from rvnn.fitting.plan import Plan, check_memory, plan_fit
from rvnn.fitting.predictor import Predictor, doubt_of
from rvnn.fitting.settings import Progress, Settings
from rvnn.fitting.signals import PlainSignals, RecordingSignals, Signals, TableSignals, fit_recording_signals
from rvnn.nn.correction import CorrectedCovariance, Covariance, FactoredCovariance
from rvnn.nn.network import VNN
from rvnn.nn.whitening import Spectrum
from rvnn.repair.recordings import fit_recording_repair, instants
from rvnn.repair.tables import enough_rows, fit_table_repair

CHUNK_CELLS = 2**18
SAMPLE_CELLS = 2**23  # Scalings and the covariance of recordings come from this many cells at most.
MOST_JUDGED = 20_000  # held-out rows behind the blend, the intervals and the held-out score


@dataclass(frozen=True)
class Data:
    """The training set. Only `rows` of X count, and X itself is never copied whole."""

    X: np.ndarray
    rows: np.ndarray
    targets: Tensor  # these three have one entry for each of `rows`
    weights: Tensor
    fold: Tensor
    n_outputs: int


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    trained: Trained
    judged: Tensor  # places in `Data.rows` that were held out
    held_out: Tensor  # their probabilities or standardised targets, (n_judged, n_outputs)


def spread_over(n_rows: int, most: int) -> np.ndarray:
    """At most this many row numbers, in order: one from each equal stretch, at a place that follows no rhythm."""
    if n_rows <= most:
        return np.arange(n_rows)
    edges = np.linspace(0, n_rows, most + 1).astype(int)
    return np.random.default_rng(0).integers(edges[:-1], edges[1:])


def as_tensor(X: np.ndarray, device: torch.device) -> Tensor:
    return torch.from_numpy(np.array(X, np.float64, order="C")).to(device)


def row_chunks(X: np.ndarray, n_rows: int | None = None) -> Iterator[slice]:
    size = max(1, CHUNK_CELLS // max(64, math.prod(X.shape[1:])))
    return (slice(start, start + size) for start in range(0, len(X) if n_rows is None else n_rows, size))


def sample_size(X: np.ndarray) -> int:
    """How many of X's rows or cases a repair is fitted to."""
    return enough_rows(X.shape[1]) if X.ndim == 2 else max(2, SAMPLE_CELLS // X[0].size)


def _fit_signals(data: Data, settings: Settings, generator: torch.Generator) -> tuple[Signals, Tensor | FactorGaussian]:
    """The front end, and the covariance of the scores that the filters run on."""
    X, rule = data.X, settings.covariance
    fits_repair = settings.repair or rule is None
    most = sample_size(X) if fits_repair else max(2, 4 * SAMPLE_CELLS // X[0].size)
    x = as_tensor(X[data.rows[spread_over(len(data.rows), most)]], settings.device)
    rows = x if X.ndim == 2 else instants(x)
    table = fit_table_repair(x, rule) if fits_repair and X.ndim == 2 else None
    recording = fit_recording_repair(x, rule) if fits_repair and X.ndim == 3 else None
    covariance: Tensor | FactorGaussian
    fitted = table or recording
    scaling = fitted.scaling if fitted else moment_scaling(rows)
    if rule:
        covariance = rule(scaling.scores(finite_or_nan(rows)), scaling)
    elif fitted:
        covariance = fitted.gaussian if isinstance(fitted.gaussian, FactorGaussian) else fitted.gaussian.dense()
    recording = recording if settings.repair else None
    if X.ndim == 3 and settings.summarize:
        dense = covariance if isinstance(covariance, Tensor) else covariance.dense()
        return fit_recording_signals(x, scaling, recording, dense, generator), covariance
    return TableSignals(table) if table and settings.repair else PlainSignals(scaling, recording), covariance


def _graph(covariance: Tensor | FactorGaussian, spectrum: Spectrum) -> Covariance:
    """The covariance over its largest eigenvalue, ready to be corrected."""
    if isinstance(covariance, Tensor):
        return CorrectedCovariance(covariance / spectrum.largest)
    strengths = (spectrum.eigenvalues - spectrum.rest) / spectrum.largest
    return FactoredCovariance(spectrum.axes, strengths, covariance.noise / spectrum.largest)


def _examples(
    data: Data, signals: Signals, plan: Plan, settings: Settings, generator: torch.Generator, progress: Progress
) -> Examples:
    pool = torch.empty(plan.n_copies, len(data.rows), data.X.shape[1], plan.n_values + 1, device=settings.device)
    for chunk in row_chunks(data.X, len(data.rows)):
        x = as_tensor(data.X[data.rows[chunk]], settings.device)
        x = x.float() if isinstance(signals, RecordingSignals) and not (x.abs() > 1e30).any() else x
        for copy, signal in enumerate(islice(signals.copies(x, generator), plan.n_copies)):
            pool[copy, chunk] = signal
        progress("Repairing", min(1, chunk.stop / len(data.rows)))
    return Examples(pool, *(each.to(settings.device) for each in (data.targets, data.weights, data.fold)))


def fit_predictor(data: Data, settings: Settings, generator: torch.Generator, progress: Progress) -> Fit:
    n_rows, n_nodes, members = len(data.rows), data.X.shape[1], int(data.fold.max()) + 1 if settings.ensemble else 1
    n_trained = int((data.fold != 0).sum())
    shape = (n_rows, *data.X.shape[1:])
    check_memory(shape, members, settings)
    progress("Estimating the covariance", 0)
    signals, covariance = _fit_signals(data, settings, generator)
    spectrum = Spectrum.of(covariance)
    n_values = next(signals.copies(as_tensor(data.X[:1], settings.device), generator)).shape[2] - 1
    plan = plan_fit(shape, n_values, n_trained, settings)
    examples = _examples(data, signals, plan, settings, generator, progress)

    judged = ((data.fold >= 0) & (data.fold < members)).nonzero()[:, 0]
    judged = judged[spread_over(len(judged), min(MOST_JUDGED, 4 * SAMPLE_CELLS // (n_nodes * n_values)))]
    checked = examples.signals[: 2 if len(judged) > 1000 else 4, judged]
    readouts = []
    if settings.closed_form:
        progress("Solving the wide readouts", 0)
        readouts = fit_ridge_readouts(examples, spectrum, plan.ridge_alphas, data.n_outputs, members, generator)
    for part in examples.signals.flatten(0, 1).split(max(1, CHUNK_CELLS // n_nodes)):
        part[:, :, :-1] = spectrum.whiten(part[:, :, :-1].transpose(0, 1), plan.alpha).transpose(0, 1)
    in_channels = n_values + settings.uncertainty
    network = VNN(
        in_channels,
        data.n_outputs,
        settings.hidden,
        settings.order,
        readout=settings.readout,
        n_features=n_nodes,
        members=members,
        n_skip=n_values,
        generator=generator,
    )
    fresh = RVNN(network, _graph(covariance, spectrum)).to(settings.device, torch.float32)
    examples = replace(examples, signals=examples.signals[..., :in_channels])
    with torch.enable_grad():
        trained = train_with_gammas(fresh, examples, plan.schedule, settings, generator, progress)
    model = trained.model.double().requires_grad_(False)
    model.covariance.load_state_dict(dict(_graph(covariance, spectrum).named_buffers()), strict=False)

    blend = Blend([1.0], None if data.targets.is_floating_point() else [1.0])
    predictor = Predictor(signals, spectrum, plan.alpha, model, readouts, blend, None)
    if not len(judged):
        return Fit(predictor, trained, judged, torch.empty(0, data.n_outputs))
    predictor, held_out = _judge(predictor, checked, examples, judged, calibrate=settings.calibrate)
    return Fit(predictor, trained, judged, held_out.cpu())


def _judge(
    predictor: Predictor, signals: Tensor, examples: Examples, rows: Tensor, *, calibrate: bool
) -> tuple[Predictor, Tensor]:
    """Fit the blend and the intervals to held-out `rows`, whose copies are `signals`. Also predicts them."""
    n_copies, folds = len(signals), examples.fold[rows].repeat(len(signals))
    size, parts = max(1, min(2048, 4 * CHUNK_CELLS // signals[0, 0].numel())), []
    for part, fold in zip(signals.flatten(0, 1).split(size), folds.split(size), strict=True):
        parts.append(torch.stack(predictor.each_output(part.double()))[:, fold, torch.arange(len(part))])
    outputs = torch.cat(parts, 1)
    targets = torch.cat([examples.targets[rows]] * n_copies)
    # The rows as they came count as much as all their damaged copies together.
    weights = torch.cat([examples.weights[rows].double() / (n_copies - 1 if copy else 1) for copy in range(n_copies)])
    blend = fit_blend(list(outputs), targets, weights, calibrate=calibrate)
    predicted = blend(list(outputs)).unflatten(0, (n_copies, -1))
    kept = [index for index, weight in enumerate(blend.weights) if weight]
    blend = Blend(
        [blend.weights[index] for index in kept], blend.sharpness and [blend.sharpness[index] for index in kept]
    )
    intervals = None
    if targets.is_floating_point():
        intervals = fit_intervals(predicted - examples.targets[rows], doubt_of(signals).double())
    readouts = [predictor.readouts[index - 1] for index in kept[1:]]
    return replace(predictor, readouts=readouts, blend=blend, intervals=intervals), predicted[0]
