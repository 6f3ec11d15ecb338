"""Run every experiment, and draw its figure. Finished trials are kept; delete the results to start afresh."""

import argparse
from contextlib import ExitStack
from pathlib import Path

from joblib import parallel_config

from experiments.bound import stability
from experiments.recordings import real_data
from experiments.recovery import penalties
from experiments.runner import Runner
from experiments.synthetic import missing_data, principal_components

ROOT = Path(__file__).resolve().parents[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m experiments", description=__doc__)
    parser.add_argument("--results", type=Path, default=ROOT / "results", help="where trials and tables are kept")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared" / "data", help="the public recordings")
    parser.add_argument("--tiny", action="store_true", help="a quick test; its figures go beside its results")
    parser.add_argument("--jobs", type=int, default=-1, help="processes; by default, one for each core")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the trials on this Dask cluster")
    given = parser.parse_args()
    results = given.results / "tiny" if given.tiny else given.results
    runner = Runner(results, results if given.tiny else ROOT / "docs" / "figures", given.data.resolve(), given.tiny)
    with ExitStack() as stack:
        if given.scheduler:
            from distributed import Client

            stack.enter_context(Client(given.scheduler))
        stack.enter_context(parallel_config("dask" if given.scheduler else "loky", n_jobs=given.jobs))
        for experiment in missing_data, penalties, real_data, stability, principal_components:
            experiment(runner)


if __name__ == "__main__":
    main()
