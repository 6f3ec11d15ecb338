"""Spell a number as the other cells of its column are spelt."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from rvnn.data.cells import NUMBER, plain_text


def _commonest(values: Iterable[str]) -> str:
    return next(iter(Counter(values).most_common(1)), [""])[0]


@dataclass(frozen=True)
class Spelling:
    mark: str = "."
    thousands: str = ""
    least_decimals: int = 0  # Shorter numbers are padded with zeros.
    prefix: str = ""  # a currency
    suffix: str = ""  # a percent sign or a currency
    exponent: str = ""  # "e" or "E" in a column of such numbers
    brackets: bool = False  # They stand around a negative number.
    percent: float = 1.0  # what "1%" stands for

    @classmethod
    def of(cls, cells: Iterable[object], decimal_comma: bool, percent: float) -> "Spelling":
        """Learn the spelling from some of a column's cells.

        >>> Spelling.of(["1.204,50 €", "n/a", "3,00 €"], True, 1).spell(-2500.5)
        '-2.500,50 €'
        """
        mark, texts = "," if decimal_comma else ".", [cell for cell in cells if isinstance(cell, str)]
        found = [(text, match) for text in texts if (match := NUMBER.fullmatch(plain_text(text)))]
        parts = [match["digits"].partition(mark) for _, match in found if match["digits"][-1].isdigit()]
        exponents = (("E" if "E" in text else "e") if match["power"] else "" for text, match in found)
        return cls(
            mark=mark,
            thousands=_commonest(re.sub(r"\d", "", whole)[:1] for whole, _, _ in parts if len(whole) > 3),
            least_decimals=min((len(decimals) for _, _, decimals in parts), default=0),
            prefix=_commonest(match["currency"] for _, match in found),
            suffix=_commonest(match["unit"] for _, match in found),
            exponent=_commonest(exponents),
            brackets=_commonest(match["sign"] for _, match in found if match["sign"] in ("-", "(")) == "(",
            percent=percent,
        )

    def spell(self, value: float) -> str:
        size = abs(value) if "%" not in self.suffix else float(f"{abs(value) / self.percent:.15g}")
        digits = {"min_digits": self.least_decimals, "trim": "k" if self.least_decimals else "-"}
        if self.exponent or not (size == 0 or 1e-12 < size < 1e21):
            text = np.format_float_scientific(size, **digits).replace("e", self.exponent or "e")  # type: ignore[arg-type]
            text = text.replace(".", self.mark)
        else:
            whole, _, decimals = np.format_float_positional(size, **digits).partition(".")  # type: ignore[arg-type]
            text = f"{int(whole):,}".replace(",", self.thousands) + (self.mark + decimals if decimals else "")
        text = self.prefix + text + self.suffix
        return text if value >= 0 else f"({text})" if self.brackets else f"-{text}"
