"""Fit the test of spikes in a log: how well time predicts each column, and how often it is contradicted."""

from dataclasses import replace
from typing import cast

import numpy as np
import torch

from rvnn.data.time.timeline import Grid
from rvnn.fitting.repair.damage import CHANCE_CELLS, CHANCE_FRACTION
from rvnn.fitting.repair.pulses import fit_pulses
from rvnn.fitting.repair.residuals import MOST_OUTLIERS, fit_residual_model
from rvnn.fitting.repair.table import ASIDE_FRACTION
from rvnn.model.arrays import mapped, quantiles, to_numpy
from rvnn.model.repair import Repaired
from rvnn.model.repair.damage import DamageModel
from rvnn.model.repair.logs.spikes import Neighbourhood, Predictors, SpikeTest
from rvnn.model.repair.table import TableRepair
from rvnn.model.repair.time import are_pulses, usual_size

CLEARLY_BETTER = 0.8  # One prediction beats another if its errors are at most this fraction as large.
RESOLUTION_LEVEL = 0.1  # This quantile of a column's changes, without those of zero, is its resolution.
CONTRADICTED = 8.0  # Time contradicts a cell that lies so many standard deviations outside its brackets.


def _deviation(errors: np.ndarray) -> np.ndarray:
    """Return a robust standard deviation of each column of errors, (n_rows, n_nodes)."""
    return usual_size(np.nan_to_num(np.abs(errors.T)), ~np.isnan(errors.T))[:, 0]


def _fit_predictors(around: Neighbourhood, serial: np.ndarray) -> Predictors:
    """Compare the predictions. None is held to less than a column's resolution, in which it may flicker.

    A column that mostly rests, as rain does, is predicted as well by its median `alone`. Its bursts are no spikes.
    """
    w = around.values
    alone, by_row, own, following = (
        _deviation(w - each)
        for each in (quantiles(w, 0.5), around.by_row.mean, around.own.centre, around.following.centre)
    )
    changes = np.abs(np.diff(w, axis=0))
    resolution = np.nan_to_num(quantiles(np.where(changes > 0, changes, np.nan), RESOLUTION_LEVEL)[0], posinf=1, nan=1)
    deviation = np.maximum(np.minimum(own, following), resolution)
    smooth = serial & (own < CLEARLY_BETTER * alone)
    decisive = serial & (deviation < CLEARLY_BETTER * np.minimum(by_row, alone))
    return Predictors(smooth, smooth & (own < following), decisive, deviation)


def _rates(contradicted: np.ndarray, observed: np.ndarray, decisive: np.ndarray) -> np.ndarray:
    """Return each node's rate of damage: that of the typical column, or its own if that is clearly higher."""
    counts, n_observed = contradicted.sum(0), observed.sum(0).clip(min=1)
    typical = np.quantile(((counts - 1) / n_observed)[decisive], 0.5, method="lower") if decisive.any() else 0
    return np.maximum(typical, (counts - CHANCE_CELLS) / n_observed - CHANCE_FRACTION).clip(0, MOST_OUTLIERS) * decisive


def fit_spike_test(repair: TableRepair, rows: Repaired, grid: Grid, serial: np.ndarray) -> SpikeTest:
    """Fit to the repaired rows of a grid. `serial` marks the nodes that follow time."""
    around = Neighbourhood.of(repair, rows, grid)
    predictors, w = _fit_predictors(around, serial), around.values
    expected, heights = predictors.expected(around), w - around.own.centre
    outside = np.abs(w - predictors.nearest(around)) > CONTRADICTED * np.sqrt(expected.variance)
    contradicted = outside & predictors.decides(around)
    pulses = fit_pulses(heights.T[None], (contradicted | rows.flagged).T[None])
    aside = contradicted | (rows.flagged & ~predictors.decisive)
    fitted = fit_residual_model(
        torch.from_numpy(w), torch.from_numpy(aside), mapped(expected, torch.from_numpy), ASIDE_FRACTION
    )

    damage, usual = cast(DamageModel, repair.damage), repair.residual_model
    rates = _rates(contradicted & ~are_pulses(heights.T, pulses).T, ~np.isnan(w), predictors.decisive)
    damage = replace(damage, rate=np.maximum(damage.rate, rates))
    return SpikeTest(predictors, replace(to_numpy(fitted), low=usual.low, high=usual.high), damage, pulses)
