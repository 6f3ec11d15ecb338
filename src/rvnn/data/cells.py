"""Read numbers as people and spreadsheets write them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rvnn.data.censoring import censored
from rvnn.data.names import fold, tidy

SPREADSHEET_ERRORS = "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"
MISSING = frozenset(("", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "--", *"?-–—.", *SPREADSHEET_ERRORS))
UNDETECTED = frozenset(
    ("n.d.", "n.d", "nd", "<lod", "<loq", "<lloq", "<dl", "<mdl", "blq", "bql", "bdl", "notdetected")
)

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_THOUSANDS_OR_DECIMALS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
_DRESSED = re.compile(
    r"(?P<bound>[<>]=?|[≤≥])? ?(?P<sign>[-+(]?)[$€£¥]? ?(?P<inner>-?)"
    r"(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?|inf|infinity|∞)(?P<power>e[-+]?\d+)? ?(?P<unit>[%$€£¥]?)(?P<close>[-)]?)",
    re.ASCII,
)
_SPELT = {  # By decimal mark. Whole parts come in threes, or in twos before the last three as in India.
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,'’ ]\d{2,3})*[,'’ ]\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?"),
}


@dataclass(frozen=True)
class Reading:
    """A cell's value if the decimal mark is a point, and if it is a comma; NaN where it cannot be that."""

    point: float
    comma: float
    bound: int = 0  # -1 for "<0.05" and "n.d.", 1 for ">100"; the value is then the limit


def read_number(cell: str) -> Reading | None:
    """Read one cell, or return None if it is no number.

    >>> read_number("1,234"), read_number("<0.05")
    (Reading(point=1234.0, comma=1.234, bound=0), Reading(point=0.05, comma=nan, bound=-1))
    """
    if fold(cell).replace(" ", "") in UNDETECTED:
        return Reading(np.nan, np.nan, -1)
    match = _DRESSED.fullmatch(fold(cell).replace("−", "-").replace("–", "-").lstrip("'")) if len(cell) < 400 else None
    if not match or (match["sign"] == "(") != (match["close"] == ")"):
        return None
    sign = -1 if match["sign"] == "-" or match["inner"] or match["close"] else 1
    bound = 0 if not match["bound"] else -1 if match["bound"][0] in "<≤" else 1

    def value(mark: str) -> float:
        if match["digits"] in ("inf", "infinity", "∞"):
            return sign * np.inf
        if not _SPELT[mark].fullmatch(match["digits"]):
            return np.nan
        digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
        return sign * float(digits + (match["power"] or "")) / (100 if match["unit"] == "%" else 1)

    point, comma = value("."), value(",")
    return None if np.isnan(point) and np.isnan(comma) else Reading(point, comma, bound)


@dataclass(frozen=True)
class Cells:
    """A table's cells as numbers under each decimal mark. Arrays are (n_rows, n_columns)."""

    point: np.ndarray
    comma: np.ndarray
    bound: np.ndarray
    word: np.ndarray  # holds something, but no number

    @property
    def two_ways(self) -> np.ndarray:
        return (self.point > self.comma) | (self.point < self.comma)

    def values(self, decimal_comma: np.ndarray | bool = False) -> np.ndarray:
        """The numbers, given each column's mark. A cell that has only one reading gets it, whatever the mark.

        A cell beyond a detection limit is a tagged NaN; see `censoring`.
        """
        values = np.where(np.isnan(self.point) | (decimal_comma & ~np.isnan(self.comma)), self.comma, self.point)
        return np.where(self.bound == 0, values, censored(values, self.bound)) if self.bound.any() else values

    @property
    def number(self) -> np.ndarray:
        """Holds a number, or a limit on one."""
        return ~np.isnan(self.point) | ~np.isnan(self.comma) | (self.bound != 0)


