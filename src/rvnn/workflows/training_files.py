"""Read the files that a model is to learn from: choose their columns, and cut their recordings into cases."""

from dataclasses import dataclass, field
from pathlib import Path

from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features, choose_notation, choose_task, clock_rate, find_dates
from rvnn.files.examples import DataSet, gather, tidy_labels
from rvnn.files.layout import Layout
from rvnn.files.opening import common_rate, open_tables, window_of
from rvnn.files.recordings.source import SUBJECT, Labelling, RecordingSource
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.table import Table
from rvnn.files.tables.writing import check_outputs
from rvnn.fitting.splits.dependence import Clues
from rvnn.messages import InputError, notice
from rvnn.workflows.clues import file_clues, in_stretches
from rvnn.workflows.reading import other_columns


@dataclass(frozen=True)
class TrainingFiles:
    """The options that `rvnn fit` and `rvnn compare` share."""

    data: list[Path]
    target: str
    options: ReadOptions = field(default_factory=ReadOptions)
    group: str | None = None
    time: str | None = None
    drop: list[str] | None = None
    keep: list[str] | None = None
    task: str | None = None
    window: int | None = None
    step: int | None = None
    epoch: tuple[float, float] | None = None  # seconds from each event
    rate: float | None = None  # of a log
    unlabelled: str | None = None
    skip_label: list[str] | None = None
    match_case: bool = False
    max_rows: int | None = None
    seed: int = 0


def _check_spans(tables: list[Table]) -> None:
    sources = [table.source for table in tables if isinstance(table.source, RecordingSource) and table.source.labelled]
    if any(source.events for source in sources) and not any(source.spans for source in sources):
        raise InputError(
            f"The events of {tables[0].path} are points in time, which label no stretch of it. Cut a trial around "
            "each with --epoch START STOP, in seconds, as in --epoch -0.1 0.8."
        )


def _cut(tables: list[Table], given: TrainingFiles) -> tuple[float | None, int | None, int | None]:
    """The rows a second, the rows in a window, and how many rows after each event one starts."""
    rate = common_rate(tables, given.rate)
    if not given.epoch:
        _check_spans(tables)
        window = window_of(tables, given.window, rate)
        if given.step and not window:
            raise InputError("--step is the distance between windows, so it needs --window.")
        return rate, window, None
    if given.window or given.step or given.unlabelled:
        raise InputError("--epoch cuts one trial around each event. Leave out --window, --step and --unlabelled.")
    if tables[0].source.case_length:
        raise InputError(f"{tables[0].path} is already cut into cases. Leave out --epoch.")
    rate, (start, stop) = rate or clock_rate(tables[0]), given.epoch
    if not 2 <= (stop - start) * rate <= max(table.n_rows for table in tables) >= abs(start) * rate:
        raise InputError(
            f"--epoch {start:g} {stop:g} must span two samples or more at {rate:g} Hz, within the recording."
        )
    return rate, round((stop - start) * rate), round(start * rate)


def _dropped(tables: list[Table], given: TrainingFiles) -> list[str]:
    return [tables[0].names.require(name, "--drop") for name in given.drop or []]


def _common_column(tables: list[Table], name: str | None, option: str) -> str | None:
    """Return the column that an option names, as the first table spells it. Every table must have it."""
    for table in reversed(tables) if name else ():
        name = table.names.require(str(name), option)
    return name or None


def _layout(tables: list[Table], given: TrainingFiles) -> Layout:
    names, (rate, window, event_offset) = tables[0].names, _cut(tables, given)
    target = names.require(given.target, "--target")
    listed_subjects = all(table.source.rate and SUBJECT in table.columns for table in tables)
    group = _common_column(tables, given.group or (SUBJECT if listed_subjects else None), "--group")
    if group == target:
        raise InputError("--group and --target name the same column. Group by subject, site or batch.")
    keep = [names.require(name, "--keep") for name in given.keep or []]
    time = _common_column(tables, given.time, "--time")
    if time == target:
        raise InputError("--time and --target name the same column. --time names the column of dates or times.")
    counts_only = time and time not in keep and (window or not find_dates(tables[0], [time])[0])
    leave = [target, *filter(None, [group, time if counts_only else None]), *_dropped(tables, given)]
    chosen = choose_features(tables, leave, keep, log=bool(window))
    features, labels = chosen.names, [*chosen.text, *chosen.dates]
    labels += [target] if given.epoch else []  # An event's code is a name, whatever its number.
    notation = choose_notation(tables, [*features, target], labels, target=True, log=bool(window))
    classify, named, stepwise = choose_task(tables, target, given.task, notation.of([-1]), events=bool(given.epoch))
    by_place = not tables[0].source.has_header or features == [str(k + 1) for k in range(len(features))]
    return Layout(
        features=features,
        text=chosen.text,
        dates=chosen.dates,
        positional=by_place,
        target=target,
        classify=classify,
        named_classes=named,
        stepwise=stepwise,
        match_case=given.match_case,
        skip_labels=given.skip_label or [],
        unlabelled=given.unlabelled,
        group=group,
        time=time,
        window=window,
        step=given.step,
        rate=rate,
        event_offset=event_offset,
        options=given.options,
        notation=notation,
    )


def _read(tables: list[Table], layout: Layout, given: TrainingFiles) -> tuple[DataSet, Clues]:
    """Return the examples to train on, and the clues to how they depend on each other."""
    others = other_columns(tables, layout)
    readers = [Reader(table, layout, labelled=True, carry=others) for table in tables]
    examples = tidy_labels(gather(readers, given.max_rows, given.seed, labelled=True), layout, tables[0].source.orders)
    if not layout.classify and examples.about["y"].nunique() < 2:
        raise InputError(f"{layout.target!r} has only one value, so there is nothing to learn.")
    if layout.group and examples.about["group"].isna().any():
        notice(f"Rows with no {layout.group!r} count as one more group.")
    clues = file_clues(examples, layout, others, _dropped(tables, given))
    if layout.window and not tables[0].source.case_length:
        examples, clues = in_stretches(examples, layout, clues)
    if len(examples.X) < 2:
        raise InputError(f"There is only one {'window' if layout.window else 'row'} to learn from. More are needed.")
    return examples, clues


def read_training(given: TrainingFiles, outputs: list[Path | None]) -> tuple[Layout, DataSet, Clues]:
    """Return how the files were read, their examples, and the clues to how those depend on each other.

    The command's `outputs` are checked first, so that none overwrites an input.
    """
    check_outputs(outputs, given.data)
    wanted = [given.target, *filter(None, [given.group, given.time]), *(given.drop or [])]
    labelling = Labelling(given.target, given.unlabelled, bool(given.epoch))
    tables = open_tables(given.data, lambda _: given.options, wanted, labelling)
    check_outputs(outputs, [table.path for table in tables])
    layout = _layout(tables, given)
    return layout, *_read(tables, layout, given)
