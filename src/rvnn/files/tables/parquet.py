"""A Parquet file, or a folder of them. Folder names such as site=A are columns."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from rvnn.data.limits import check_columns
from rvnn.data.names import listed
from rvnn.files.tables.header import column_names
from rvnn.files.tables.sources import PARQUET, Source
from rvnn.messages import InputError, notice

_INDEX = re.compile(r"__index_level_\d+__|__null_dask_index__")  # what pandas and Dask call an unnamed index
_NO_KEY = "__HIVE_DEFAULT_PARTITION__"


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError) as error:
        raise InputError(f"{path} cannot be read as Parquet: {error}") from None


def holds_parquet(path: Path) -> bool:
    """Whether a regular file is named like Parquet, or starts and ends as Parquet does."""
    if path.suffix.lower() in PARQUET:
        return True
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" and file.seek(-4, 2) >= 0 and file.read(4) == b"PAR1"


def parquet_parts(path: Path) -> list[Path]:
    """The files of a data set, in order. As in Spark and Hive, names that start with _ or a dot are passed over."""
    if not path.is_dir():
        return [path]
    from pyarrow import dataset

    with _reading(path):
        found = dataset.dataset(path.absolute(), pa.schema([]), "parquet").files
    files = [path / Path(each).relative_to(path.absolute()) for each in found]
    if not (parts := list(filter(holds_parquet, files))):
        raise InputError(f"{path} is a folder with no Parquet files. Name the files to read.")
    if others := [each.name for each in files if each not in set(parts)] if len(parts) < len(files) else []:
        notice(f"Passing over the files of {path} that are not Parquet: {listed(others)}.")
    return sorted(parts, key=lambda part: re.sub(r"\d+", lambda digits: digits[0].zfill(20), str(part)))


def _is_in_calendar(times: pa.ChunkedArray) -> bool:
    """Whether Python can hold these times. Databases write "infinity" as a date far past the year 9999."""
    try:
        pc.min_max(times).as_py()
    except (OverflowError, ValueError):
        return False
    return True


def _plain(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Numbers, times and text stay as they are. A list, a struct, bytes or an impossible time become text."""
    kind = column.type
    if pa.types.is_dictionary(kind):
        return _plain(column.cast(kind.value_type))
    is_time = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    if pa.types.is_string_view(kind) or pa.types.is_null(kind) or (is_time and not _is_in_calendar(column)):
        return column.cast(pa.string())
    if pa.types.is_primitive(kind) and "binary" not in str(kind):
        return column
    if pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_decimal(kind):
        return column
    return pa.array([None if cell is None else str(cell) for cell in column.to_pylist()], pa.string())


def plain_frame(table: pa.Table) -> pd.DataFrame:
    """Return a table as a frame of numbers, times and text, under the same names."""
    plain = pa.table(list(map(_plain, table.columns)), list(map(str, range(table.num_columns))))
    return plain.to_pandas(types_mapper=pd.ArrowDtype).set_axis(table.column_names, axis=1)


def _keys(root: Path, part: Path) -> dict[str, str | None]:
    """Return the values in the names of a part's folders. They are text: 007 is not 7."""
    pairs = (name.partition("=") for name in part.relative_to(root).parts[:-1] if "=" in name)
    return {unquote(key): None if value == _NO_KEY else unquote(value) for key, _, value in pairs}


def _schema(root: Path, part: Path) -> pa.Schema:
    with _reading(part), part.open("rb") as file:
        stored, keys = pq.read_schema(file), _keys(root, part)
    check_columns(len(stored))
    fields = [*(each for each in stored if each.name not in keys), *(pa.field(key, pa.string()) for key in keys)]
    return pa.schema(fields, stored.metadata)


def _widest(fields: list[pa.Field]) -> pa.Field:
    """Return a field whose type holds the values of all of these. Text holds whatever nothing else does."""
    try:
        return pa.unify_schemas([pa.schema([each]) for each in fields], promote_options="permissive")[0]
    except pa.ArrowException:
        return pa.field(fields[0].name, pa.string())


def common_schema(root: Path, parts: list[Path]) -> pa.Schema:
    """Return the schema under which all the parts are read. Only an unnamed index may be absent from some."""
    first, *others = schemas = [_schema(root, part) for part in parts]
    if all(each.equals(first) for each in others):
        return first
    for each in others:
        if differing := {name for name in set(each.names) ^ set(first.names) if not _INDEX.fullmatch(name)}:
            raise InputError(f"The files of {root} differ in {listed(sorted(differing))}.")
    fields = [_widest([each.field(name) for each in schemas if name in each.names]) for name in first.names]
    return pa.schema([each.with_nullable(True) for each in fields], first.metadata)


class ParquetSource(Source):
    def __init__(self, path: Path, parts: list[Path] | None = None, schema: pa.Schema | None = None) -> None:
        """Read some `parts` of the data set at `path` under the `schema` of all, or by default the whole of it."""
        self.path, self.parts = path, parts or parquet_parts(path)
        self.schema = schema or common_schema(path, self.parts)
        self.columns = column_names(self.schema.names)
        indexed = (self.schema.pandas_metadata or {}).get("index_columns", [])
        fields = list(zip(self.columns, self.schema, strict=True))
        self.index = [name for name, each in fields if _INDEX.fullmatch(name) or each.name in indexed]
        self.categorical = [name for name, each in fields if pa.types.is_dictionary(each.type)]
        self.opaque = [name for name, each in fields if pa.types.is_nested(each.type) or "binary" in str(each.type)]
        ordered = [name for name, each in fields if name in self.categorical and each.type.ordered]
        self.orders = {name: self._dictionary(self.columns.index(name)) for name in ordered}

    def _dictionary(self, index: int) -> list[str]:
        """Return the levels of a dictionary column, as its first batch has them."""
        batches = (chunk for table in self.tables() for chunk in table.column(index).chunks)
        return next((list(map(str, each.dictionary.to_pylist())) for each in batches), [])

    def _conformed(self, batch: pa.RecordBatch, keys: dict[str, str | None]) -> pa.Table:
        if batch.schema.equals(self.schema):
            return pa.Table.from_batches([batch], self.schema)
        columns = [
            batch[each.name].cast(each.type)
            if each.name in batch.schema.names and each.name not in keys
            else pa.repeat(pa.scalar(keys.get(each.name), each.type), len(batch))
            for each in self.schema
        ]
        return pa.Table.from_arrays(columns, schema=self.schema)

    def tables(self) -> Iterator[pa.Table]:
        """Yield the rows as they are stored, a chunk at a time."""
        for part in self.parts:
            with _reading(part), part.open("rb") as file:
                for batch in pq.ParquetFile(file).iter_batches(self.chunk_rows, use_threads=False):
                    yield self._conformed(batch, _keys(self.path, part))

    def chunks(self) -> Iterator[pd.DataFrame]:
        done = 0
        for table in filter(len, self.tables()):
            yield plain_frame(table).set_axis(self.columns, axis=1).set_axis(range(done + 1, done + len(table) + 1))
            done += len(table)
