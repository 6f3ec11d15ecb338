"""Read numbers as people and spreadsheets write them."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from rvnn.data.names import TRUTH_VALUES, fold, tidy
from rvnn.data.observations import Observations

SPREADSHEET_ERRORS = "#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!", "#spill!", "#calc!"
MISSING = frozenset(("", "na", "n/a", "n.a.", "nan", "-nan", "null", "<na>", "--", *"?-–—.", *SPREADSHEET_ERRORS))
LARGEST_EXACT = 2**53  # A float64 rounds whole numbers from here on.

_PLAIN = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
_THOUSANDS_OR_DECIMALS = r"^[-+]?[1-9]\d{0,2}\.\d{3}$"
NUMBER = re.compile(
    r"(?P<sign>[-+(]?)(?P<currency>[$€£¥]? ?)(?P<inner>-?)(?P<digits>[.,]?\d(?:[\d.,'’ ]*\d)?\.?|inf|infinity|∞)"
    r"(?P<power>e[-+]?\d+)?(?P<unit> ?[%$€£¥]?)(?P<close>[-)]?)",
    re.ASCII,
)
_SPELT = {  # By decimal mark. Whole parts come in threes, or in twos before the last three as in India.
    ".": re.compile(r"(\d*|[1-9]\d{0,2}([,'’ ]\d{2,3})*[,'’ ]\d{3})(\.\d*)?"),
    ",": re.compile(r"(\d*|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?"),
}

_LIMIT_NAME = (
    r"(?:the )?(?:(?:lower|upper) )?(?:[lu]?l\.?o\.?[dqbr]\.?|[mirs]?[dqr]l|[pe]ql|[lu]l|min|max|limit"
    r"|(?:(?:std\.?|standard|measuring|calibration|linear) )?(?:range|curve)"
    r"|(?:detection|quanti(?:fic|t)ation|reporting) limit|limit of (?:detection|quanti(?:fic|t)ation))"
)
_BEYOND = re.compile(  # "<0.05", "> ULOQ", "below detection limit", "<LOD (0.5)", "<0.5 (LOQ)"
    r"(?:(?P<below><=?|=<|[≤≦⩽]|less than|below|under)|>=?|=>|[≥≧⩾]|(?:greater|more) than|above|over) ?"
    rf"(?:{_LIMIT_NAME}(?: ?\((?P<bracketed>.+)\))?|(?P<limit>.+?)(?: ?\({_LIMIT_NAME}\))?)"
)
_BELOW = re.compile(r"n\.? ?d\.?|bl?l(o?q|od)|b[dq]l|(not ?|non[- ]?|un)detect(ed|able)?|oor ?<")
_ABOVE = re.compile(r"au?lo?q|aql|oor ?>")


@dataclass(frozen=True)
class Reading:
    """A cell's value if the decimal mark is a point, and if it is a comma; NaN where it cannot be that."""

    point: float
    comma: float
    bound: int = 0  # -1 for "<0.05" and "n.d.", 1 for ">100"; the value is then the limit, or NaN if none is given
    percent: bool = False  # It has a percent sign. The value is the number before that sign.


def plain_text(cell: str) -> str:
    """Return a cell in the letters that `NUMBER` knows."""
    return fold(cell).replace("−", "-").replace("–", "-").lstrip("'")


def _read_value(text: str, bound: int) -> Reading | None:
    match = NUMBER.fullmatch(text)
    if not match or (match["sign"] == "(") != (match["close"] == ")"):
        return None
    sign = -1 if match["sign"] == "-" or match["inner"] or match["close"] else 1

    def value(mark: str) -> float:
        if match["digits"] in ("inf", "infinity", "∞"):
            return sign * np.inf
        if not _SPELT[mark].fullmatch(match["digits"]):
            return np.nan
        digits = re.sub(rf"[^\d{mark}]", "", match["digits"]).replace(",", ".")
        return sign * float(digits + (match["power"] or ""))

    point, comma = value("."), value(",")
    return None if np.isnan(point) and np.isnan(comma) else Reading(point, comma, bound, "%" in match["unit"])


