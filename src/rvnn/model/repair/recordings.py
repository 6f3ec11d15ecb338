"""Repair recordings, (n_cases, n_channels, n_times), from each channel's past and future, and from the others."""

import math
from dataclasses import dataclass

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import Array, copied, like, namespace
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.repair import Imputation, Repaired, independent_draws
from rvnn.model.repair.damage.search import FARTHEST_TRUSTED
from rvnn.model.repair.marginals import LARGEST_Z, Scaling
from rvnn.model.repair.noise import NoiseModel
from rvnn.model.repair.time import are_pulses, bridge, flat, heights, interpolate, spikes


def instants(x: Array) -> Array:
    """Return each instant as a row: (n_cases * n_times, n_channels). A table's rows stay as they are."""
    return x.swapaxes(1, -1).reshape(-1, x.shape[1])


def flag_samples(z: Array, may_rest: Array) -> tuple[Array, Array]:
    """Flag spikes and flat channels in the z-scores z. Returns the flags, and each sample's residual."""
    flagged, residual = spikes(z)
    dead = flat(namespace(z).where(flagged, math.nan, z)) & ~may_rest
    return flagged | (dead[:, :, None] & (z == z)), residual


@dataclass(frozen=True)
class RecordingRepair:
    """The `Repair` of recordings."""

    scaling: Scaling  # of each channel
    gaussian: Gaussian  # of the channels at one instant
    may_rest: Array  # (n_channels,): those for which a flat window is ordinary
    spared: Array  # (n_channels,): markers and angles, whose samples are never flagged
    noise: NoiseModel | None = None  # Without it, no burst is flagged, and the fill in time is the bridge alone.
    pulses: Array | None = None  # (2, n_channels): the range of heights that come back at a steady rate, and are signal

    def repair(self, z: Array, X: Observations) -> Repaired:
        spiking, residual = flag_samples(z, self.may_rest)
        flagged = spiking if self.pulses is None else spiking & ~are_pulses(heights(z), self.pulses)
        if self.noise:
            flagged = flagged | self.noise.flags(z, spiking, self.gaussian)
        flagged &= ~self.spared[:, None] | (abs(z) >= LARGEST_Z)
        return Repaired(self, z, flagged, residual)

    def impute(self, rows: Repaired) -> Imputation:
        z, cases = rows.measured, rows.untrusted.any(2).any(1)
        found = Imputation(copied(z), namespace(z).zeros_like(z))
        if cases.any():
            part = self._impute_damaged(z[cases], rows.untrusted[cases])
            found.values[cases], found.deviation[cases] = part.values, part.deviation
        return found

    def draw(self, rows: Repaired, rng: np.random.Generator) -> np.ndarray:
        return independent_draws(rows, rng)

    def nearest_allowed(self, values: np.ndarray, X: Observations) -> np.ndarray:
        return values

    def residuals(self, z: np.ndarray) -> np.ndarray:
        given = self.gaussian.condition(z, ~(np.abs(z) < FARTHEST_TRUSTED))
        return (z - given.mean) / given.variance**0.5

    def conditional(self, z: np.ndarray) -> Conditional:
        return self.gaussian.condition(z, np.isnan(z))

    def _along(self, x: Array, trusted: Array) -> tuple[Array, Array]:
        """Return each sample's mean and variance given its own channel's past and future."""
        mean, variance = bridge(x, trusted)
        if self.noise is None:
            return mean, variance
        xp, (near, near_variance) = namespace(x), interpolate(x, trusted)
        known = xp.isfinite(near_variance)
        return xp.where(known, near, mean), xp.where(known, near_variance, variance)

    def _impute_damaged(self, z: Array, hidden: Array) -> Imputation:
        """Average two predictions of each hidden sample, weighted by their precisions.

        One interpolates the channel's own signal. The other is its conditional mean given the other channels at that
        instant, plus a bridge of its residuals from just before and after.
        """
        xp = namespace(z)
        given = self.gaussian.condition(like(self.gaussian.location, instants(z)), instants(hidden))
        across, across_variance = (like(z, each).reshape(z.mT.shape).mT for each in (given.mean, given.variance))
        offset, offset_variance = bridge(z - across, ~hidden)
        # The bridge's variance holds while the other channels are there. When they go, it grows.
        growth = across_variance - xp.min(across_variance, axis=-1, keepdims=True)
        across_variance = xp.where(xp.isfinite(offset_variance), offset_variance + growth, across_variance)
        along, along_variance = self._along(z, ~hidden)
        weight = across_variance / (across_variance + along_variance + 1e-30)
        if self.noise:  # With every channel gone, only time can predict a sample.
            weight = xp.where(hidden.all(1, keepdims=True), 1.0, weight)
        filled = (1 - weight) * (across + offset) + weight * along
        return Imputation(xp.where(hidden, filled, z), xp.minimum(across_variance, along_variance) ** 0.5 * hidden)
