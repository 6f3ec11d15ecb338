"""Readouts that were solved by ridge regression."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.features import View
from rvnn.model.readouts import Description


@dataclass(frozen=True)
class RidgeReadout:
    """A linear function of a view.

    With a `tail`, each logit that lies g below the largest becomes -log(1 + g / tail). A softmax of those falls as a
    power of g, as the posterior of Student t classes would, where that of Gaussian ones falls exponentially.
    """

    front_end: int
    weights: Array  # (members, n_nodes * n_values, n_outputs)
    intercept: Array  # (members, 1, n_outputs)
    tail: float | None = None

    def outputs(self, view: View) -> Array:
        xp, linear = namespace(self.weights), like(self.weights, view.flat) @ self.weights + self.intercept
        return -xp.log1p((xp.max(linear, axis=2, keepdims=True) - linear) / self.tail) if self.tail else linear

    def describe(self) -> Description:
        return Description(input_weights=self.weights)


@dataclass(frozen=True)
class FourierRidgeReadout:
    """A linear function of a whitened view and of its random Fourier features (Rahimi and Recht, 2007).

    The outputs are x @ linear + [cos, sin](x @ frequencies) @ fourier_weights + intercept, where the weights include
    the whitening. Files of releases 0.1.0 and 0.2.0 hold this stage, and no fit makes it.
    """

    front_end: int
    alpha: float  # of its whitening filter
    frequencies: Array  # (n_nodes * n_values, n_frequencies)
    linear: Array  # (members, n_nodes * n_values, n_outputs)
    fourier_weights: Array  # (members, 2 * n_frequencies, n_outputs)
    intercept: Array  # (members, 1, n_outputs)

    def outputs(self, view: View) -> Array:
        xp, x = namespace(self.linear), like(self.linear, view.flat)
        phase = x @ self.frequencies
        return (
            x @ self.linear + xp.concat([xp.cos(phase), xp.sin(phase)], axis=1) @ self.fourier_weights + self.intercept
        )

    def describe(self) -> Description:
        return Description()
