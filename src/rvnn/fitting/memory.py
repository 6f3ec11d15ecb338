"""Whether a fit has room in memory."""

import sys

import psutil
import torch

from rvnn.fitting.plan import n_copies_of
from rvnn.fitting.readouts.gamma_search import MOST_PAIRS
from rvnn.fitting.repair.covariance import WIDE
from rvnn.fitting.runtime import FEWER_ROWS
from rvnn.fitting.settings import Settings
from rvnn.messages import InputError
from rvnn.model.linalg.shifts import MOST_PRECISION_NODES

MOST_SUMMARIES = 120  # of one channel
FLOAT = 4  # bytes
MATRIX_BYTES = 20 * FLOAT  # for each entry of the covariance: its corrections, their optimisers and an eigenbasis
SEARCH_BYTES = 3 * FLOAT * (MOST_PAIRS + 1)  # for each entry, since the search for γ keeps every trial's matrices
ACTIVATION_BYTES = 3 * FLOAT  # a value, its gradient and a temporary
HEAD_BYTES = 128 * 8 * FLOAT  # for each input of the node head: 128 weights, with Adam's state and their copies


def free_memory() -> int:
    """Return the least memory, in bytes, that the machine and the process's own limits leave."""
    free, process = [psutil.virtual_memory().available], psutil.Process()
    if sys.platform == "linux":
        info = process.memory_info()
        for kind, taken in (psutil.RLIMIT_AS, info.vms), (psutil.RLIMIT_DATA, info.data):
            free += [most - taken for most in process.rlimit(kind)[:1] if most != psutil.RLIM_INFINITY]
    return max(0, min(free))


def _free_on_gpu(device: torch.device) -> int:
    """The driver counts torch's cache of freed blocks as taken, though a fit can use it."""
    return torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)


def _needs(shape: tuple[int, ...], members: int, settings: Settings) -> dict[str, int]:
    """Return the bytes of a fit's largest arrays, each under the advice that would shrink it."""
    n_rows, n_nodes = shape[:2]
    n_values = 1 if len(shape) == 2 else max(16, 2 * MOST_SUMMARIES // n_nodes) if settings.summarize else shape[2]
    row_size, width = n_nodes * (n_values + 1), sum(settings.hidden) * (settings.order + 2) + n_values
    examples = FLOAT * n_rows * row_size * n_copies_of(n_rows, row_size, settings)
    dense = settings.covariance is not None or settings.shift != "covariance" or n_nodes <= WIDE
    searches = settings.searches_gamma and not settings.ensemble
    matrices = (MATRIX_BYTES + (SEARCH_BYTES if searches else 0)) * n_nodes**2 if dense else 0
    factored = "covariance='robust'" if settings.shift == "covariance" else "covariance='robust' and shift='covariance'"
    activations = ACTIVATION_BYTES * members * min(settings.batch_size, 2 * n_rows) * n_nodes * width
    head = HEAD_BYTES * members * n_nodes * (n_values + settings.hidden[-1]) if settings.readout == "node" else 0
    return {
        FEWER_ROWS: examples,
        f"Leave out --published, or in Python use {factored}, which needs no matrix of that size": matrices,
        "Use fewer columns, with --drop, or in Python lower batch_size or hidden": activations,
        "Use fewer columns, with --drop, or in Python fewer hidden channels or ensemble=False": head,
    }


def check_memory(shape: tuple[int, ...], members: int, settings: Settings) -> None:
    """Refuse a fit whose largest arrays would not fit, and name the setting behind the largest."""
    if settings.shift == "precision" and shape[1] > MOST_PRECISION_NODES:
        raise InputError(
            f"shift='precision' takes at most {MOST_PRECISION_NODES:,} features, not {shape[1]:,}. Use another shift."
        )
    needs, device = _needs(shape, members, settings), torch.device(settings.device)
    free = _free_on_gpu(device) if device.type == "cuda" else free_memory()
    if (total := sum(needs.values())) > free:
        raise MemoryError(
            f"This fit needs about {total / 2**30:,.1f} GiB of memory, and {free / 2**30:,.1f} GiB is free. "
            f"{max(needs, key=needs.__getitem__)}."
        )
