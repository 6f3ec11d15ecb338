"""Fitted state as JSON and arrays, and back. Only the record types listed here can be rebuilt, so no code runs.

The names of these records and of their fields are the model file's format.
"""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

from rvnn.covariance.blocks import BlockFactors
from rvnn.covariance.gaussian import DenseGaussian, FactorGaussian
from rvnn.covariance.outliers import ResidualModel
from rvnn.covariance.scaling import Scaling
from rvnn.data.columns import Columns
from rvnn.fitting.blend import Blend
from rvnn.fitting.closed_form import RidgeReadout
from rvnn.fitting.intervals import Intervals
from rvnn.fitting.loop import RVNN
from rvnn.fitting.predictor import Predictor
from rvnn.fitting.signals import PlainSignals, RecordingSignals, TableSignals
from rvnn.nn.correction import CorrectedCovariance, FactoredCovariance
from rvnn.nn.network import VNN
from rvnn.nn.temporal import TemporalBank
from rvnn.nn.whitening import Spectrum
from rvnn.repair.recordings import RecordingRepair
from rvnn.repair.tables import TableRepair


def _rebuild_network(arguments: dict[str, Any], weights: dict[str, Tensor], graph: dict[str, Tensor]) -> RVNN:
    if len(arguments["hidden"]) > len(weights):
        raise ValueError("More layers than weights.")
    with torch.device("meta"):  # Nothing is allocated on the word of the file's header alone.
        network = VNN(**arguments)
    network.load_state_dict(weights, assign=True)
    fixed = {name: value for name, value in graph.items() if name not in ("sparse", "low_rank")}
    covariance = CorrectedCovariance(**fixed) if "base" in fixed else FactoredCovariance(**fixed)
    covariance.load_state_dict(graph)
    return RVNN(network, covariance).requires_grad_(False)


_RECORDS: dict[str, Callable[..., Any]] = {"RVNN": _rebuild_network} | {
    kind.__name__: kind
    for kind in (
        *(Scaling, DenseGaussian, FactorGaussian, BlockFactors, ResidualModel, TableRepair, RecordingRepair),
        *(PlainSignals, TableSignals, RecordingSignals, TemporalBank, Spectrum, RidgeReadout, Blend, Intervals),
        *(Predictor, Columns),
    )
}


def _stored(array: np.ndarray, arrays: dict[str, np.ndarray]) -> str:
    """File an array, as float32 where that loses nothing, and return its name."""
    with np.errstate(over="ignore"):
        narrow = array.dtype == np.float64 and np.array_equal(array.astype(np.float32), array)
    arrays[name := str(len(arrays))] = np.array(array, np.float32 if narrow else None, order="C")
    return name


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The JSON form of a value. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, list):
        return [pack(each, arrays) for each in value]
    if isinstance(value, tuple):
        return {"tuple": pack(list(value), arrays)}
    if isinstance(value, dict):
        return {"dict": [pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, Tensor):
        array = value.detach().cpu().numpy()
        return {"tensor": _stored(array, arrays), "dtype": array.dtype.name}
    if isinstance(value, pd.DataFrame):
        value = value.to_numpy()
    if isinstance(value, np.ndarray):
        if value.dtype.kind in "OU":
            return {"labels": pack(value.tolist(), arrays), "dtype": value.dtype.kind}
        return {
            "array": _stored(value.view(np.int64) if value.dtype.kind in "mM" else value, arrays),
            "dtype": value.dtype.name,
        }
    if isinstance(value, RVNN):
        weights, graph = dict(value.network.state_dict()), dict(value.covariance.state_dict())
        content = {"arguments": value.network.arguments, "weights": weights, "graph": graph}
    elif _RECORDS.get(type(value).__name__) is type(value):
        content = {field.name: getattr(value, field.name) for field in fields(value)}
    else:
        raise ValueError(
            f"A model file cannot hold {value!r}. Use text, numbers or booleans for labels and parameters."
        )
    return {"record": type(value).__name__, "fields": {name: pack(each, arrays) for name, each in content.items()}}


def unpack(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    match packed:
        case list():
            return [unpack(each, arrays) for each in packed]
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"dict": pairs}:
            return dict(unpack(pairs, arrays))
        case {"tensor": name, "dtype": dtype}:
            return torch.from_numpy(arrays[name].astype(dtype))
        case {"array": name, "dtype": dtype} if np.dtype(dtype).kind in "biufmM":
            return arrays[name].astype(dtype)
        case {"labels": items, "dtype": "O" | "U" as kind}:
            return np.array(unpack(items, arrays), kind)
        case {"record": name, "fields": content}:
            return _RECORDS[name](**{field: unpack(each, arrays) for field, each in content.items()})
        case dict():
            raise ValueError("Unknown entry.")
    return packed


def moved(value: Any, device: torch.device) -> Any:
    """A copy of fitted state with every tensor on `device`."""
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, nn.Module):
        return deepcopy(value).to(device)
    if isinstance(value, list):
        return [moved(each, device) for each in value]
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: moved(getattr(value, field.name), device) for field in fields(value)})
    return value


def placed(value: Any, device: torch.device) -> Any:
    """Fitted state, which is kept on the CPU, ready for use on `device`."""
    return value if device.type == "cpu" else moved(value, device)
