"""The published training step for a correction: a gradient step, then its penalty's proximal step."""

import torch
from torch import nn

from rvnn.nn.penalties import Penalty

MOMENTUM = 0.9  # Adam's usual β₁
POWER_STEPS = 100  # The gradient's mean square is taken over about this many steps, as by Adam's β₂ = 0.99.


class ProximalAdam:
    """Adam with one step size for a whole matrix, followed by the penalty's proximal step of that same size.

    A size for each entry would change the problem that the proximal step solves. With one, the matrix can come
    to rest only where the published objective is stationary. A penalty whose steps are saved up for a `period`
    misses that point by about the sum of those steps.
    """

    def __init__(self, matrix: nn.Parameter, penalty: Penalty) -> None:
        self.matrix, self.penalty, self.count = matrix, penalty, 0
        self.momentum, self.power, self.owed = torch.zeros_like(matrix), matrix.new_zeros(()), matrix.new_zeros(())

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
        if self.count % self.penalty.period == 0:
            self.settle()

    @torch.no_grad()
    def settle(self) -> None:
        """Take the proximal step for all the descent since the last one."""
        self.matrix.copy_(self.penalty.prox(self.matrix.nan_to_num(0, 0, 0), self.owed))
        self.owed.zero_()
