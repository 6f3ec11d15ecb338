"""A kernel readout behind a learned covariance filter.

The view passes through h(Ĉ + E_s + E_l), with h(λ) = (λ + α)^-1/2. Its outputs are linear in the filtered row, and
in that row's Matérn similarity to some centres. A centre is a noisy mean of several training rows.
A `product` readout has a diagonal filter, and a product of exponential kernels in place of Matérn's.
"""

from dataclasses import dataclass
from functools import cached_property

from rvnn.model.arrays import Array, like, namespace, to_numpy
from rvnn.model.compiled.panels import Panel
from rvnn.model.features import View
from rvnn.model.linalg.graph import DenseGraph
from rvnn.model.linalg.kernels import CentredKernel, exponential_product, matern, similarities_to, weighted_similarities
from rvnn.model.readouts import Description
from rvnn.model.repair.marginals import Warp

SOFTNESS = 0.06  # Least squares can give a class a probability below zero, which is bent back over about this range.


@dataclass(frozen=True)
class TargetWarp:
    """Skewed targets are learned on a warped scale. The arrays are (n_outputs,)."""

    warp: Warp
    variance: Array  # of the errors on that scale; without it, the way back would give a median, not a mean
    low: Array  # what the way back is clipped to
    high: Array


@dataclass(frozen=True)
class Sums:
    """What `update` goes on from."""

    root: Array | None  # R, where RᵀR sums the products of (features, targets); None until the first update
    kernel_ridge: float
    line_ridge: float
    n_rows: float | None = None  # the weight of the fit's rows, while there is no root


@dataclass(frozen=True)
class KernelReadout:
    front_end: int
    origin: Array  # (n_inputs,)
    filter: Array  # (members, n_inputs, width): h of the corrected covariance, up to a rotation and a scale
    centres: Array  # (members, n_centres, width)
    weights: Array  # (members, n_centres + width + 1, n_outputs)
    classify: bool
    target_warp: TargetWarp | None = None
    graph: DenseGraph | None = None  # the view's Ĉ, E_s and E_l, where they were learned
    sums: Sums | None = None
    product: bool = False

    def similarity(self, a: Array, b: Array) -> Array:
        """Return the kernel between two sets of filtered rows."""
        return exponential_product(a, b) if self.product else matern(a, b)

    @cached_property
    def _kernels(self) -> list[CentredKernel]:
        return [CentredKernel.of(each, product=self.product) for each in to_numpy(self.centres)]

    @cached_property
    def _kernel_weights(self) -> list[Panel]:
        return [Panel.of(each[: self.centres.shape[1]]) for each in to_numpy(self.weights)]

    def expand(self, filtered: Array) -> Array:
        """Return the regressors of filtered cases, (members, n_cases, width): their similarities, themselves, and 1."""
        xp = namespace(filtered)
        similarities = xp.stack([similarities_to(*pair) for pair in zip(filtered, self._kernels, strict=True)])
        return xp.concat([similarities, filtered, xp.ones_like(filtered[:, :, :1])], axis=2)

    def filtered(self, x: Array) -> Array:
        """Take a flat view, (n_cases, n_inputs), to (members, n_cases, width)."""
        centred = like(self.filter, x) - self.origin
        return centred * self.filter.diagonal(0, 1, 2)[:, None] if self.product else centred @ self.filter

    def features(self, x: Array) -> Array:
        """Filter and `expand` a flat view."""
        return self.expand(self.filtered(x))

    def outputs(self, view: View) -> Array:
        xp, filtered, n_centres = namespace(self.filter), self.filtered(view.flat), self.centres.shape[1]
        outputs = filtered @ self.weights[:, n_centres:-1] + self.weights[:, -1:]
        for own, rows, kernel, weights in zip(outputs, filtered, self._kernels, self._kernel_weights, strict=True):
            own += weighted_similarities(rows, kernel, weights)
        if back := self.target_warp:
            return back.warp.mean(outputs, back.variance).clip(back.low, back.high)
        return xp.log((outputs + (outputs**2 + SOFTNESS**2) ** 0.5) / 2 + 1e-12) if self.classify else outputs

    def describe(self) -> Description:
        return Description(self.graph, self.filter[0])
