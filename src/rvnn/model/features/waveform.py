"""The slow part of each case's waveform, whitened across the channels: what an evoked response lives in."""

from dataclasses import dataclass

from rvnn.model.features import View, frequency_span
from rvnn.model.linalg.whitening import Whitener
from rvnn.model.repair import Repaired

MOST_LOST = 0.5


@dataclass(frozen=True)
class Waveform:
    low: float  # fractions of the Nyquist rate
    high: float
    whitener: Whitener
    largest: float  # A case's size is capped here, so that a blink weighs no more than a quiet case.
    n_times: int

    def view(self, repaired: Repaired) -> View:
        white = self.whitener(repaired.spectra.band(self.low, self.high), repaired.spectra.lost_fraction > MOST_LOST)[0]
        size = (white**2).mean((1, 2), keepdims=True) ** 0.5
        return View(white / (size / self.largest).clip(min=1), 0 * white[:, :, 0])

    def describe(self, rate: float | None) -> list[str]:
        return [f"waveform {frequency_span(self.low, self.high, rate)}"]
