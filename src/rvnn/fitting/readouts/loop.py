"""The training loop: Adam on the network, and proximal steps on the corrections."""

import math
from collections.abc import Iterator
from copy import deepcopy

import torch
from torch import Tensor, nn
from torch.nn import functional

from rvnn.fitting.plan import Schedule
from rvnn.fitting.training_set import Examples
from rvnn.messages import InputError
from rvnn.nn.correction import Covariance
from rvnn.nn.network import VNN
from rvnn.nn.penalties import Penalty
from rvnn.nn.proximal import ProximalAdam
from rvnn.progress import Progress

N_CHECKS = 50  # The loss is read, and early stopping looks at held-out rows, at most about this often.
PATIENCE = 8  # checks without a better held-out loss
MOST_CHECKED = 2000  # held-out rows
DIVERGED = 1e4  # Targets are standardised, so an untrained network's loss is near 1.


class RVNN(nn.Module):
    """A network with its corrected covariance."""

    def __init__(self, network: VNN, covariance: Covariance) -> None:
        super().__init__()
        self.network, self.covariance = network, covariance

    def forward(self, x: Tensor) -> Tensor:
        """Every member's output. From (n_nodes, n_rows, channels) to (members, n_rows, n_outputs)."""
        members = self.network.members
        return self.network(x.repeat(1, members, 1), self.covariance()).unflatten(0, (members, -1))


def losses(outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Each row's cross-entropy or mean squared error."""
    if targets.is_floating_point():
        return (outputs - targets).square().mean(1)
    # With the classes first, the softmax runs along whole vectors even when there are few of them.
    return functional.cross_entropy(outputs.T[None], targets[None], reduction="none", label_smoothing=smoothing)[0]


@torch.no_grad()
def held_out_losses(model: RVNN, examples: Examples, rows: Tensor) -> Tensor:
    """The weighted loss of each of these rows, under the member that left it out."""
    parts = []
    for part in rows.split(max(16, 2**14 // examples.signals.shape[2])):
        outputs = model(examples.signals[0, part].transpose(0, 1))
        parts.append(losses(outputs[examples.fold[part], torch.arange(len(part))], examples.targets[part]))
    return torch.cat(parts) * examples.weights[rows]


class _Noise:
    """Random numbers cost more than the layers they go into, so each draw is a random slice of one long run."""

    def __init__(self, schedule: Schedule, device: torch.device, generator: torch.Generator) -> None:
        self.schedule, self.device, self.generator = schedule, device, generator
        self.runs: dict[tuple[bool, int], Tensor] = {}

    def _like(self, x: Tensor, *, mask: bool) -> Tensor:
        size, keep = x.numel(), 1 - self.schedule.dropout
        if (mask, size) not in self.runs:
            run = (torch.rand if mask else torch.randn)(2 * size + 2**16, generator=self.generator)
            self.runs[mask, size] = ((run < keep) / keep if mask else run * self.schedule.noise).to(x)
        start = int(torch.randint(size + 2**16, (), generator=self.generator))
        return self.runs[mask, size][start : start + size].view(x.shape)

    def dropout(self, x: Tensor) -> Tensor:
        return x * self._like(x, mask=True) if self.schedule.dropout else x

    def jitter(self, x: Tensor) -> Tensor:
        return x.add_(self._like(x, mask=False)) if self.schedule.noise else x


def _batches(allowed: Tensor, n_copies: int, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the copy and the row of each example. Each member goes round its `allowed` rows, (members, n_rows)."""
    own = [each.nonzero()[:, 0] for each in allowed.cpu()]
    length = size * math.ceil(max(2048, *map(len, own)) / size)
    while True:
        rounds = [torch.rand(math.ceil(length / len(rows)), len(rows), generator=generator).argsort(1) for rows in own]
        order = torch.stack([rows[each.flatten()[:length]] for rows, each in zip(own, rounds, strict=True)])
        order = order.view(len(own), -1, size).transpose(0, 1).flatten(1).to(allowed.device)
        yield from zip(torch.randint(n_copies, order.shape, generator=generator).to(order), order, strict=True)


def train(
    model: RVNN,
    examples: Examples,
    allowed: Tensor,
    schedule: Schedule,
    penalties: dict[str, Penalty],
    generator: torch.Generator,
    progress: Progress,
) -> dict[str, list[float]]:
    """Train the network's weights that need a gradient, and the corrections named in `penalties`.

    Returns the history: at each check, the step and the mean training loss since the last one.
    With early stopping it has the held-out loss too, and the model is left as it was at the best check.
    """
    for name, matrix in model.covariance.named_parameters():
        matrix.requires_grad_(name in penalties)
    corrections = [ProximalAdam(model.covariance.get_parameter(name), penalty) for name, penalty in penalties.items()]
    weights = list(model.network.parameters())
    optimizer = torch.optim.AdamW(weights, betas=(0.9, 0.99), weight_decay=schedule.weight_decay, fused=True)
    n_copies, n_rows = examples.signals.shape[:2]
    pool, noise = examples.signals.flatten(0, 1), _Noise(schedule, allowed.device, generator)
    batches = _batches(allowed, n_copies, schedule.batch_size, generator)
    held = ((examples.fold >= 0) & (examples.fold < len(allowed))).nonzero()[:, 0]
    held = held[:: 1 + len(held) // MOST_CHECKED]
    period = 16 * math.ceil(schedule.steps / (16 * N_CHECKS))
    history: dict[str, list[float]] = {"step": [], "loss": [], "held_out_loss": []}
    recent, best = [], None

    for step, (copies, rows) in zip(range(schedule.steps), batches, strict=False):
        x = pool.index_select(0, copies * n_rows + rows).transpose(0, 1)
        x = noise.jitter(x.to(schedule.dtype, memory_format=torch.contiguous_format, copy=True))
        outputs = model.network(x, model.covariance(), noise.dropout)
        loss = losses(outputs, examples.targets[rows], schedule.smoothing).dot(examples.weights[rows]) / len(rows)
        if loss.requires_grad:
            loss.backward()
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        optimizer.zero_grad()
        for correction in corrections:
            correction.step(schedule.rate(step))
        recent.append(loss.detach())
        if (step + 1) % period and step + 1 < schedule.steps:
            continue

        history["step"].append(step + 1)
        history["loss"].append(float(torch.stack(recent).mean()))
        recent.clear()
        if not history["loss"][-1] < DIVERGED:
            raise InputError(
                f"Training diverged: the loss reached {history['loss'][-1]:.3g} at step {step + 1}. "
                f"Lower learning_rate (now {schedule.learning_rate:g}), or the filters' order."
            )
        progress("Training", (step + 1) / schedule.steps)
        for correction in corrections:
            if correction.count % correction.penalty.period:
                correction.settle()
        if schedule.early_stopping:
            seen = history["held_out_loss"]
            seen.append(float(held_out_losses(model, examples, held).mean()))
            if seen[-1] <= min(seen):
                best = deepcopy(model.state_dict())
            elif min(seen[-PATIENCE:]) > min(seen):
                break
    if best:
        model.load_state_dict(best)
    return history
