"""The published training step for a correction: a gradient step, then its penalty's proximal step."""

import torch
from torch import nn

from rvnn.nn.penalties import Penalty

# Adam's β₁. At the usual 0.9, the batches' noise keeps pushing entries and eigenvalues off zero: on the field tables
# the corrections came out denser, and predicted no better.
MOMENTUM = 0.99
POWER_STEPS = 100  # The gradient's mean square is taken over about this many steps, as by Adam's β₂ = 0.99.


class ProximalAdam:
    """Adam with one step size for a whole matrix, followed by the penalty's proximal step of that same size.

    A size for each entry would change the problem that the proximal step solves. With one, the matrix can come
    to rest only where the loss plus the penalty is stationary.

    Parameters
    ----------
    matrix
        The parameter to train, such as a `CorrectedCovariance`'s `sparse` or `low_rank`.
    penalty
        Its penalty. Leave that out of the loss whose gradient you take.
    period
        Take one proximal step for this many gradient steps. Above 1, that saves a large matrix most of its
        eigendecompositions, and misses the stationary point by about the sum of those steps.

    Examples
    --------
    >>> from rvnn.nn import L1Norm
    >>> matrix = nn.Parameter(torch.zeros(2))
    >>> optimizer = ProximalAdam(matrix, L1Norm(1.0))
    >>> for _ in range(1000):
    ...     ((matrix - torch.tensor([3.0, 0.5])).square().sum() / 2).backward()
    ...     optimizer.step(rate=0.1)
    >>> matrix.detach().round(decimals=1)
    tensor([2., 0.])
    """

    def __init__(self, matrix: nn.Parameter, penalty: Penalty, period: int = 1) -> None:
        self.matrix = matrix
        self.penalty = penalty
        self.period = period
        self.count = 0
        self.momentum = torch.zeros_like(matrix)
        self.power = matrix.new_zeros(())  # the mean of the gradient's squared norm
        self.owed = matrix.new_zeros(())  # the sum of the step sizes since the last proximal step

    @torch.no_grad()
    def step(self, rate: float) -> None:
        """Descend the matrix's gradient, and clear it. The step size is rate x √N over the gradient's usual norm."""
        gradient, self.matrix.grad = self.matrix.grad, None
        if gradient is None:  # Filters of order 0 never look at the matrix.
            return
        self.count += 1
        self.momentum.lerp_(gradient, 1 - MOMENTUM)
        self.power.lerp_(torch.linalg.vector_norm(gradient).square(), 1 / min(self.count, POWER_STEPS))
        size = rate * len(self.matrix) ** 0.5 / (self.power.sqrt() + 1e-12)
        self.matrix.addcmul_(self.momentum, size, value=-1 / (1 - MOMENTUM**self.count))
        self.owed += size
        if self.count % self.period == 0:
            self._shrink()

    def settle(self) -> None:
        """Take the proximal step that is still owed, if any. With a `period`, call this before you read the matrix."""
        if self.count % self.period:
            self._shrink()

    @torch.no_grad()
    def _shrink(self) -> None:
        self.matrix.copy_(self.penalty.prox(self.matrix.nan_to_num(0, 0, 0), self.owed))
        self.owed.zero_()
