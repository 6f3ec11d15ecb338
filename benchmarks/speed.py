"""How fast rvnn is, and how much memory it takes. Run it on an idle machine."""

import multiprocessing
import os
import platform
import re
import resource
import runpy
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch
from scipy.signal import lfilter
from scipy.stats import gmean

import rvnn
from benchmarks.scoreboard import fit, main, our_score, part, peer_score, show, timed
from rvnn.datasets import damage_table, make_low_rank_regression


def _peak() -> float:
    """This process's peak memory, in GiB."""
    if sys.platform == "linux":  # There, getrusage would count the parent's peak too.
        return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**20
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**30


def _alone(work: Callable[..., Any], *arguments: Any) -> Any:
    """Run in a new process, so that its peak memory is its own."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(work, *arguments).result()


def damaged_rows(n_rows: int, n_features: int) -> tuple[np.ndarray, np.ndarray]:
    data = make_low_rank_regression(n_rows, n_features, noise=0.3, random_state=0)
    for seed, rows in enumerate(np.array_split(data.X, 20)):  # In pieces, so that the peak memory is the fit's.
        rows[:] = damage_table(rows, missing=0.1, random_state=seed)
    return data.X, data.y


def _warm_up() -> None:
    rvnn.RVNNRegressor(max_epochs=1).fit(*damaged_rows(40, 4))


def machine() -> None:
    """The processor, and its rate of multiplying matrices."""
    info = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name, matrix = [*re.findall(r"model name\s*: (.*)", info), platform.processor()][0], torch.randn(2048, 2048)
    rate = 2 * 2048**3 / min(timed(torch.mm, matrix, matrix) for _ in range(5)) / 1e9
    print(f"{name}, {torch.get_num_threads()} threads, {rate:.0f} GFLOP/s in float32; PyTorch {torch.__version__}")


def training() -> None:
    """The published method against the same model in plain PyTorch."""
    for n_features in part("speed").SIZES:
        print(
            "{} features: {:.2f}x as fast; R2 {:.3f} plain, {:.3f} rvnn".format(
                n_features, *part("speed").measure(n_features)
            )
        )


def peers() -> None:
    """Seconds to fit and predict a fold of each damaged table, beside cleaning followed by an SVM."""
    tasks, rows = part("tasks"), {}
    _warm_up()
    for name, load in tasks.TABLES.items():
        folds = list(tasks.folds(task := load(), "damaged"))
        rows[name] = np.divide([timed(our_score, task, folds), timed(peer_score, "clean+svm", task, folds)], len(folds))
    table = pd.DataFrame(rows, ["rvnn", "clean+svm"]).T
    show(table.assign(ratio=(ratios := table.rvnn / table["clean+svm"])))
    print(f"Geometric mean: {gmean(ratios):.2f}x its time")


def _fit_tasks(family: str) -> tuple[float, float]:
    warnings.simplefilter("ignore")
    tasks = part("tasks")
    loaded = (load() for load in getattr(tasks, family).values())
    return max(timed(fit, task, next(tasks.folds(task, "damaged"))) for task in loaded), _peak()


def tasks() -> None:
    """The longest default fit, and the peak memory, over the scoreboard's damaged tasks."""
    for family in "TABLES", "RECORDINGS":
        print("{}: {:.1f} s, {:.2f} GiB".format(family.lower(), *_alone(_fit_tasks, family)))


def _fit_shape(n_rows: int, n_features: int) -> tuple[float, float, float]:
    _warm_up()
    model = rvnn.RVNNRegressor(random_state=0)
    return timed(model.fit, *damaged_rows(n_rows, n_features)), _peak(), model.held_out_score_


def scale() -> None:
    """A default fit with 10% missing, on ten times the rows, and on ten times the features."""
    for shapes in ((100_000, 50), (1_000_000, 50)), ((2000, 500), (2000, 5000)):
        found = [_alone(_fit_shape, *shape) for shape in shapes]
        for shape, figures in zip(shapes, found, strict=True):
            print("{:,} x {:,}: {:.1f} s, {:.2f} GiB, held-out R2 {:.3f}".format(*shape, *figures))
        print(f"{found[1][0] / found[0][0]:.1f}x the time", flush=True)


def _command(*arguments: str) -> tuple[float, float]:
    sys.argv[1:], start = arguments, time.perf_counter()
    try:
        with open(os.devnull, "w") as nowhere, redirect_stdout(nowhere):
            runpy.run_module("rvnn", run_name="__main__")
    except SystemExit as end:
        if end.code:
            raise
    return time.perf_counter() - start, _peak()


