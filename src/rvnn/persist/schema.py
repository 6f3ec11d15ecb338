"""Format 2: a fitted model as JSON and arrays, and back. Only the stages listed here can be rebuilt, so no code runs.

A stage is {"stage": its name, its fields...}. The names below are the format, and classes and attributes may be
renamed freely: stored fields are matched to a record's own by position. A stage is added by one line. A field is
added at the end of its line, with a default under which older files behave as they did.
"""

from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from rvnn.data.columns import Columns
from rvnn.data.inputs import Inputs
from rvnn.data.notation import Notation
from rvnn.messages import InputError
from rvnn.model.ensemble.conformal import Intervals
from rvnn.model.ensemble.stacking import Blend
from rvnn.model.features.bands import Band, Bands
from rvnn.model.features.blocks import BlockFactors
from rvnn.model.features.cells import Cells
from rvnn.model.features.ranks import Ranks
from rvnn.model.features.summaries import Summaries
from rvnn.model.features.temporal import TemporalBank
from rvnn.model.features.waveform import Waveform
from rvnn.model.fitted import Model, Training
from rvnn.model.linalg.gaussian import DenseGaussian, FactorGaussian
from rvnn.model.linalg.graph import DenseGraph, FactoredGraph
from rvnn.model.linalg.mixture import Mixtures
from rvnn.model.linalg.whitening import Spectrum
from rvnn.model.predictor import Predictor
from rvnn.model.readouts.kernel import KernelReadout, Sums, TargetWarp
from rvnn.model.readouts.network import Linear, MeanHead, NetworkReadout, NodeHead
from rvnn.model.readouts.ridge import RidgeReadout
from rvnn.model.reference import Reference
from rvnn.model.repair import ZeroFill
from rvnn.model.repair.imputers import Form
from rvnn.model.repair.marginals import Scaling, Support, Warp
from rvnn.model.repair.noise import NoiseModel
from rvnn.model.repair.outliers import ResidualModel
from rvnn.model.repair.recordings import RecordingRepair
from rvnn.model.repair.spectra import Whitener
from rvnn.model.repair.table import CommitteeRepair
from rvnn.model.repair.tables import TableRepair
from rvnn.model.targets import Classes, Quantities

STAGES: dict[str, tuple[type, str]] = {
    "model": (Model, "inputs targets predictor intervals training reading reference"),
    "reference": (Reference, "n_rows mean variance wander missing repeats longest_run"),
    "inputs": (Inputs, "n_features feature_names columns n_times channel_names sampling_rate limits notation"),
    "columns": (Columns, "names levels pooled"),
    "notation": (Notation, "percent codes given"),
    "classes": (Classes, "labels prior"),
    "quantities": (Quantities, "mean spread floor"),
    "training": (
        Training,
        "gamma_sparse gamma_low_rank history held_out_score baseline_score seen "
        "suspect_rows n_rows n_remembered usual_novelty",
    ),
    "predictor": (Predictor, "repair front_ends readouts blend"),
    "scaling": (Scaling, "centre spread varying safe_low safe_high turn turn_start"),
    "warp": (Warp, "origin width scaling"),
    "support": (Support, "low high step least greatest"),
    "committee": (CommitteeRepair, "scaling support forms residuals weights calibration draw_weights"),
    "form": (Form, "warp gaussian mixtures"),
    "mixtures": (Mixtures, "sizes log_weights means covariances"),
    "zero fill": (ZeroFill, "scaling"),
    "table repair": (TableRepair, "scaling gaussian residuals"),
    "recording repair": (RecordingRepair, "scaling gaussian may_rest noise spared"),
    "noise": (NoiseModel, "reach usual limit usual_unexplained limit_unexplained"),
    "dense gaussian": (DenseGaussian, "location covariance"),
    "factor gaussian": (FactorGaussian, "location loadings noise"),
    "residuals": (ResidualModel, "size width tail deviation low high share calm"),
    "cells": (Cells, "largest n_times"),
    "ranks": (Ranks, "knots levels telling_flags telling_gaps"),
    "bands": (Bands, "bands"),
    "band": (Band, "low high whitener thinness"),
    "whitener": (Whitener, "filter mixing noise"),
    "waveform": (Waveform, "low high whitener largest n_times"),
    "summaries": (Summaries, "bank scaling factors"),
    "temporal bank": (TemporalBank, "lags partners kernels levels softness"),
    "block factors": (BlockFactors, "loadings noise"),
    "network": (NetworkReadout, "front_end spectrum alpha graph taps biases head"),
    "spectrum": (Spectrum, "axes eigenvalues rest"),
    "dense graph": (DenseGraph, "base sparse low_rank"),
    "factored graph": (FactoredGraph, "axes strengths noise sparse low_rank"),
    "mean head": (MeanHead, "hidden output"),
    "node head": (NodeHead, "gain bias slope first second output n_skip"),
    "linear": (Linear, "weight bias"),
    "ridge": (RidgeReadout, "front_end alpha frequencies linear waves intercept"),
    "kernel": (KernelReadout, "front_end origin filter centres weights classify target_warp graph sums"),
    "target warp": (TargetWarp, "warp variance low high"),
    "sums": (Sums, "root kernel_ridge line_ridge"),
    "blend": (Blend, "weights sharpness errors"),
    "intervals": (Intervals, "growth scores usual_novelty"),
}


class UnknownStageError(LookupError):
    """A whole file names a stage or a field that a later release added."""


def _pack_array(array: np.ndarray, arrays: dict[str, np.ndarray]) -> dict[str, Any]:
    """An array is stored as float32 where that loses nothing."""
    if array.dtype.kind in "OUST":
        return {"labels": pack(array.tolist(), arrays), "dtype": array.dtype.kind}
    stored = array.view(np.int64) if array.dtype.kind in "mM" else array
    with np.errstate(over="ignore"):
        narrow = stored.dtype == np.float64 and np.array_equal(stored.astype(np.float32), stored)
    name = str(len(arrays))
    arrays[name] = np.array(stored, np.float32 if narrow else None, order="C")
    return {"array": name, "dtype": array.dtype.name}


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
    for name, (kind, stored) in STAGES.items():
        if type(value) is kind:
            pairs = zip(stored.split(), fields(kind), strict=True)
            return {"stage": name} | {key: pack(getattr(value, field.name), arrays) for key, field in pairs}
    raise InputError(f"A model file cannot hold {value!r}. Use text, numbers or booleans for labels and parameters.")


def _unpack_stage(name: str, content: dict[Any, Any], arrays: dict[str, np.ndarray]) -> Any:
    if name not in STAGES:
        raise UnknownStageError(name)
    kind, stored = STAGES[name]
    attributes = {key: field.name for key, field in zip(stored.split(), fields(kind), strict=True)}
    if unknown := sorted(set(content) - set(attributes)):
        raise UnknownStageError(f"{name}.{unknown[0]}")
    return kind(**{attributes[key]: unpack(each, arrays) for key, each in content.items()})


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
            return arrays[name].astype(dtype)
        case {"labels": items, "dtype": "O" | "U" | "S" | "T" as kind}:
            return np.array(unpack(items, arrays), kind)
        case dict():
            raise ValueError("Unknown entry.")
    return packed
