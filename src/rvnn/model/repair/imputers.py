"""The imputers that model a table's rows on one scale, and what each predicts for the hidden cells."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rvnn.model.arrays import Array, like, mapped, namespace, to_numpy
from rvnn.model.linalg.gaussian import Conditional, Gaussian
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.linalg.student import log_inlier_density, log_peak
from rvnn.model.repair.marginals import Warp

TAIL = 5.0  # The degrees of freedom of an imputer's density. Real residuals have heavier tails than a Gaussian's.


@dataclass(frozen=True)
class Predictions:
    """Each imputer's prediction of each hidden cell, in reading order. All are (n_hidden_cells, n_imputers)."""

    mean: Array  # in z-scores
    transformed_mean: Array  # on the imputer's own scale
    transformed_variance: Array


def of_columns(warp: Warp, columns: Array) -> Warp:
    """Return the warp of some cells' columns, ready for arrays that have one more axis."""
    at, scaling = columns[..., None], warp.scaling
    return Warp(warp.origin[at], warp.width[at], replace(scaling, centre=scaling.centre[at], spread=scaling.spread[at]))


@dataclass(frozen=True)
class Imputers:
    """The imputers of one scale: a Gaussian, and then each of some Gaussian mixtures."""

    warp: Warp | None  # None for the z-scores as they are
    gaussian: Gaussian
    mixtures: Mixtures | None = None

    @property
    def n_imputers(self) -> int:
        return 1 + (len(self.mixtures.sizes) if self.mixtures else 0)

    def transform(self, z: Array) -> Array:
        return self.warp.transform(z) if self.warp else z

    def inverse(self, transformed: Array) -> Array:
        return self.warp.inverse(transformed) if self.warp else transformed

    def slope(self, z: Array) -> Array:
        """Return the derivative of `transform` at z."""
        return self.warp.slope(z) if self.warp else namespace(z).ones_like(z)

    @cached_property
    def _single_warp(self) -> Warp | None:
        """The warp in float32, as the mixtures' posteriors are."""
        return self.warp and mapped(to_numpy(self.warp), lambda each: each.astype(np.float32))

    def _mixture_moments(self, mixtures: Mixtures, transformed: Array, hidden: np.ndarray) -> np.ndarray:
        """Return each mixture's `Predictions`, as one array. They are its components', weighted by responsibility."""
        own, plain = np.empty((2, 2, np.count_nonzero(hidden), len(mixtures.sizes)), np.float32)
        slots, warp = hidden.cumsum().reshape(hidden.shape) - 1, self._single_warp
        for each in mixtures.posteriors(transformed, hidden):
            mean, variance = np.ascontiguousarray(each.mean), each.variance * each.inflation
            cells = slots[each.rows, each.columns]
            mixtures.pool(each, mean, variance, cells, own)
            if warp:
                mixtures.pool(each, of_columns(warp, each.columns).mean(mean, variance), variance, cells, plain)
        return np.stack([(plain if warp else own)[0], *own])

    def predict(self, z: Array, hidden: Array, given: Conditional) -> Predictions:
        """Return each imputer's conditional moments. `given` are the Gaussian's."""
        xp, at = namespace(z), namespace(z).nonzero(hidden)
        mean, variance = given.mean[at][:, None], given.variance[at][:, None]
        parts = [of_columns(self.warp, at[1]).mean(mean, variance) if self.warp else mean, mean, variance]
        if self.mixtures:
            others = like(z, self._mixture_moments(self.mixtures, self.transform(z), to_numpy(hidden)))
            parts = [xp.concat(pair, axis=1) for pair in zip(parts, others, strict=True)]
        return Predictions(*parts)

    def variance(self, found: Predictions, columns: Array) -> Array:
        """Return the predictions' variances in z-scores, by the delta method."""
        return found.transformed_variance / (of_columns(self.warp, columns).slope(found.mean) ** 2 if self.warp else 1)

    def log_density(self, found: Predictions, z: Array, columns: Array) -> Array:
        """Return the log density of the z-scores z, (n_cells, 1), under each prediction.

        That is a Student t with the prediction's mean and variance on this scale, times the warp's Jacobian.
        """
        warp = of_columns(self.warp, columns) if self.warp else None
        residual = (warp.transform(z) if warp else z) - found.transformed_mean
        density = log_inlier_density(
            residual, (found.transformed_variance * (TAIL - 2) / TAIL) ** 0.5, TAIL, log_peak(like(z, [TAIL]))
        )
        return density + namespace(z).log(warp.slope(z)) if warp else density
