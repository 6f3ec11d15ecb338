"""Tell identifiers and codes from measurements, however numeric they look."""

import re

import numpy as np
import pandas as pd

_THINGS = "subject|patient|participant|sample|specimen|animal|mouse|batch|plate|site|lot|serial|accession|record|case"
_NAME = re.compile(
    rf"(?i:(^|[\W_])(id|index|code|barcode|zip|zipcode|postcode)$|^(id|no|nr|row)\W*$|^id[\W_]|^unnamed"
    rf"|^({_THINGS})[\W_]?(id|no|nr|num|number)?\W*$)|[a-z](ID|Id)$"
)
_PADDED = r"0\d+"
_LETTERED = r"\d{2,}[-_]?[A-Z]{1,2}\d*|[A-Za-z]{1,4}[-_]?\d{2,}[A-Za-z]?|\d+[-_]\d+"


def is_identifier(name: str, values: np.ndarray) -> bool:
    """Whether a column of numbers is named like an identifier or a code, and holds whole numbers."""
    return bool(_NAME.search(name)) and bool((values[np.isfinite(values)] % 1 == 0).all())


def spelt_as_codes(column: pd.Series) -> bool:
    """Whether a column of text holds whole numbers beside the likes of 50810A or 00417, and no other number."""
    cells = column.dropna().astype(str).str.strip()
    coded = cells.str.fullmatch(_LETTERED) & ~cells.str.fullmatch(r"\d+[eE]\d+")
    many = max(coded.sum(), cells.str.fullmatch(_PADDED).sum()) >= 2
    return bool(many and not cells.str.fullmatch(r"[-+]?\d*[.,]\d+|-\d+").any())
