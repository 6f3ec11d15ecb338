"""A column that fills a turn is an angle only if something shows that it wraps round."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn.fitting.encoders.angles import find_angles
from rvnn.model.encoders.angles import Angle

RNG = np.random.default_rng(0)
UNIFORM, NOISE = RNG.uniform(0, 360, 600), RNG.normal(size=600)
TERMS = np.where(NOISE > -0.3, 360, RNG.integers(1, 70, 600))
CASES = {  # the column's name and values, another column, and whether it is an angle
    "a loan term that sets the price": ("months", UNIFORM.round(), UNIFORM / 100 + NOISE, False),
    "a loan term that barely does": ("months", UNIFORM.round(), UNIFORM / 350 + NOISE, False),
    "terms that pile up at the longest": ("months", TERMS, UNIFORM, False),
    "a column that nothing speaks for": ("x", UNIFORM, NOISE, False),
    "a line with an angle's name": ("angle", UNIFORM, UNIFORM / 100 + NOISE, False),
    "a name": ("wind_dir", UNIFORM, NOISE, True),
    "a sine beside it": ("x", UNIFORM, np.sin(np.radians(UNIFORM)) + 0.5 * NOISE, True),
    "a cosine, in radians": ("x", np.radians(UNIFORM) - math.pi, np.cos(np.radians(UNIFORM)) + 0.5 * NOISE, True),
    "values round north": ("x", (35 + 20 * NOISE) % 360, UNIFORM, True),
    "a log that turns through north": ("x", (7 * np.arange(600) + NOISE) % 360, UNIFORM, True),
}


@pytest.mark.parametrize("case", CASES)
def test_an_angle_needs_evidence(case):
    name, values, other, expected = CASES[case]
    assert (0 in find_angles(np.c_[values, other], [name, "other"], np.empty((600, 0)))) == expected


def test_gaussian_columns_that_happen_to_span_a_turn_are_no_angles():
    for seed in range(30):
        rows = np.random.default_rng(seed).normal(size=(40, 4))
        rows[:, 0] = np.interp(rows[:, 0], (rows[:, 0].min(), rows[:, 0].max()), (-3.13, 3.13))
        assert not find_angles(rows, list("abcd"), np.empty((40, 0)))


@given(st.floats(0, 359.9), st.floats(-180, 180))
def test_an_angles_node_is_near_its_centre_and_leads_back(value, centre):
    angle = Angle(0, 360, centre)
    node = angle.encode(np.array([value]))[0]
    assert abs(node - centre) <= 180 + 1e-9 and abs((angle.decode(node) - value + 1) % 360 - 1) < 1e-9
