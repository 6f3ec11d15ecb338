"""Everything that a fit leaves behind. It holds no training rows, and computes in float64."""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.fitting.blend import Blend
from rvnn.fitting.closed_form import RidgeReadout
from rvnn.fitting.intervals import Intervals
from rvnn.fitting.loop import RVNN
from rvnn.fitting.signals import Signals
from rvnn.nn.whitening import Spectrum

CHUNK_NUMBERS = 2**21


@dataclass(frozen=True)
class Predictor:
    signals: Signals
    spectrum: Spectrum  # of the covariance in scores
    alpha: float  # of the whitening filter before the trained network
    model: RVNN
    readouts: list[RidgeReadout]
    blend: Blend
    intervals: Intervals | None

    def each_output(self, signal: Tensor) -> list[Tensor]:
        """The network's and each closed-form readout's outputs, (members, n_rows, n_outputs)."""
        values, in_channels = signal[:, :, :-1], self.model.network.arguments["in_channels"]
        widest = max(in_channels, *self.model.network.arguments["hidden"]) * signal.shape[1] + 128
        x = self.spectrum.whiten(values.transpose(0, 1), self.alpha)
        if in_channels == signal.shape[2]:
            x = torch.cat([x, signal[:, :, -1:].transpose(0, 1)], 2)
        parts = x.split(max(1, CHUNK_NUMBERS // (4 * widest * self.model.network.members)), 1)
        return [
            torch.cat([self.model(part) for part in parts], 1),
            *(each(values.flatten(1)) for each in self.readouts),
        ]

    @torch.inference_mode()
    def predict(self, x: Tensor, fold: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Probabilities or standardised targets, (n_rows, n_outputs), and each row's doubt, (n_rows,).

        Given training rows' folds, each row is predicted by the member that left it out.
        """
        signal = next(self.signals.copies(x, torch.Generator()))
        outputs = self.blend(self.each_output(signal))
        return outputs.mean(0) if fold is None else outputs[fold, torch.arange(len(x))], doubt_of(signal)


def doubt_of(signal: Tensor) -> Tensor:
    return signal[..., -1].square().mean(-1)
