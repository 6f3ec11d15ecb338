"""The model file: a safetensors file whose header holds JSON that refers to the arrays by name."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from rvnn.data.limits import MAX_HEADER
from rvnn.disk import replacing
from rvnn.messages import InputError

FORMAT, FORMAT_VERSION = "rvnn", 1


def _checksum(description: str, arrays: dict[str, np.ndarray]) -> str:
    digest = hashlib.sha256(description.encode())
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.hexdigest()


def write_model(path: Path, description: Any, arrays: dict[str, np.ndarray]) -> None:
    text = json.dumps(description)
    metadata = {
        "format": FORMAT,
        "format_version": str(FORMAT_VERSION),
        "model": text,
        "sha256": _checksum(text, arrays),
    }
    content = safetensors.numpy.save(arrays, metadata)
    if int.from_bytes(content[:8], "little") > MAX_HEADER:
        raise InputError(f"The model's names and labels pass the limit of {MAX_HEADER:,} bytes. Shorten them.")
    with replacing(path) as scratch:
        scratch.write_bytes(content)


def damaged(path: Path) -> InputError:
    return InputError(f"{path} is a damaged model file. Copy it again, or fit the model again.")


def read_model(path: Path) -> tuple[Any, dict[str, np.ndarray]]:
    """The description and the arrays, or a ValueError that says what is wrong with the file."""
    foreign = InputError(f"{path} is not an rvnn model file. Make one with `rvnn fit` or a model's `save`.")
    cut_short = InputError(f"{path} is cut short (truncated). Copy it again, or fit the model again.")
    with path.open("rb") as file:
        start = file.read(9)
        if len(start) < 9:
            raise InputError(f"{path} is empty or cut short, or is not an rvnn model file.")
        if start[8:] != b"{":
            raise foreign
        size = int.from_bytes(start[:8], "little")
        if not 0 < size <= MAX_HEADER:
            raise InputError(f"{path} is not an rvnn model file: its header passes the limit of {MAX_HEADER:,} bytes.")
        header = start[8:] + file.read(size - 1)
        if len(header) < size:
            raise cut_short
        try:
            entries = json.loads(header)
            metadata = entries.pop("__metadata__", None) or {}
            ours = metadata.get("format") == FORMAT
            version = int(metadata["format_version"]) if ours else 0
            length = max((int(entry["data_offsets"][1]) for entry in entries.values()), default=0)
        except (ValueError, LookupError, TypeError, AttributeError, RecursionError, OverflowError):
            raise damaged(path) from None
        if not ours:
            raise foreign
        if version > FORMAT_VERSION:
            raise InputError(
                f"{path} has format version {version}, newer than the {FORMAT_VERSION} that this release reads. "
                "Upgrade rvnn."
            )
        if path.stat().st_size < 8 + size + length:
            raise cut_short
        content = start[:8] + header + file.read(max(length, 0) + 1)
    try:
        arrays = safetensors.numpy.load(content)
        if version == FORMAT_VERSION and metadata["sha256"] == _checksum(metadata["model"], arrays):
            return json.loads(metadata["model"]), arrays
    except (safetensors.SafetensorError, ValueError, LookupError, TypeError, RecursionError):
        pass
    raise damaged(path)