def read_number(cell: str) -> Reading | None:
    """Read one cell as a number or as a detection limit, or return None if it is neither.

    >>> read_number("1,234")
    Reading(point=1234.0, comma=1.234, bound=0, percent=False)
    >>> read_number("<0.05%")
    Reading(point=0.05, comma=nan, bound=-1, percent=True)
    """
    if len(cell) >= 400:
        return None
    text = plain_text(cell)
    if beyond := _BEYOND.fullmatch(text):
        side, limit = -1 if beyond["below"] else 1, beyond["limit"] or beyond["bracketed"]
        return _read_value(limit, side) if limit else Reading(np.nan, np.nan, side)
    if side := bool(_ABOVE.fullmatch(text)) - bool(_BELOW.fullmatch(text)):
        return Reading(np.nan, np.nan, side)
    return _read_value(text, 0)


def is_word(cell: str) -> bool:
    """Whether a cell holds something, but neither a number nor a mark of missing."""
    return fold(cell) not in MISSING and not read_number(cell)


@dataclass(frozen=True)
class Cells:
    """A table's cells as numbers under each decimal mark. Arrays are (n_rows, n_columns).

    True and False are words that also have the values 1 and 0.
    """

    point: np.ndarray
    comma: np.ndarray
    bound: np.ndarray
    word: np.ndarray  # holds something, but no number
    percent: np.ndarray

    @property
    def two_ways(self) -> np.ndarray:
        return (self.point > self.comma) | (self.point < self.comma)

    @property
    def number(self) -> np.ndarray:
        """Holds a number, or a limit on one."""
        return (~np.isnan(self.point) | ~np.isnan(self.comma) | (self.bound != 0)) & ~self.word

    @property
    def comma_votes(self) -> np.ndarray:
        """For each column, how many more of its cells need a decimal comma than need a decimal point."""
        return np.isnan(self.point).sum(0) - np.isnan(self.comma).sum(0)

    def observations(self, decimal_comma: np.ndarray | bool = False, percent: np.ndarray | float = 1.0) -> Observations:
        """Return the numbers and the limits, given each column's decimal mark and what "1%" stands for in it.

        A cell that has only one reading gets it, whatever the mark.
        """
        values = np.where(np.isnan(self.point) | (decimal_comma & ~np.isnan(self.comma)), self.comma, self.point)
        if self.percent.any():
            values = np.where(self.percent, values / (1 / percent), values)  # 35 / 100 is 0.35, and 35 * 0.01 is not.
        return Observations(values).censoring(self.bound, values)

    def values(self, decimal_comma: np.ndarray | bool = False) -> np.ndarray:
        """Return the measured numbers alone. 40% is 40, and a cell beyond a limit is NaN."""
        return self.observations(decimal_comma).values


def holds_numbers(n_measured: np.ndarray, n_limits: np.ndarray, n_words: np.ndarray) -> np.ndarray:
    """Tell, from counts of their cells, which columns hold numbers. Limits alone, such as <65 and >=65, are text."""
    return (n_measured >= n_words) & ((n_measured > 0) | (n_limits == 0))


def _read_text(cells: np.ndarray, missing: frozenset[str]) -> np.ndarray:
    """The fields of `Cells`, (5, n_cells). Plain numbers take a vectorised path; each other spelling is read once."""
    text = pc.utf8_trim_whitespace(pa.array(pd.array(cells, "string[pyarrow]")).fill_null(""))
    plain = pc.match_substring_regex(text, _PLAIN)
    fields = np.zeros((5, len(cells)))
    fields[0] = pc.cast(pc.if_else(plain, text, "nan"), pa.float64())
    fields[1] = np.where(pc.match_substring(text, "."), np.nan, fields[0])
    either = np.array(pc.match_substring_regex(text, _THOUSANDS_OR_DECIMALS))
    fields[1, either] = np.round(fields[0, either] * 1000)

    def read(cell: str) -> tuple[float, float, int, bool, bool]:
        if (folded := fold(cell)) in missing:
            return np.nan, np.nan, 0, False, False
        if reading := read_number(cell):
            return reading.point, reading.comma, reading.bound, False, reading.percent
        truth = float(TRUTH_VALUES.get(folded, np.nan))
        return truth, truth, 0, True, False

    if len(odd := np.flatnonzero(~np.array(plain))):
        indices, spellings = pd.factorize(np.array(text.take(odd).to_pylist(), object))
        fields[:, odd] = np.array([read(cell) for cell in spellings])[indices].T
    return fields


