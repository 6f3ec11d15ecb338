"""What `compare` and `demo` print."""

import json

from rvnn.messages import printable
from rvnn.workflows.comparison import demo
from rvnn.workflows.comparison.baselines import BASELINES
from rvnn.workflows.comparison.experiment import mean_and_error
from rvnn.workflows.comparison.files import Comparison

NAME_WIDTH, GAP = 13, 3
HEADINGS = {"missing": "hidden", "outliers": "outliers"}


def show_comparison(comparison: Comparison, *, as_json: bool) -> None:
    table = mean_and_error(comparison.records)
    if as_json:
        listing = table.reset_index().rename(columns={"rate": "level", "sem": "standard_error"})
        facts = {"metric": comparison.metric, "damage": comparison.damage, "folds": comparison.n_folds}
        print(json.dumps(facts | {"validation": comparison.validation, "scores": listing.to_dict("records")}))
        return
    size = "{:,} rows of {:,} features." if len(comparison.shape) == 2 else "{:,} windows of {:,} channels."
    print(size.format(*comparison.shape), printable(comparison.validation))
    print(f"The mean {comparison.metric} of {comparison.n_folds} folds, ± its standard error.", end=" ")
    print("The damage is added to training and test rows alike.\n")
    lines = {"Model": [f"{100 * rate:g}% {HEADINGS[comparison.damage]}" for rate in table.index.unique("rate")]}
    lines |= {name: [f"{mean:.3f} ± {error:.3f}" for mean, error in table.loc[name].to_numpy()] for name in BASELINES}
    width = GAP + max(len(cell) for cells in lines.values() for cell in cells)
    for name, cells in lines.items():
        print(name.ljust(NAME_WIDTH) + "".join(cell.rjust(width) for cell in cells))
    print("\nVNN-C is the plain VNN with no damage added, and VNN-P the same with it.")


def show_demo(seed: int) -> None:
    """Print each model's line as soon as it is fitted."""
    print(f"{demo.N_FEATURES} sensors mix {demo.RANK} hidden factors, which set the target.", end=" ")
    print(f"There are {demo.N_TRAIN:,} training and {demo.N_TEST:,} test rows.")
    print(f"In both, {demo.DAMAGE.missing:.0%} of the cells are hidden, and {demo.DAMAGE.outliers:.0%} are outliers.\n")
    print("Model".ljust(NAME_WIDTH) + "R²", flush=True)
    for name, score in demo.demo(seed):
        print(f"{name:<{NAME_WIDTH}}{score:.3f}  {BASELINES[name].description}", flush=True)
    print("\nOn your own file: rvnn compare data.csv --target COLUMN")
    print("To keep a model:  rvnn fit data.csv --target COLUMN -o model.rvnn --report report.html")
