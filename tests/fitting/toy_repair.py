"""A whole repair in one file: it flags what lies past four deviations, and imputes each column's mean."""

from dataclasses import dataclass, replace

import numpy as np

from rvnn.fitting.repair.given_covariance import as_instants, covariance_rule, gaussian_by_rule
from rvnn.fitting.repair.marginals import quantile_scaling
from rvnn.fitting.stages import RepairFit
from rvnn.model.arrays import like, namespace
from rvnn.model.linalg.gaussian import Conditional, DenseGaussian
from rvnn.model.repair import Imputation, Repaired
from rvnn.model.repair.marginals import Scaling


@dataclass(frozen=True)
class MeanRepair:
    scaling: Scaling
    gaussian: DenseGaussian

    def repair(self, z, X):
        residuals = self.residuals(z)
        return Repaired(self, z, abs(residuals) > 4, residuals)

    def impute(self, rows):
        values = namespace(rows.measured).where(rows.untrusted, self.gaussian.location, rows.measured)
        return Imputation(values, like(values, rows.untrusted))

    def draw(self, rows, rng):
        """One deviation up or down, so that a test can tell these draws from any others."""
        return self.gaussian.location + rng.choice([-1, 1], rows.measured.shape)

    def nearest_allowed(self, values, X):
        return values

    def residuals(self, z):
        return z - self.gaussian.location

    def conditional(self, z):
        return Conditional(self.gaussian.location + np.zeros_like(z), np.ones_like(z))


def fit(X, options, groups):
    scaling = quantile_scaling(as_instants(X, options.device))
    return MeanRepair(scaling, gaussian_by_rule(covariance_rule("sample"), X, scaling, options.device))


def update(repair, X, weight):
    z = repair.scaling.transform(X.values)
    return replace(repair, gaussian=repair.gaussian.mixed_with(z, np.isnan(z), weight))


FIT = RepairFit(lambda X, options: X.ndim == 2, fit, update)
