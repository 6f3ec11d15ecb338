"""A wide readout that was solved in closed form."""

from dataclasses import dataclass

from rvnn.model.arrays import Array, like, namespace
from rvnn.model.features import View


def fourier_features(x: Array, frequencies: Array) -> Array:
    """Random Fourier features (Rahimi and Recht, 2007): their inner products approach a Gaussian kernel."""
    xp, phase = namespace(x), x @ frequencies
    if phase.dtype == xp.float32:
        return xp.concat([xp.cos(phase), xp.sin(phase)], axis=1)
    half = xp.tan(phase / 2)  # In float64, one tangent costs NumPy a fraction of a sine and a cosine.
    scale = 2 / (1 + half**2)
    return xp.concat([scale - 1, scale * half], axis=1)


@dataclass(frozen=True)
class RidgeReadout:
    """x @ linear + [cos, sin](x @ frequencies) @ waves + intercept, where the weights include the whitening."""

    front_end: int
    alpha: float  # of its whitening filter
    frequencies: Array  # (n_nodes * n_values, n_waves)
    linear: Array  # (members, n_nodes * n_values, n_outputs)
    waves: Array  # (members, 2 * n_waves, n_outputs)
    intercept: Array  # (members, 1, n_outputs)

    def outputs(self, view: View) -> Array:
        x = like(self.linear, view.flat)
        outputs = x @ self.linear + self.intercept
        return outputs + fourier_features(x, self.frequencies) @ self.waves if self.frequencies.shape[1] else outputs
