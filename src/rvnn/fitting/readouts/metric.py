"""Learn the filter in front of a kernel readout, by the marginal likelihood of a Gaussian process.

The metric is h² of the corrected covariance: (Ĉ + E_s + E_l + αI)⁻¹. E_s is diagonal: raising an entry mutes its
column. E_l has low rank: it lowers the variance along a few directions, which makes them count for more. It is
held as the metric's own gain, U Uᵀ, so that the corrected matrix stays positive definite.

Each member learns a metric without its own fold, so that the fold can still judge it.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rvnn.fitting.linalg import jittered_cholesky
from rvnn.fitting.plan import Descent
from rvnn.model.linalg.graph import DenseGraph, symmetric

RATE, BETAS = 0.17, (0.8, 0.95)  # Adam's, chosen on the field tables
DECAY_FRACTION = 0.4  # The learning rate falls to zero over this last part of the steps.
N_DIRECTIONS, FIRST_DIRECTIONS = 2, 0.01  # the rank of each member's E_l, and the size at which it starts
START = (math.log(3), 0.0, 0.0, -1.0, -1.5)  # the logs of α, the scale, and the kernel's, line's and noise's variances
START_VARIANCE = 25  # of a Gaussian prior about those logs
LEAST_NOISE = 1e-4  # as a fraction of the signal's variance, so that float32 can factor the kernel matrix
LEAST_ALPHA = 1e-4  # Likewise for the covariance.
L1_ROUNDING = 0.01  # The L1 penalty is taken as √(x² + this), which has a gradient at zero.
GAMMA_SPARSE, GAMMA_LOW_RANK = 0.4, 10.0  # in nats over all the training rows


@dataclass(frozen=True)
class Metric:
    """The metric's parameters, and the Gaussian process's. The first axis of each tensor is the members'."""

    covariance: Tensor  # Ĉ alone has no such axis: (n_inputs, n_inputs)
    settings: Tensor  # (members, 5), as in `START`
    muting: Tensor  # (members, n_inputs): log(1 + E_s / α)
    directions: Tensor  # U: (members, n_inputs, n_directions)

    def _uncorrected(self) -> tuple[Tensor, Tensor]:
        """Return the diagonal E_s + αI, and a root L of (Ĉ + E_s + αI)⁻¹ = L Lᵀ."""
        diagonal = (self.settings[:, :1] + self.muting).exp() + LEAST_ALPHA
        factor = jittered_cholesky(self.covariance + diagonal.diag_embed())
        identity = torch.eye(len(self.covariance)).to(factor)
        return diagonal, torch.linalg.solve_triangular(factor, identity, upper=False).mT

    def _size(self, root: Tensor) -> Tensor:
        """Return the root mean square length of the filtered rows."""
        return (((self.covariance @ root) * root).sum((1, 2), keepdim=True) + 1e-9).sqrt()

    def filter(self) -> Tensor:
        """Return F, whose F Fᵀ is the metric up to a factor: (members, n_inputs, n_inputs + n_directions)."""
        root = self._uncorrected()[1]
        return torch.cat([root / self._size(root), self.directions], 2) * self.settings[:, 1, None, None].exp()

    def variances(self) -> tuple[Tensor, Tensor, Tensor]:
        """Return the variances of the kernel, of each weight of the line, and of the noise: each (members, 1, 1)."""
        _, scale, kernel, line, noise = self.settings.exp()[:, :, None, None].unbind(1)
        return kernel, line / scale**2, noise + LEAST_NOISE * (kernel + line)

    def pooled(self) -> "Metric":
        """Return one member, the mean of these. It keeps twice as many directions as each of them has."""
        stacked = self.directions.transpose(0, 1).flatten(1) / len(self.directions) ** 0.5
        axes, lengths, _ = torch.linalg.svd(stacked, full_matrices=False)
        directions = (axes * lengths)[:, : 2 * self.directions.shape[2]]
        return Metric(self.covariance, self.settings.mean(0)[None], self.muting.mean(0)[None], directions[None])

    def graph(self) -> DenseGraph:
        """Return the first member's Ĉ, E_s and E_l, by (B⁻¹ + U Uᵀ)⁻¹ = B - B U (I + Uᵀ B U)⁻¹ Uᵀ B."""
        diagonal, root = self._uncorrected()
        directions = (self.directions * self._size(root))[0]
        lifted = (self.covariance + diagonal[0].diag()) @ directions
        inner = torch.eye(directions.shape[1]).to(lifted) + directions.T @ lifted
        sparse = self.settings[0, 0].exp() * self.muting[0].expm1()
        return DenseGraph(self.covariance, sparse.diag(), symmetric(-lifted @ torch.linalg.solve(inner, lifted.T)))


def likelihood_weights(gram: Tensor, noise: Tensor, y: Tensor) -> Tensor:
    """Return W = K⁻¹ - K⁻¹ y yᵀ K⁻¹ / n_outputs, where K is the `gram` matrix, to which the `noise` is added in place.

    The gradient of the negative log marginal likelihood of y, (members, n_rows, n_outputs), is ½ Σ W ∘ dK.
    """
    gram.diagonal(dim1=1, dim2=2).add_(noise[:, 0])
    inverse = torch.cholesky_inverse(jittered_cholesky(gram.mT)).mT
    solved = inverse @ y
    return inverse.baddbmm_(solved, solved.mT, alpha=-1 / y.shape[2])


