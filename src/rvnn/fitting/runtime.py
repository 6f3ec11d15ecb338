"""Run a fit under known settings of torch and BLAS, and give the caller's settings back afterwards."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from threadpoolctl import ThreadpoolController

THREAD_VARIABLES = "OMP_NUM_THREADS", "MKL_NUM_THREADS"  # With either of these, the user has chosen a thread count.


@dataclass(frozen=True)
class _Settings:
    dtype: torch.dtype
    torch_threads: int
    blas_threads: list[int]  # of each BLAS library that is loaded

    @classmethod
    def current(cls, blas: ThreadpoolController) -> "_Settings":
        counts = [library.num_threads for library in blas.lib_controllers]
        return cls(torch.get_default_dtype(), torch.get_num_threads(), counts)

    def apply(self, blas: ThreadpoolController) -> None:
        torch.set_default_dtype(self.dtype)
        if torch.get_num_threads() != self.torch_threads:
            torch.set_num_threads(self.torch_threads)
        for library, count in zip(blas.lib_controllers, self.blas_threads, strict=False):
            library.set_num_threads(count)


_lock = threading.Lock()
_running: list[tuple[int, _Settings]] = []  # each running fit's thread, and the settings from before the first of them


@contextmanager
def fit_settings() -> Iterator[None]:
    """Compute on one thread, with float32 as torch's default type, and outside torch's inference mode.

    A fit is a long series of small products. Several threads gain little on those, and while another program holds a
    core they spend most of their time spinning in wait for each other. A thread count that the user has set in the
    environment is respected.
    """
    blas, thread = ThreadpoolController().select(user_api="blas"), threading.get_ident()
    with _lock:
        callers = _running[0][1] if _running else _Settings.current(blas)
        _running.append((thread, callers))
        if any(name in os.environ for name in THREAD_VARIABLES):
            torch.set_default_dtype(torch.float32)
        else:
            _Settings(torch.float32, 1, [1] * len(blas.lib_controllers)).apply(blas)
    try:
        with torch.inference_mode(False):
            yield
    finally:
        with _lock:
            _running.remove((thread, callers))
            if not _running:
                callers.apply(blas)
            elif (thread, callers) not in _running:  # OpenMP keeps a count for each thread; the rest is shared.
                torch.set_num_threads(callers.torch_threads)
