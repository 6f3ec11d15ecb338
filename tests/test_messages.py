from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest

from rvnn.messages import collected_notices, notice


def test_threads_collect_their_own_notices():
    both_inside = Barrier(2)

    def work(name):
        with collected_notices() as notices:
            both_inside.wait()
            notice(name)
            both_inside.wait()
        return notices

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(work, "ab")) == [["a"], ["b"]]
    with pytest.warns(UserWarning, match="later"):
        notice("later")
