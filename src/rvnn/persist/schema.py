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
from rvnn.model import (
    blend,
    blocks,
    committee,
    fitted,
    forms,
    gaussian,
    graph,
    intervals,
    marginals,
    mixture,
    noise,
    outliers,
    predictor,
    recordings,
    reference,
    repair,
    spectra,
    tables,
    targets,
    temporal,
    whitening,
)
from rvnn.model.frontends import bands, cells, ranks, summaries, waveform
from rvnn.model.readouts import kernel, network, ridge

STAGES: dict[str, tuple[type, str]] = {
    "model": (fitted.Model, "inputs targets predictor intervals training reading reference"),
    "reference": (reference.Reference, "n_rows mean variance wander missing repeats longest_run"),
    "inputs": (Inputs, "n_features feature_names columns n_times channel_names sampling_rate limits notation"),
    "columns": (Columns, "names levels pooled"),
    "notation": (Notation, "percent codes given"),
    "classes": (targets.Classes, "labels prior"),
    "quantities": (targets.Quantities, "mean spread floor"),
    "training": (
        fitted.Training,
        "gamma_sparse gamma_low_rank history held_out_score baseline_score seen "
        "suspect_rows n_rows n_remembered usual_novelty",
    ),
    "predictor": (predictor.Predictor, "repair front_ends readouts blend"),
    "scaling": (marginals.Scaling, "centre spread varying safe_low safe_high turn turn_start"),
    "warp": (marginals.Warp, "origin width scaling"),
    "support": (marginals.Support, "low high step least greatest"),
    "committee": (committee.CommitteeRepair, "scaling support forms residuals weights calibration draw_weights"),
    "form": (forms.Form, "warp gaussian mixtures"),
    "mixtures": (mixture.Mixtures, "sizes log_weights means covariances"),
    "zero fill": (repair.ZeroFill, "scaling"),
    "table repair": (tables.TableRepair, "scaling gaussian residuals"),
    "recording repair": (recordings.RecordingRepair, "scaling gaussian may_rest noise spared"),
    "noise": (noise.NoiseModel, "reach usual limit usual_unexplained limit_unexplained"),
    "dense gaussian": (gaussian.DenseGaussian, "location covariance"),
    "factor gaussian": (gaussian.FactorGaussian, "location loadings noise"),
    "residuals": (outliers.ResidualModel, "size width tail deviation low high share calm"),
    "cells": (cells.Cells, "largest n_times"),
    "ranks": (ranks.Ranks, "knots levels telling_flags telling_gaps"),
    "bands": (bands.Bands, "bands"),
    "band": (bands.Band, "low high whitener thinness"),
    "whitener": (spectra.Whitener, "filter mixing noise"),
    "waveform": (waveform.Waveform, "low high whitener largest n_times"),
    "summaries": (summaries.Summaries, "bank scaling factors"),
    "temporal bank": (temporal.TemporalBank, "lags partners kernels levels softness"),
    "block factors": (blocks.BlockFactors, "loadings noise"),
    "network": (network.NetworkReadout, "front_end spectrum alpha graph taps biases head"),
    "spectrum": (whitening.Spectrum, "axes eigenvalues rest"),
    "dense graph": (graph.DenseGraph, "base sparse low_rank"),
    "factored graph": (graph.FactoredGraph, "axes strengths noise sparse low_rank"),
    "mean head": (network.MeanHead, "hidden output"),
    "node head": (network.NodeHead, "gain bias slope first second output n_skip"),
    "linear": (network.Linear, "weight bias"),
    "ridge": (ridge.RidgeReadout, "front_end alpha frequencies linear waves intercept"),
    "kernel": (kernel.KernelReadout, "front_end origin filter centres weights classify target_warp graph sums"),
    "target warp": (kernel.TargetWarp, "warp variance low high"),
    "sums": (kernel.Sums, "root kernel_ridge line_ridge"),
    "blend": (blend.Blend, "weights sharpness errors"),
    "intervals": (intervals.Intervals, "growth scores usual_novelty"),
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
