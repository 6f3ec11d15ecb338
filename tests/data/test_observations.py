"""Bounds stay with their cells, however the observations are rearranged."""

import numpy as np
import pandas as pd
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from rvnn.data.cells import read_cells
from rvnn.data.observations import Observations

CELLS = st.sampled_from(["1.5", "", "<0.5", ">100", "< -3", "n.d.", ">ULOQ", "inf"])


def read(cells):
    return read_cells(pd.DataFrame(cells)).observations()


def facts(X):
    return np.array([X.values, X.side, X.limit, X.substituted])


@given(cells=arrays(object, (5, 3), elements=CELLS), hidden=arrays(bool, (5, 3)), split=st.integers(1, 4))
def test_rearranging_observations_is_rearranging_their_text(cells, hidden, split):
    X = read(cells)
    np.testing.assert_array_equal(facts(X[[3, 0]]), facts(read(cells[[3, 0]])))
    np.testing.assert_array_equal(facts(X.without(hidden)), facts(read(np.where(hidden, "", cells))))
    np.testing.assert_array_equal(facts(Observations.concatenate([read(cells[:split]), read(cells[split:])])), facts(X))
    np.testing.assert_array_equal(facts(X.widened(np.arange(4) != 1)), facts(read(np.insert(cells, 1, "", 1))))
    np.testing.assert_array_equal(X.empty, np.isin(cells, ["", "inf"]).all(1))