def _read_text(cells: np.ndarray, missing: frozenset[str]) -> np.ndarray:
    """The fields of `Cells`, (4, n_cells). Plain numbers take a vectorised path; each other spelling is read once."""
    text = pc.utf8_trim_whitespace(pa.array(pd.array(cells, "string[pyarrow]")).fill_null(""))
    plain = pc.match_substring_regex(text, _PLAIN)
    fields = np.zeros((4, len(cells)))
    fields[0] = pc.cast(pc.if_else(plain, text, "nan"), pa.float64())
    fields[1] = np.where(pc.match_substring(text, "."), np.nan, fields[0])
    either = np.array(pc.match_substring_regex(text, _THOUSANDS_OR_DECIMALS))
    fields[1, either] = np.round(fields[0, either] * 1000)

    def read(cell: str) -> tuple[float, float, int, bool]:
        if (absent := fold(cell) in missing) or not (reading := read_number(cell)):
            return np.nan, np.nan, 0, not absent
        return reading.point, reading.comma, reading.bound, False

    if len(odd := np.flatnonzero(~np.array(plain))):
        places, spellings = pd.factorize(np.array(text.take(odd).to_pylist(), object))
        fields[:, odd] = np.array([read(cell) for cell in spellings])[places].T
    return fields


@partial(np.frompyfunc, nin=1, nout=1)
def _plain(cell: object) -> object:
    """A boolean as a number, and every kind of missing as None."""
    if isinstance(cell, bool | np.bool_):
        return int(cell)
    return None if cell is np.ma.masked or pd.isna(cell) is True else cell


def read_cells(frame: pd.DataFrame, codes: Sequence[str] = ()) -> Cells:
    """Read columns of text or numbers. `codes` are more spellings of missing."""
    fields = np.zeros((4, *frame.shape))
    typed = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    fields[:2, :, typed] = frame.loc[:, typed].astype(float).to_numpy()  # A NaN keeps its tag; see `censoring`.
    if (text := frame.loc[:, ~typed].to_numpy(object)).size:
        if pd.api.types.infer_dtype(text.ravel(), skipna=True) != "string":
            text = _plain(text)
        fields[:, :, ~typed] = _read_text(text.ravel(), MISSING | set(map(fold, codes))).reshape(4, *text.shape)
    cells = Cells(fields[0], fields[1], fields[2], fields[3] > 0)
    if numbers := _code_values(codes):
        with np.errstate(over="ignore"):
            numbers += np.array(numbers, np.float32).tolist()  # as a column of float32 holds them
        fields[:2, np.isin(cells.values(), numbers) & (cells.bound == 0)] = np.nan
    return cells


def _code_values(codes: Iterable[str]) -> list[float]:
    """The codes that are numbers, so that "-200" also stands for "-200,0"."""
    readings = [reading for code in codes if (reading := read_number(code)) and not reading.bound]
    return [reading.comma if np.isnan(reading.point) else reading.point for reading in readings]


def meaningful(spellings: Iterable[object]) -> set[str]:
    """The marks of missing that are values among these spellings: - beside +, and NA beside EU and AS."""
    present = {text for text in (tidy(str(each)) for each in spellings) if fold(text) not in MISSING}
    signs = {"-", "–", "--"} if any(re.fullmatch(r"[-+/±]+", text) for text in present) else set()
    return signs | ({"NA"} if present and all(re.fullmatch("[A-Z]{2}", text) for text in present) else set())


def read_labels(column: pd.Series, codes: Sequence[str] = (), values: Collection[str] = ()) -> pd.Series:
    """Read a column as text, with None for missing. Whole numbers are spelt one way: "1.0" is "1".

    `values` are labels even if they look missing, unless they are among the `codes`.
    """
    coded, numbers = {fold(code) for code in codes}, _code_values(codes)

    def label(cell: object) -> str | None:
        text = tidy(str(cell))
        if (
            (fold(text) in MISSING and text not in values)
            or fold(text) in coded
            or (numbers and set(_code_values([text])) & set(numbers))
        ):
            return None
        return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)

    places, spellings = pd.factorize(column)
    return pd.Series(np.array([*map(label, spellings), None], object)[places], column.index, object, column.name)
