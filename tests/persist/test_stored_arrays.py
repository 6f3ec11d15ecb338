"""An array comes back from a model file exactly, however few bytes it took."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from rvnn.persist.arrays import LARGEST_DIAGONAL, unfolded
from rvnn.persist.schema import pack, unpack

STRUCTURES = {
    "any": lambda x: x,
    "symmetric": lambda x: np.triu(x) + np.triu(x, 1).mT,
    "upper": np.triu,
    "diagonal": lambda x: np.triu(np.tril(x)),
}


@given(
    matrices=array_shapes(min_dims=1, max_dims=2, min_side=0, max_side=4).flatmap(
        lambda shape: arrays(float, (*shape, shape[-1]))
    ),
    structure=st.sampled_from(list(STRUCTURES)),
)
def test_an_array_comes_back_exactly(matrices, structure):
    array, stored = STRUCTURES[structure](matrices), {}
    np.testing.assert_array_equal(unpack(pack(array, stored), stored), array, strict=True)


@pytest.mark.parametrize(("structure", "count"), [("any", 25), ("symmetric", 15), ("upper", 15), ("diagonal", 5)])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_only_what_the_structure_leaves_open_is_stored(structure, count, dtype):
    stored = {}
    pack(STRUCTURES[structure](np.random.default_rng(0).normal(size=(5, 5)).astype(dtype).astype(float)), stored)
    assert stored["0"].nbytes == count * np.dtype(dtype).itemsize


def test_a_small_file_cannot_unfold_into_a_huge_array():
    with pytest.raises(ValueError, match="structure"):
        unfolded("diagonal", np.ones(LARGEST_DIAGONAL + 1))
