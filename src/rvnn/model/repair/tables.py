"""Repair of rows, each from its own other cells."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, namespace
from rvnn.model.linalg.gaussian import Gaussian
from rvnn.model.repair import Fill, Mended
from rvnn.model.repair.marginals import Scaling
from rvnn.model.repair.outliers import ResidualModel, judge


@dataclass(frozen=True)
class TableRepair:
    """One Gaussian flags and fills. Models from release 0.1.0 have it."""

    scaling: Scaling
    gaussian: Gaussian
    residuals: ResidualModel

    def mend(self, z: Array) -> Mended:
        xp, verdict = namespace(z), judge(z, self.gaussian, self.residuals, self.scaling)
        untrusted = verdict.flagged | (z != z)

        def fill(hidden: Array) -> Fill:
            mean, deviation = verdict.mean, verdict.deviation
            if (hidden != untrusted).any():
                given = self.gaussian.condition(z, hidden, every_cell=False)
                mean, deviation = given.mean, given.variance**0.5 * verdict.stretch
            return Fill(xp.where(hidden, mean, z), deviation * hidden)

        return Mended(z, verdict.flagged, (z - verdict.mean) / verdict.deviation, fill)
