"""Each column's marginal: its centre and spread, a warp against skew, and the values that it can hold."""

from dataclasses import dataclass, replace

import numpy as np

from rvnn.model.arrays import Array, asinh, namespace
from rvnn.model.compiled.elementwise import sinh

LARGEST_Z = 1e5  # Farther cells, infinite ones too, are held here: still outliers, and safe to square.
LARGEST_ANGLE = 30.0  # Its sinh is beyond any z-score.
MOST_STEPS = 10  # A column of no more steps than this is a rating scale, which ends where its values do.
FULL_SCALES = 100, 1  # A column of positive values up to one of these may be a percentage or a fraction.
DRAW_REACH = 2  # A draw may pass an open end of its column's support by so many times its width.
LARGEST_LOG_VARIANCE = 2.0  # Past this, the mean of a warped Gaussian is set by a tail that no data has shown.


@dataclass(frozen=True)
class Scaling:
    """Centre and spread of each column, all (n_features,).

    A column that is not `varying` was constant or all but empty, and its z-scores are 0. Those from `safe_low` to
    `safe_high` are never outliers: they are the ordinary values of a binary or mostly constant column, and the nodes
    of a category, a date or an angle.
    """

    centre: Array
    spread: Array
    varying: Array
    safe_low: Array
    safe_high: Array

    def transform(self, x: Array) -> Array:
        """Return the z-scores (x - centre) / spread."""
        xp = namespace(x)
        z = ((x - self.centre) / self.spread).clip(-LARGEST_Z, LARGEST_Z)
        return xp.where(self.varying | xp.isinf(x), z, z * 0)

    def inverse(self, z: Array) -> Array:
        """Return z-scores in the data's own units."""
        return self.centre + z * self.spread * self.varying

    def unsafe(self, z: Array) -> Array:
        """Mark the z-scores that may be outliers."""
        return (z < self.safe_low) | (z > self.safe_high)


def standardize(scaling: Scaling, x: Array) -> Array:
    """Return the z-scores of a table or of recordings, whose columns are their second axis."""
    return scaling.transform(x.swapaxes(1, -1)).swapaxes(1, -1)


def unstandardize(scaling: Scaling, z: Array) -> Array:
    """Undo `standardize`."""
    return scaling.inverse(z.swapaxes(1, -1)).swapaxes(1, -1)


def _sinh(x: Array) -> Array:
    """NumPy's own is as slow as its `asinh`."""
    if not isinstance(x, np.ndarray):
        return x.sinh()
    if x.dtype == np.float32:
        return sinh(x)
    grown = np.exp(x)
    return (grown - 1 / grown) / 2


@dataclass(frozen=True)
class Warp:
    """The inverse hyperbolic sine transform, asinh((z - origin) / width), standardised (Johnson's S_U, 1949).

    It takes the z-scores of a skewed column to a scale on which they are nearly Gaussian. It is a logarithm far from
    the origin, and a line near it. A column with no skew has a huge width.
    """

    origin: Array  # (n_features,)
    width: Array
    scaling: Scaling  # of the asinh

    def transform(self, z: Array) -> Array:
        xp = namespace(z)
        warped = (asinh((z - self.origin) / self.width) - self.scaling.centre) / self.scaling.spread
        return xp.where(abs(z) >= LARGEST_Z, z, warped)

    def inverse(self, w: Array) -> Array:
        angle = (self.scaling.centre + w * self.scaling.spread).clip(-LARGEST_ANGLE, LARGEST_ANGLE)
        return self.origin + self.width * _sinh(angle)

    def slope(self, z: Array) -> Array:
        """Return the derivative of `transform` at z."""
        return 1 / (((z - self.origin) ** 2 + self.width**2) ** 0.5 * self.scaling.spread)

    def mean(self, w: Array, variance: Array) -> Array:
        """Return the mean of `inverse` over a Gaussian about w, by E sinh(a + ε) = sinh(a) exp(var ε / 2)."""
        growth = namespace(w).exp((variance * self.scaling.spread**2).clip(max=LARGEST_LOG_VARIANCE) / 2)
        return self.origin + (self.inverse(w) - self.origin) * growth


@dataclass(frozen=True)
class Support:
    """What each column can hold, in the data's own units. All are (n_features,)."""

    low: Array
    high: Array
    step: Array  # between the values of a count, a scale or a binary column; 0 in any other
    least: Array  # the smallest measured value, below which "n.d." lies
    greatest: Array  # the largest, above which ">ULOQ" lies

    @property
    def measured(self) -> tuple[Array, Array]:
        return self.least, self.greatest

    @property
    def is_rating(self) -> Array:
        return (self.step > 0) & (self.high - self.low <= MOST_STEPS * self.step)

    def z_range(self, scaling: Scaling) -> tuple[Array, Array]:
        """Return each column's lowest and highest z-score."""
        return (self.low - scaling.centre) / scaling.spread, (self.high - scaling.centre) / scaling.spread

    def for_draws(self) -> "Support":
        """Widen the ends that only tame an imputed mean. A pile, a full scale and a change of sign still end a column.

        Holes may hide values beyond all that were measured, and draws that could not follow them would be biased.
        """
        xp, margin = namespace(self.low), DRAW_REACH * (self.high - self.low)
        full = (self.high == FULL_SCALES[0]) | (self.high == FULL_SCALES[1])
        low = xp.where((self.low < self.least) & (self.low < 0), self.low - margin, self.low)
        high = xp.where((self.high > self.greatest) & (self.high > 0) & ~full, self.high + margin, self.high)
        return replace(self, low=low, high=high)

    def nearest(self, x: Array) -> Array:
        """Clip x to each column's range, and round it to the column's step."""
        xp, stepped = namespace(x), self.step > 0
        x = x.clip(self.low, self.high)
        rounded = self.low + xp.round((x - self.low) / xp.where(stepped, self.step, 1.0)) * self.step
        return xp.where(stepped, rounded, x).clip(self.low, self.high)
