"""Open a table file by its suffix."""

import sys
from collections.abc import Sequence
from pathlib import Path

from rvnn.files.tables.parquet import ParquetSource, holds_parquet
from rvnn.files.tables.records import STDIN
from rvnn.files.tables.sources import ArraySource, ReadOptions, RecordSource, Source
from rvnn.messages import InputError


def open_source(path: Path, options: ReadOptions, wanted: Sequence[str] = ()) -> Source:
    """`wanted` are names that its header should hold."""
    if path == STDIN:
        return RecordSource(path, options, wanted, sys.stdin.buffer.read())
    if path.is_dir() or (path.is_file() and holds_parquet(path)):
        return ParquetSource(path)
    if not path.is_file():
        raise InputError(
            f"{path} is not a regular file. Save it first." if path.exists() else f"{path} does not exist."
        )
    return ArraySource(path) if path.suffix.lower() == ".npz" else RecordSource(path, options, wanted)
