"""Change a fitted model from new rows, without the old ones."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import substituted
from rvnn.data.fingerprint import row_hashes, sketch
from rvnn.devices import as_tensors
from rvnn.fitting.ensemble.conformal import MOST_SCORES, thinned
from rvnn.fitting.ensemble.stacking import EVENNESS, simplex_weights
from rvnn.fitting.readouts.kernel import centre_similarity, draw_centres, penalty, root_of, solve, weighted_rows
from rvnn.fitting.repair.following import update_table_repair
from rvnn.fitting.repair.recordings import as_tensor, sample_size
from rvnn.fitting.runtime import fit_settings
from rvnn.messages import InputError
from rvnn.model.arrays import row_chunks, spread_over, to_numpy
from rvnn.model.ensemble.conformal import Intervals
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features import View
from rvnn.model.fitted import Model
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian, Gaussian
from rvnn.model.linalg.graph import DenseGraph
from rvnn.model.predictor import Predictor
from rvnn.model.readouts.kernel import KernelReadout, matern
from rvnn.model.readouts.network import NetworkReadout
from rvnn.model.reference import Reference, as_rows, learn_reference
from rvnn.model.repair import Repair
from rvnn.model.repair.inspection import inspect, repair_observations
from rvnn.model.repair.recordings import RecordingRepair
from rvnn.model.repair.table import TableRepair
from rvnn.model.targets import Classes, Quantities
from rvnn.monitoring.health import Fault

MOST_LEARNED = 5000  # rows of one update that the readouts learn from; they then stand for all of it
STACKING_EVIDENCE = 100  # With this many rows to judge by, the blend moves half of the way to what they prefer.
ERROR_EVIDENCE = 300  # Likewise for the intervals, since errors on new rows say more than those in `fit`.
JUDGED_SHARE = 1 / 3  # The last rows of an update judge readouts that have learned only the first.


def masked(X: np.ndarray, faults: dict[int, Fault]) -> np.ndarray:
    X = np.array(X, float)
    for place, fault in faults.items():
        X[fault.rows if fault.status != "lost" else slice(0), place] = np.nan
    return X


def _follow_repair(repair: Repair, X: np.ndarray, share: float) -> Repair:
    X = X[spread_over(len(X), sample_size(X))]
    if isinstance(repair, TableRepair):
        return to_numpy(update_table_repair(as_tensors(repair, "cpu"), as_tensor(X, "cpu"), share))
    if not isinstance(repair, RecordingRepair):
        return repair
    z = repair.scaling.transform(as_rows(np.where(inspect(repair, X).flagged, np.nan, X))[0])
    return replace(repair, gaussian=repair.gaussian.mixed_with(z, np.isnan(z), share))


def _follow_network(network: NetworkReadout, repair: Repair, X: np.ndarray, share: float) -> NetworkReadout:
    """The filters run on the new covariance, with the taps that they have."""
    graph, largest = network.graph, network.spectrum.largest
    gaussian: Gaussian | None = getattr(repair, "gaussian", None)
    if isinstance(graph, DenseGraph) and isinstance(gaussian, DenseGaussian):
        return replace(network, graph=replace(graph, base=gaussian.covariance / largest))
    if isinstance(graph, DenseGraph):
        z = np.nan_to_num(repair.scaling.transform(as_rows(X)[0])).clip(-12, 12)
        return replace(
            network, graph=replace(graph, base=(1 - share) * graph.base + share * z.T @ z / len(z) / largest)
        )
    if not isinstance(gaussian, FactorGaussian):
        return network
    new = gaussian.spectrum()
    turn, strengths = new.axes.T @ graph.axes, (new.eigenvalues - new.rest) / largest
    moved = replace(
        graph,
        axes=new.axes,
        strengths=strengths,
        noise=gaussian.noise / largest,
        low_rank=turn @ graph.low_rank @ turn.T,
    )
    return replace(network, graph=moved)


def _follow_reference(old: Reference, new: Reference, failed: list[int], share: float) -> Reference:
    shares = np.where(np.isin(np.arange(len(old.missing)), failed) | (new.missing == 1), 0, share)
    mean, variance = (a + shares * (b - a) for a, b in ((old.mean, new.mean), (old.variance, new.variance)))
    return replace(old, mean=mean, variance=variance)


def _renew_centres(
    readout: KernelReadout, x: Tensor, share: float, generator: torch.Generator
) -> tuple[KernelReadout, Tensor]:
    """Move this share of the centres among the new rows. Also returns the old rows' moments under the new centres.

    An old row's similarity to a new centre is interpolated from its similarities to the old ones.
    """
    old, root = readout.centres[0], readout.sums.root  # type: ignore[union-attr]
    count = min(int(share * len(old)), len(x) // 3)
    if count:
        fresh = draw_centres((x - readout.origin) @ readout.filter[0], count, generator)
        kept = torch.randperm(len(old), generator=generator)[count:]
        carried = root[:, : len(old)] @ torch.linalg.solve(centre_similarity(old), matern(old, fresh))
        root = torch.cat([root[:, kept], carried, root[:, len(old) :]], 1)
        readout = replace(readout, centres=torch.cat([old[kept], fresh])[None])
    return readout, root.T @ root


def _learn(
    readout: KernelReadout, x: Tensor, targets: Tensor, weight: float, kept: float, share: float, n_first: int
) -> tuple[KernelReadout, np.ndarray]:
    """The readout after all the rows, and its outputs on the last ones when it had learned the `n_first` alone."""
    readout, old = _renew_centres(as_tensors(readout, "cpu"), x, share, torch.Generator().manual_seed(0))
    sums, warp = readout.sums, readout.target_warp
    assert sums
    rows = weighted_rows(
        readout, x, warp.warp.transform(targets) if warp else targets, torch.full_like(x[:, 0], weight)
    )
    prior = penalty(readout.centres[0], sums.kernel_ridge, sums.line_ridge)
    early = kept * old + rows[:n_first].T @ rows[:n_first]
    outputs = replace(readout, weights=solve(early, prior)[None]).outputs(View(x[n_first:, :, None], x))
    moments = early + rows[n_first:].T @ rows[n_first:]
    if warp:
        warp = replace(warp, low=warp.low.minimum(targets.amin(0)), high=warp.high.maximum(targets.amax(0)))
    learned = replace(
        readout, weights=solve(moments, prior)[None], target_warp=warp, sums=replace(sums, root=root_of(moments))
    )
    return to_numpy(learned), to_numpy(outputs)


def _views(predictor: Predictor, X: np.ndarray, front_ends: set[int]) -> dict[int, View]:
    parts = [repair_observations(predictor.repair, X[rows]) for rows in row_chunks(X)]
    views = {place: [predictor.front_ends[place].view(each) for each in parts] for place in front_ends}
    return {
        place: View(np.concatenate([view.values for view in each]), np.concatenate([view.uncertainty for view in each]))
        for place, each in views.items()
    }


def _learn_targets(predictor: Predictor, X: np.ndarray, targets: np.ndarray, kept: float, share: float) -> Predictor:
    """The kernel readouts learn the rows. Every readout is judged on them before, and on the last ones again after it
    has had the chance to learn the first.
    """
    places = spread_over(len(X), MOST_LEARNED)
    weight, X, targets = len(X) / len(places), X[places], targets[places]
    n_first, stacking = len(X) - max(1, int(JUDGED_SHARE * len(X))), predictor.stacking
    views = _views(predictor, X, {each.front_end for each in predictor.readouts})
    readouts, errors = list(predictor.readouts), []
    for place, readout in enumerate(readouts):
        view = views[readout.front_end]
        before = readout.outputs(view)
        after = before[:, n_first:]
        if isinstance(readout, KernelReadout):
            x, y = as_tensor(view.flat, "cpu"), as_tensor(targets, "cpu")
            readouts[place], after = _learn(readout, x, y, weight, kept, share, n_first)
        pairs = (before, targets), (after, targets[n_first:])
        errors.append(
            np.concatenate([(stacking.answer(place, outputs).mean(0) - truth).ravel() for outputs, truth in pairs])
        )
    return replace(predictor, readouts=readouts, stacking=_learn_stacking(stacking, np.array(errors), kept, len(X)))


def _learn_stacking(stacking: Stacking, errors: np.ndarray, kept: float, n_rows: int) -> Stacking:
    """From each readout's errors, (n_readouts, n_errors). The blend remembers longer than a readout does, since a
    readout that is stale has a lucky month now and then.
    """
    products = errors @ errors.T + (0 if stacking.errors is None else kept**0.25 * stacking.errors)
    moved = (simplex_weights(products, EVENNESS) - stacking.weights) * n_rows / (n_rows + STACKING_EVIDENCE)
    return replace(stacking, weights=(stacking.weights + moved).tolist(), errors=products)


def _learn_errors(intervals: Intervals, scores: np.ndarray, share: float) -> Intervals:
    """Mix in the scores of rows that were predicted before they were learned."""
    n_new = round(MOST_SCORES * share)
    parts = (intervals.scores, MOST_SCORES - n_new), (scores, n_new)
    mixed = np.concatenate([np.quantile(each, (np.arange(n) + 1) / (n + 1), 0, method="weibull") for each, n in parts])
    count = min(MOST_SCORES, len(intervals.scores) + len(scores))
    return replace(
        intervals, scores=thinned(np.sort(mixed, 0)[np.linspace(0, len(mixed) - 1, count).round().astype(int)])
    )


def check_learns(model: Model, X: np.ndarray) -> None:
    if not any(isinstance(each, KernelReadout) for each in model.predictor.readouts):
        raise InputError(
            "This model kept no sums to learn targets from: it is from release 0.1.0 (file format 1), or was fitted "
            "with kernel=False or as published. Fit it again, or update it without targets."
        )
    if X.ndim == 3 and X.shape[2] != model.inputs.n_times:
        raise InputError(f"To learn targets, cases need the training length, {model.inputs.n_times} samples.")


def _with_new_covariance(model: Model, X: np.ndarray, faults: dict[int, Fault], share: float) -> Model:
    X = masked(X, faults)
    repair = _follow_repair(model.predictor.repair, X, share)
    readouts = [
        _follow_network(each, repair, X, share) if isinstance(each, NetworkReadout) else each
        for each in model.predictor.readouts
    ]
    reference = _follow_reference(model.reference, learn_reference(repair, X), list(faults), share)
    return replace(model, predictor=replace(model.predictor, repair=repair, readouts=readouts), reference=reference)


def _with_new_errors(model: Model, X: np.ndarray, targets: np.ndarray, share: float) -> Model:
    if not isinstance(model.targets, Quantities) or model.intervals is None:
        return model
    answers = model.answer(X)
    scores = np.abs(answers.outputs - targets) / model.intervals.size(answers.variance, answers.novelty)
    intervals = _learn_errors(model.intervals, scores, max(share, len(X) / (len(X) + ERROR_EVIDENCE)))
    return replace(model, intervals=intervals, targets=model.targets.allowing(targets))


def _with_new_targets(model: Model, X: np.ndarray, targets: np.ndarray, kept: float, share: float) -> Model:
    wanted = np.eye(len(model.targets.prior))[targets] if isinstance(model.targets, Classes) else targets
    training = replace(model.training, seen=sketch(np.r_[model.training.seen, row_hashes(X)]))
    return replace(model, predictor=_learn_targets(model.predictor, X, wanted, kept, share), training=training)


@fit_settings()
def update_model(
    model: Model, X: np.ndarray, targets: np.ndarray | None, faults: dict[int, Fault], memory: float | None
) -> Model:
    """`targets` are class codes or standardised values. An old row's weight falls by e with every `memory` new ones."""
    n_fitted = model.training.n_rows
    kept = math.exp(-len(X) / (memory or max(len(X), n_fitted / 2)))
    n_remembered = kept * (model.training.n_remembered or n_fitted) + len(X)
    share = len(X) / max(n_remembered, len(X) + 2)
    model = replace(model, training=replace(model.training, n_remembered=n_remembered))
    seen = np.isfinite(substituted(masked(X, faults))).reshape(len(X), -1).any(1)
    with np.errstate(all="ignore"):
        if targets is None or not seen.any():
            return _with_new_covariance(model, X, faults, share)
        model = _with_new_covariance(_with_new_errors(model, X[seen], targets[seen], share), X, faults, share)
        return _with_new_targets(model, masked(X, faults)[seen], targets[seen], kept, share)
