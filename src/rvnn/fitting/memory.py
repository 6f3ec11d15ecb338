"""Whether a fit has room in memory."""

import sys

import psutil
import torch

from rvnn.fitting.plan import n_copies_of
from rvnn.fitting.repair.covariance import WIDE
from rvnn.fitting.runtime import FEWER_ROWS
from rvnn.fitting.settings import Settings

MOST_SUMMARIES = 120  # of one channel


def free_memory() -> int:
    """The least that the machine and the process's own limits leave."""
    free, process = [psutil.virtual_memory().available], psutil.Process()
    if sys.platform == "linux":
        info = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, info.vms), (psutil.RLIMIT_DATA, info.data):
            free += [most - taken for most in process.rlimit(kind)[:1] if most != psutil.RLIM_INFINITY]
    return max(0, min(free))


def _free_on_gpu(device: torch.device) -> int:
    """The driver counts torch's cache of freed blocks as taken, though a fit can use it."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def check_memory(shape: tuple[int, ...], members: int, settings: Settings) -> None:
    """Refuse a fit whose largest arrays would not fit, and name the setting behind the largest."""
    n_rows, n_nodes = shape[:2]
    n_values = 1 if len(shape) == 2 else max(16, 2 * MOST_SUMMARIES // n_nodes) if settings.summarize else shape[2]
    row_size, width = n_nodes * (n_values + 1), sum(settings.hidden) * (settings.order + 2) + n_values
    dense = settings.covariance is not None or n_nodes <= WIDE
    needs = {
        FEWER_ROWS: 4 * n_rows * row_size * n_copies_of(n_rows, row_size, settings),
        "Leave out --published, or in Python use covariance='robust', which needs no matrix of that size": 80
        * n_nodes**2
        * dense,
        "Use fewer columns, with --drop, or in Python lower batch_size or hidden": 12
        * members
        * min(settings.batch_size, 2 * n_rows)
        * n_nodes
        * width,
        "Use fewer columns, with --drop, or in Python fewer hidden channels or ensemble=False": (
            32 * 128 * members * n_nodes * (n_values + settings.hidden[-1]) * (settings.readout == "node")
        ),
    }
    device = torch.device(settings.device)
    free = _free_on_gpu(device) if device.type == "cuda" else free_memory()
    if (total := sum(needs.values())) > free:
        raise MemoryError(
            f"This fit needs about {total / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. "
            f"{max(needs, key=needs.__getitem__)}."
        )
