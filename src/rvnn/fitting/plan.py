"""The defaults that follow from the data's shape."""

import math
from dataclasses import dataclass, replace

import torch

from rvnn.fitting.settings import Settings

POOL_ROWS, POOL_NUMBERS = 8000, 2**25  # Damaged copies are added until the pool reaches one of these.
VALIDATION_ROWS, VALIDATION_CASES = 5000, 3000


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    learning_rate: float
    early_stopping: bool
    dtype: torch.dtype = torch.float32  # of the products; weights and their updates are always float32
    decay: bool = False  # warm up for a tenth of the steps, then fall to zero
    weight_decay: float = 0.0
    dropout: float = 0.0
    noise: float = 0.0
    smoothing: float = 0.0

    def rate(self, step: int) -> float:
        share = (step + 0.5) / self.steps
        return self.learning_rate * (min(share / 0.1, (1 - share) / 0.9) if self.decay else 1)


@dataclass(frozen=True)
class Plan:
    n_values: int  # of each node
    n_copies: int  # of each row, itself included
    validation_rows: int  # behind the kernel and band readouts, the blend, the intervals and the held-out score
    validation_copies: int
    alpha: float  # of the whitening filter before the network
    schedule: Schedule


def has_bfloat16(device: torch.device) -> bool:
    """Whether the hardware multiplies bfloat16 natively. Emulated, it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def n_copies_of(n_rows: int, row_size: int, settings: Settings) -> int:
    if not settings.simulate_damage:
        return 1
    wanted = min(max(POOL_ROWS // n_rows, 2 if n_rows < 4 * POOL_ROWS else 1), 12)
    return 1 + min(wanted, max(1, POOL_NUMBERS // (n_rows * row_size) - 1))


def plan_fit(shape: tuple[int, ...], n_values: int, n_trained: int, settings: Settings) -> Plan:
    """Plan for data of this shape, of which each member trains on about `n_trained` rows."""
    n_rows, n_nodes = shape[:2]
    recordings = len(shape) == 3
    n_copies = n_copies_of(n_rows, n_nodes * (n_values + 1), settings)
    batch_size = min(settings.batch_size, n_trained * min(n_copies, 2))
    epoch = math.ceil(n_trained / batch_size)
    if settings.max_epochs is not None:
        steps = settings.max_epochs * epoch
    elif settings.early_stopping:
        steps = min(max(800, 10 * epoch), 8000)
    else:
        steps = min(max(min(20 + n_rows, 400), 3 * epoch), 8000)
    large = n_nodes * max(settings.hidden) >= 1024  # Below this, converting costs more than the products save.
    half = settings.mixed_precision and large and has_bfloat16(torch.device(settings.device))
    schedule = Schedule(
        steps, batch_size, settings.learning_rate, settings.early_stopping, torch.bfloat16 if half else torch.float32
    )
    if settings.regularize:
        noise = 0.4 if recordings else 0.2
        schedule = replace(schedule, decay=True, weight_decay=0.3, dropout=0.15, noise=noise, smoothing=0.1)
    alpha = 10.0 if recordings else 1.0
    if not settings.whiten:
        alpha = math.inf
    most = VALIDATION_CASES if recordings else VALIDATION_ROWS if settings.kernel else 4 * VALIDATION_ROWS
    validation_rows = min(most, max(500, POOL_NUMBERS // (n_nodes * n_values)))
    validation_copies = min(n_copies, 2 if recordings or n_rows > 1000 else 3)
    return Plan(n_values, n_copies, validation_rows, validation_copies, alpha, schedule)
