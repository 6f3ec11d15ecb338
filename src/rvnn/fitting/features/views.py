"""Fit the stages before the readouts: the marginals, the repair and the front ends."""

from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from rvnn.data.censoring import substituted
from rvnn.fitting.copies import repair_for_training
from rvnn.fitting.disclosure import covariance_rows, without_rare_values
from rvnn.fitting.features.bands import band_rank, fit_narrow_bands, fit_octaves, fit_waveforms
from rvnn.fitting.features.ranks import fit_ranks
from rvnn.fitting.features.summaries import fit_summaries
from rvnn.fitting.repair.marginals import moment_scaling
from rvnn.fitting.repair.recordings import SAMPLE_CELLS, as_tensor, fit_repair, sample_size
from rvnn.fitting.repair.table import RepairOptions
from rvnn.fitting.settings import Settings
from rvnn.fitting.training_set import Data, task_of
from rvnn.model.arrays import chunks, finite_or_nan, spread_over
from rvnn.model.features import LARGEST_SIGNAL, FrontEnd
from rvnn.model.features.cells import Cells
from rvnn.model.linalg.gaussian import DenseGaussian, Gaussian
from rvnn.model.repair import Repair, ZeroFill
from rvnn.model.repair.marginals import LARGEST_Z
from rvnn.model.repair.recordings import instants
from rvnn.model.repair.spectra import spectra_of

READY_SHARE = 0.01  # The least prior share of outliers. It keeps a model of clean data ready for later damage.
MIXTURE_WORK = 6e7  # Less than a repair on its own gets: fills matter less here, and every prediction pays for them.
SHORTEST_SPECTRUM = 8  # samples


@dataclass(frozen=True)
class Front:
    repair: Repair
    covariance: Gaussian  # of the scores; the filters run on it
    front_ends: list[FrontEnd]  # The network reads the first.
    chosen: dict[int, Tensor] = field(default_factory=dict)  # by front end, which nodes each member may use


def _fit_covariance(X: np.ndarray, groups: np.ndarray | None, settings: Settings) -> tuple[Repair, Gaussian]:
    def by_rule(repair: Repair) -> Gaussian:
        assert rule
        return DenseGaussian(
            0 * repair.scaling.centre, rule(repair.scaling.transform(finite_or_nan(rows)), repair.scaling)
        )  # type: ignore[misc]

    rule, x = settings.covariance, as_tensor(substituted(X), settings.device)
    rows = (x if x.ndim == 2 else instants(x)) if rule else x
    if rule and not settings.repair:
        plain = ZeroFill(moment_scaling(rows))
        return plain, by_rule(plain)
    fitted = fit_repair(X, RepairOptions(rule, settings.mixture, READY_SHARE, MIXTURE_WORK), settings.device, groups)
    repair = fitted if settings.repair else ZeroFill(fitted.scaling)
    if rule:
        return repair, by_rule(repair)
    return repair, fitted.gaussian


def _add_recording_views(
    front: Front, X: np.ndarray, data: Data, places: np.ndarray, settings: Settings, generator: torch.Generator
) -> None:
    trusted = torch.cat([repair_for_training(front.repair, X[part]).trusted for part in chunks(len(X), X[0].size)])
    if settings.summarize:
        dense = front.covariance.dense()
        front.front_ends[0] = fit_summaries(trusted, dense, generator, fill=settings.repair)
    if X.shape[2] < SHORTEST_SPECTRUM or not (settings.bands or settings.waveform):
        return
    spectra, rank = spectra_of(trusted), band_rank(len(data.rows), X.shape[1])
    if settings.waveform:
        front.front_ends.extend(fit_waveforms(spectra, rank))
    if settings.bands:
        front.front_ends.extend(fit_octaves(spectra, rank))
        task = task_of(data, places, settings)
        if narrow := fit_narrow_bands(spectra, task.targets, task.allowed, rank):
            front.chosen[len(front.front_ends)] = narrow[1]
            front.front_ends.append(narrow[0])


def fit_front(data: Data, settings: Settings, generator: torch.Generator) -> Front:
    """From a sample of the rows or cases."""
    plain = settings.covariance and not settings.repair
    places = spread_over(len(data.rows), max(2, 4 * SAMPLE_CELLS // data.X[0].size) if plain else sample_size(data.X))
    X = data.X[data.rows[places]]
    if X.ndim == 2:
        X = without_rare_values(X)
    used = covariance_rows(X) if X.ndim == 2 and not settings.covariance else slice(None)
    repair, covariance = _fit_covariance(X[used], None if data.groups is None else data.groups[places][used], settings)
    cells = Cells(LARGEST_SIGNAL if settings.repair else LARGEST_Z, X.shape[2] if X.ndim == 3 else None)
    front = Front(repair, covariance, [cells])
    if X.ndim == 3 and (settings.summarize or settings.bands or settings.waveform):
        _add_recording_views(front, X, data, places, settings, generator)
    if X.ndim == 2 and settings.kernel and settings.ranks:
        front.front_ends.append(fit_ranks(repair_for_training(repair, X), task_of(data, places, settings).targets))
    return front
