"""Run an experiment's trials in parallel. Each one's result is kept, so an interrupted run goes on."""

import json
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
from joblib import Parallel, delayed

Trial = Callable[..., list[dict[str, Any]]]


def _attempt(trial: Trial, setting: dict[str, Any], name: str) -> tuple[str, list[dict[str, Any]]]:
    with warnings.catch_warnings(action="ignore"):
        return name, [setting | row for row in trial(**setting)]


@dataclass(frozen=True)
class Runner:
    results: Path
    figures: Path
    data: Path
    tiny: bool  # a smoke test: one seed, one epoch, and the ends of each range of numbers

    def sweep(self, trial: Trial, **ranges: list[Any]) -> pd.DataFrame:
        """The rows of a trial at every combination of the ranges, and every seed."""
        ranges |= {"seed": list(range(1 if self.tiny else 5)), "max_epochs": [1 if self.tiny else None]}
        if self.tiny:
            ranges |= {key: [each[0], each[-1]] for key, each in ranges.items() if isinstance(each[0], float)}
        settings = [dict(zip(ranges, values, strict=True)) for values in product(*ranges.values())]
        named = {"_".join(Path(str(value)).name for value in each.values()) + ".json": each for each in settings}
        (folder := self.results / trial.__name__).mkdir(parents=True, exist_ok=True)
        left = [delayed(_attempt)(trial, each, name) for name, each in named.items() if not (folder / name).exists()]
        print(f"{trial.__name__}: {len(left)} of {len(named)} trials to run", flush=True)
        for name, rows in Parallel(return_as="generator_unordered", batch_size=1)(left) if left else []:
            (folder / "unfinished").write_text(json.dumps(rows))
            (folder / "unfinished").replace(folder / name)
        return pd.DataFrame([row for name in named for row in json.loads((folder / name).read_text())])

    def table(self, name: str, table: pd.DataFrame) -> None:
        table.to_csv(self.results / f"{name}.csv")
        print(table.to_string(), end="\n\n", flush=True)
