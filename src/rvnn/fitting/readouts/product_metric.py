"""Learn the weight of each node in a product kernel, by the marginal likelihood of a Gaussian process.

The kernel is exp(-Σ_j w_j |x_j - x'_j|): a product of one exponential kernel for each node. Unlike a kernel of the
Euclidean distance, it can follow a step along one node, such as a threshold or a change of level, and the few nodes
that such steps depend on together. Its filter is diagonal: the weights mute nodes, as E_s does in `metric`.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from rvnn.fitting.plan import Descent
from rvnn.fitting.readouts.metric import (
    L1_ROUNDING,
    LEAST_NOISE,
    START_VARIANCE,
    descend,
    likelihood_weights,
    standardised,
    through_variances,
)
from rvnn.model.compiled import on_host
from rvnn.model.compiled.panels import weighted_differences
from rvnn.model.linalg.kernels import CentredKernel

START = (0.0, 0.0, -1.0, -1.5)  # the logs of the scale, and of the kernel's, the line's and the noise's variances


@dataclass(frozen=True)
class ProductMetric:
    """The first axis of each tensor is the members'."""

    settings: Tensor  # (members, 4), as in `START`
    log_weights: Tensor  # (members, n_inputs)
    spread: Tensor  # of each input; it has no members' axis

    def weights(self) -> Tensor:
        """Return w. At the start, two rows lie about 1 apart."""
        return (self.settings[:, :1] + self.log_weights).exp() / (self.spread.sum() + 1e-9)

    def filter(self) -> Tensor:
        return self.weights().diag_embed()

    def variances(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the variances of the kernel, of each weight of the line, and of the noise: each (members, 1, 1)."""
        _, kernel, line, noise = self.settings.exp()[:, :, None, None].unbind(1)
        size = (self.weights() * self.spread).square().sum(1)[:, None, None] + 1e-12
        return kernel, line / size, noise + LEAST_NOISE * (kernel + line)

    def pooled(self) -> "ProductMetric":
        """Return one member, the mean of these."""
        return ProductMetric(self.settings.mean(0)[None], self.log_weights.mean(0)[None], self.spread)

    def graph(self) -> None:
        """A diagonal filter is no function of a covariance."""


@on_host
def _similarities(filtered: np.ndarray) -> np.ndarray:
    """Return the product kernel among each member's rows, (members, n_rows, n_inputs)."""
    return np.array([CentredKernel.of(rows, product=True)(rows) for rows in filtered])


@on_host
def _summed_differences(x: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return each member's `weighted_differences`: (members, n_inputs)."""
    return np.array([weighted_differences(*pair) for pair in zip(x, weights, strict=True)])


def surrogate_loss(metric: ProductMetric, x: Tensor, y: Tensor) -> Tensor:
    """Return a loss with the gradient of the negative log marginal likelihood, as `metric.surrogate_loss` does."""
    weights, variances = metric.weights(), metric.variances()
    with torch.no_grad():
        (kernel, line, noise), filtered = variances, x * weights[:, None]
        similarity, inner = _similarities(filtered), filtered @ filtered.mT
        weight = likelihood_weights((kernel * similarity).addcmul_(line, inner), noise, y)
        by_line = line[:, 0] * ((weight @ filtered) * x).sum(1)
        by_weights = by_line - kernel[:, 0] * _summed_differences(x, weight * similarity)
    return (by_weights * weights).sum() + through_variances(variances, weight, similarity, inner)


def fit_product_metric(
    x: Tensor, y: Tensor, train: Tensor, gamma: float, descent: Descent, generator: torch.Generator
) -> ProductMetric:
    """Learn each member's weights on its `train` rows, (members, n_rows). x is centred.

    Their logs have an L1 penalty of `gamma`. If that is infinite, all nodes weigh the same.
    """
    x, y, members = x.float(), standardised(y), len(train)
    metric = ProductMetric(
        x.new_tensor(START).repeat(members, 1), x.new_zeros(members, x.shape[1]), x.std(0, correction=0)
    )

    def penalty() -> Tensor:
        pull = (metric.settings - x.new_tensor(START)).square().sum() / (2 * START_VARIANCE)
        return pull + gamma * (metric.log_weights.square() + L1_ROUNDING).sqrt().sum() if gamma < math.inf else pull

    learned = [{"params": [metric.settings]}]
    if gamma < math.inf:
        learned.append({"params": [metric.log_weights]})
    descend(learned, lambda rows: surrogate_loss(metric, x[rows], y[rows]), penalty, train, descent, generator)
    return ProductMetric(*(each.detach().double() for each in vars(metric).values()))
