"""Match the names that people type to the names in their files."""

import difflib
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence

from rvnn.messages import InputError

TRUTH_VALUES = {"false": "0", "true": "1"}
_FULL_WIDTH = {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # NFKC would also turn 10² into 102.


def tidy(text: str) -> str:
    """One spelling of each accent, and single plain spaces between words."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").replace("\ufeff", "").split())


def fold(name: str) -> str:
    """The form in which two spellings of a name are equal.

    >>> fold(" Body  MASS ")
    'body mass'
    """
    return tidy(name).translate(_FULL_WIDTH).casefold()


def listed(names: Iterable[object], most: int = 6) -> str:
    """Quote the first few names for a message.

    >>> listed("abc", most=2)
    "'a', 'b' and 1 more"
    """
    quoted = [repr(name[:60] if isinstance(name, str) else name) for name in names]
    return ", ".join(quoted[:most]) + (f" and {len(quoted) - most} more" if len(quoted) > most else "")


class Names:
    """A file's column or channel names. An exact match wins; otherwise case and outer spaces do not count."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = dict.fromkeys(names)
        self._folded = defaultdict(list)
        for name in names:
            self._folded[fold(name)].append(name)

    def find(self, name: str) -> str | None:
        if name in self.names:
            return name
        matches = self._folded.get(fold(name), [])
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of {listed(matches)}. Use the exact letter case.")
        return matches[0] if matches else None

    def find_label(self, label: str) -> str | None:
        """A category may also differ by a final full stop, and 1 and 0 are True and False.

        Returns None if the label matches several names, or none.
        """
        if label in self.names:
            return label
        stem = fold(label).rstrip(".")
        synonyms = [other for pair in TRUTH_VALUES.items() if stem in pair for other in pair]
        matches = self._folded.get(fold(label)) or [
            name for key in dict.fromkeys([stem, f"{stem}.", *synonyms]) for name in self._folded.get(key, [])
        ]
        return matches[0] if len(matches) == 1 else None

    def nearest(self, name: str, likeness: float) -> str | None:
        """Return the name that is most like this one, if difflib's ratio of the two is at least `likeness`."""
        near = difflib.get_close_matches(fold(name), self._folded, n=1, cutoff=likeness)
        return self._folded[near[0]][0] if near else None

    def require(self, name: str, option: str) -> str:
        if (found := self.find(name)) is not None:
            return found
        near = self.nearest(name, 0.5)
        hint = f"Did you mean {near!r}?" if near else f"The columns are {listed(self.names)}."
        raise InputError(f"There is no column {name!r} for {option}. {hint}")
