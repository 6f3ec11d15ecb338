"""Fit the front ends that see a recording's rhythms and its waveform."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from rvnn.model.features.bands import MOST_LOST, Band, Bands, matrix_function
from rvnn.model.features.waveform import Waveform
from rvnn.model.linalg.whitening import Whitener
from rvnn.model.repair.spectra import Spectra

FEWEST_COEFFICIENTS = 3  # in the lowest octave
MOST_OCTAVES = 7  # At 256 Hz, they reach down to 1 Hz.
RANKS = {200: 64, 500: 32, math.inf: 20}  # the most spatial axes for up to so many cases, since a case costs rank³
MEAN_CASES = 40  # About so many cases give a band's log-Euclidean mean.
N_BEST_CHANNELS = 3  # A narrow band's merit is the mean over its best channels, since a rhythm may show in few.
REGULARISATION = 1e-3  # of the mean eigenvalue, added to each before whitening
NARROW_WIDTH, N_NARROW, NARROW_RANK = 8, 4, 12  # coefficients in a narrow band; how many are chosen; their most axes
WAVEFORM_TOPS = (1 / 8, 1 / 3)  # of the Nyquist rate
MOST_WAVEFORM = 1000  # numbers in its view


def band_rank(n_cases: int, n_channels: int) -> int:
    """Return how many spatial axes the bands keep."""
    return min(n_channels, next(rank for most, rank in RANKS.items() if n_cases <= most))


def fit_whitener(x: Tensor, intact: Tensor, rank: int) -> Whitener:
    """Fit a `Whitener` to a band's coefficients, (n_cases, n_channels, n), in the channels that are `intact`.

    The covariance is of pairwise complete channels. Each case's power is capped at the median, so that none dominates.
    """
    x = x * intact[:, :, None]
    power = x.square().sum((1, 2)) / intact.sum(1).clamp(min=1)
    x = (x * (power.median() / (power + 1e-30)).clamp(max=1).sqrt()[:, None, None]).transpose(0, 1).flatten(1).double()
    counts = intact.double().T @ intact.double() * (x.shape[1] / len(intact))
    values, axes = torch.linalg.eigh(x @ x.T / counts.clamp(min=1))
    # Pairs of channels were counted on different cases, which can push eigenvalues below zero by their error.
    values = values.abs() + REGULARISATION * values.abs().mean() - values[0].clamp(max=0) + 1e-12
    order = values.argsort(descending=True)
    roots = (axes * values.sqrt())[:, order]
    noise = roots[:, rank:].square().sum(1) + values.min() / 10
    return Whitener((axes / values.sqrt())[:, order[:rank]].T, roots[:, :rank], noise)


def fit_band(spectra: Spectra, low: float, high: float, rank: int) -> Band:
    """Fit a band's whitener, and then move it to the log-Euclidean mean of the whitened cases' covariances."""
    x = spectra.band(low, high)
    band = Band(low, high, fit_whitener(x, spectra.lost_fraction <= MOST_LOST, rank), rank / x.shape[2])
    some = slice(None, None, 1 + len(x) // MEAN_CASES)
    mean = (
        matrix_function(band.covariances(Spectra(spectra.coefficients[some], spectra.lost_fraction[some])), "log")
        .mean(0)
        .double()
    )
    old = band.whitener
    return replace(
        band,
        whitener=Whitener(
            matrix_function(-mean / 2, "exp") @ old.filter, old.mixing @ matrix_function(mean / 2, "exp"), old.noise
        ),
    )


def fit_octaves(spectra: Spectra, rank: int) -> list[Bands]:
    """Return a front end for each span of two octaves. One begins at every half octave, so that no rhythm is cut."""
    n_times = spectra.coefficients.shape[2]
    edges = [2 ** (-half / 2) for half in range(2 * MOST_OCTAVES + 1)]
    edges = [edge for edge in edges if edge * n_times >= FEWEST_COEFFICIENTS]
    spans = [(edges[2], 1.0), *zip(edges[4:], edges, strict=False)]
    return [Bands([fit_band(spectra, low, high, rank)]) for low, high in spans]


def _informative_bands(log_power: Tensor, targets: Tensor) -> list[int]:
    """Return the starts of the bands whose log power, (n_cases, n_channels, n_starts), best predicts the targets."""
    centred, targets = log_power - log_power.mean(0), targets - targets.mean(0)
    explained = (
        (centred.flatten(1).T @ (targets / (targets.norm(dim=0) + 1e-9))).square().sum(1).view(centred.shape[1:])
    )
    merit = (
        (explained / (centred.square().sum(0) + 1e-9)).topk(min(N_BEST_CHANNELS, len(explained)), dim=0).values.mean(0)
    )
    chosen = []
    for _ in range(min(N_NARROW, len(merit) // 4)):
        chosen.append(best := int(merit.argmax()))
        merit[max(0, best - 2) : best + 3] = -1
    return chosen


def fit_narrow_bands(spectra: Spectra, targets: Tensor, train: Tensor, rank: int) -> tuple[Bands, Tensor] | None:
    """Let each member choose narrow bands on its `train` cases. Also returns who chose which: (members, n_bands)."""
    n_times, stride = spectra.coefficients.shape[2], NARROW_WIDTH // 2
    if n_times < 8 * NARROW_WIDTH:
        return None
    power = torch.nn.functional.avg_pool1d(spectra.coefficients.square(), NARROW_WIDTH, stride)
    log_power = (power + 1e-9).log().masked_fill((spectra.lost_fraction > MOST_LOST)[:, :, None], torch.nan)
    log_power = log_power.where(~log_power.isnan(), log_power.nanmean(0).nan_to_num(0))
    choices = [_informative_bands(log_power[rows], targets[rows].to(log_power)) for rows in train]
    starts = sorted({start for choice in choices for start in choice})
    spans = [(start * stride / n_times, (start * stride + NARROW_WIDTH) / n_times) for start in starts]
    chosen = train.new_tensor([[start in choice for start in starts] for choice in choices])
    return Bands([fit_band(spectra, low, high, min(rank, NARROW_RANK)) for low, high in spans]), chosen


def fit_waveforms(spectra: Spectra, rank: int) -> list[Waveform]:
    """Return a front end for each of `WAVEFORM_TOPS` whose view is neither too short nor too large."""
    n_times, waveforms = spectra.coefficients.shape[2], []
    for top in WAVEFORM_TOPS:
        x = spectra.band(0, top)
        if 4 <= x.shape[2] <= MOST_WAVEFORM // min(rank, 4):
            whitener = fit_whitener(x, spectra.lost_fraction <= MOST_LOST, min(rank, MOST_WAVEFORM // x.shape[2]))
            sizes = whitener(x, spectra.lost_fraction > MOST_LOST)[0].square().mean((1, 2)).sqrt()
            waveforms.append(Waveform(0.0, top, whitener, float(sizes.median()) + 1e-9, n_times))
    return waveforms
