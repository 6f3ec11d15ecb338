"""Gather what an engineer needs to know of a model file."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from rvnn.model.fitted import Model
from rvnn.persist import read_model
from rvnn.workflows.reading import layout_of

Facts = dict[str, Any]
CUTS = "group", "time", "window", "step", "rate", "event_offset", "unlabelled", "skip_labels", "match_case"


def _kind(model: Model, index: int) -> str:
    columns = model.inputs.columns
    if not model.inputs.used[index]:
        return "left out"
    if columns and index in columns.dates:
        return columns.dates[index].kind
    if columns and index in columns.categories:
        return "ordered category" if columns.categories[index].ordered else "category"
    if model.inputs.n_times:
        return "channel"
    return "angle" if index in model.encoders.angles else "number"


def _column(model: Model, index: int) -> Facts:
    inputs = model.inputs
    date, codes = inputs.columns and inputs.columns.dates.get(index), inputs.feature_notation.codes[:, index]
    limit = np.nan if inputs.limits is None else inputs.limits[index]
    return {
        "name": inputs.names[index],
        "kind": _kind(model, index),
        "levels": inputs.level_names(index),
        "date_order": date.order if date else None,
        "missing_codes": codes[~np.isnan(codes)].tolist(),
        "detection_limit": None if np.isnan(limit) else float(limit),
    }


def _target(model: Model, name: str | None) -> Facts:
    targets = model.targets
    if targets.classify:
        labels = [each if isinstance(each, bool | int | float) else str(each) for each in targets.labels.tolist()]
        return {"name": name, "kind": "classes", "classes": labels, "frequencies": targets.prior.tolist()}
    return {"name": name, "kind": "quantity", "mean": targets.mean.tolist(), "deviation": targets.spread.tolist()}


def _held_out(model: Model) -> Facts:
    training, interval = model.training, model.training.held_out_interval
    return {
        "metric": "accuracy" if model.targets.classify else "r2",
        "score": training.held_out_score,
        "score_interval": list(interval) if interval and np.isfinite(interval).all() else None,
        "baseline": training.baseline_score,
        "validation": training.validation,
    }


def info(path: Path) -> Facts:
    """Return the facts, which hold nothing but what JSON can."""
    saved = read_model(path)
    model, layout = saved.model, layout_of(saved.model)
    return {
        "release": saved.release,
        "rows": model.training.n_rows,
        "updated": model.training.n_remembered is not None,
        "sequential": bool(model.past),
        "target": _target(model, layout.target),
        "held_out": _held_out(model),
        "columns": [_column(model, index) for index in range(model.inputs.n_features)],
        "reading": asdict(layout.options) | {name: getattr(layout, name) for name in CUTS},
    }