def prediction() -> None:
    """One damaged row of 100 features through a loaded model, then `rvnn predict` on a short and a long file."""
    X, y = damaged_rows(20_000, 100)
    with tempfile.TemporaryDirectory() as name:
        rvnn.RVNNRegressor(random_state=0).fit(X[:2000], y[:2000]).save((folder := Path(name)) / "model")
        model, rows = rvnn.load(folder / "model"), damage_table(X[-500:], missing=0, outliers=0.02, random_state=0)
        print(f"One row: {np.median([timed(model.predict, row[None]) for row in rows]) * 1000:.2f} ms, the median")
        text = pd.DataFrame(X.round(4)).to_csv(header=False, index=False)
        for copies in 1, 10:
            (folder / "data.csv").write_text(",".join(f"x{k}" for k in range(100)) + "\n" + text * copies)
            found = _alone(_command, "predict", f"{folder}/model", f"{folder}/data.csv", "-o", f"{folder}/out.csv")
            print("{:,} rows: {:.1f} s, {:.3f} GiB".format(copies * len(X), *found))


def _write_log(path: Path, n_rows: int) -> None:
    """Write a row a minute of 20 sensors that share slow drifts and an hourly cycle, with holes and outages."""
    rng = np.random.default_rng(0)
    drifts = lfilter([0.2], [1, -0.98], rng.normal(size=(n_rows, 5)), axis=0)
    X = np.c_[drifts, np.sin(np.arange(n_rows) * np.pi / 30)] @ rng.normal(size=(6, 20))
    X += lfilter([0.1], [1, -0.8], rng.normal(size=X.shape), axis=0)
    X[(rng.random(X.shape) < 0.08) | (rng.random((n_rows // 5, 1)) < 0.02).repeat(5, 0)] = np.nan
    clock = pd.date_range("2024", periods=n_rows, freq="min", name="time")
    pd.DataFrame(X.round(3), clock).add_prefix("x").to_csv(path)


def long_log() -> None:
    """`rvnn repair` on a log of 20 columns, and on one of ten times the rows."""
    found = []
    with tempfile.TemporaryDirectory() as folder:
        for n_rows in 100_000, 1_000_000:
            _alone(_write_log, Path(folder, "log.csv"), n_rows)
            found.append(_alone(_command, "repair", f"{folder}/log.csv", "-o", f"{folder}/out.csv"))
            print("{:,} rows: {:.1f} s, {:.2f} GiB".format(n_rows, *found[-1]), flush=True)
    print(f"{found[1][0] / found[0][0]:.1f}x the time")


def _timed_fit(shape: tuple[int, int]) -> float:
    _warm_up()
    return timed(rvnn.RVNNRegressor(random_state=0).fit, *damaged_rows(*shape))


def busy() -> None:
    """Seconds for a fit on an idle machine and beside one busy core, by OMP_NUM_THREADS."""
    seconds, environment = {}, {name: value for name, value in os.environ.items() if "NUM_THREADS" not in name}
    for load, threads in product(("idle", "busy"), ("1", "unset", "2")):
        with ExitStack() as stack:
            chosen = {} if threads == "unset" else {"OMP_NUM_THREADS": threads}
            stack.enter_context(patch.dict(os.environ, environment | chosen, clear=True))
            if load == "busy":
                other = stack.enter_context(subprocess.Popen([sys.executable, "-c", "while True: pass"]))
                stack.callback(other.kill)
            seconds[load, threads] = {str(shape): _alone(_timed_fit, shape) for shape in ((400, 10), (3000, 100))}
    show(pd.DataFrame(seconds))


def _fit_with_levels(categorical: bool) -> dict[str, float]:
    data, rng = make_low_rank_regression(100_000, 10, noise=0.3, random_state=0), np.random.default_rng(0)
    frame, level = pd.DataFrame(data.X).add_prefix("x"), rng.integers(5000, size=100_000)
    frame = frame.assign(store=[f"store {each}" for each in level]) if categorical else frame
    y, model = data.y + data.y.std() * rng.normal(size=5000)[level], rvnn.RVNNRegressor(random_state=0)
    _warm_up()
    return {"seconds": timed(model.fit, frame, y), "GiB": _peak(), "held-out R2": model.held_out_score_}


def levels() -> None:
    """A fit to 100,000 rows of 10 numbers, without and with a category of 5,000 levels."""
    show(pd.DataFrame({name: _alone(_fit_with_levels, name == "with") for name in ("without", "with")}))


if __name__ == "__main__":
    main([machine, training, peers, tasks, scale, levels, prediction, long_log, busy], __doc__)
