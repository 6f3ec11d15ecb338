"""A fitted model as JSON and arrays, and back. Only the stages listed here can be rebuilt, so no code runs.

A stage is stored as {"stage": its name, field: value, ...}, with the field names of its record. A new stage takes one
line in `STAGES`. A stage or a field that is renamed, or a field that earlier files lack, takes one in `migrations`.
"""

from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.columns import Columns
from rvnn.data.inputs import Inputs
from rvnn.data.levels import Levels
from rvnn.data.notation import Notation
from rvnn.data.time.formats import DateFormat
from rvnn.data.time.log_clock import LogClock
from rvnn.messages import InputError
from rvnn.model.column_map import ColumnMap
from rvnn.model.encoders import Encoders
from rvnn.model.encoders.angles import Angle
from rvnn.model.encoders.categories import Indicators, LevelScores
from rvnn.model.encoders.dates import Calendar
from rvnn.model.ensemble.conformal import ClassSets, Intervals
from rvnn.model.ensemble.stacking import Stacking
from rvnn.model.features.bands import Band, Bands
from rvnn.model.features.cells import Cells
from rvnn.model.features.ranks import Ranks
from rvnn.model.features.summaries import Summaries
from rvnn.model.features.temporal import TemporalBank
from rvnn.model.features.waveform import Waveform
from rvnn.model.fitted import Model, Training
from rvnn.model.linalg.factors import BlockFactors
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian
from rvnn.model.linalg.graph import DenseGraph, FactoredGraph
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.linalg.shifts import Shift
from rvnn.model.linalg.whitening import Spectrum, Whitener
from rvnn.model.predictor import Predictor
from rvnn.model.readouts.kernel import KernelReadout, Sums, TargetWarp
from rvnn.model.readouts.network import Linear, MeanHead, NetworkReadout, NodeHead
from rvnn.model.readouts.ridge import FourierRidgeReadout, RidgeReadout
from rvnn.model.reference import Reference, ResidualSums
from rvnn.model.repair import ZeroFill
from rvnn.model.repair.damage import DamageModel
from rvnn.model.repair.damage.released import ReleasedRules
from rvnn.model.repair.damage.residuals import ResidualModel
from rvnn.model.repair.damage.tails import Tails
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.logs.kalman import KalmanFilter
from rvnn.model.repair.logs.neighbours import Variogram
from rvnn.model.repair.logs.past import Forecaster, PastRepair
from rvnn.model.repair.logs.stack import Stack
from rvnn.model.repair.marginals import Scaling, Support, Warp
from rvnn.model.repair.noise import NoiseModel
from rvnn.model.repair.recordings import RecordingRepair
from rvnn.model.repair.table import TableRepair
from rvnn.model.targets import Classes, Quantities
from rvnn.persist.arrays import folded, narrowed, unfolded
from rvnn.persist.migrations import migrated, rearranged

STAGES: dict[str, type] = {
    "model": Model,
    "sensor reference": Reference,
    "residual sums": ResidualSums,
    "inputs": Inputs,
    "columns": Columns,
    "levels": Levels,
    "date format": DateFormat,
    "notation": Notation,
    "encoders": Encoders,
    "indicators": Indicators,
    "level scores": LevelScores,
    "calendar": Calendar,
    "angle": Angle,
    "classes": Classes,
    "quantities": Quantities,
    "training": Training,
    "predictor": Predictor,
    "scaling": Scaling,
    "warp": Warp,
    "support": Support,
    "stacked imputers": TableRepair,
    "imputers": Imputers,
    "mixtures": Mixtures,
    "zero fill": ZeroFill,
    "past repair": PastRepair,
    "log clock": LogClock,
    "forecaster": Forecaster,
    "kalman filter": KalmanFilter,
    "variogram": Variogram,
    "time stack": Stack,
    "recording repair": RecordingRepair,
    "noise": NoiseModel,
    "dense gaussian": DenseGaussian,
    "factor gaussian": FactorGaussian,
    "residuals": ResidualModel,
    "damage": DamageModel,
    "tails": Tails,
    "released rules": ReleasedRules,
    "column map": ColumnMap,
    "cells": Cells,
    "ranks": Ranks,
    "bands": Bands,
    "band": Band,
    "whitener": Whitener,
    "waveform": Waveform,
    "summaries": Summaries,
    "temporal bank": TemporalBank,
    "block factors": BlockFactors,
    "network": NetworkReadout,
    "spectrum": Spectrum,
    "shift": Shift,
    "dense graph": DenseGraph,
    "factored graph": FactoredGraph,
    "mean head": MeanHead,
    "node head": NodeHead,
    "linear": Linear,
    "linear ridge": RidgeReadout,
    "fourier ridge": FourierRidgeReadout,
    "kernel": KernelReadout,
    "target warp": TargetWarp,
    "sums": Sums,
    "stacking": Stacking,
    "intervals": Intervals,
    "class sets": ClassSets,
}


