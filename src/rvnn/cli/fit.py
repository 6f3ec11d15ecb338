"""`rvnn fit`."""

import sys
from types import SimpleNamespace

from rvnn.cli.loading import read_options
from rvnn.cli.output import show_score
from rvnn.estimators.classifier import RVNNClassifier
from rvnn.estimators.inputs import resolve_device
from rvnn.estimators.regressor import RVNNRegressor
from rvnn.files.batches import Reader
from rvnn.files.choosing import choose_features, choose_task
from rvnn.files.examples import gather, held_out_groups, tidy_labels
from rvnn.files.files import SUBJECT, RecordingSource, common_rate, open_tables
from rvnn.files.layout import Layout
from rvnn.files.table import Table
from rvnn.files.writing import check_outputs
from rvnn.messages import InputError, collected_notices

EEG_SECONDS = 2


def window_of(tables: list[Table], window: int | None, rate: float | None) -> int | None:
    """Cases have their own length, and a recording is always cut into windows."""
    if (length := tables[0].source.case_length) and window not in (None, length):
        raise InputError(f"{tables[0].path} is already cut into cases of {length} samples. Leave out --window.")
    return length or window or (max(2, round(EEG_SECONDS * rate)) if rate else None)


def _layout(tables: list[Table], given: SimpleNamespace) -> Layout:
    names, rate = tables[0].names, common_rate(tables)
    target, window = names.require(given.target, "--target"), window_of(tables, given.window, rate)
    if given.step and not window:
        raise InputError("--step is the distance between windows, so it needs --window.")
    listed_subjects = all(isinstance(table.source, RecordingSource) and table.source.subject for table in tables)
    group = given.group or (SUBJECT if listed_subjects else None)
    for table in reversed(tables) if group else ():
        group = table.names.require(str(group), "--group")
    if group == target:
        raise InputError("--group and --target name the same column. Group by subject, site or batch.")
    leave = [target, *filter(None, [group]), *(names.require(name, "--drop") for name in given.drop or [])]
    keep = [names.require(name, "--keep") for name in given.keep or []]
    classify, named, stepwise = choose_task(tables, target, given.task)
    features, text = choose_features(tables, leave, keep, log=bool(window))
    by_place = not tables[0].source.has_header or features == [str(k + 1) for k in range(len(features))]
    return Layout(
        features=features,
        text=text,
        positional=by_place,
        target=target,
        classify=classify,
        named_classes=named,
        stepwise=stepwise,
        match_case=given.match_case,
        skip_labels=given.skip_label or [],
        unlabelled=given.unlabelled,
        group=group,
        window=window,
        step=given.step,
        rate=rate,
        options=read_options(given),
    )


def run(given: SimpleNamespace) -> None:
    check_outputs([given.output, given.report], given.data)
    resolve_device(given.device)
    options, wanted = read_options(given), [given.target, *filter(None, [given.group]), *(given.drop or [])]
    tables = [
        table for path in given.data for table in open_tables(path, options, wanted, given.target, given.unlabelled)
    ]
    layout = _layout(tables, given)
    if given.balanced and not layout.classify:
        raise InputError("--balanced weighs classes, but this target is a quantity. See --task.")
    readers = [Reader(table, layout, labelled=True) for table in tables]
    examples = tidy_labels(gather(readers, given.max_rows, given.seed, labelled=True), layout)
    if not layout.classify and examples.about["y"].nunique() < 2:
        raise InputError(f"{layout.target!r} has only one value, so there is nothing to learn.")
    log = bool(layout.window and not tables[0].source.case_length)
    examples, groups, held_out = held_out_groups(examples, layout, log=log)
    if len(examples.X) < 2:
        raise InputError(f"There is only one {'window' if layout.window else 'row'} to learn from. More are needed.")

    kind = RVNNClassifier if layout.classify else RVNNRegressor
    model = (kind.published() if given.published else kind()).set_params(
        random_state=given.seed,
        device=given.device,
        verbose=sys.stderr.isatty(),
        class_weight="balanced" if given.balanced else None,
    )
    fold = model._fit(examples.X, examples.y, None, groups, channels=layout.features if layout.window else None)
    model._recipe, model._sampling_rate = layout.to_dict(), layout.rate
    model.set_params(verbose=False).save(given.output)

    with collected_notices():
        X = model._read(examples.X, reset=False)
    if given.report:
        from rvnn.report.page import write_report

        write_report(given.report, model, X, examples.about, fold)
    show_score(model, model.held_out_score_, model.baseline_score_, X, f"held-out {held_out}", as_json=given.json)
    if not given.task:
        task = f"classification into {len(model._prior)} classes" if layout.classify else "regression"
        print(f"Took {layout.target!r} for {task}. Use --task to say otherwise.", file=sys.stderr)
    print(f"Saved {given.output}" + (f" and {given.report}." if given.report else "."), file=sys.stderr)
