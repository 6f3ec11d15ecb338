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


@dataclass(frozen=True)
class Whitener:
    """The filter M^-1/2 of a band's mean covariance M, on its leading axes, and its inverse."""

    filter: Array  # (rank, n_channels)
    mixing: Array  # (n_channels, rank)
    noise: Array  # (n_channels,): what those axes leave of each channel's variance

    def __call__(self, x: Array, lost: Array) -> tuple[Array, Array]:
        """Whiten x, (n_cases, n_channels, n), without its `lost` channels, (n_cases, n_channels).

        Also returns the covariance of what the other channels cannot tell: (n_cases, rank, rank).
        """
        xp, rank = namespace(x), len(self.filter)
        white, rows = like(x, self.filter) @ x, xp.nonzero(lost.any(1))[0]
        unknown = xp.zeros((len(x), rank, rank), dtype=x.dtype, device=x.device)
        if len(rows):
            weighted = self.mixing.T * (~lost[rows] / self.noise)[:, None]
            posterior = xp.linalg.inv(weighted @ self.mixing + like(self.noise, xp.eye(rank)))
            white[rows], unknown[rows] = like(x, posterior @ weighted) @ x[rows], like(x, posterior)
        return white, unknown
