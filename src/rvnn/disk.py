"""Write a file whole or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from rvnn.messages import InputError


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a scratch path of the same name. What is written there, and beside it, moves into place on success."""
    check_destination(path)
    if path.exists() and not path.is_file():  # A device or a pipe must be written to, not replaced.
        yield path
        return
    path = path.resolve()
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".rvnn-") as scratch:
        yield Path(scratch, path.name)
        for written in sorted(Path(scratch).iterdir(), key=lambda file: file.name == path.name):
            if (destination := path.with_name(written.name)).exists():
                shutil.copymode(destination, written)
            written.replace(destination)
