"""What rvnn tells its user: errors about the input, and notices."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_collector: ContextVar[list[str] | None] = ContextVar("collector", default=None)


class InputError(ValueError):
    """A mistake in the data, file or argument that rvnn was given. The message says what to change."""


def printable(text: object) -> str:
    r"""Spell out control characters, which a name in a file could use to take over the terminal.

    >>> print(printable("a\x1b[2J"))
    a\x1b[2J
    """
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], str(text))


def notice(message: str) -> None:
    """Warn, or add to the notices that this thread is collecting."""
    if (notices := _collector.get()) is None:
        warnings.warn(message, stacklevel=3)
    else:
        notices.append(message)


@contextmanager
def collected_notices() -> Iterator[list[str]]:
    """Hold back this thread's notices. Unlike `warnings.catch_warnings`, it leaves other threads alone."""
    notices: list[str] = []
    token = _collector.set(notices)
    try:
        yield notices
    finally:
        _collector.reset(token)


@contextmanager
def checking_input() -> Iterator[None]:
    """Within this, a library's ValueError is about the user's input."""
    try:
        yield
    except ValueError as error:
        raise InputError(str(error)) from None