@partial(np.frompyfunc, nin=1, nout=1)
def _plain(cell: object) -> object:
    """A boolean as a number, and every kind of missing as None."""
    if isinstance(cell, bool | np.bool_):
        return int(cell)
    return None if cell is np.ma.masked or pd.isna(cell) is True else cell


def read_cells(frame: pd.DataFrame, codes: Sequence[str] = ()) -> Cells:
    """Read columns of text, numbers or times. A time is a word. `codes` are more spellings of missing."""
    fields = np.zeros((5, *frame.shape))
    typed = np.array([pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes], bool)
    times = np.array([dtype.kind in "mM" for dtype in frame.dtypes], bool)
    fields[:2, :, typed] = frame.loc[:, typed].astype(float).to_numpy()
    if times.any():
        fields[:2, :, times] = np.nan
        fields[3][:, times] = frame.loc[:, times].notna().to_numpy()
    if (text := frame.loc[:, ~typed & ~times].to_numpy(object)).size:
        if pd.api.types.infer_dtype(text.ravel(), skipna=True) != "string":
            text = _plain(text)
        missing = MISSING | set(map(fold, codes))
        fields[:, :, ~typed & ~times] = _read_text(text.ravel(), missing).reshape(5, *text.shape)
    cells = Cells(fields[0], fields[1], fields[2], fields[3] > 0, fields[4] > 0)
    for code in code_values(codes):
        fields[:2, equals_code(cells.values(), code) & (cells.bound == 0)] = np.nan
    return cells


def spelt_like(frame: pd.DataFrame, pattern: str) -> np.ndarray:
    """Mark the cells that match a pattern, in one pass however wide the frame is: (n_rows, n_columns)."""
    cells = pd.Series(frame.to_numpy(object).ravel(), dtype=object).astype(str)
    return cells.str.strip().str.fullmatch(pattern, na=False).to_numpy(bool).reshape(frame.shape)


def text_columns(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the columns whose type is not that of numbers."""
    return frame.loc[:, [not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]]


def finite_numbers(column: pd.Series) -> np.ndarray:
    """Read one column with the decimal mark that its own cells show. A cell that holds no finite number is NaN."""
    cells = read_cells(column.to_frame())
    values = cells.values(cells.comma_votes > 0)[:, 0]
    return np.where(np.isfinite(values), values, np.nan)


def code_values(codes: Iterable[str]) -> list[float]:
    """The codes that are numbers, so that "-200" also stands for "-200,0"."""
    readings = [reading for code in codes if (reading := read_number(code)) and not reading.bound]
    return [reading.comma if np.isnan(reading.point) else reading.point for reading in readings]


def equals_code(values: np.ndarray, code: np.ndarray | float) -> np.ndarray:
    """Mark the values that equal a code, as it is or as a column of float32 holds it."""
    with np.errstate(over="ignore"):
        narrow = np.asarray(code, np.float32)
    return (values == np.asarray(code)) | ((values == narrow) & np.isfinite(narrow))


def meaningful(spellings: Iterable[object]) -> set[str]:
    """The marks of missing that are values among these spellings: - beside +, and NA beside EU and AS."""
    present = {text for text in (tidy(str(each)) for each in spellings) if fold(text) not in MISSING}
    signs = {"-", "–", "--"} if any(re.fullmatch(r"[-+/±]+", text) for text in present) else set()
    return signs | ({"NA"} if present and all(re.fullmatch("[A-Z]{2}", text) for text in present) else set())


def read_labels(column: pd.Series, codes: Sequence[str] = (), values: Collection[str] = ()) -> pd.Series:
    """Read a column as text, with None for missing. Whole numbers are spelt one way: "1.0" is "1".

    `values` are labels even if they look missing, unless they are among the `codes`.
    """
    coded, numbers = {fold(code) for code in codes}, code_values(codes)

    def label(cell: object) -> str | None:
        text = tidy(str(cell))
        if (
            (fold(text) in MISSING and text not in values)
            or fold(text) in coded
            or (numbers and set(code_values([text])) & set(numbers))
        ):
            return None
        return re.sub(r"^(-?\d+)[.,]0+$", r"\1", text)

    indices, spellings = pd.factorize(column)
    return pd.Series(np.array([*map(label, spellings), None], object)[indices], column.index, object, column.name)
