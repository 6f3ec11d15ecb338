"""Wide readouts on whitening filters, solved in closed form by ridge regression.

The best whitening differs by task: spectra want their faintest components, and noisy tables want them left alone.
So there is a readout for each of a few responses, and the blend weighs them on held-out rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.fitting.readouts.least_squares import solve_by_fold
from rvnn.fitting.repair.covariance import leading_axes
from rvnn.fitting.training_set import Sample
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.readouts.ridge import RidgeReadout, fourier_features

MOST_LINEAR = 512  # Wider signals enter the linear part through this many principal components.
N_WAVES = 384


@dataclass(frozen=True)
class Whitening:
    """Centres a view, filters it, and scales it to a total variance of 1."""

    spectrum: Spectrum
    alpha: float
    centre: Tensor  # (n_nodes * n_values,)
    scale: float

    def filter(self, columns: Tensor) -> Tensor:
        """Of (n_nodes * n_values, ...). The filter is symmetric, so it can move from a view on to weights."""
        by_node = columns.reshape(len(self.spectrum.axes), -1)
        return self.spectrum.whiten(by_node, self.alpha).view(columns.shape) / self.scale

    def apply(self, x: Tensor) -> Tensor:
        return self.filter((x - self.centre).T.contiguous()).T


def fit_whitening(x: Tensor, spectrum: Spectrum, alpha: float) -> Whitening:
    centre = x.mean(0)
    white = Whitening(spectrum, alpha, centre, 1.0).apply(x)
    return Whitening(spectrum, alpha, centre, float(white.square().sum(1).mean().sqrt()) or 1.0)


def _linear_basis(white: Tensor) -> Tensor:
    if white.shape[1] <= MOST_LINEAR:
        return torch.eye(white.shape[1]).to(white)
    return leading_axes(white[:: 1 + len(white) // 2048], MOST_LINEAR)[1]


def _uncentred(waves: Tensor, frequencies: Tensor, centre: Tensor) -> Tensor:
    """Weights for waves of the view itself, not the centred one: a shift of phase rotates each cosine and sine."""
    n_waves = frequencies.shape[1]
    cos, sin = fourier_features(centre[None], frequencies).T.split([n_waves, n_waves])
    first, second = waves.split([n_waves, n_waves], 1)
    return torch.cat([first * cos - second * sin, first * sin + second * cos], 1)


def _folded(front_end: int, whitening: Whitening, basis: Tensor, frequencies: Tensor, solution: Tensor) -> RidgeReadout:
    """Take the centring, the whitening and the basis into the weights, so that prediction needs none of them."""
    n_waves, centre = frequencies.shape[1], whitening.centre.double()
    linear, waves, intercept = solution.split([basis.shape[1], 2 * n_waves, 1], 1)
    linear = whitening.filter((basis.double() @ linear).transpose(0, 1).contiguous()).transpose(0, 1)
    # Rounded to float32, the frequencies take half the room in a file.
    frequencies = (whitening.filter(frequencies.double()).float() if n_waves else frequencies).double()
    waves = _uncentred(waves / max(n_waves, 1) ** 0.5, frequencies, centre)
    return RidgeReadout(front_end, whitening.alpha, frequencies, linear, waves, intercept - centre[None] @ linear)


def fit_ridges(
    front_end: int, x: Tensor, sample: Sample, spectrum: Spectrum, alpha: float, generator: torch.Generator
) -> list[RidgeReadout]:
    """A linear readout, and one with waves, of the view x, (n_examples, n_nodes * n_values)."""
    whitening = fit_whitening(x, spectrum, alpha)
    white = whitening.apply(x)
    basis = _linear_basis(white)
    linear, readouts = white @ basis, []
    for n_waves in 0, min(N_WAVES, 2 * sample.n_rows):
        frequencies = torch.randn(white.shape[1], n_waves, generator=generator).to(white)
        features = torch.cat([linear, fourier_features(white, frequencies) / max(n_waves, 1) ** 0.5], 1)
        # Float32 would drown the faintest components, which the linear readout is there for.
        solution = solve_by_fold(features if n_waves else features.double(), sample)
        readouts.append(_folded(front_end, whitening, basis, frequencies, solution))
    return readouts
