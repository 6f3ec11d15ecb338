"""Times on a CUDA GPU, beside those on the same machine's CPU. `OMP_NUM_THREADS` sets the CPU's threads."""

import pandas as pd
import torch
from sklearn.base import clone

from benchmarks.scoreboard import main, show, timed
from benchmarks.speed import damaged_rows
from rvnn import RVNNRegressor

DEVICES = "cpu", "cuda"
TEST_ROWS = 2000


def _figures(model: RVNNRegressor, n_rows: int, n_features: int) -> dict[str, float]:
    """Fit to generated rows with 10% of the cells missing, and predict others. Answers are NumPy's, so none lags."""
    X, y = damaged_rows(n_rows + TEST_ROWS, n_features)
    clone(model).set_params(max_epochs=1).fit(X[:200, :40], y[:200]).predict(X[:200, :40])  # This loads the kernels.
    seconds = timed(model.fit, X[:n_rows], y[:n_rows])
    score = model.score(X[n_rows:], y[n_rows:])
    return {"fit, s": seconds, "predict, s": timed(model.predict, X[n_rows:]), "test R2": score}


def _compare(model: RVNNRegressor, *shapes: tuple[int, int]) -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU.")
    print(f"{torch.cuda.get_device_name()}, {torch.get_num_threads()} CPU threads, PyTorch {torch.__version__}")
    for shape in shapes:
        rows = {device: _figures(clone(model).set_params(device=device), *shape) for device in DEVICES}
        show(pd.DataFrame(rows).T.rename_axis(columns="{:,} x {:,}".format(*shape)))


def published() -> None:
    """The published method at fixed weights γ, for ten passes over the rows."""
    weights = {"gamma_sparse": 1e-3, "gamma_low_rank": 1e-3}
    model = RVNNRegressor.published(**weights, max_epochs=10, early_stopping=False, random_state=0)
    _compare(model, (1024, 1000), (1024, 5000))


def default() -> None:
    """The default model."""
    _compare(RVNNRegressor(random_state=0), (1000, 30), (100_000, 50), (2000, 500))


if __name__ == "__main__":
    main([published, default], __doc__)