def through_variances(variances: tuple[Tensor, ...], weight: Tensor, similarity: Tensor, inner: Tensor) -> Tensor:
    """Return ½ Σ W ∘ K, in which only the variances of the kernel, the line and the noise have gradients."""
    kernel, line, noise = (each.flatten() for each in variances)
    by_kernel, by_line = ((weight * each).sum((1, 2)) for each in (similarity, inner))
    return (kernel @ by_kernel + line @ by_line + noise @ weight.diagonal(dim1=1, dim2=2).sum(1)) / 2


def surrogate_loss(metric: Metric, x: Tensor, y: Tensor) -> Tensor:
    """Return a loss with the gradient of the negative log marginal likelihood of y, (members, n_rows, n_outputs).

    Everything of the size n_rows² is differentiated by hand, which spares autograd the inverse.
    """
    filtered, variances = x @ metric.filter(), metric.variances()
    with torch.no_grad():
        (kernel, line, noise), inner = variances, filtered @ filtered.mT
        lengths = inner.diagonal(dim1=1, dim2=2).contiguous()
        r = (lengths[:, :, None] + lengths[:, None]).sub_(inner, alpha=2).abs_().sqrt_()
        decay = r.neg().exp_()
        similarity = r.add_(1).mul_(decay)
        weight = likelihood_weights((kernel * similarity).addcmul_(line, inner), noise, y)
        slope = decay.mul_(weight).mul_(kernel)  # -2 W ∘ dK / d r²
        slope.diagonal(dim1=1, dim2=2).sub_(slope.sum(2))
        by_rows = slope.addcmul_(line, weight) @ filtered
    return (by_rows * filtered).sum() + through_variances(variances, weight, similarity, inner)


def _penalty(metric: Metric, gamma_sparse: float, gamma_low_rank: float) -> Tensor:
    """Return the published norms, of log(1 + E_s / α) and of U Uᵀ, and a weak pull of the settings to their start."""
    penalty = (metric.settings - metric.settings.new_tensor(START)).square().sum() / (2 * START_VARIANCE)
    if gamma_sparse < math.inf:
        penalty = penalty + gamma_sparse * (metric.muting.square() + L1_ROUNDING).sqrt().sum()
    return penalty + gamma_low_rank * metric.directions.square().sum() if gamma_low_rank < math.inf else penalty


def standardised(y: Tensor) -> Tensor:
    """Return centred responses whose mean variance is 1, in float32."""
    return ((y - y.mean(0)) / (y.var(0, correction=0).mean().sqrt() + 1e-12)).float()


def descend(
    learned: list[dict[str, Any]],
    loss: Callable[[Tensor], Tensor],
    penalty: Callable[[], Tensor],
    train: Tensor,
    descent: Descent,
    generator: torch.Generator,
) -> None:
    """Run Adam on these groups of one tensor each. The `loss` takes a batch of each member's `train` rows."""
    for group in learned:
        group["params"][0].requires_grad_()
    n_own, steps = int(train.sum(1).min()), min(descent.steps, 5 + train.shape[1] // 4)
    optimizer, size = torch.optim.Adam(learned, RATE, betas=BETAS), min(descent.batch_size, n_own)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min(1, (1 - step / steps) / DECAY_FRACTION))
    for _ in range(steps):
        rows = (torch.rand(train.shape, generator=generator).to(train.device) + train).topk(size, dim=1).indices
        with torch.enable_grad():
            (loss(rows) * n_own / size + penalty()).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def fit_metric(
    x: Tensor,
    y: Tensor,
    train: Tensor,
    covariance: Tensor,
    gammas: tuple[float, float],
    descent: Descent,
    generator: torch.Generator,
) -> Metric:
    """Learn each member's metric by Adam, on batches of its `train` rows, (members, n_rows). x is centred."""
    members, n_inputs = len(train), x.shape[1]
    x, y, covariance = x.float(), standardised(y), covariance.float()
    n_directions = min(N_DIRECTIONS, n_inputs) if gammas[1] < math.inf else 0
    directions = FIRST_DIRECTIONS * torch.randn(members, n_inputs, n_directions, generator=generator).to(x)
    metric = Metric(covariance, x.new_tensor(START).repeat(members, 1), x.new_zeros(members, n_inputs), directions)
    learned = [{"params": [metric.settings]}, {"params": [directions], "lr": RATE / 3 / n_inputs**0.5}]
    if gammas[0] < math.inf:
        learned.append({"params": [metric.muting]})
    descend(
        learned,
        lambda rows: surrogate_loss(metric, x[rows], y[rows]),
        lambda: _penalty(metric, *gammas),
        train,
        descent,
        generator,
    )
    return Metric(*(each.detach().double() for each in vars(metric).values()))
