"""Find the levels of a column of text: which spellings are one level, and which levels are too rare to name."""

import re
from collections import defaultdict
from collections.abc import Mapping

import numpy as np
import pandas as pd

from rvnn.data.names import fold, listed
from rvnn.data.rarity import FEWEST_MEMBERS, n_members
from rvnn.messages import notice

MOST_CATEGORIES = 50
RARE_SPELLING = 0.1  # of the commonest spelling's rows
SYMBOL_LENGTH = 2  # In labels this short, such as Rr and RR, letter case often carries the meaning.
_DATE = re.compile(
    r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}|\d{1,2}:\d\d|\d{4}-\d\d$"
    r"|(\d{1,2}[- ])?(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?[- ]\d",
    re.IGNORECASE,
)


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


def named_levels(labels: pd.Series, copies: np.ndarray | None = None) -> tuple[list[str], bool]:
    """Return the levels that a model may name, and whether the others are together enough to form one more.

    There are none in a column of identifiers, dates or free text. `copies` are the rows' `first_copies`.
    """
    codes, values = pd.factorize(labels, sort=True)
    if len(values) > min(MOST_CATEGORIES, max(2, int(labels.count()) // 2)):
        return [], False
    if 2 * len(list(filter(_DATE.match, values))) > len(values):
        return [], False
    copies = np.arange(len(labels)) if copies is None else copies
    common = [code for code in range(len(values)) if n_members(copies[codes == code]) >= FEWEST_MEMBERS]
    rest = copies[(codes >= 0) & ~np.isin(codes, common)]
    return values[common].tolist(), bool(common) and n_members(rest) >= FEWEST_MEMBERS
