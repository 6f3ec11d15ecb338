"""Find a column that names the subject of each row, where the user has named none."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.identifiers import INDIVIDUAL, SUBJECT
from rvnn.data.names import fold, listed

FEWEST_SETS = 8  # Fewer are taken for kinds of row that will come again.
LEAST_REPEATED = 0.02  # Sets that repeat a smaller fraction of the rows cannot move a score.
NAMED_AGREEMENT, AGREEMENT = 0.15, 0.5  # how often nearest neighbours must share an identifier, beyond chance
CHANCE_FACTOR = 3  # Correlated features make neighbours agree in any column, by up to this multiple of chance.
SIZE_RATIOS = 0.5, 3.0  # of an unnamed column's sets to those that the distances show
_LAST_PART = re.compile(r"[-_./ ][^-_./ ]*$")


@dataclass(frozen=True)
class Replicates:
    sets: np.ndarray  # a code from 0 for each row
    evidence: str  # a clause


def _codes(values: pd.Series) -> np.ndarray:
    """Return a code from 0 for each value. A row with none stands alone."""
    codes = pd.factorize(values)[0]
    return np.where(codes < 0, codes.max() + np.cumsum(codes < 0), codes)


def _offers(name: str, column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Yield a description and the codes of whole numbers, or of a text and of its start, as 309 in 309_1."""
    if column.dtype.kind in "iuf":
        if not (column.dropna() % 1).any():
            yield listed([name]), _codes(column)
    elif column.dtype.kind not in "bmMc":
        text = column.astype(object).map(lambda cell: fold(str(cell)), na_action="ignore").astype("string")
        yield listed([name]), _codes(text)
        yield f"the start of {listed([name])}", _codes(text.str.replace(_LAST_PART, "", regex=True))


def _is_usable(codes: np.ndarray) -> bool:
    return bool(FEWEST_SETS <= codes.max() + 1 <= (1 - LEAST_REPEATED) * len(codes))


def named_individuals(frame: pd.DataFrame) -> Replicates | None:
    """Return the sets of a column such as `patient` whose values repeat. Its name is evidence enough."""
    for name in filter(INDIVIDUAL.search, frame.columns):
        if (offer := next(_offers(name, frame[name]), None)) and _is_usable(offer[1]):
            return Replicates(offer[1], f"several rows have the same {offer[0]}")
    return None


def shared_identifier(frame: pd.DataFrame, pairs: np.ndarray, n_mates: int) -> Replicates | None:
    """Return the sets of the column that the `pairs` of nearest neighbours, (2, n_pairs), share most clearly.

    A text that is not named as an identifier counts only if its sets have about the `n_mates` that the distances show.
    """
    best, merit = None, NAMED_AGREEMENT
    for name, dtype in frame.dtypes.items():
        named = bool(SUBJECT.search(name))
        for description, codes in _offers(name, frame[name]) if named or (n_mates and dtype.kind not in "iuf") else ():
            size = np.bincount(codes)[codes].mean()
            excess = (codes[pairs[0]] == codes[pairs[1]]).mean() - CHANCE_FACTOR * size / len(codes)
            fits = named or (excess > AGREEMENT and SIZE_RATIOS[0] < size / (n_mates + 1) < SIZE_RATIOS[1])
            if fits and _is_usable(codes) and excess > merit:
                best, merit = Replicates(codes, f"rows that share {description} are alike"), excess
    return best
