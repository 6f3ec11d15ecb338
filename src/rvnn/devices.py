"""Where a model computes. Only a GPU needs torch."""

from dataclasses import replace
from typing import Any

import numpy as np

from rvnn.messages import InputError
from rvnn.model.arrays import Array, Stage, mapped
from rvnn.model.fitted import Model


def resolve_device(device: Any) -> str:
    kind, _, index = str(device).partition(":")
    if kind not in ("cpu", "cuda") or not (index or "0").isdecimal():
        raise InputError(f"device must be 'cpu', 'cuda' or 'cuda:N', not {device!r}.")
    if kind == "cpu":
        return kind
    import torch

    if int(index or 0) >= torch.cuda.device_count():
        raise InputError(
            f"The device {device!r} is not available: PyTorch sees {torch.cuda.device_count()} CUDA GPUs here. "
            "Use 'cpu', or install a CUDA build of PyTorch on a machine that has one."
        )
    return str(device)


def as_tensor(X: Any, device: Any) -> Array:
    """Return a contiguous copy of X, in float64."""
    import torch

    return torch.from_numpy(np.array(X, np.float64, order="C")).to(device)


def as_tensors(stage: Stage, device: str) -> Stage:
    import torch

    return mapped(stage, lambda array: torch.tensor(array, device=device))


def placed(stage: Stage, device: Any) -> Stage:
    """A stage, which is kept as NumPy arrays, ready for use on `device`."""
    return stage if resolve_device(device) == "cpu" else as_tensors(stage, str(device))


def placed_model(model: Model, device: Any) -> Model:
    return model if device == "cpu" else replace(model, predictor=placed(model.predictor, device))
