"""Times as ratios to those of release 0.1.0, in one run. It needs this repository's git history."""

import io
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoreboard import FOLDER, main

ROOT, RELEASE = Path(__file__).resolve().parents[1], "75b5179"
SCRATCH = tempfile.TemporaryDirectory()
PREDICTION = """
import time, numpy as np, pandas as pd, rvnn
from rvnn.datasets import damage_table, make_low_rank_regression

def seconds(job, *arguments):
    start = time.perf_counter()
    job(*arguments)
    return time.perf_counter() - start

data = make_low_rank_regression(100_000, 100, noise=0.3, random_state=0)
X, model = damage_table(data.X, random_state=0), rvnn.RVNNRegressor(random_state=0)
model.fit(X[:50], data.y[:50])
fit = seconds(model.fit, X[:2000], data.y[:2000])
model.save("model")
pd.DataFrame(X[:10]).add_prefix("x").to_csv("ten.csv", index=False)
model, rows = rvnn.load("model"), damage_table(X[-500:], missing=0, outliers=0.02, random_state=0)
print(fit, np.median([seconds(model.predict, row[None]) for row in rows]), seconds(model.predict, X))
"""


@cache
def _sources() -> dict[str, Path]:
    archive = subprocess.run(["git", "archive", RELEASE, "src"], cwd=ROOT, check=True, capture_output=True).stdout
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(SCRATCH.name, filter="data")
    return {"0.1.0": Path(SCRATCH.name, "src"), "now": ROOT / "src"}


def _python(source: Path, *arguments: object) -> tuple[float, str]:
    """Seconds taken, and what was printed."""
    command, start = [sys.executable, *map(str, arguments)], time.perf_counter()
    environment = os.environ | {"PYTHONPATH": str(source)}
    done = subprocess.run(command, cwd=SCRATCH.name, env=environment, check=True, capture_output=True, text=True)
    return time.perf_counter() - start, done.stdout


def _show(seconds: dict[str, list[float]], names: list[str]) -> None:
    table = pd.DataFrame(seconds, names)
    print(table.assign(ratio=table["now"] / table["0.1.0"]).to_string(float_format="{:.3g}".format), flush=True)


def prediction() -> None:
    """Seconds on 100 features with 10% missing. The last is over `python -c "import pandas, sklearn.base"`."""
    seconds = {}
    for name, source in _sources().items():
        seconds[name] = list(map(float, _python(source, "-c", PREDICTION)[1].split()))
        commands = ["-m", "rvnn", "predict", "model", "ten.csv"], ["-c", "import pandas, sklearn.base"]
        ours, imports = np.min([[_python(source, *each)[0] for each in commands] for _ in range(3)], 0)
        seconds[name].append(ours / imports)
    _show(seconds, ["fit, 2,000 rows", "one damaged row", "100,000 rows", "rvnn predict, ten rows"])


def suites() -> None:
    """Seconds for a whole suite of the scoreboard."""
    scripts = ["field.py", "trials.py"]
    _show({name: [_python(path, FOLDER / each)[0] for each in scripts] for name, path in _sources().items()}, scripts)


if __name__ == "__main__":
    main([prediction, suites], __doc__)
