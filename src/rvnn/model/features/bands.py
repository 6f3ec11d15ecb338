"""Each case's own covariance in some bands, through the log response.

With S a case's covariance and M the training cases' mean one, the view is log(M^-1/2 S M^-1/2): the tangent space of
Barachant, Bonnet, Congedo and Jutten (2012). Bands are fractions of the sampling rate, so a case may have any length.
"""

from dataclasses import dataclass
from typing import Literal

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.features import View, frequency_span
from rvnn.model.linalg.whitening import Whitener
from rvnn.model.repair import Repaired
from rvnn.model.repair.spectra import Spectra

MOST_LOST = 0.15  # A channel with more of its samples untrusted counts as lost: bridging would cost it power.
FLOOR, THIN = 0.02, 0.2  # What is added to S: a floor, and more where a band has few coefficients for its size.


def matrix_function(matrices: Array, function: Literal["log", "exp"]) -> Array:
    """Return the logarithm or the exponential of symmetric matrices, (..., n, n), through their eigenvalues."""
    xp = namespace(matrices)
    values, axes = xp.linalg.eigh(matrices)
    gains = xp.log(values.clip(min=1e-9)) if function == "log" else xp.exp(values)
    return (axes * gains[..., None, :]) @ axes.mT


@dataclass(frozen=True)
class Band:
    low: float  # fractions of the Nyquist rate
    high: float
    whitener: Whitener
    thinness: float  # the rank over the number of coefficients, in training

    def covariances(self, spectra: Spectra) -> Array:
        """Return each case's whitened covariance M^-1/2 S M^-1/2, with a ridge added: (n_cases, rank, rank)."""
        white, unknown = self.whitener(spectra.band(self.low, self.high), spectra.lost_fraction > MOST_LOST)
        added = (FLOOR + THIN * self.thinness) * like(white, namespace(white).eye(white.shape[1]))
        return white @ white.mT / white.shape[2] + unknown + added

    def tangents(self, spectra: Spectra) -> Array:
        """Return the upper triangles of their logarithms, weighted so that lengths follow the Frobenius norm."""
        logs = matrix_function(self.covariances(spectra), "log")
        rows, columns = namespace(logs).nonzero(namespace(logs).triu(logs[0] * 0 + 1) > 0)
        return logs[:, rows, columns] * like(logs, rows != columns).clip(min=0.5) ** 0.5


@dataclass(frozen=True)
class Bands:
    bands: list[Band]  # Each is a node of the view.
    n_times = None

    def view(self, repaired: Repaired) -> View:
        values = namespace(repaired.measured).stack([band.tangents(repaired.spectra) for band in self.bands], axis=1)
        return View(values, 0 * values[:, :, 0])

    def describe(self, rate: float | None) -> list[str]:
        kind = "narrow" if len(self.bands) > 1 else "band"
        return [f"{kind} {frequency_span(band.low, band.high, rate)}" for band in self.bands]
