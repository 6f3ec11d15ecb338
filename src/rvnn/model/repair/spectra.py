"""A recording's cosine transform, in which a band is a slice, and the spatial filters that its front ends share."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, arange, like, namespace
from rvnn.model.repair.time import bridge, count, masked_mean


@dataclass(frozen=True)
class Spectra:
    coefficients: Array  # (n_cases, n_channels, n_times), orthonormal; the k-th is k / n_times of the Nyquist rate
    lost_fraction: Array  # (n_cases, n_channels): of the samples, those that were not trusted

    def band(self, low: float, high: float) -> Array:
        """The ends are shares of the Nyquist rate. At least one coefficient is taken, and never the mean."""
        n_times = self.coefficients.shape[2]
        first = min(max(1, round(low * n_times)), n_times - 1)
        return self.coefficients[:, :, first : max(first + 1, round(high * n_times))]


def cosine_transform(x: Array) -> Array:
    """The DCT-II along the last axis, from the Fourier transform of x beside its mirror image."""
    xp, n_times = namespace(x), x.shape[-1]
    fourier = xp.fft.rfft(xp.concat([x, xp.flip(x, axis=-1)], axis=-1))[..., :n_times]
    phase = math.pi * like(x, arange(n_times, x)) / (2 * n_times)
    return (fourier.real * xp.cos(phase) + fourier.imag * xp.sin(phase)) / (2 * n_times) ** 0.5


def spectra_of(z: Array) -> Spectra:
    """From scores with NaN in every untrusted sample. Gaps are bridged in time."""
    xp, trusted = namespace(z), z == z
    x = xp.where(trusted, z - masked_mean(z, trusted), 0.0)
    if (gapped := trusted.any(2) & ~trusted.all(2)).any():
        x[gapped] = xp.where(trusted[gapped], x[gapped], bridge(x[gapped], trusted[gapped])[0])
    return Spectra(cosine_transform(x), 1 - count(trusted, z)[:, :, 0] / z.shape[2])
