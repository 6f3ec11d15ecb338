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
from rvnn.nn.network import RVNN
from rvnn.nn.penalties import Penalty, SymmetricNuclearNorm
from rvnn.nn.proximal import ProximalAdam
from rvnn.progress import Progress

N_CHECKS = 50  # The loss is read, and early stopping looks at held-out rows, at most about this often...
FEWEST_BETWEEN = 16  # ...and with at least this many steps between.
PATIENCE = 25  # checks without a better held-out loss. A plain VNN's loss can stay level for hundreds of steps.
NODES_PER_SAVED_STEP = 64  # A large E_l takes one eigendecomposition for N / 64 steps, since each costs N³.
MOST_CHECKED = 2000  # held-out rows
BETAS = 0.9, 0.99  # Adam's. The second is below the usual 0.999, because a fit has only hundreds of steps.
DIVERGED = 1e4  # Targets are standardised, so an untrained network's loss is near 1.


def losses(outputs: Tensor, targets: Tensor, smoothing: float = 0.0) -> Tensor:
    """Return each row's cross-entropy or mean squared error."""
    if targets.is_floating_point():
        return (outputs - targets).square().mean(1)
    # With the classes first, the softmax runs along whole vectors even when there are few of them.
    return functional.cross_entropy(outputs.T[None], targets[None], reduction="none", label_smoothing=smoothing)[0]


@torch.no_grad()
def held_out_losses(model: RVNN, examples: Examples) -> Tensor:
    """Return the weighted losses of an even sample of the tuning rows, each under the member tested on it."""
    data, signals, parts = examples.data, examples.signals[0], []
    tester, rows = torch.from_numpy(data.splits.tester).to(signals.device), data.tuning.any(0).nonzero()[:, 0]
    rows = rows[:: 1 + len(rows) // MOST_CHECKED]
    for part in rows.split(max(16, 2**14 // signals.shape[2])):
        outputs = model.by_member(signals[0, part].transpose(0, 1))
        parts.append(losses(outputs[tester[part], torch.arange(len(part))], data.targets[part]))
    return torch.cat(parts) * data.weights[rows].float()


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


def _batches(train: Tensor, n_copies: int, size: int, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield the copy and the row of each example. Each member goes round its `train` rows, (members, n_rows)."""
    own = [each.nonzero()[:, 0] for each in train.cpu()]
    length = size * math.ceil(max(2048, *map(len, own)) / size)
    while True:
        rounds = [torch.rand(math.ceil(length / len(rows)), len(rows), generator=generator).argsort(1) for rows in own]
        order = torch.stack([rows[each.flatten()[:length]] for rows, each in zip(own, rounds, strict=True)])
        order = order.view(len(own), -1, size).transpose(0, 1).flatten(1).to(train.device)
        yield from zip(torch.randint(n_copies, order.shape, generator=generator).to(order), order, strict=True)


def _batch_losses(
    model: RVNN, examples: Examples, rows: Tensor, schedule: Schedule, generator: torch.Generator
) -> Iterator[Tensor]:
    """Yield the weighted mean loss of one batch after another, with input noise and dropout."""
    signals, targets, weights = examples.signals[0], examples.data.targets, examples.data.weights.float()
    pool, noise = signals.flatten(0, 1), _Noise(schedule, rows.device, generator)
    for copies, batch in _batches(rows, len(signals), schedule.batch_size, generator):
        x = noise.jitter(pool.index_select(0, copies * signals.shape[1] + batch).to(schedule.dtype))
        outputs = model.network(x.transpose(0, 1), model.covariance(), noise.dropout)
        yield losses(outputs, targets[batch], schedule.smoothing).dot(weights[batch]) / len(batch)


def _proximal_optimizer(matrix: nn.Parameter, penalty: Penalty) -> ProximalAdam:
    costly = isinstance(penalty, SymmetricNuclearNorm)
    return ProximalAdam(matrix, penalty, max(1, len(matrix) // NODES_PER_SAVED_STEP) if costly else 1)


def _checks(
    model: RVNN, batch_losses: Iterator[Tensor], schedule: Schedule, penalties: dict[str, Penalty]
) -> Iterator[tuple[int, float]]:
    """Take the schedule's steps. About `N_CHECKS` times, yield the count and the mean loss since the last time.

    The weights take AdamW's steps, and each correction named in `penalties` takes proximal ones.
    """
    corrections = [_proximal_optimizer(model.covariance.get_parameter(name), each) for name, each in penalties.items()]
    optimizer = torch.optim.AdamW(
        model.network.parameters(), betas=BETAS, weight_decay=schedule.weight_decay, fused=True
    )
    period = max(FEWEST_BETWEEN, math.ceil(schedule.steps / N_CHECKS))
    recent = []
    for step, loss in zip(range(schedule.steps), batch_losses, strict=False):
        loss.backward()
        optimizer.param_groups[0]["lr"] = schedule.rate(step)
        optimizer.step()
        optimizer.zero_grad()
        for correction in corrections:
            correction.step(schedule.rate(step))
        recent.append(loss.detach())
        if (step + 1) % period == 0 or step + 1 == schedule.steps:
            for correction in corrections:
                correction.settle()
            yield step + 1, float(torch.stack(recent).mean())
            recent.clear()


def train(
    model: RVNN,
    examples: Examples,
    rows: Tensor,
    schedule: Schedule,
    penalties: dict[str, Penalty],
    generator: torch.Generator,
    progress: Progress,
) -> dict[str, list[float]]:
    """Train the network on each member's `rows`, (members, n_rows), with the corrections named in `penalties`.

    Returns the history: at each check, the step and the mean training loss since the last one.
    With early stopping it has the held-out loss too, and the model is left as it was at the best check.
    """
    for name, matrix in model.covariance.named_parameters():
        matrix.requires_grad_(name in penalties)
    history: dict[str, list[float]] = {"step": [], "loss": [], "held_out_loss": []}
    best, held_out = None, history["held_out_loss"]
    for step, loss in _checks(model, _batch_losses(model, examples, rows, schedule, generator), schedule, penalties):
        if not loss < DIVERGED:
            raise InputError(
                f"Training diverged: the loss reached {loss:.3g} at step {step}. "
                f"Lower learning_rate (now {schedule.learning_rate:g}), or the filters' order."
            )
        history["step"].append(step)
        history["loss"].append(loss)
        progress("Training", step / schedule.steps)
        if schedule.early_stopping:
            held_out.append(float(held_out_losses(model, examples).mean()))
            if held_out[-1] <= min(held_out):
                best = deepcopy(model.state_dict())
            elif min(held_out[-PATIENCE:]) > min(held_out):
                break
    if best:
        model.load_state_dict(best)
    return history
