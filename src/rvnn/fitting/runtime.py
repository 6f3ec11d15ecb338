"""Run a fit under known settings of torch and BLAS, and give the caller's settings back afterwards."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from threadpoolctl import threadpool_limits

FEWER_ROWS = "Train on fewer rows, with --max-rows (max_samples in Python)"
THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS"  # With either of these, the user has chosen a thread count.


@dataclass(frozen=True)
class _Settings:
    dtype: torch.dtype
    n_threads: int
    blas: threadpool_limits  # It remembers the counts from before its limit.


_lock = threading.Lock()
_running: list[tuple[int, _Settings]] = []  # each running fit's thread, and the settings from before the first of them


@contextmanager
def _process_settings(*, one_thread: bool) -> Iterator[None]:
    """The default type and BLAS's threads belong to the process, so the last fit to end restores them.

    In torch, each thread has its own count.
    """
    with _lock:
        n_threads = torch.get_num_threads()
        own = _Settings(torch.get_default_dtype(), n_threads, threadpool_limits(1 if one_thread else None, "blas"))
        entry = threading.get_ident(), _running[0][1] if _running else own
        _running.append(entry)
        torch.set_default_dtype(torch.float32)
        if one_thread:
            torch.set_num_threads(1)
    try:
        yield
    finally:
        with _lock:
            _running.remove(entry)
            if one_thread and entry not in _running:
                torch.set_num_threads(entry[1].n_threads)
            if not _running:
                torch.set_default_dtype(entry[1].dtype)
                entry[1].blas.restore_original_limits()


@contextmanager
def fit_settings() -> Iterator[None]:
    """Compute on one thread, with float32 as torch's default type, and outside torch's inference mode.

    A fit is a long series of small products. While another program holds a core, several threads spend most of their
    time spinning in wait for each other. A thread count that the user has set in the environment is respected.
    """
    one_thread = not any(name in os.environ for name in THREAD_VARIABLES)
    with _process_settings(one_thread=one_thread), torch.inference_mode(False):
        yield


@contextmanager
def naming_exhaustion() -> Iterator[None]:
    """Turn the RuntimeError by which torch reports a lack of memory into a MemoryError with a remedy."""
    try:
        yield
    except RuntimeError as error:
        if (
            isinstance(error, torch.OutOfMemoryError)
            or "can't allocate memory" in str(error)
            or "bad_alloc" in str(error)
        ):
            raise MemoryError(f"The fit ran out of memory. {FEWER_ROWS}, or on fewer columns, with --drop.") from None
        raise
