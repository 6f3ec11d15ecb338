import os
import signal
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster, WorkerPlugin
from sklearn.model_selection import cross_val_score

from rvnn import RVNNRegressor


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with (
        LocalCluster(**options, scheduler_kwargs={"dashboard_address": "127.0.0.1:0", "dashboard": False}) as cluster,
        Client(cluster) as client,
    ):
        yield client


def killer(marker):
    class Killer(WorkerPlugin):
        """The first worker to start on its third file dies at once."""

        started = 0

        def transition(self, key, start, finish, **_):
            self.started += finish == "executing" and "predict_part" in str(key)
            if self.started == 3 and not marker.exists():
                marker.touch(exist_ok=False)
                os.kill(os.getpid(), signal.SIGKILL)

    return Killer()


def test_a_cluster_gives_the_local_results_though_a_worker_is_killed(rvnn, client, factors, tmp_path):
    X, y = factors(1200, 6)
    frame = pd.DataFrame(X).add_prefix("x").assign(y=y, id=range(1200), part=np.arange(1200) // 100)
    frame.to_parquet("parts", partition_cols=["part"])
    RVNNRegressor(max_epochs=2, random_state=0).fit(frame.iloc[:100, :6], y[:100]).save("model")
    client.register_plugin(killer(tmp_path / "killed"))
    rvnn("predict", "model", "parts", "--id", "id", "-o", "here.csv")
    rvnn("predict", "model", "parts", "--id", "id", "-o", "there.csv", "--scheduler", client.scheduler.address)
    assert Path("killed").exists() and pd.read_csv("there.csv").id.tolist() == list(range(1200))
    pd.testing.assert_frame_equal(pd.read_csv("there.csv"), pd.read_csv("here.csv"), rtol=0, atol=1e-9)

    model = RVNNRegressor(max_epochs=2, random_state=0)
    with joblib.parallel_config("dask"):
        scores = cross_val_score(model, X[:100], y[:100], cv=2, n_jobs=2)
    np.testing.assert_allclose(scores, cross_val_score(model, X[:100], y[:100], cv=2), atol=1e-3)


def test_a_cluster_reads_as_the_model_was_told_to_and_names_the_files(rvnn, client, assay, quick):
    frame, hidden = assay()
    text = frame.map(lambda value: f"{value:.3f}".replace(".", ","))
    text.assign(y=hidden.round()).to_parquet("a.parquet")
    text[:9].to_parquet("b.parquet")
    rvnn("fit", "a.parquet", "--target", "y", "--task", "regress", "--decimal", ",", "-o", "model")
    predict = "predict", "model", "a.parquet", "b.parquet"
    here, there = rvnn(*predict).out, rvnn(*predict, "--scheduler", client.scheduler.address).out
    assert there == here and there.splitlines()[-1].startswith("b.parquet,")
