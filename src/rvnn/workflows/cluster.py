"""Predict on a cluster: one Dask task for each file of a Parquet data set."""

import pickle
from collections import deque
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from rvnn.files.parquet import ParquetSource, parquet_parts
from rvnn.files.sources import PARQUET, ReadOptions
from rvnn.files.table import Table
from rvnn.messages import InputError, collected_notices, notice
from rvnn.workflows.answers import Job
from rvnn.workflows.service import Watch

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
TASKS_A_WORKER = 4


def _predict_part(job: Job, root: Path, part: Path, options: ReadOptions) -> tuple[list[pd.DataFrame], list[str]]:
    with collected_notices() as notices:
        source = ParquetSource(root, [part])
        watch = Watch(job.model)
        batches = job.frames(job.reader(Table(part, source, options)), watch) if source.columns else ()
        frames = [frame for frame, _ in batches]
        watch.report()
    return frames, notices


def on_cluster(job: Job, paths: list[Path], options: ReadOptions, address: str) -> Iterator[tuple[pd.DataFrame, float]]:
    """The predictions in the files' order, with the share done. The workers read the files by the same paths."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. Install the cluster extra: pip install "robust-vnn[cluster]"'
        ) from None
    if job.layout.window:
        raise InputError("--scheduler is for tables: a window could lie across two files. Predict without it.")
    for path in paths:
        if not (path.is_dir() or (path.suffix.lower() in PARQUET and path.exists())):
            raise InputError(f"--scheduler reads Parquet files and folders of them, and {path} is neither.")
    parts = [(path.resolve(), part) for path in paths for part in parquet_parts(path.resolve())]
    options = replace(options, na_values=(*job.layout.options.na_values, *options.na_values))
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError):
        raise InputError(f"No Dask scheduler answers at {address}. Start one with: dask scheduler") from None
    with client:
        try:
            client.wait_for_workers(1, timeout=WORKER_SECONDS)
            # As a task's result, unlike scattered data, the model is rebuilt if the worker that holds it dies.
            shared = client.submit(pickle.loads, pickle.dumps(job), pure=False)
            ahead, pending = TASKS_A_WORKER * len(client.nthreads()), deque()  # type: ignore[var-annotated]
            for done in range(len(parts)):
                for root, part in parts[done + len(pending) : done + ahead]:
                    pending.append(client.submit(_predict_part, shared, root, part, options, pure=False))
                frames, notices = pending.popleft().result()
                for message in notices:
                    notice(message)
                yield from ((frame, (done + 1) / len(parts)) for frame in frames)
        except TimeoutError:
            raise InputError(f"The scheduler has no workers. Start one with: dask worker {address}") from None
        except KilledWorker:
            raise InputError("Workers keep dying on one file. Give them more memory, or split the file.") from None
