"""The model file."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rvnn import __version__
from rvnn.messages import InputError
from rvnn.model.fitted import Model
from rvnn.persist import format1
from rvnn.persist.container import damaged, read_container, write_container
from rvnn.persist.schema import UnknownStageError, pack, unpack


@dataclass(frozen=True)
class Saved:
    parameters: dict[str, Any]  # of the estimator
    model: Model
    release: str = __version__  # that wrote the file which this was read from


def write_model(path: Path, saved: Saved) -> None:
    arrays: dict[str, np.ndarray] = {}
    write_container(path, {"parameters": pack(saved.parameters, arrays), "model": pack(saved.model, arrays)}, arrays)


def read_model(path: Path) -> Saved:
    """The model in a file of any format so far, or an InputError that says what is wrong with the file."""
    content = read_container(path)
    try:
        description = format1.upgrade(content.description) if content.version == 1 else content.description
        parameters, model = (unpack(description[key], content.arrays) for key in ("parameters", "model"))
    except UnknownStageError as error:
        raise InputError(f"{path} holds the stage {error.args[0]!r}, from a newer release. Upgrade rvnn.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise damaged(path) from None
    if not (isinstance(parameters, dict) and isinstance(model, Model)):
        raise damaged(path)
    return Saved(parameters, model, content.release)
