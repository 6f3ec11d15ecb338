"""Repair of recordings, (n_cases, n_channels, n_times), from time and from the other channels."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rvnn.covariance.gaussian import Gaussian
from rvnn.covariance.plain import CovarianceRule, estimate_around
from rvnn.covariance.robust import robust_covariance
from rvnn.covariance.scaling import Scaling, quantile_scaling
from rvnn.repair.tables import Inspection, enough_rows, interleaved_folds
from rvnn.repair.time import bridge, flat, spikes

RESTING_SHARE = 0.3  # A channel that is flat in more of the training cases than this is a switch or a slow sensor.


def instants(x: Tensor) -> Tensor:
    """Each instant as a row: (n_cases * n_times, n_channels)."""
    return x.mT.flatten(0, 1)


def some_instants(x: Tensor, most: int) -> Tensor:
    """Instants from all over x, in order. They are drawn at random, as a stride could lock on to a rhythm."""
    n_times = x.shape[2]
    places = torch.randperm(len(x) * n_times, generator=torch.Generator().manual_seed(0))[:most].sort().values
    return x[places // n_times, :, places % n_times]


def distrust(z: Tensor, may_rest: Tensor) -> tuple[Tensor, Tensor]:
    """Flag spikes and flat channels in the scores z. Returns the flags and each sample's residual."""
    flagged, residual = spikes(z)
    dead = flat(z.masked_fill(flagged, torch.nan)) & ~may_rest
    return flagged | (dead[:, :, None] & ~z.isnan()), residual


@dataclass(frozen=True)
class RecordingRepair:
    scaling: Scaling  # of each channel
    gaussian: Gaussian  # of the channels at one instant
    may_rest: Tensor  # (n_channels,): those for which a flat window is ordinary

    def inspect(self, x: Tensor) -> Inspection:
        """Blend two predictions of each untrusted sample, by their precision.

        One bridges the channel's own signal. The other is what the other channels say at that instant, plus a
        bridge of how far the channel stood from their word just before and after.
        """
        z = self.scaling.scores(x.mT).mT
        flagged, residual = distrust(z, self.may_rest)
        replaced = flagged | z.isnan()
        given = self.gaussian.condition(instants(z), instants(replaced))
        across, across_variance = (each.view(z.mT.shape).mT for each in (given.mean, given.variance))
        offset, offset_variance = bridge(z - across, ~replaced)
        # The bridge's variance holds while the other channels are there. When they go, so does their word.
        lost_word = across_variance - across_variance.amin(-1, keepdim=True)
        across_variance = (offset_variance + lost_word).where(offset_variance.isfinite(), across_variance)
        along, along_variance = bridge(z, ~replaced)
        weight = across_variance / (across_variance + along_variance + 1e-30)
        deviation = across_variance.minimum(along_variance).sqrt()
        return Inspection(
            flagged=flagged,
            replaced=replaced,
            filled=torch.lerp(across + offset, along, weight).where(replaced, z),
            uncertainty=deviation * replaced,
            outlyingness=residual.abs().nan_to_num(0),
        )


def fit_recording_repair(x: Tensor, rule: CovarianceRule | None = None) -> RecordingRepair:
    """Fit to x. Instants are not judged against each other's channels, as a burst would look like damage."""
    scaling = quantile_scaling(some_instants(x, 10 * enough_rows(x.shape[1])))
    scaling = replace(scaling, varying=scaling.varying | (x.diff(dim=-1).abs() > 0).any(2).any(0))
    z = scaling.scores(x.mT).mT
    n_seen = (~z.isnan()).any(-1).sum(0)
    may_rest = flat(z).sum(0) > RESTING_SHARE * n_seen
    if rule is None:
        z = some_instants(z.masked_fill(distrust(z, may_rest)[0], torch.nan), enough_rows(x.shape[1]))
        estimate = robust_covariance(z, scaling, interleaved_folds(z), flag=False)
    else:
        covariance = rule(instants(z), scaling)
        estimate = estimate_around(covariance, some_instants(z, enough_rows(x.shape[1])), scaling)
    return RecordingRepair(scaling, estimate.gaussian, may_rest)
