"""Repair observations, and give the results in the data's own units."""

from dataclasses import dataclass, replace

import numpy as np

from rvnn.data.observations import Observations
from rvnn.model.arrays import like, to_numpy, zero_for_nan
from rvnn.model.repair import Imputation, Repair, Repaired
from rvnn.model.repair.marginals import standardize, unstandardize


@dataclass(frozen=True)
class Inspection:
    """What repair makes of each cell. All have the data's shape."""

    flagged: np.ndarray  # observed, but an outlier
    replaced: np.ndarray  # flagged, missing or censored
    filled: np.ndarray  # in the data's units
    uncertainty: np.ndarray  # standard deviation of a replaced cell, in those units; 0 elsewhere
    outlyingness: np.ndarray  # absolute residual, in standard deviations; 0 where missing
    probability: np.ndarray  # of being damaged; 0 where missing

    def sparing(self, X: Observations, spared: np.ndarray) -> "Inspection":
        """Return the inspection in which these cells of X are left as they are."""
        kept = ~spared
        filled = np.where(spared, X.values, self.filled)
        return replace(
            self,
            flagged=self.flagged & kept,
            replaced=self.replaced & kept,
            filled=filled,
            uncertainty=self.uncertainty * kept,
        )


def repair_observations(repair: Repair, X: Observations) -> Repaired:
    """Standardise and repair X, in float64 and on the device that holds the repair."""
    return repair.repair(standardize(repair.scaling, like(repair.scaling.centre, X.substituted)), X)


def completed(rows: Repaired, X: Observations, z: np.ndarray) -> np.ndarray:
    """Return X's values, with those of its untrusted cells taken from the z-scores z.

    A censored cell keeps its stand-in, if that is what the repair took for its measurement.
    """
    values = rows.stage.nearest_allowed(unstandardize(to_numpy(rows.stage.scaling), z), X)
    stands_in = X.censored & to_numpy(rows.measured == rows.measured)
    return np.where(to_numpy(rows.untrusted) & ~stands_in, values, X.substituted)


def inspection_of(rows: Repaired, X: Observations, imputed: Imputation) -> Inspection:
    """Return what was found in the nodes X, as NumPy arrays. The fills are the `imputed` ones."""
    found = Inspection(
        flagged=rows.flagged,
        replaced=to_numpy(rows.untrusted) | np.isnan(X.values),
        filled=completed(rows, X, imputed.values),
        uncertainty=(imputed.deviation.swapaxes(1, -1) * to_numpy(rows.stage.scaling.spread)).swapaxes(1, -1),
        outlyingness=zero_for_nan(abs(rows.residual)),
        probability=rows.probability,
    )
    return to_numpy(found)
