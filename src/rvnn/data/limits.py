"""The largest inputs we take. Each is far above real use; past one, we refuse before doing any work."""

from rvnn.messages import InputError

MAX_COLUMNS = 100_000
MAX_CLASSES = 1_000
MAX_LINE = 2**24  # characters in a row of a text file, over however many lines
LONG_CELL, MAX_LONG_CELLS = 2**12, 2**25  # characters in a long cell, and in all of a file's long cells
MAX_SHEET_CELLS = 10_000_000  # from A1 to a sheet's last row and column
MAX_WORKBOOK = 2**28  # bytes, unpacked
MAX_HEADER = 2**25  # bytes in a model file's header


def check_columns(n_columns: int) -> None:
    if n_columns > MAX_COLUMNS:
        raise InputError(
            f"The data has {n_columns:,} columns, and the limit is {MAX_COLUMNS:,}. "
            "If each sample is a column, transpose the table."
        )
