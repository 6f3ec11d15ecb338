"""Repair in the data's own units."""

from collections.abc import Iterator
from dataclasses import dataclass, fields

import numpy as np

from rvnn.data.censoring import limits_of, substituted
from rvnn.model.arrays import like, row_chunks, to_numpy, zero_for_nan
from rvnn.model.repair import Repair, Repaired
from rvnn.model.repair.censoring import Bounds, bounds_of, ranges
from rvnn.model.repair.draws import draw
from rvnn.model.repair.marginals import standardize, unstandardize
from rvnn.model.repair.table import TableRepair


@dataclass(frozen=True)
class Inspection:
    """What repair makes of each cell. All have the data's shape."""

    flagged: np.ndarray  # observed, but an outlier
    replaced: np.ndarray  # flagged, missing or censored
    filled: np.ndarray  # in the data's units
    uncertainty: np.ndarray  # standard deviation of a replaced cell, in those units; 0 elsewhere
    outlyingness: np.ndarray  # absolute residual, in standard deviations; 0 where missing

    def sparing(self, X: np.ndarray, spared: np.ndarray) -> "Inspection":
        """With these cells of X left as they are."""
        kept = ~spared
        filled = np.where(spared, X, self.filled)
        return Inspection(self.flagged & kept, self.replaced & kept, filled, self.uncertainty * kept, self.outlyingness)


def _bounds(repair: Repair, X: np.ndarray) -> Bounds | None:
    if isinstance(repair, TableRepair) and repair.uses_limits and (limits := limits_of(X)):
        return bounds_of(limits, repair.support.measured, repair.scaling)
    return None


def repair_observations(repair: Repair, X: np.ndarray) -> Repaired:
    """Mend rows in float64, on the device that holds the repair. Only a committee can use a detection limit."""
    if isinstance(repair, TableRepair) and repair.uses_limits:
        return repair.repair(repair.scaling.transform(like(repair.scaling.centre, X)), _bounds(repair, X))
    return repair.repair(standardize(repair.scaling, like(repair.scaling.centre, substituted(X))))


def _possible(repair: Repair, X: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Scores as values that their columns can hold, and that censored cells of X allow."""
    values = to_numpy(unstandardize(repair.scaling, z))
    if not (isinstance(repair, TableRepair) and repair.uses_limits):
        return np.where(np.isnan(stand_in := substituted(X)) | ~np.isnan(X), values, stand_in)
    support = to_numpy(repair.support)
    if (limits := limits_of(X)) is None:
        return support.nearest(values)
    return np.where(limits.side == 0, support.nearest(values), values.clip(*ranges(limits, support.measured)))


def inspections(repair: Repair, X: np.ndarray) -> Iterator[tuple[slice, Inspection]]:
    """What repair finds in each chunk of X's rows."""
    for rows in row_chunks(X):
        with np.errstate(all="ignore"):
            repaired = repair_observations(repair, X[rows])
            replaced = to_numpy(repaired.untrusted) | np.isnan(X[rows])
            found = Inspection(
                flagged=repaired.flagged,
                replaced=replaced,
                filled=np.where(replaced, _possible(repair, X[rows], repaired.imputation.values), X[rows]),
                uncertainty=(repaired.imputation.deviation.swapaxes(1, -1) * repair.scaling.spread).swapaxes(1, -1),
                outlyingness=zero_for_nan(abs(repaired.residual)),
            )
        yield rows, to_numpy(found)


def inspect(repair: Repair, X: np.ndarray) -> Inspection:
    parts = [found for _, found in inspections(repair, X)]
    return Inspection(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(Inspection)))


def completions(repair: Repair, X: np.ndarray, n: int, rng: np.random.Generator) -> np.ndarray:
    """(n, *X.shape): X with its untrusted cells drawn anew each time."""
    tables = np.empty((n, *X.shape))
    for rows in row_chunks(X):
        with np.errstate(all="ignore"):
            repaired, bounds = repair_observations(repair, X[rows]), _bounds(repair, X[rows])
            for table in tables:
                drawn = _possible(repair, X[rows], draw(repair, repaired, bounds, rng))
                table[rows] = np.where(repaired.untrusted | np.isnan(X[rows]), drawn, X[rows])
    return tables
