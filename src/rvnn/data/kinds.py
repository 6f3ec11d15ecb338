"""Decide what each column of a frame holds: numbers, a category, dates, or nothing to learn from."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from rvnn.data.cells import holds_numbers, meaningful, read_cells, read_labels
from rvnn.data.columns import Columns
from rvnn.data.identifiers import spelt_as_codes
from rvnn.data.levels import Levels, find_levels, merge_spellings
from rvnn.data.names import listed
from rvnn.data.rarity import FEWEST_MEMBERS, first_copies
from rvnn.data.time.formats import DateFormat, date_format, named_as_date
from rvnn.messages import InputError, notice


def warn_left_out(names: list[str], advice: str = "") -> None:
    if names:
        notice(f"Left out {listed(names)}: names, identifiers or free text are no features.{advice}")


def warn_of_row_numbers(names: list[str], advice: str) -> None:
    if names:
        notice(f"Left out {listed(names)}: a row number, identifier or clock. {advice}")


def check_single_values(frame: pd.DataFrame) -> None:
    """Refuse a column whose cells are lists, dicts or arrays."""
    for index in np.flatnonzero((frame.dtypes == "object").to_numpy()):
        column = frame.iloc[:, index]
        if pd.api.types.infer_dtype(column).startswith("mixed") and not column.map(pd.api.types.is_hashable).all():
            raise InputError(f"{str(column.name)!r} holds lists or the like. Give one value a cell, or leave it out.")


def numeric_columns(frame: pd.DataFrame, codes: Sequence[str] = ()) -> np.ndarray:
    """Mark the columns that hold numbers, by their types or else by their cells."""
    numeric = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    for index in np.flatnonzero(~numeric):
        column = frame.iloc[:, index]
        if column.dtype.kind not in "mM" and not isinstance(column.dtype, pd.CategoricalDtype):
            cells = read_cells(column.to_frame(), codes)
            n_limits = np.count_nonzero(cells.bound)
            numbers = holds_numbers(cells.number.sum() - n_limits, np.array(n_limits), cells.word.sum())
            numeric[index] = numbers and not spelt_as_codes(column)
    return numeric


def date_columns(frame: pd.DataFrame, numeric: np.ndarray, codes: Sequence[str] = ()) -> dict[int, DateFormat | None]:
    """Find the columns of dates and times. One of numbers must be named so. None marks dates that cannot be read."""
    found: dict[int, DateFormat | None] = {}
    for index, name in enumerate(map(str, frame.columns)):
        try:
            if (named_as_date(name) or not numeric[index]) and (each := date_format(frame.iloc[:, index], codes)):
                found[index] = each
        except InputError as error:
            notice(f"{error} Until then it is left out.")
            found[index] = None
    return found


def _labels(column: pd.Series, codes: Sequence[str]) -> pd.Series:
    """Read a column of text. A categorical type states its levels, so their spellings stay as they are."""
    labels = read_labels(column, codes, meaningful(column.dropna().unique()[:100]))
    if isinstance(column.dtype, pd.CategoricalDtype) or labels.nunique() > len(labels) / 2:
        return labels
    return merge_spellings(labels, column.name)


def _order(column: pd.Series, codes: Sequence[str]) -> list[str] | None:
    """Return the levels of an ordered categorical, in their order."""
    if not (isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered):
        return None
    levels = column.dtype.categories
    return read_labels(pd.Series(levels), codes, meaningful(levels)).dropna().unique().tolist()


def _categories(
    frame: pd.DataFrame, text: list[int], numbers: np.ndarray, codes: Sequence[str], y: pd.DataFrame
) -> dict[int, Levels]:
    """Return the levels of those columns of `text` that are categories. The `numbers` and y tell copies apart."""
    labels = {index: _labels(frame.iloc[:, index], codes) for index in text}
    orders = {index: _order(frame.iloc[:, index], codes) for index in text}
    if not (labels := {index: each for index, each in labels.items() if find_levels(each, orders[index])}):
        return {}
    keys = pd.DataFrame(np.column_stack([*labels.values(), y.to_numpy(object)]))
    copies = first_copies(read_cells(frame.iloc[:, numbers]).values(), keys.astype(str))
    categories = {}
    for index, each in labels.items():
        if not (levels := find_levels(each, orders[index], copies)):
            continue
        categories[index] = levels
        if (n_rare := each.nunique() - len(levels.names)) > 0:
            notice(
                f"{n_rare:,} of the levels of {str(each.name)!r} have under {FEWEST_MEMBERS} rows. The model does not "
                f"name them: they count as {'one level' if levels.pooled else 'missing'}."
            )
    return categories


def find_columns(
    frame: pd.DataFrame,
    numbers: np.ndarray,
    text: list[int],
    dates: dict[int, DateFormat | None],
    codes: Sequence[str],
    y: pd.DataFrame,
) -> Columns:
    """Return how to read a frame with these `numbers`, `text` and `dates`. Any other column is left out."""
    names, categories = list(map(str, frame.columns)), _categories(frame, text, numbers, codes, y)
    readable = {index: each for index, each in dates.items() if each}
    left_out = [index for index in np.flatnonzero(~numbers).tolist() if index not in categories | readable]
    if len(left_out) == len(names):
        raise InputError("No column holds numbers, categories or dates, so there is nothing to learn from.")
    return Columns(names, categories, readable, left_out)
