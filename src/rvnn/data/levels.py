"""Find the levels of a column of text: which spellings are one level, and which levels are too rare to name."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from rvnn.data.identifiers import IDENTIFYING, INDIVIDUAL, PERSONAL_NAME, REMARKS, spelt_as_codes
from rvnn.data.names import fold, listed
from rvnn.data.rarity import FEWEST_MEMBERS, n_members
from rvnn.messages import notice

MOST_KINDS = 50  # A column such as `subject` or `name` with more levels than this names individuals.
FEWEST_INDIVIDUALS = 8  # With this many it may, and so its holes stay. With fewer, `sample` is blood or urine.
FREE_FRACTION = 0.2  # In free text, at least this fraction of the cells stand only once.
RARE_SPELLING = 0.1  # of the commonest spelling's rows
SYMBOL_LENGTH = 2  # In labels this short, such as Rr and RR, letter case often carries the meaning.


@dataclass(frozen=True)
class Levels:
    """The levels of a category that a model may name."""

    names: list[str]
    pooled: bool = False  # Whether the unnamed levels together are one more. Otherwise they count as missing.
    ordered: bool = False  # whether the names stand in an order that the column's type states
    usually_unnamed: float = 1e-3  # the fraction of new cells that will have an unnamed level
    fillable: bool = True  # Otherwise a hole may be no missing level, or a fill would make up an identity.

    @property
    def unnamed(self) -> int:
        """The index that stands for every unnamed level."""
        return len(self.names)


def _spellings(counts: Mapping[str, int]) -> list[list[str]]:
    """Group the labels that differ only in letter case or by a final full stop, with the commonest first."""
    groups = defaultdict(list)
    for label in sorted(counts, key=lambda label: (-counts[label], label)):
        groups[fold(label).rstrip(".")].append(label)
    return [group for group in groups.values() if len(group) > 1]


def misspellings(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each rare spelling to the common one that it differs from only in letter case or by a final full stop.

    Where two spellings are both common, the difference means something, and all of that word's stay apart.

    >>> misspellings({"yes": 40, "Yes": 2, "AA": 25, "Aa": 50, "aa": 3})
    {'Yes': 'yes'}
    """

    def is_rare(label: str, usual: str) -> bool:
        few = counts[label] < FEWEST_MEMBERS and 2 * counts[label] <= counts[usual]
        return few or (len(label) > SYMBOL_LENGTH and counts[label] < RARE_SPELLING * counts[usual])

    return {
        label: usual
        for usual, *others in _spellings(counts)
        if all(is_rare(label, usual) for label in others)
        for label in others
    }


def merge_spellings(labels: pd.Series, name: object) -> pd.Series:
    """Return the labels without their `misspellings`, and say what was merged and what was kept apart."""
    counts = labels.value_counts().to_dict()
    merged = misspellings(counts)
    if changed := [f"{label!r} as {usual!r}" for label, usual in merged.items()]:
        notice(f"In {name!r}, reading {', '.join(changed[:4])}. Use --match-case if they differ.")
    if apart := [label for group in _spellings(counts) if group[1] not in merged for label in group]:
        notice(f"In {name!r}, {listed(apart)} are kept apart: more than one of these spellings is common.")
    return labels.astype(object).replace(merged) if merged else labels


def _n_members(codes: np.ndarray, copies: np.ndarray) -> np.ndarray:
    """Return `n_members` of each level at once. The codes run from 0, with none absent."""
    repeats = pd.Series(copies).groupby([codes, copies]).size().groupby(level=0)
    return (repeats.sum() - repeats.max() + 1).to_numpy()


def _is_fillable(name: str, values: pd.Series, counts: np.ndarray) -> bool:
    """Whether holes may be filled. They may not in remarks or codes, or where the only level is a mark such as x."""
    identifies = any(each.search(name) for each in (INDIVIDUAL, PERSONAL_NAME, IDENTIFYING))
    free = bool(REMARKS.search(name)) or np.count_nonzero(counts == 1) >= FREE_FRACTION * counts.sum()
    codes = values.str.isdigit().mean() >= 0.5 and spelt_as_codes(values)
    return len(counts) > 1 and not (free or codes) and not (identifies and len(counts) >= FEWEST_INDIVIDUALS)


def find_levels(labels: pd.Series, order: list[str] | None = None, copies: np.ndarray | None = None) -> Levels | None:
    """Return a category's levels, or None for a column of names, identifiers or free text.

    A level is named if it has enough rows, or if it is in the `order` that an ordered type states. `copies` are the
    rows' `first_copies`.
    """
    codes, values = pd.factorize(labels, sort=True)
    name, observed = str(labels.name), codes >= 0
    individuals = len(values) > MOST_KINDS and (INDIVIDUAL.search(name) or PERSONAL_NAME.search(name))
    if individuals or not 0 < len(values) <= max(2, observed.sum() // 2):
        return None
    codes, copies = codes[observed], (np.arange(len(labels)) if copies is None else copies)[observed]
    counts, chance = np.bincount(codes), 0.5 / len(codes)
    if order:
        return Levels(order, ordered=True, usually_unnamed=chance, fillable=len(values) > 1)
    members = _n_members(codes, copies)
    if not (common := members >= FEWEST_MEMBERS).any():
        return None
    return Levels(
        values[common].tolist(),
        pooled=n_members(copies[~common[codes]]) >= FEWEST_MEMBERS,
        # A new row is unnamed about as often as a training row would be without itself.
        usually_unnamed=float(counts[members <= FEWEST_MEMBERS].sum() / (len(codes) + 1) + chance),
        fillable=_is_fillable(name, pd.Series(values, dtype=object), counts),
    )
