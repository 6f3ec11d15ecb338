"""A recording's cosine transform, in which a frequency band is a slice."""

import math
from dataclasses import dataclass

from rvnn.model.arrays import Array, arange, like, namespace
from rvnn.model.repair.time import bridge, count, masked_mean


@dataclass(frozen=True)
class Spectra:
    coefficients: Array  # (n_cases, n_channels, n_times), orthonormal; the k-th is k / n_times of the Nyquist rate
    lost_fraction: Array  # (n_cases, n_channels): of the samples, those that were not trusted

    def band(self, low: float, high: float) -> Array:
        """Return the coefficients between two fractions of the Nyquist rate: at least one, and never the mean."""
        n_times = self.coefficients.shape[2]
        first = min(max(1, round(low * n_times)), n_times - 1)
        return self.coefficients[:, :, first : max(first + 1, round(high * n_times))]


def cosine_transform(x: Array) -> Array:
    """Return the orthonormal DCT-II along the last axis, from the Fourier transform of x beside its mirror image.

    The first coefficient, which no band uses, is √2 times too large.
    """
    xp, n_times = namespace(x), x.shape[-1]
    fourier = xp.fft.rfft(xp.concat([x, xp.flip(x, axis=-1)], axis=-1))[..., :n_times]
    phase = math.pi * like(x, arange(n_times, x)) / (2 * n_times)
    return (fourier.real * xp.cos(phase) + fourier.imag * xp.sin(phase)) / (2 * n_times) ** 0.5


def spectra_of(z: Array) -> Spectra:
    """Return the spectra of z-scores that have NaN in every untrusted sample. Gaps are bridged in time."""
    xp, trusted = namespace(z), z == z
    x = xp.where(trusted, z - masked_mean(z, trusted), 0.0)
    if (gapped := trusted.any(2) & ~trusted.all(2)).any():
        x[gapped] = xp.where(trusted[gapped], x[gapped], bridge(x[gapped], trusted[gapped])[0])
    return Spectra(cosine_transform(x), 1 - count(trusted, z)[:, :, 0] / z.shape[2])
