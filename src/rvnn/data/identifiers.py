"""Tell identifiers, codes, row numbers and clocks from measurements, however numeric they look."""

import re

import numpy as np
import pandas as pd

from rvnn.data.cells import spelt_like, text_columns

FEWEST_COUNTED = 10  # In fewer rows, any column may rise by chance.
UNIX_TIMES = 3e8, 4.2e9  # the seconds from 1970 to about 1980, and to about 2100
SERIAL_DATES = 29_000, 73_000  # the same years, in a spreadsheet's count of days from 1900

_THINGS = "subject|patient|participant|sample|specimen|animal|mouse|batch|plate|site|lot|serial|accession|record|case"
_NAME = re.compile(
    rf"(?i:(^|[\W_])(id|index|code|barcode|zip|zipcode|postcode)$|^(id|no|nr|row)\W*$|^id[\W_]|^unnamed"
    rf"|^({_THINGS})[\W_]?(id|no|nr|num|number)?\W*$)|[a-z](ID|Id)$"
)
_INDIVIDUALS = "subject|subj|patient|participant|person|individual|donor|animal|mouse|rat|specimen|sample"
_SUFFIX = r"([\W_]?(id|no|nr|num|number|name|code))?\W*$"
INDIVIDUAL = re.compile(rf"(?i)^({_INDIVIDUALS}){_SUFFIX}")
IDENTIFYING = re.compile(r"(?i:(^|[\W_])id\W*$)|[a-z](ID|Id)$")
SUBJECT = re.compile(rf"(?i:^({_THINGS}|{_INDIVIDUALS}){_SUFFIX})|{IDENTIFYING.pattern}")  # or a site, a lot...
PERSONAL_NAME = re.compile(r"(?i)^((first|last|full|family|given|sur)[\W_]?)?name\W*$")
REMARKS = re.compile(r"(?i)(^|[\W_])(comments?|notes?|remarks?|descriptions?|text|memo|feedback)([\W_\d]|$)")
_COUNTER = re.compile(  # These names make a row number only of a column that counts up by one.
    r"(?i)^[\W\d]*$|^(n|x|i|idx|obs\w*|seq\w*|count(er)?|line|item|entry|row\w*|nº|n°)\W*$|(^|[\W_])(no|nr|num|number)\W*$"
)
CLOCK = re.compile(
    r"^t(\W*|[\W_]+m?s\W*)$|(?i:^(unix[\W_]?)?(time([\W_]?stamps?)?|date([\W_]?time)?|seconds)"
    r"([\W_]+(m?s|[uµn]s|sec\w*|milli\w*|min\w*|h|hours?|utc|unix|formatted))?\W*$)"
)
_PADDED = r"0\d+"
_LETTERED = r"\d{2,}[-_]?[A-Z]{1,2}\d*|[A-Za-z]{1,4}[-_]?\d{2,}[A-Za-z]?|\d+[-_]\d+"


def is_identifier(name: str, values: np.ndarray) -> bool:
    """Whether a column of numbers is named like an identifier or a code, and holds whole numbers."""
    return bool(_NAME.search(name)) and bool((values[np.isfinite(values)] % 1 == 0).all())


def is_timestamp(name: str, values: np.ndarray) -> bool:
    """Whether a column of numbers is named like a clock, and holds Unix times or a spreadsheet's serial dates."""
    values = values[np.isfinite(values)]
    if not (CLOCK.search(name) and len(values)):
        return False
    if "date" in name.lower() and SERIAL_DATES[0] < values.min() <= values.max() < SERIAL_DATES[1]:
        return True
    return any(
        UNIX_TIMES[0] < values.min() / unit <= values.max() / unit < UNIX_TIMES[1] for unit in 1e3 ** np.arange(4)
    )


def names_rows(name: str, values: np.ndarray, *, log: bool = False) -> bool:
    """Whether a column of numbers is a row number, a clock, or an identifier that differs from row to row.

    In a table, that takes a fitting name: a dose or a year may rise in equal steps too. In a `log`, whose rows are
    instants, equal steps are the clock whatever its name.
    """
    if not (log or CLOCK.search(name) or _NAME.search(name) or _COUNTER.search(name)):
        return False
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    if len(values) < FEWEST_COUNTED or not steps.any():
        return False
    if CLOCK.search(name):
        return is_timestamp(name, values) or bool((steps >= 0).mean() > 0.99 and (log or (steps > 0).all()))
    if log and np.allclose(steps, steps[0], rtol=1e-3, atol=0):
        return True
    if _COUNTER.search(name) and (steps == 1).mean() > 0.9 and (steps > 0).all():
        return True
    return is_identifier(name, values) and len(np.unique(values)) > 0.9 * len(values)


def spelt_as_codes(column: pd.Series) -> bool:
    """Whether a column of text holds whole numbers beside the likes of 50810A or 00417, and no other number."""
    if pd.api.types.is_numeric_dtype(column.dtype):
        return False
    cells = column.dropna()
    if cells.head(10).map(lambda cell: bool(re.fullmatch(r"\s*[-+]?\d*[.,]\d+\s*", str(cell)))).any():
        return False  # This is the usual case, and it is decided quickly.
    cells = cells.astype(str).str.strip()
    coded = cells.str.fullmatch(_LETTERED) & ~cells.str.fullmatch(r"\d+[eE]\d+")
    many = max(coded.sum(), cells.str.fullmatch(_PADDED).sum()) >= 2
    return bool(many and not cells.str.fullmatch(r"[-+]?\d*[.,]\d+|-\d+").any())


def coded_columns(frame: pd.DataFrame) -> set[str]:
    """Return the names of the columns that are `spelt_as_codes`."""
    text = text_columns(frame)
    possible = text.columns[spelt_like(text, f"{_PADDED}|{_LETTERED}").sum(0) >= 2]
    return {name for name in possible if spelt_as_codes(text[name])}
