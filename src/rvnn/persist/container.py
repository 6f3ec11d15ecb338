"""The container: a safetensors file whose header holds JSON that refers to the arrays by name."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
from safetensors import SafetensorError, safe_open

from rvnn import __version__
from rvnn.data.limits import MAX_HEADER
from rvnn.disk import replacing
from rvnn.messages import InputError

FORMAT, FORMAT_VERSION = "rvnn", 3
FIRST_RELEASES = {1: "0.1.0", 2: "0.2.0"}  # of these formats. They did not state their number in a file.


@dataclass(frozen=True)
class Content:
    version: int
    description: Any
    arrays: dict[str, np.ndarray]
    release: str  # that saved it


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def write_container(path: Path, description: Any, arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps(description)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "release": __version__,
        "model": text,
        "sha256": _checksum(text, arrays),
    }
    content = safetensors.numpy.save(arrays, metadata)
    size = int.from_bytes(content[:8], "little")
    if size > MAX_HEADER:
        raise InputError(f"The model's names and labels pass the limit of {MAX_HEADER:,} bytes. Shorten them.")
    # safetensors writes the metadata in a random order. Sorted, one model always gives the same bytes.
    header = json.dumps(json.loads(content[8 : 8 + size]), sort_keys=True, separators=(",", ":")).encode()
    with replacing(path) as scratch:
        scratch.write_bytes(content[:8] + header.ljust(size) + content[8 + size :])


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is a damaged model file, or is cut short. Copy it again, or fit the model again.")


def _foreign(path: Path) -> InputError:
    return InputError(f"{path} is not an rvnn model file. Make one with `rvnn fit` or a model's `save`.")


def _check_start(path: Path) -> None:
    with path.open("rb") as file:
        start = file.read(9)
    if len(start) < 9:
        raise InputError(f"{path} is empty or cut short, or is not an rvnn model file.")
    if start[8:] != b"{":
        raise _foreign(path)
    if int.from_bytes(start[:8], "little") > MAX_HEADER:
        raise InputError(f"{path} is not an rvnn model file: its header passes the limit of {MAX_HEADER:,} bytes.")


def _version(path: Path, metadata: dict[str, str]) -> int:
    if metadata.get("format") != FORMAT:
        raise _foreign(path)
    if (version := int(metadata["format_version"])) < 1:
        raise damaged(path)
    if version > FORMAT_VERSION:
        raise InputError(
            f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release reads. "
            "Upgrade rvnn."
        )
    return version


def read_container(path: Path) -> Content:
    _check_start(path)
    try:
        with safe_open(path, "numpy") as file:
            metadata, names = file.metadata() or {}, file.keys()
            version = _version(path, metadata)
            arrays = {name: file.get_tensor(name) for name in names}
        if metadata["sha256"] == _checksum(metadata["model"], arrays):
            release = metadata.get("release") or FIRST_RELEASES[version]
            return Content(version, json.loads(metadata["model"]), arrays, release)
    except InputError:
        raise
    except (SafetensorError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    raise damaged(path)
