"""Learn the weight of each node in a product kernel, by the marginal likelihood of a Gaussian process.

The kernel is exp(-Σ_j w_j |x_j - x'_j|): a product of one exponential kernel for each node. Unlike a kernel of the
Euclidean distance, it can follow a step along one node, such as a threshold or a change of level, and the few nodes
that such steps depend on together. Its filter is diagonal: the weights mute nodes, as E_s does in `metric`.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from rvnn.fitting.linalg import jittered_cholesky
from rvnn.fitting.readouts.metric import L1_ROUNDING, LEAST_NOISE, START_VARIANCE, descend, standardised
from rvnn.model.linalg.kernels import exponential_product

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


def surrogate_loss(metric: ProductMetric, x: Tensor, y: Tensor) -> Tensor:
    """Return a loss with the gradient of the negative log marginal likelihood, as `metric.surrogate_loss` does."""
    filtered, (kernel, line, noise) = x * metric.weights()[:, None], metric.variances()
    gram = kernel * exponential_product(filtered, filtered) + line * filtered @ filtered.mT
    gram = gram + noise * torch.eye(x.shape[1]).to(x)
    with torch.no_grad():
        inverse = torch.cholesky_inverse(jittered_cholesky(gram))
        solved = inverse @ y
        weight = torch.baddbmm(inverse, solved, solved.mT, alpha=-1 / y.shape[2])
    return (weight * gram).sum() / 2


def fit_product_metric(x: Tensor, y: Tensor, train: Tensor, gamma: float, generator: torch.Generator) -> ProductMetric:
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
    descend(learned, lambda rows: surrogate_loss(metric, x[rows], y[rows]), penalty, train, generator)
    return ProductMetric(*(each.detach().double() for each in vars(metric).values()))
