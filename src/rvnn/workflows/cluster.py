"""Predict on a cluster: one Dask task for each file of a Parquet data set."""

import pickle
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import pyarrow as pa

from rvnn.files.tables.parquet import ParquetSource, common_schema, holds_parquet, parquet_parts
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.messages import InputError, collected_notices, notice
from rvnn.workflows.answers import Job

CONNECT_SECONDS = 10
WORKER_SECONDS = 60
TASKS_A_WORKER = 4


@dataclass(frozen=True)
class _Part:
    given: Path  # the file or folder that the user named
    file: Path
    schema: pa.Schema  # of all the files in that folder


def _predict_part(job: Job, root: Path, part: _Part, options: ReadOptions) -> tuple[list[pd.DataFrame], list[str]]:
    with collected_notices() as notices:
        source, watch = ParquetSource(root, [part.file], part.schema), job.watch()
        if not any(map(len, source.tables())):
            return [], notices
        table = Table(part.file, source, options)
        table.assume_decimal(job.layout.options.decimal)
        frames = [frame for frame, _ in job.frames(job.reader(table), watch, {})]
        watch.report()
    return frames, notices


def _parts(path: Path) -> list[_Part]:
    if not (path.is_dir() or (path.is_file() and holds_parquet(path))):
        raise InputError(f"--scheduler reads Parquet files and folders of them, and {path} is neither.")
    files = parquet_parts(path.absolute())
    schema = common_schema(path.absolute(), files)
    return [_Part(path, file, schema) for file in files]


def on_cluster(job: Job, paths: list[Path], options: ReadOptions, address: str) -> Iterator[tuple[pd.DataFrame, float]]:
    """The predictions in the files' order, with the fraction done. The workers read the files by the same paths."""
    try:
        from distributed import Client, KilledWorker
    except ImportError:
        raise InputError(
            '--scheduler needs Dask. Install the cluster extra: pip install "robust-vnn[cluster]"'
        ) from None
    if job.layout.window:
        raise InputError("--scheduler is for tables: a window could lie across two files. Predict without it.")
    if job.model.past:
        raise InputError("--scheduler cannot give a sequential model the rows before each file. Predict without it.")
    parts = [part for path in paths for part in _parts(path)]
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
                for part in parts[done + len(pending) : done + ahead]:
                    pending.append(
                        client.submit(_predict_part, shared, part.given.absolute(), part, options, pure=False)
                    )
                frames, notices = pending.popleft().result()
                for message in notices:
                    notice(message)
                for frame in frames:
                    yield job.from_file(frame, parts[done].given) if len(paths) > 1 else frame, (done + 1) / len(parts)
        except TimeoutError:
            raise InputError(f"The scheduler has no workers. Start one with: dask worker {address}") from None
        except KilledWorker:
            raise InputError("Workers keep dying on one file. Give them more memory, or split the file.") from None
