"""The commands' signatures and help. Each imports its work when it runs, so that `--help` loads no PyTorch."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Exit, Option, Typer

from rvnn import __version__
from rvnn.cli import options as o
from rvnn.cli import service
from rvnn.cli.output import repair_summary, say
from rvnn.cli.scores import show_evaluation, show_fit
from rvnn.disk import is_stream

if TYPE_CHECKING:
    from rvnn.workflows.training_files import TrainingFiles

COMPARED_ROWS = 3000  # `compare` fits over a hundred models, so by default it takes a sample.

app = Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _version(asked: bool) -> None:
    if asked:
        print(f"rvnn {__version__}")
        raise Exit


@app.callback()
def rvnn(
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")] = False,
) -> None:
    """Learn from correlated data that has holes and spikes in it, with a robust covariance neural network."""


@app.command()
def demo(seed: o.Seed = 0) -> None:
    """Damage a small data set, and compare the models on it."""
    from rvnn.cli.comparison import show_demo

    show_demo(seed)


def _training_files(given: dict[str, Any]) -> "TrainingFiles":
    """Gather from a command's arguments those that `fit` and `compare` share. Each has the name of its field."""
    from rvnn.workflows.reading import read_options
    from rvnn.workflows.training_files import TrainingFiles

    options = read_options(*(given[name] for name in ("na_value", "sep", "decimal", "header_row", "encoding", "sheet")))
    shared = {name: given[name] for name in TrainingFiles.__dataclass_fields__.keys() - {"options"}}
    return TrainingFiles(options=options, **shared)


