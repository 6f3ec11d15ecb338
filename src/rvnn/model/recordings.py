"""Repair of recordings, (n_cases, n_channels, n_times), from time and from the other channels."""

import math
from dataclasses import dataclass
from functools import partial

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.gaussian import Gaussian
from rvnn.model.marginals import Scaling
from rvnn.model.repair import Fill, Mended
from rvnn.model.time import bridge, flat, spikes


def instants(x: Array) -> Array:
    """Each instant as a row: (n_cases * n_times, n_channels)."""
    return x.mT.reshape(-1, x.shape[1])


def distrust(z: Array, may_rest: Array) -> tuple[Array, Array]:
    """Flag spikes and flat channels in the scores z. Returns the flags and each sample's residual."""
    flagged, residual = spikes(z)
    dead = flat(namespace(z).where(flagged, math.nan, z)) & ~may_rest
    return flagged | (dead[:, :, None] & (z == z)), residual


@dataclass(frozen=True)
class RecordingRepair:
    scaling: Scaling  # of each channel
    gaussian: Gaussian  # of the channels at one instant
    may_rest: Array  # (n_channels,): those for which a flat window is ordinary

    def mend(self, z: Array) -> Mended:
        flagged, residual = distrust(z, self.may_rest)
        return Mended(z, flagged, residual, partial(self._fill, z))

    def _fill(self, z: Array, hidden: Array) -> Fill:
        """Blend two predictions of each hidden sample, by their precision.

        One bridges the channel's own signal. The other is what the other channels say at that instant, plus a
        bridge of how far the channel stood from their word just before and after.
        """
        xp = namespace(z)
        given = self.gaussian.condition(like(self.gaussian.location, instants(z)), instants(hidden))
        across, across_variance = (like(z, each).reshape(z.mT.shape).mT for each in (given.mean, given.variance))
        offset, offset_variance = bridge(z - across, ~hidden)
        # The bridge's variance holds while the other channels are there. When they go, so does their word.
        lost_word = across_variance - xp.min(across_variance, axis=-1, keepdims=True)
        across_variance = xp.where(xp.isfinite(offset_variance), offset_variance + lost_word, across_variance)
        along, along_variance = bridge(z, ~hidden)
        weight = across_variance / (across_variance + along_variance + 1e-30)
        filled = (1 - weight) * (across + offset) + weight * along
        return Fill(xp.where(hidden, filled, z), xp.minimum(across_variance, along_variance) ** 0.5 * hidden)
