"""Fit and update the repair of recordings."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from rvnn.data.observations import Observations
from rvnn.devices import as_tensor
from rvnn.fitting.repair import RepairOptions, enough_rows, sampled_instants
from rvnn.fitting.repair.covariance import USUAL_OUTLIERS, robust_covariance
from rvnn.fitting.repair.given_covariance import estimate_around
from rvnn.fitting.repair.marginals import fit_scaling
from rvnn.fitting.repair.pulses import fit_pulses
from rvnn.fitting.splits import repair_splits
from rvnn.model.arrays import like, quantiles, spread_over, to_numpy
from rvnn.model.encoders import Encoders
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.repair.columns import ColumnRepair
from rvnn.model.repair.damage.search import suspects
from rvnn.model.repair.marginals import standardize
from rvnn.model.repair.noise import FLOOR, NoiseModel, over_the_others, running_power, unexplained_power
from rvnn.model.repair.recordings import RecordingRepair, flag_samples, instants
from rvnn.model.repair.time import flat, heights

NOISE_RATIO = 12.0  # Noise has at least this many times a channel's usual power...
NOISE_SPREADS = 6.0  # ...and lies this many times as far above the median as the 80% quantile does, in logs.
MARKER_STILLNESS, MARKER_VALUES = 0.9, 8  # A marker holds still at this fraction of its steps, on so few values.
REACH_FRACTION, REACHES = 32, (3, 8)  # The running power reaches a 32nd of a case, within these numbers of samples.
ROUNDS = 5  # of EM for the channels' covariance. No flags are revised, so it converges quickly.
RESTING_FRACTION = 0.3  # A channel that is flat in more of the training cases than this is a switch or a slow sensor.


def _some_instants(x: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Return random instants of x, in order, and their cases. A fixed stride could lock on to a rhythm."""
    n_times = x.shape[2]
    indices = torch.randperm(len(x) * n_times, generator=torch.Generator().manual_seed(0))[:most].sort().values
    return x[indices // n_times, :, indices % n_times], indices // n_times


def _limit(excess: Tensor) -> Tensor:
    """Return each channel's limit from the body of its excess power, (n_values, n_channels). The tail may be damage."""
    middle, upper = quantiles(excess, 0.5, 0.8).nan_to_num(0)
    return (middle + NOISE_SPREADS * (upper - middle)).clamp(min=math.log(NOISE_RATIO))


def fit_noise(z: Tensor, gaussian: Gaussian) -> NoiseModel:
    """Fit the `NoiseModel` to z-scores whose spikes are NaN."""
    reach = int(np.clip(z.shape[2] // REACH_FRACTION, *REACHES))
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
    """Mark the markers and triggers: channels that hold still at nearly every step, on few values or whole ones."""
    step, rows = x.diff(dim=-1), instants(x)
    still = (step == 0).sum((0, 2)) >= MARKER_STILLNESS * (~step.isnan()).sum((0, 2))
    few = (rows[:: 1 + len(rows) // 50_000].sort(0).values.diff(dim=0) > 0).sum(0) < MARKER_VALUES
    return still & (few | ((rows % 1 == 0) | rows.isnan()).all(0)) & (step.abs() > 0).any(2).any(0)


def fit_recording_repair(X: Observations, options: RepairOptions, groups: np.ndarray | None) -> RecordingRepair:
    """Fit the scaling, the channels' Gaussian, the pulses and the noise model.

    A sample is not tested against the other channels at its instant, since a shared burst would look like damage.
    """
    x, rule = as_tensor(X.substituted, options.device), options.rule
    most = enough_rows(x.shape[1])
    scaling = fit_scaling(_some_instants(x, 10 * most)[0], safe=options.safe)
    scaling = replace(scaling, varying=scaling.varying | (x.diff(dim=-1).abs() > 0).any(2).any(0))
    z = standardize(scaling, x)
    may_rest = flat(z).sum(0) > RESTING_FRACTION * (~z.isnan()).any(-1).sum(0)
    parts = z.float().split(1 + 2**17 // z[0].numel())
    spiking = torch.cat([flag_samples(part, may_rest)[0] for part in parts])
    despiked = z.masked_fill(spiking, torch.nan)
    if rule is None:
        rows, cases = _some_instants(despiked, most)
        splits = repair_splits(len(rows), None if groups is None else groups[cases.numpy()])
        estimate = robust_covariance(rows, scaling, splits, suspects(rows, scaling), ROUNDS, None)
    else:
        estimate = estimate_around(rule(instants(z), scaling), _some_instants(z, most)[0], scaling, USUAL_OUTLIERS)
    spared = markers(x) if options.safe is None else markers(x) | ~x.new_tensor(options.safe[0]).isnan()
    pulses = fit_pulses(to_numpy(torch.cat([heights(part) for part in parts])), to_numpy(spiking))
    noise = fit_noise(despiked.float(), estimate.gaussian)
    return RecordingRepair(
        scaling, estimate.gaussian, may_rest, spared, noise, like(x, pulses) if pulses.any() else None
    )


def update_recording_repair(repair: RecordingRepair, X: Observations, weight: float) -> RecordingRepair:
    """Move the channels' Gaussian towards that of X's unflagged samples, which get this `weight`."""
    flagged = ColumnRepair(Encoders(X.shape[1]), repair).inspect(X).flagged
    z = repair.scaling.transform(sampled_instants(X.without(flagged)))
    return replace(repair, gaussian=repair.gaussian.mixed_with(z, np.isnan(z), weight))