@app.command()
def fit(
    data: o.Data,
    target: o.Learned,
    output: Annotated[Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")],
    group: o.Group = None,
    time: o.Time = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    task: o.GivenTask = None,
    window: o.Window = None,
    step: o.Step = None,
    epoch: o.Epoch = None,
    rate: o.Rate = None,
    unlabelled: o.Unlabelled = None,
    skip_label: o.SkipLabel = None,
    match_case: o.MatchCase = False,
    balanced: Annotated[bool, Option("--balanced", help="Weigh rare classes as much as common ones.")] = False,
    published: Annotated[bool, Option("--published", help="Fit the method exactly as published.")] = False,
    max_rows: o.MaxRows = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Also write an HTML report.")] = None,
    held_out: Annotated[Path | None, Option(metavar="FILE", help="Also write each row's held-out answer.")] = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    json: o.Json = False,
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Train a model, print its held-out score, and save it."""
    from rvnn.workflows.fit import FitRequest, fit

    request = FitRequest(
        _training_files(locals()),
        output,
        balanced=balanced,
        published=published,
        report=report,
        held_out=held_out,
        device=device,
        verbose=sys.stderr.isatty(),
    )
    fitted = fit(request)
    if report and fitted.findings:
        from rvnn.report.page import write_report

        write_report(report, fitted.findings)
    show_fit(fitted.summary, as_json=json)
    if not task:
        chosen = f"classification into {fitted.n_outputs} classes" if fitted.summary.classify else "regression"
        say(f"Took {fitted.target!r} for {chosen}. Use --task to say otherwise.")
    say(f"Saved {' and '.join(str(path) for path in (output, report, held_out) if path)}.")


@app.command()
def compare(
    data: o.Data,
    target: o.Learned,
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FIGURE", help="Also draw the scores, as PNG, PDF or SVG.")
    ] = None,
    damage: Annotated[o.Damage, Option(help="Hide values, or make them outliers.")] = o.Damage.missing,
    level: Annotated[list[float] | None, o.repeated("--level", "P", "A fraction of the cells to damage.")] = None,
    folds: Annotated[int, Option(min=2, max=5, metavar="N", help="Test on so many of the five folds.")] = 5,
    jobs: Annotated[int | None, Option(min=1, metavar="N", help="Processes; by default, up to four.")] = None,
    group: o.Group = None,
    time: o.Time = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    task: o.GivenTask = None,
    window: o.Window = None,
    step: o.Step = None,
    epoch: o.Epoch = None,
    rate: o.Rate = None,
    unlabelled: o.Unlabelled = None,
    skip_label: o.SkipLabel = None,
    match_case: o.MatchCase = False,
    max_rows: o.MaxRows = COMPARED_ROWS,
    seed: o.Seed = 0,
    json: o.Json = False,
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Compare the published models and ours on your data, under rising damage. This takes some minutes."""
    from rvnn.cli.comparison import show_comparison
    from rvnn.report.comparison import write_figure
    from rvnn.workflows.comparison.files import compare

    files, verbose = _training_files(locals()), sys.stderr.isatty()
    comparison = compare(files, output, damage=damage.value, rates=level, n_folds=folds, jobs=jobs, verbose=verbose)
    show_comparison(comparison, as_json=json)
    if output:
        write_figure(output, comparison)
        say(f"Saved {output}.")


@app.command()
def predict(
    model: o.Model,
    data: o.Data,
    output: o.TableOutput = None,
    carry: Annotated[list[str] | None, o.repeated("--id", "COL", "Copy this column to the output.")] = None,
    interval: Annotated[
        float | None, Option(metavar="P", help="Add an interval, or a set of classes, of this coverage, as 0.9.")
    ] = None,
    threshold: Annotated[
        float | None, Option(metavar="P", help="Of two classes, predict the second from this probability up.")
    ] = None,
    explain: Annotated[
        int | None, Option(min=1, metavar="K", help="Add each answer's K largest Shapley values.")
    ] = None,
    flags: Annotated[bool, Option("--flags", help="Add the names of each row's distrusted cells.")] = False,
    step: o.Step = None,
    keep: o.Trust = None,
    absent_as_lost: o.AbsentAsLost = False,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Score Parquet parts on a Dask cluster.")] = None,
    device: o.Device = "cpu",
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Predict each row or window, with class probabilities."""
    from rvnn.workflows.predict import PredictRequest, predict
    from rvnn.workflows.reading import Use, read_options

    options = read_options(na_value, sep, decimal, header_row, encoding, sheet)
    use = Use(model, data, options, absent_as_lost, device, keep=keep or [])
    verbose = sys.stderr.isatty() and not (output is None and sys.stdout.isatty())
    request = PredictRequest(use, output, carry or [], interval, step, scheduler, verbose, explain, flags, threshold)
    predicted = predict(request)
    if output:
        say(f"Saved {predicted.n_rows:,} predictions in {output}.")


@app.command()
def evaluate(
    model: o.Model,
    data: o.Data,
    target: o.Target = None,
    keep: o.Trust = None,
    absent_as_lost: o.AbsentAsLost = False,
    device: o.Device = "cpu",
    json: o.Json = False,
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Score a model on labelled data."""
    from rvnn.workflows.evaluate import evaluate
    from rvnn.workflows.reading import Use, read_options

    options = read_options(na_value, sep, decimal, header_row, encoding, sheet)
    show_evaluation(evaluate(Use(model, data, options, absent_as_lost, device, target, keep or [])), as_json=json)


@app.command()
def repair(
    data: Annotated[Path, Argument(metavar="DATA", help="A CSV, TSV, xlsx, Parquet, npz or EEG file.")],
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="CSV or Parquet; for EEG, FIF or EDF.")
    ] = None,
    changes: Annotated[
        Path | None, Option(metavar="FILE", help="List every changed cell here, not beside the output.")
    ] = None,
    drop: o.Drop = None,
    keep: o.Keep = None,
    window: o.Window = None,
    group: Annotated[str | None, Option(metavar="COL", help="Each of its values has a series of its own.")] = None,
    time: Annotated[str | None, Option(metavar="COL", help="The clock of a log; by default, it is found.")] = None,
    fill_only: Annotated[bool, Option("--fill-only", help="Never change a measured cell.")] = False,
    draws: Annotated[int | None, Option(min=1, metavar="N", help="Write N completed tables, drawn at random.")] = None,
    seed: o.Seed = 0,
    device: o.Device = "cpu",
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Fill the missing cells, replace the outliers, and write the data back."""
    from rvnn.workflows.reading import read_options
    from rvnn.workflows.repair import repair
    from rvnn.workflows.repair.request import RepairRequest

    options = read_options(na_value, sep, decimal, header_row, encoding, sheet)
    verbose = sys.stderr.isatty() and bool(output)
    request = RepairRequest(
        data, output, changes, options, drop, keep, window, group, time, fill_only, draws, seed, device, verbose
    )
    repaired = repair(request)
    (print if output and not is_stream(output) else say)(repair_summary(repaired))


@app.command()
def report(
    model: o.Model,
    data: o.Data,
    output: Annotated[Path, Option("--output", "-o", metavar="FILE", help="The HTML page to write.")],
    target: o.Target = None,
    keep: o.Trust = None,
    absent_as_lost: o.AbsentAsLost = False,
    device: o.Device = "cpu",
    na_value: o.NaValue = None,
    sep: o.Sep = None,
    decimal: o.Decimal = None,
    header_row: o.HeaderRow = None,
    encoding: o.Encoding = None,
    sheet: o.Sheet = None,
) -> None:
    """Write one HTML page on what the model distrusted, and how well it does."""
    from rvnn.report.page import write_report
    from rvnn.workflows.reading import Use, read_options
    from rvnn.workflows.report import report

    options = read_options(na_value, sep, decimal, header_row, encoding, sheet)
    write_report(output, report(Use(model, data, options, absent_as_lost, device, target, keep or []), output))
    say(f"Saved {output}.")


for command in service.check, service.update, service.info:
    app.command()(command)
