"""Fit the repair of a table or of recordings."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import limits_of, substituted
from rvnn.fitting.repair.covariance import robust_covariance
from rvnn.fitting.repair.given_covariance import CovarianceRule, estimate_around
from rvnn.fitting.repair.marginals import fit_scaling
from rvnn.fitting.repair.table import RepairOptions, fit_table_repair
from rvnn.fitting.runtime import fit_settings, naming_exhaustion
from rvnn.fitting.splits import inner_folds
from rvnn.model.arrays import quantiles, spread_over
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.repair.marginals import standardize
from rvnn.model.repair.noise import FLOOR, NoiseModel, over_the_others, running_power, unexplained_power
from rvnn.model.repair.outliers import suspects
from rvnn.model.repair.recordings import RecordingRepair, flag_samples, instants
from rvnn.model.repair.table import TableRepair
from rvnn.model.repair.time import flat

SAMPLE_CELLS = 2**23  # Scalings and the covariance of recordings come from this many cells at most.
NOISE_RATIO = 12.0  # Noise has at least this many times a channel's usual power...
NOISE_SPREADS = 6.0  # ...and lies this many times as far above the median as the 80% quantile does, in logs.
MARKER_STILLNESS = 0.9
RESTING_SHARE = 0.3  # A channel that is flat in more of the training cases than this is a switch or a slow sensor.


def as_tensor(X: np.ndarray, device: str) -> Tensor:
    return torch.from_numpy(np.array(X, np.float64, order="C")).to(device)


def enough_rows(n_features: int) -> int:
    """How many rows a covariance is estimated from. More would cost time, and change repair little."""
    return max(3000, 200_000 // n_features)


def sample_size(X: np.ndarray) -> int:
    """How many of X's rows or cases a repair is fitted to."""
    return enough_rows(X.shape[1]) if X.ndim == 2 else max(2, SAMPLE_CELLS // X[0].size)


def _some_instants(x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Instants from all over x, in order, and their cases. They are random, as a stride could lock on to a rhythm."""
    n_times = x.shape[2]
    places = torch.randperm(len(x) * n_times, generator=torch.Generator().manual_seed(0))[:most].sort().values
    return x[places // n_times, :, places % n_times], places // n_times


def _limit(excess: Tensor) -> Tensor:
    """From (n_values, n_channels). Only the body of the distribution counts, since its tail may be the damage."""
    middle, upper = quantiles(excess, 0.5, 0.8).nan_to_num(0)
    return (middle + NOISE_SPREADS * (upper - middle)).clamp(min=math.log(NOISE_RATIO))


def fit_noise(z: Tensor, gaussian: Gaussian) -> NoiseModel:
    """From scores whose spikes are NaN."""
    reach = min(max(3, z.shape[2] // 32), 8)
    z = z[spread_over(len(z), max(50, 2**19 // z[0].numel()))]
    power = running_power(z, reach)
    usual = quantiles(instants(power[:, :, ::reach]), 0.5)[0].nan_to_num(0)
    excess = power - usual[:, None]
    limit = _limit(instants(over_the_others(excess).where(~excess.isnan(), torch.nan)[:, :, ::reach]))
    unexplained = unexplained_power(z, gaussian) if z.shape[2] > 1 else z[:, :, 0]
    usual_unexplained = quantiles(unexplained, 0.5)[0].nan_to_num(0)
    # A channel that mostly rests has no usual power to be judged by.
    limit = limit.where(usual > 2 * math.log(10 * FLOOR), torch.inf)
    parts = usual, limit, usual_unexplained, _limit(unexplained - usual_unexplained).where(limit.isfinite(), torch.inf)
    return NoiseModel(reach, *(part.double() for part in parts))


def markers(x: Tensor) -> Tensor:
    """Which channels are markers or triggers: they hold still at nearly every step, on few values or whole ones."""
    step, rows = x.diff(dim=-1), instants(x)
    still = (step == 0).sum((0, 2)) >= MARKER_STILLNESS * (~step.isnan()).sum((0, 2))
    few = (rows[:: 1 + len(rows) // 50_000].sort(0).values.diff(dim=0) > 0).sum(0) < 8
    return still & (few | ((rows % 1 == 0) | rows.isnan()).all(0)) & (step.abs() > 0).any(2).any(0)


def fit_recording_repair(x: Tensor, rule: CovarianceRule | None, groups: np.ndarray | None) -> RecordingRepair:
    """Fit to x. Instants are not judged against each other's channels, as a shared burst would look like damage."""
    most = enough_rows(x.shape[1])
    scaling = fit_scaling(_some_instants(x, 10 * most)[0])
    scaling = replace(scaling, varying=scaling.varying | (x.diff(dim=-1).abs() > 0).any(2).any(0))
    z = standardize(scaling, x)
    may_rest = flat(z).sum(0) > RESTING_SHARE * (~z.isnan()).any(-1).sum(0)
    despiked = z.masked_fill(
        torch.cat([flag_samples(part.float(), may_rest)[0] for part in z.split(1 + 2**17 // z[0].numel())]), torch.nan
    )
    if rule is None:
        rows, cases = _some_instants(despiked, most)
        fold = torch.from_numpy(inner_folds(len(rows), None if groups is None else groups[cases.numpy()]))
        estimate = robust_covariance(rows, scaling, fold.to(z.device), suspects(rows, scaling), 5, None)
    else:
        estimate = estimate_around(rule(instants(z), scaling), _some_instants(z, most)[0], scaling, 0.01)
    spared = markers(x) if scaling.turn is None else markers(x) | (scaling.turn > 0)
    return RecordingRepair(scaling, estimate.gaussian, may_rest, spared, fit_noise(despiked.float(), estimate.gaussian))


@fit_settings()
@naming_exhaustion()
def fit_repair(
    X: np.ndarray, options: RepairOptions, device: str, groups: np.ndarray | None = None
) -> TableRepair | RecordingRepair:
    """The rows or cases of one group stay together in every inner split."""
    if X.ndim == 2:
        limits = limits_of(X)
        used = (~np.isnan(X) | (limits is not None and limits.side != 0)).any(1)
        if 2 <= used.sum() < len(X):  # An empty row teaches nothing.
            X, groups = X[used], None if groups is None else groups[used]
        return fit_table_repair(as_tensor(X, device), limits_of(X), groups, options)
    return fit_recording_repair(as_tensor(substituted(X), device), options.rule, groups)
