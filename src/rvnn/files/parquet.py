"""A Parquet file, or a folder of them. Folder names such as site=A are columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from rvnn.data.limits import check_columns
from rvnn.data.names import listed
from rvnn.files.header import column_names
from rvnn.files.sources import PARQUET, Source
from rvnn.messages import InputError

_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # what pandas and Dask call an unnamed index


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def parquet_parts(path: Path) -> list[Path]:
    """The files of a data set, in order. Like Spark and Hive, pyarrow passes over names that start with _ or a dot."""
    from pyarrow import dataset

    if not path.is_dir():
        return [path]
    found = map(Path, dataset.dataset(path, pa.schema([]), "parquet").files)
    if not (parts := [part for part in found if part.suffix.lower() in PARQUET]):
        raise InputError(f"{path} is a folder with no Parquet files. Name the files to read.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def _plain(column: pa.Array) -> pa.Array:
    """Numbers, times and text stay as they are. A list, a struct or bytes become text."""
    if pa.types.is_dictionary(column.type):
        return _plain(column.dictionary_decode())
    if pa.types.is_string_view(column.type) or pa.types.is_null(column.type):
        return column.cast(pa.string())
    if pa.types.is_primitive(column.type) and "binary" not in str(column.type):
        return column
    if pa.types.is_string(column.type) or pa.types.is_large_string(column.type) or pa.types.is_decimal(column.type):
        return column
    return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())


class ParquetSource(Source):
    def __init__(self, path: Path, parts: list[Path] | None = None) -> None:
        self.path, self.parts = path, parts or parquet_parts(path)
        self.columns = list(next(self._frames(1), pd.DataFrame()).columns)
        self.index = [name for name in self.columns if _INDEX.fullmatch(name)]

    def _dataset(self, part: Path) -> Any:
        """One file, with its folders' keys as text: 007 is not 7."""
        from pyarrow import dataset

        keys = [name.partition("=")[0] for name in part.relative_to(self.path).parts[:-1] if "=" in name]
        hive = dataset.partitioning(pa.schema(dict.fromkeys(keys, pa.string())), flavor="hive")
        stored = dataset.dataset(part, format="parquet").schema
        check_columns(len(stored))
        schema = pa.schema([*(each for each in stored if each.name not in keys), *hive.schema])
        return dataset.dataset([str(part)], schema, "parquet", partitioning=hive, partition_base_dir=str(self.path))

    def _frames(self, n_rows: int) -> Iterator[pd.DataFrame]:
        for part in self.parts:
            with _reading(part):
                batches = self._dataset(part).to_batches(batch_size=n_rows, batch_readahead=0, use_threads=False)
                for batch in filter(len, batches):
                    plain = pa.table(list(map(_plain, batch.columns)), column_names(batch.schema.names))
                    yield plain.to_pandas(types_mapper=pd.ArrowDtype)

    def chunks(self) -> Iterator[pd.DataFrame]:
        done = 0
        for frame in self._frames(self.chunk_rows):
            if differing := {name for name in set(frame.columns) ^ set(self.columns) if not _INDEX.fullmatch(name)}:
                raise InputError(f"The files of {self.path} differ in {listed(differing)}.")
            yield frame.reindex(columns=self.columns).set_axis(range(done + 1, done + len(frame) + 1))
            done += len(frame)
