"""Write files whole or not at all."""

import os
import re
import secrets
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from rvnn.messages import InputError

_DESCRIPTORS = re.compile(r"/proc/.+/fd|/dev/fd")  # the folders of a process's open files


def is_stream(path: Path) -> bool:
    """Whether a path is a device, a pipe, or an open file such as /dev/stdout. Those are added to, not replaced."""
    if not path.exists():
        return False
    while not _DESCRIPTORS.fullmatch(os.path.realpath(path.parent)):
        if not path.is_symlink():
            return not path.is_file()
        path = path.parent / path.readlink()
    return True


@contextmanager
def _scratch_folder(beside: Path) -> Iterator[Path]:
    """Yield a new folder beside a file. It is a folder because MNE splits a long recording into several files.

    `tempfile` is not used: on Windows it retries for ever where it may not write, and gives the folder permissions
    that a file would keep when it moves out.
    """
    folder = beside.with_name(f".rvnn-{secrets.token_hex(8)}")
    folder.mkdir()
    try:
        with suppress(OSError):  # Some file systems have no permissions.
            folder.chmod(0o700)
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def check_destination(path: Path) -> None:
    """Refuse a path that cannot be written, before any work is spent on it."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file to write.")
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    if is_stream(path):
        return
    if (real := Path(os.path.realpath(path))).is_symlink():
        raise InputError(f"Cannot write {path}: it is a link that leads back to itself.")
    try:
        with _scratch_folder(real):
            pass
    except OSError as error:
        raise InputError(f"Cannot write {path} in the folder {path.parent}: {error.strerror}.") from None


def _copy_owner_and_mode(old: Path, new: Path) -> None:
    if hasattr(os, "chown"):
        for owner, group in (-1, old.stat().st_gid), (old.stat().st_uid, -1):
            with suppress(OSError):  # Only root may give a file away.
                os.chown(new, owner, group)
    shutil.copymode(old, new)


def _put_in_place(moves: list[tuple[Path, Path]]) -> None:
    """Flush each written file to the disk, then rename them all. If one rename fails, the others are undone."""
    for written, destination in moves:
        with written.open("rb+") as file:
            os.fsync(file.fileno())
        if destination.exists():
            _copy_owner_and_mode(destination, written)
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
    """Yield a scratch path of the same name for each. On success, all that is written there moves into place.

    A stream is its own scratch path, so open each for appending.
    """
    with ExitStack() as stack:
        scratches: dict[Path, Path] = {}
        for path in filter(None, paths):
            check_destination(path)
            if not is_stream(path):
                scratches[path] = stack.enter_context(_scratch_folder(path.resolve())) / path.name
        try:
            yield [path and scratches.get(path, path) for path in paths]
            _put_in_place(
                [
                    (file, path.resolve() if file == scratch else path.resolve().with_name(file.name))
                    for path, scratch in scratches.items()
                    for file in scratch.parent.iterdir()
                ]
            )
        except OSError as error:
            if scratches and error.errno and (not error.filename or ".rvnn-" in str(error.filename)):
                error.filename = " or ".join(map(str, scratches))
            raise


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    with replacing_all([path]) as (scratch,):
        yield scratch or path
