"""The defaults that follow from the data's shape."""

import math
from dataclasses import dataclass, replace

import torch
from llvmlite.binding import get_host_cpu_features

from rvnn.fitting.settings import Settings

POOL_ROWS, POOL_NUMBERS = 8000, 2**25  # Damaged copies are added until the pool reaches one of these...
FEWEST_COPIES, MOST_COPIES = 2, 12  # ...within these limits. A table of over four pools gets one copy.
VALIDATION_ROWS, VALIDATION_CASES = 5000, 3000  # The kernel readouts cost the most here, so without them it is 4 times.
FEWEST_VALIDATED = 500  # rows, however wide they are
FEW_ROWS = 1000  # Up to here, a table's validation sample has two damaged copies of each row, and otherwise one.
MOST_STEPS = 8000  # of the network's training
STOPPING_STEPS, STOPPING_EPOCHS = 800, 10  # With early stopping it may take the greater of these...
USUAL_STEPS, USUAL_EPOCHS = 400, 3  # ...and otherwise of these.
BRIEF_STEPS = 200  # in place of the usual ones, where `_is_brief`
EXTRA_STEPS = 20  # Very few rows get a step each and so many more, if that is fewer.
WARM_UP = 0.1  # the fraction of the steps in which a decaying learning rate rises
LARGE_PRODUCT = 1024  # nodes times channels. Below this, converting to bfloat16 costs more than the products save.
WEIGHT_DECAY, DROPOUT, LABEL_SMOOTHING = 0.3, 0.15, 0.1  # what `regularize` sets
TABLE_NOISE, RECORDING_NOISE = 0.2, 0.4  # and the standard deviation that it adds to the inputs
TABLE_WIDTH, RECORDING_WIDTH = 64, 128  # of the head
TABLE_ALPHA, RECORDING_ALPHA = 1.0, 10.0  # of the whitening. The channels' covariance fits their summaries loosely.


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    early_stopping: bool
    dtype: torch.dtype = torch.float32  # of the products; weights and their updates are always float32
    decay: bool = False  # warm up, and then fall to zero
    weight_decay: float = 0.0
    dropout: float = 0.0
    noise: float = 0.0
    smoothing: float = 0.0

    def rate(self, step: int) -> float:
        done = (step + 0.5) / self.steps
        return self.learning_rate * (min(done / WARM_UP, (1 - done) / (1 - WARM_UP)) if self.decay else 1)


@dataclass(frozen=True)
class Descent:
    """How a kernel readout's metric is learned."""

    steps: int
    batch_size: int


USUAL_DESCENT, BRIEF_DESCENT = Descent(40, 224), Descent(32, 160)  # More steps overfit on the field tables.


@dataclass(frozen=True)
class Plan:
    n_values: int  # of each node
    n_copies: int  # of each row, itself included
    validation_rows: int  # behind the kernel and band readouts, the stacking, the intervals and the held-out score
    validation_copies: int
    alpha: float  # of the whitening filter before the network
    width: int  # of the hidden layers in the network's head
    schedule: Schedule
    descent: Descent


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 natively. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(get_host_cpu_features().get(name) for name in ("avx512bf16", "amx-bf16"))


def n_copies_of(n_rows: int, row_size: int, settings: Settings) -> int:
    """Return how many copies of each row the network trains on, the row itself included."""
    if not settings.simulate_damage:
        return 1
    wanted = min(max(POOL_ROWS // n_rows, FEWEST_COPIES if n_rows < 4 * POOL_ROWS else 1), MOST_COPIES)
    return 1 + min(wanted, max(1, POOL_NUMBERS // (n_rows * row_size) - 1))


def _is_brief(shape: tuple[int, ...], *, categorical: bool) -> bool:
    """Whether brief training does as well, as it does on the field tables.

    Larger tables have more to teach, and a category's rarer levels are in few of the batches.
    """
    return len(shape) == 2 and shape[0] <= FEW_ROWS and not categorical


def _n_steps(n_rows: int, usual: int, epoch: int, settings: Settings) -> int:
    """Return the length of the training, given the `usual` steps and those of one `epoch`."""
    if settings.max_epochs is not None:
        return settings.max_epochs * epoch
    if settings.early_stopping:
        return min(max(STOPPING_STEPS, STOPPING_EPOCHS * epoch), MOST_STEPS)
    return min(max(min(EXTRA_STEPS + n_rows, usual), USUAL_EPOCHS * epoch), MOST_STEPS)


def _schedule(shape: tuple[int, ...], n_trained: int, n_copies: int, settings: Settings, *, brief: bool) -> Schedule:
    """Plan the network's training."""
    batch_size = min(settings.batch_size, n_trained * min(n_copies, 2))
    steps = _n_steps(shape[0], BRIEF_STEPS if brief else USUAL_STEPS, math.ceil(n_trained / batch_size), settings)
    large = shape[1] * max(settings.hidden) >= LARGE_PRODUCT
    half = settings.mixed_precision and large and has_bfloat16(torch.device(settings.device))
    plain = Schedule(
        steps, batch_size, settings.learning_rate, settings.early_stopping, torch.bfloat16 if half else torch.float32
    )
    if not settings.regularize:
        return plain
    noise = RECORDING_NOISE if len(shape) == 3 else TABLE_NOISE
    return replace(
        plain, decay=True, weight_decay=WEIGHT_DECAY, dropout=DROPOUT, noise=noise, smoothing=LABEL_SMOOTHING
    )


def plan_fit(shape: tuple[int, ...], n_values: int, n_trained: int, settings: Settings, *, categorical: bool) -> Plan:
    """Plan for data of this shape, of which each member trains on about `n_trained` rows."""
    (n_rows, n_nodes), recordings = shape[:2], len(shape) == 3
    n_copies = n_copies_of(n_rows, n_nodes * (n_values + 1), settings)
    brief = _is_brief(shape, categorical=categorical)
    most = VALIDATION_CASES if recordings else VALIDATION_ROWS if settings.kernel else 4 * VALIDATION_ROWS
    return Plan(
        n_values=n_values,
        n_copies=n_copies,
        validation_rows=min(most, max(FEWEST_VALIDATED, POOL_NUMBERS // (n_nodes * n_values))),
        validation_copies=min(n_copies, 2 if recordings or n_rows > FEW_ROWS else 3),
        alpha=math.inf if not settings.whiten else RECORDING_ALPHA if recordings else TABLE_ALPHA,
        width=RECORDING_WIDTH if recordings else TABLE_WIDTH,
        schedule=_schedule(shape, n_trained, n_copies, settings, brief=brief),
        descent=BRIEF_DESCENT if brief else USUAL_DESCENT,
    )
