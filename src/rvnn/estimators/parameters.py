"""Check the network estimators' parameters."""

import math
from numbers import Integral, Real
from typing import Any

import numpy as np

from rvnn.messages import InputError

ADDITIONS = (
    "repair",
    "mixture",
    "whiten",
    "uncertainty",
    "simulate_damage",
    "regularize",
    "ensemble",
    "closed_form",
    "kernel",
    "ranks",
    "bands",
    "waveform",
    "screen_targets",
    "calibrate",
    "summarize",
)
PUBLISHED = dict.fromkeys(ADDITIONS, False) | {
    "hidden": (32, 32),
    "covariance": "sample",
    "readout": "mean",
    "learning_rate": 3e-3,
    "early_stopping": True,
}


def _is_count(value: Any, least: int = 1) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool) and int(value) >= least


def _is_one_of(value: Any, *choices: object) -> bool:
    return isinstance(value, str | bool | np.bool_) and value in choices


def _is_gamma(value: Any) -> bool:
    return _is_one_of(value, "auto") or (isinstance(value, Real) and float(value) >= 0)


_RULES = {
    "hidden": (
        "a list of positive integers",
        lambda value: isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_count, value)),
    ),
    "order": ("an integer from 0", lambda value: _is_count(value, 0)),
    "correction": (
        "True, False, 'sparse' or 'low_rank'",
        lambda value: _is_one_of(value, True, False, "sparse", "low_rank"),
    ),
    "gamma_sparse": ("'auto' or a number from 0", _is_gamma),
    "gamma_low_rank": ("'auto' or a number from 0", _is_gamma),
    "shift": (
        "'covariance', 'precision', 'hard' or 'soft'",
        lambda value: _is_one_of(value, "covariance", "precision", "hard", "soft"),
    ),
    "readout": ("'node' or 'mean'", lambda value: _is_one_of(value, "node", "mean")),
    "learning_rate": ("a positive number", lambda value: isinstance(value, Real) and 0 < float(value) < math.inf),
    "max_epochs": ("None or a positive integer", lambda value: value is None or _is_count(value)),
    "max_samples": ("None or an integer from 2", lambda value: value is None or _is_count(value, 2)),
    "batch_size": ("a positive integer", _is_count),
} | dict.fromkeys(
    (*ADDITIONS, "sequential", "early_stopping", "mixed_precision"),
    ("True or False", lambda value: _is_one_of(value, True, False)),
)


def checked(parameters: dict[str, Any]) -> dict[str, Any]:
    """A copy in one spelling. A γ is None for "auto", and infinite to hold its correction at zero."""
    parameters = parameters | ({"hidden": [parameters["hidden"]]} if _is_count(parameters["hidden"]) else {})
    for name, (rule, holds) in _RULES.items():
        if not holds(parameters[name]):
            raise InputError(f"{name} must be {rule}, not {parameters[name]!r}.")
    for part in "sparse", "low_rank":
        gamma = parameters[f"gamma_{part}"] if parameters["correction"] in (True, part) else math.inf
        parameters[f"gamma_{part}"] = None if gamma == "auto" else float(gamma)
    parameters["hidden"], parameters["order"] = tuple(map(int, parameters["hidden"])), int(parameters["order"])
    return parameters


def own_generator(random_state: Any) -> np.random.Generator:
    """A generator for one fit. With None it is seeded by the system, so NumPy's global state stays as it is."""
    return np.random.default_rng(
        random_state.randint(2**31) if isinstance(random_state, np.random.RandomState) else random_state
    )
