"""Write files whole or not at all."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

from rvnn.messages import InputError


def _is_stream(path: Path) -> bool:
    """A device or a pipe must be written to, not replaced."""
    return path.exists() and not path.is_file()


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if not _is_stream(path):
        try:
            tempfile.TemporaryFile(dir=path.resolve().parent).close()
        except OSError as error:
            raise InputError(f"Cannot write {path} in the folder {path.parent}: {error.strerror}.") from None


def _put_in_place(moves: list[tuple[Path, Path]]) -> None:
    """Flush each written file to the disk, then rename them all. If one rename fails, the others are undone."""
    for written, destination in moves:
        with written.open("rb+") as file:
            os.fsync(file.fileno())
        if destination.exists():
            shutil.copymode(destination, written)
    with ExitStack() as undo:
        for written, destination in moves[:-1]:
            if destination.exists():
                old = destination.replace(written.with_name(f"{written.name}.old"))
                undo.callback(old.replace, destination)
            else:
                undo.callback(destination.unlink, missing_ok=True)
            written.replace(destination)
        for written, destination in moves[-1:]:
            written.replace(destination)
        undo.pop_all()


@contextmanager
def replacing_all(paths: Sequence[Path | None]) -> Iterator[list[Path | None]]:
    """Yield a scratch path of the same name for each. On success, all that is written there moves into place."""
    with ExitStack() as stack:
        scratches: dict[Path, Path] = {}
        for path in filter(None, paths):
            check_destination(path)
            if not _is_stream(path):
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=path.resolve().parent, prefix=".rvnn-"))
                scratches[path] = Path(folder, path.resolve().name)
        try:
            yield [path and scratches.get(path, path) for path in paths]
            pairs = [(file, path) for path, scratch in scratches.items() for file in scratch.parent.iterdir()]
            _put_in_place([(file, path.resolve().with_name(file.name)) for file, path in pairs])
        except OSError as error:
            if scratches and error.errno and (not error.filename or ".rvnn-" in str(error.filename)):
                error.filename = " or ".join(map(str, scratches))
            raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    with replacing_all([path]) as (scratch,):
        yield scratch or path