class UnknownStageError(LookupError):
    """A whole file names a stage or a field that a later release added."""


def _pack_array(array: np.ndarray, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    if array.dtype.kind in "OUST":
        return {"labels": pack(array.tolist(), arrays), "dtype": array.dtype.kind}
    structure, entries = folded(array.view(np.int64) if array.dtype.kind in "mM" else array)
    name = str(len(arrays))
    arrays[name] = narrowed(entries)
    return {"array": name, "dtype": array.dtype.name} | ({"structure": structure} if structure else {})


def pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """The JSON form of a value. Its arrays are added to `arrays`."""
    if isinstance(value, np.generic) and value.dtype.kind not in "mM":
        value = value.item()
    if value is None or isinstance(value, bool | int | float | str):
        return value
    if isinstance(value, bytes):
        return {"bytes": value.hex()}
    if isinstance(value, list):
        return [pack(each, arrays) for each in value]
    if isinstance(value, tuple | set | frozenset):
        return {"tuple": pack(list(value) if isinstance(value, tuple) else sorted(value, key=str), arrays)}
    if isinstance(value, dict):
        return {"dict": [pack(list(pair), arrays) for pair in value.items()]}
    if isinstance(value, pd.DataFrame) or hasattr(value, "__dlpack__"):
        return _pack_array(np.asarray(value), arrays)
    for name, kind in STAGES.items():
        if type(value) is kind:
            return {"stage": name} | {field.name: pack(getattr(value, field.name), arrays) for field in fields(kind)}
    if is_dataclass(value):
        raise InputError(
            f"The stage {type(value).__name__} cannot be saved until it has a name in `persist.schema.STAGES`."
        )
    raise InputError(f"A model file cannot hold {value!r}. Use text, numbers or booleans for labels and parameters.")


def _unpack_stage(name: str, packed: dict[Any, Any], arrays: dict[str, np.ndarray]) -> Any:
    name, content = migrated(name, {key: unpack(each, arrays) for key, each in rearranged(name, packed).items()})
    if name not in STAGES:
        raise UnknownStageError(name)
    if unknown := sorted(set(content) - {field.name for field in fields(STAGES[name])}):
        raise UnknownStageError(f"{name}.{unknown[0]}")
    return STAGES[name](**content)


def unpack(packed: Any, arrays: dict[str, np.ndarray]) -> Any:
    match packed:
        case list():
            return [unpack(each, arrays) for each in packed]
        case {"stage": name, **content}:
            return _unpack_stage(name, content, arrays)
        case {"bytes": digits}:
            return bytes.fromhex(digits)
        case {"tuple": items}:
            return tuple(unpack(items, arrays))
        case {"dict": pairs}:
            return dict(unpack(pairs, arrays))
        case {"array": name, "dtype": dtype} if np.dtype(dtype).kind in "biufmM":
            return unfolded(packed.get("structure"), arrays[name].astype(dtype))
        case {"labels": items, "dtype": "O" | "U" | "S" | "T" as kind}:
            return np.array(unpack(items, arrays), kind)
        case dict():
            raise ValueError("Unknown entry.")
    return packed
