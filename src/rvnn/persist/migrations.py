"""Turn the stages of earlier releases into today's, so that no other code knows a file's age.

A migration goes by the stage's name and not by the format's number, because release 0.2.0 saved the stages of 0.1.0
again as format 2. It gets a stage whose inner stages are already today's, and it leaves today's stages as they are.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rvnn.data.levels import Levels
from rvnn.model.encoders import Encoders
from rvnn.model.encoders.angles import Angle
from rvnn.model.encoders.categories import Category, Indicators
from rvnn.model.reference import GAUSSIAN_SIZE, LENGTHS, Reference
from rvnn.model.repair.damage.released import ReleasedRules
from rvnn.model.repair.imputers import Imputers
from rvnn.model.repair.marginals import Support

Fields = dict[str, Any]

RENAMED_STAGES = {"committee": "stacked imputers", "form": "imputers", "blend": "stacking"}
RENAMED_FIELDS = {  # by the stage's name today
    "predictor": {"blend": "stacking"},
    "stacked imputers": {"forms": "scales", "residuals": "residual_model"},
    "residuals": {"share": "outlier_fraction", "calm": "prior_count"},
    "ranks": {"telling_flags": "informative_flags", "telling_gaps": "informative_gaps"},
    "ridge": {"waves": "fourier_weights"},
    "stacking": {"sharpness": "inverse_temperatures"},
}
ANGLE_FIELDS = "turn", "turn_start"


def _assumed_reference(n_nodes: int) -> Reference:
    """Return the reference of nearly Gaussian residuals, with room for being wrong. Release 0.1.0 stored none."""
    ones = np.ones(n_nodes)
    return Reference(
        n_rows=100,
        usual=np.outer((0, GAUSSIAN_SIZE), ones),
        between=np.multiply.outer(np.linspace((0.2, 0.2), (0.02, 0.02), len(LENGTHS)), ones),
        missing=0.2 * ones,
        repeats=0.7 * ones,
        longest_run=ones,
    )


# For the fields that earlier files lack or hold as null: the value under which such a model answers as it did.
DEFAULTS: dict[str, dict[str, Callable[[Fields], Any]]] = {
    "model": {"reference": lambda model: _assumed_reference(len(model["predictor"].repair.scaling.centre))},
    "training": {"n_rows": lambda training: len(training["seen"])},
    "quantities": {
        "floor": lambda targets: np.full(targets["mean"].shape, -math.inf),
        "ceiling": lambda targets: np.full(targets["mean"].shape, math.inf),
    },
    "intervals": {"usual_novelty": lambda _: math.inf},
    "support": {"greatest": lambda support: support["high"]},
    "recording repair": {"spared": lambda repair: np.zeros_like(repair["may_rest"])},
}


def _from_one_gaussian(old: Fields) -> tuple[str, Fields]:
    """Release 0.1.0 repaired a table by one Gaussian. That is a stack of one imputer, whose columns have no bounds."""
    ones = np.ones(len(old["scaling"].centre))
    return "stacked imputers", {
        "scaling": old["scaling"],
        "support": Support(-math.inf * ones, math.inf * ones, 0 * ones, -math.inf * ones, math.inf * ones),
        "scales": [Imputers(None, old["gaussian"])],
        "residual_model": old["residuals"],
        "weights": ones[:, None],
        "calibration": ones,
        "draw_weights": ones[:1],
        "damage": ReleasedRules(corroborates=False),
        "uses_limits": False,
    }


def _from_any_ridge(old: Fields) -> tuple[str, Fields]:
    """One stage used to hold ridge readouts with and without random Fourier features and whitening."""
    if old["frequencies"].shape[1] or old["alpha"] < math.inf:
        return "fourier ridge", old
    return "linear ridge", {"front_end": old["front_end"], "weights": old["linear"], "intercept": old["intercept"]}


def _from_means(old: Fields) -> tuple[str, Fields]:
    """Release 0.2.0 kept means of the residuals, and how they wandered over 20 rows and over a twelfth of them all."""
    short, long = old["wander"]
    along = np.interp(np.log(LENGTHS), np.log([20, max(old["n_rows"] / 12, 21)]), [0, 1])[:, None, None]
    usual = old["mean"] * np.array([[1], [GAUSSIAN_SIZE / math.sqrt(2 / math.pi)]])
    kept = {key: old[key] for key in ("n_rows", "missing", "repeats", "longest_run")}
    return "sensor reference", kept | {"usual": usual, "between": short + along * (long - short)}


REPLACED_STAGES = {"table repair": _from_one_gaussian, "ridge": _from_any_ridge, "reference": _from_means}


def _from_levels(old: Fields) -> Fields:
    """Each column used to have a list of levels: None for numbers, and an empty one if it was left out."""
    levels = dict(enumerate(old["levels"]))
    categories = {index: Levels(each, fillable=len(each) > 1) for index, each in levels.items() if each}
    left_out = [index for index, each in levels.items() if each == []]
    return {"names": old["names"], "categories": categories, "left_out": left_out}


def _with_encoders(old: Fields) -> Fields:
    """Every category used to be indicators. Angles were part of the scaling, and detection limits went by node."""
    old, inputs, repair = dict(old), old["inputs"], old["predictor"].repair
    levels = inputs.columns.categories if inputs.columns else {}
    categories: dict[int, Category] = {index: Indicators(each.unnamed, pooled=False) for index, each in levels.items()}
    encoders = Encoders(inputs.n_features, categories, left_out=inputs.columns.left_out if inputs.columns else [])
    if inputs.limits is not None:
        limits = np.full(inputs.n_features, np.nan)
        limits[encoders.owners] = inputs.limits
        old["inputs"] = replace(inputs, limits=limits)
    turns, starts = old.pop("turn", None), old.pop("turn_start", None)
    if turns is None:
        return old | {"encoders": encoders}
    angles = {
        int(encoders.owners[node]): Angle(float(starts[node]), float(turns[node]), float(repair.scaling.centre[node]))
        for node in np.flatnonzero(turns)
    }
    if not inputs.n_times:  # An angle's support was that of its column, with a turn of slack on either side.
        support = replace(repair.support, low=repair.support.low - turns, high=repair.support.high + turns)
        old["predictor"] = replace(old["predictor"], repair=replace(repair, support=support))
    return old | {"encoders": replace(encoders, angles=angles)}


def rearranged(name: str, packed: Fields) -> Fields:
    """Move the fields of a stored stage, before its inner stages are read: the angles go from scaling to model."""
    if name == "scaling":
        return {key: value for key, value in packed.items() if key not in ANGLE_FIELDS}
    if name == "model" and "encoders" not in packed:
        scaling = packed["predictor"]["repair"]["scaling"]
        return packed | {key: scaling.get(key) for key in ANGLE_FIELDS}
    return packed


def migrated(name: str, content: Fields) -> tuple[str, Fields]:
    """Return today's name and fields of a stored stage."""
    name = RENAMED_STAGES.get(name, name)
    content = {RENAMED_FIELDS.get(name, {}).get(key, key): value for key, value in content.items()}
    content |= {key: default(content) for key, default in DEFAULTS.get(name, {}).items() if content.get(key) is None}
    if name == "intervals" and len(content["growth"]) == 3:  # They did not grow with the lead time.
        content["growth"] = np.pad(content["growth"], ((0, 1), (0, 0)))
    if name == "stacked imputers" and "damage" not in content:
        content["damage"] = ReleasedRules(content.pop("corroborates", True))
    if name == "stacking" and (products := content.pop("errors", None)) is not None:
        content["squared_errors"] = np.tile(products.diagonal(), (2, 1))
    if name == "columns" and "levels" in content:
        content = _from_levels(content)
    if name == "model" and "encoders" not in content:
        content = _with_encoders(content)
    return REPLACED_STAGES[name](content) if name in REPLACED_STAGES else (name, content)
