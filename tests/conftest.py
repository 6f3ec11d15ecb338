import copy
import gc
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, settings
from scipy.signal import lfilter

from rvnn import RVNNRegressor
from rvnn.cli import run
from rvnn.fitting import fit, plan
from rvnn.fitting.readouts import gamma_search, kernel, ridge
from rvnn.fitting.repair import covariance, mixture

settings.register_profile(
    "quick", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # Otherwise every full collection walks all that torch, pandas and MNE have imported.


def shorten_fits(monkeypatch):
    """The covariance, the networks and the metric take a few steps only, and few weights γ are tried."""
    plan_fit = fit.plan_fit

    def briefly(*arguments, **options):
        plan = plan_fit(*arguments, **options)
        return replace(plan, schedule=replace(plan.schedule, steps=8), descent=replace(plan.descent, steps=3))

    monkeypatch.setattr(fit, "plan_fit", briefly)
    monkeypatch.setattr(gamma_search, "MOST_PAIRS", 2)
    monkeypatch.setattr("rvnn.workflows.comparison.experiment.MOST_JOBS", 1)  # Another process would not be patched.
    monkeypatch.setattr("rvnn.fitting.repair.logs.stack.MOST_ROUNDS", 3)
    monkeypatch.setattr(covariance, "MOST_ROUNDS", 2 * covariance.CYCLE)


def shrink_models(monkeypatch):
    """The damaged copies, the kernels' centres and the mixtures are fewer."""
    monkeypatch.setattr(plan, "MOST_COPIES", 3)
    monkeypatch.setattr(kernel, "MOST_CENTRES", 80)
    monkeypatch.setattr("rvnn.fitting.readouts.kernel_update.N_STAND_INS", 300)
    monkeypatch.setattr(ridge, "MOST_COMPONENTS", 96)
    monkeypatch.setattr(mixture, "SIZES", (3, 8))
    monkeypatch.setattr(mixture, "ROUNDS", 1)


@pytest.fixture
def brief(monkeypatch):
    """For a test of a model of full size that need not have learned much."""
    shorten_fits(monkeypatch)


@pytest.fixture
def quick(monkeypatch, brief):
    """For a test that is not about learning."""
    shrink_models(monkeypatch)


@pytest.fixture(scope="module")
def quick_module():
    """For a module whose tests compare their fits with those of its fixtures."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        shorten_fits(monkeypatch)
        shrink_models(monkeypatch)
        yield


@pytest.fixture(scope="session")
def public_data():
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("The public data sets are absent.")
    return folder


@pytest.fixture(scope="session")
def factors():
    """Draws rows of correlated features, and a quantity that depends on their hidden factors."""

    def draw(n_rows=600, n_features=20, seed=0, noise=0.3):
        rng = np.random.default_rng(seed)
        hidden = rng.normal(size=(n_rows, 3))
        X = hidden @ rng.normal(size=(3, n_features)) + noise * rng.normal(size=(n_rows, n_features))
        return X, hidden[:, 0] - hidden[:, 1] + 0.1 * rng.normal(size=n_rows)

    return draw


@pytest.fixture(scope="session")
def rhythms():
    """Draws recordings whose channels mix two sources. The class sets the sources' frequency."""

    def draw(n_cases=60, n_channels=6, n_times=48, seed=0):
        rng, y = np.random.default_rng(seed), np.arange(n_cases) % 2
        phase = np.array([[0.15, 0.25], [0.6, 0.75]])[y, :, None] * np.arange(n_times) + rng.uniform(
            0, 7, (n_cases, 2, 1)
        )
        mixing = np.random.default_rng(0).uniform(0.5, 1.5, (n_channels, 2))
        return mixing @ np.sin(phase) + 0.05 * rng.normal(size=(n_cases, n_channels, n_times)), y

    return draw


@pytest.fixture(scope="session")
def sheet(factors):
    """A small table as a person would have it."""
    X, y = factors(80, 5)
    frame = pd.DataFrame(X.round(2) + [0, 10, 2000, 0, -5], columns=["α dose", "Größe", "mass", "d", "e"]).round(2)
    frame.iloc[3::11, 1] = np.nan
    return frame.assign(label=np.where(y > 0, "été", "hiver"))


@dataclass
class Outcome:
    status: int
    out: str
    err: str


@pytest.fixture
def rvnn(capsys, tmp_path, monkeypatch):
    """Runs the command in an empty folder, and checks its exit status."""
    monkeypatch.chdir(tmp_path)

    def command(*arguments, status=0):
        outcome = Outcome(run(list(map(str, arguments))), *capsys.readouterr())
        assert outcome.status == status, outcome.err
        assert outcome.err.count("Error:") == (status == 2)
        return outcome

    return command


@pytest.fixture(scope="session")
def assay():
    """Draws four columns, a to d, that follow one hidden quantity, and that quantity."""

    def draw(n_rows=80, seed=0, noise=0.3):
        rng = np.random.default_rng(seed)
        hidden = rng.normal(size=n_rows)
        values = 10 + hidden[:, None] * np.linspace(1, 2, 4) + noise * rng.normal(size=(n_rows, 4))
        return pd.DataFrame(values.round(2), columns=list("abcd")), hidden

    return draw


@pytest.fixture(scope="session")
def assay_model(assay, tmp_path_factory):
    """The file of a regressor on the columns of `assay`."""
    path = tmp_path_factory.mktemp("assay") / "model"
    RVNNRegressor(max_epochs=2, random_state=0).fit(*assay()).save(path)
    return path


@pytest.fixture
def repaired(rvnn):
    """Repairs a frame as a CSV file, and gives back the output with every cell as text."""

    def through(frame, *options):
        frame.to_csv("in.csv", index=False)
        rvnn("repair", "in.csv", "-o", "out.csv", *options)
        return pd.read_csv("out.csv", dtype=str, keep_default_na=False)

    return through


@pytest.fixture(scope="session")
def sensors():
    """Draws an hourly log of four columns, a to d, that share a slow drift and a daily cycle."""

    def draw(n_rows=600, seed=0):
        rng, hours = np.random.default_rng(seed), np.arange(n_rows)
        drifts = lfilter([0.15], [1, -0.97], rng.normal(size=(n_rows, 5)), axis=0)
        values = 10 + drifts[:, :1] + drifts[:, 1:] + np.sin(2 * np.pi * hours[:, None] / 24 + np.arange(4))
        frame = pd.DataFrame((values + 0.03 * rng.normal(size=values.shape)).round(3), columns=list("abcd"))
        return frame.set_axis(pd.date_range("2024-03-20", periods=n_rows, freq="h", name="time"))

    return draw


@pytest.fixture(scope="session")
def plant(factors):
    """1,500 rows of eight sensors, s0 to s7, and a quantity."""
    X, y = factors(1500, 8)
    return pd.DataFrame(X + 20).add_prefix("s"), y + 8


@pytest.fixture(scope="session")
def _plant_model(plant):
    return RVNNRegressor(random_state=0).fit(plant[0][:500], plant[1][:500])


@pytest.fixture
def plant_model(_plant_model):
    """A regressor of the plant's first 500 rows, which a test may update."""
    return copy.copy(_plant_model)
