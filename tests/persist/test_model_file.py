"""Model files: those of earlier releases open whole, and a bad one gets a message that says what is wrong."""

import hashlib
import io
import json
import pickle
import re
import subprocess
import sys
from dataclasses import dataclass, fields, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st
from saved_models import MODELS

from rvnn import RVNNClassifier, load
from rvnn.model.ensemble.stacking import Stacking
from rvnn.persist.migrations import RENAMED_STAGES, REPLACED_STAGES
from rvnn.persist.schema import STAGES

SMALL = MODELS / "1" / "published.rvnn"
ROUNDING = 2e-5  # Parts of a prediction are in float32.


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.npz")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_saved_model_gives_what_it_gave_when_it_was_saved(path, tmp_path):
    """Beside each model are some rows, X, and what each of its methods and attributes gave."""
    expected, original = dict(np.load(path)), load(path.with_suffix(".rvnn"))
    X = expected.pop("X")
    original.save(tmp_path / "again")
    for model in original, load(tmp_path / "again"):
        for name, value in expected.items():
            found = getattr(model, name)
            found = found(X) if callable(found) else found
            if value.dtype.kind == "f":
                np.testing.assert_allclose(found, value, rtol=ROUNDING, atol=ROUNDING, err_msg=name)
            else:
                np.testing.assert_array_equal(found, value, err_msg=name)


@pytest.mark.parametrize("name", ["1/command", "1/log", "2/command", "3/command", "3/log"])
def test_a_model_from_the_command_still_reads_files_as_it_was_told_to(name, rvnn):
    out = rvnn("predict", MODELS / f"{name}.rvnn", MODELS / f"{name}.csv").out
    expected = pd.read_csv(MODELS / f"{name}.expected.csv")
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(out)), expected, atol=ROUNDING)


def rewritten(change):
    """The small model with its metadata changed, and a checksum to match."""
    with safetensors.safe_open(SMALL, "numpy") as file:
        metadata = file.metadata()
    metadata, arrays = metadata | change(metadata), safetensors.numpy.load_file(SMALL)
    parts = [f"{name} {each.dtype} {each.shape}".encode() + each.tobytes() for name, each in sorted(arrays.items())]
    checksum = hashlib.sha256(metadata["model"].encode() + b"".join(parts)).hexdigest()
    return safetensors.numpy.save(arrays, metadata | {"sha256": checksum})


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


BAD = {
    "empty": (lambda: b"", "empty"),
    "cut in the header": (lambda: SMALL.read_bytes()[:100], "cut short"),
    "cut in the arrays": (lambda: SMALL.read_bytes()[:-1], "cut short"),
    "a table": (lambda: b"a,b,c\n1,2,3\n4,5,6\n", "not an rvnn model"),
    "a pickle": (lambda: pickle.dumps(Trap()), "not an rvnn model"),
    "other weights": (lambda: safetensors.numpy.save({"w": np.ones(3)}), "not an rvnn model"),
    "a huge header": (lambda: (2**40).to_bytes(8, "little") + b"{", "limit"),
    "newer": (lambda: rewritten(lambda old: {"format_version": "99"}), "version 99, newer.*Upgrade"),
    "an unlisted record": (
        lambda: rewritten(lambda old: {"model": old["model"].replace("Scaling", "eval")}),
        "damaged",
    ),
    "no state": (
        lambda: rewritten(lambda old: {"model": json.dumps(json.loads(old["model"]) | {"state": {"dict": []}})}),
        "damaged",
    ),
}


@pytest.mark.parametrize("name", BAD)
def test_a_bad_file_gets_its_own_message(name, rvnn):
    content, message = BAD[name]
    Path("model").write_bytes(content())
    with pytest.raises(ValueError, match=message):
        load("model")
    assert "Error: model " in rvnn("predict", "model", MODELS / "1/command.csv", status=2).err
    assert not Path("sprung").exists()


def test_the_checksum_is_as_documented(tmp_path):
    (tmp_path / "model").write_bytes(rewritten(lambda old: {"model": old["model"] + " "}))
    assert load(tmp_path / "model").n_features_in_ == load(SMALL).n_features_in_


@settings(max_examples=300)
@given(place=st.floats(0, 1, exclude_max=True), removed=st.integers(0, 8), added=st.binary(max_size=8))
def test_a_damaged_file_gives_our_error_or_the_same_model(place, removed, added, tmp_path):
    content, X = bytearray(SMALL.read_bytes()), np.load(SMALL.with_suffix(".npz"))["X"]
    start = int(place * len(content))
    content[start : start + removed] = added
    (path := tmp_path / "model").write_bytes(content)
    try:
        model = load(path)
    except ValueError as error:
        assert str(error).startswith(str(path))
    else:
        np.testing.assert_array_equal(model.predict(X), load(SMALL).predict(X))


def test_a_save_that_fails_halfway_leaves_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError("No space left")

    (tmp_path / "model").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        load(SMALL).save(tmp_path / "model")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_a_parameter_that_no_file_can_hold_is_named(tmp_path):
    with pytest.raises(ValueError, match="cannot hold"):
        load(SMALL).set_params(verbose=object()).save(tmp_path / "model")


@pytest.mark.parametrize("path", sorted(MODELS.glob("*/*.rvnn")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_one_model_always_gives_the_same_bytes(path, tmp_path):
    copies = set()
    for _ in range(4):
        load(path).save(path := tmp_path / "again")
        copies.add(path.read_bytes())
    assert len(copies) == 1


@dataclass(frozen=True)
class Constant:
    front_end: int
    level: float

    def outputs(self, view):
        return np.full((1, len(view.values), 1), self.level)


def test_a_new_readout_needs_only_a_line_in_the_schema(tmp_path, monkeypatch):
    estimator, X = load(SMALL), np.load(SMALL.with_suffix(".npz"))["X"]
    readouts = [*estimator.model_.predictor.readouts, Constant(0, 2.0)]
    predictor = replace(estimator.model_.predictor, readouts=readouts, stacking=Stacking([0.0, 1.0], None))
    estimator.model_ = replace(estimator.model_, predictor=predictor)
    with monkeypatch.context() as patch:
        patch.setitem(STAGES, "constant", Constant)
        estimator.save(tmp_path / "model")
        targets = estimator.model_.targets
        np.testing.assert_allclose(load(tmp_path / "model").predict(X), targets.mean + 2 * targets.spread)
    with pytest.raises(ValueError, match="'constant', from a newer release"):
        load(tmp_path / "model")


def test_the_manual_lists_the_schema():
    page = (MODELS.parents[1] / "docs" / "model-file.md").read_text("utf-8")
    assert dict(re.findall(r"^\| `([a-z ]+)` \| ([a-z_ ]+) \|$", page, re.MULTILINE)) == {
        name: " ".join(field.name for field in fields(kind)) for name, kind in STAGES.items()
    }


def test_loading_predicting_and_evaluating_import_no_torch(tmp_path):
    code = f"""
import sys, numpy, rvnn, rvnn.cli
rvnn.load("{SMALL}").predict(numpy.load("{SMALL.with_suffix(".npz")}")["X"])
for command in "predict", "evaluate":
    assert rvnn.cli.run([command, "{MODELS}/1/log.rvnn", "{MODELS}/1/log.csv"]) == 0
assert "torch" not in sys.modules"""
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize(
    "path", sorted(MODELS.glob("*/repairs/*.npz")), ids=lambda path: f"{path.parts[-3]}/{path.stem}"
)
def test_a_saved_model_repairs_as_it_did(path):
    expected, repair = dict(np.load(path)), load(path.parents[1] / f"{path.stem}.rvnn").repair_
    X = expected.pop("X")
    assert expected["flag"].any()
    for name, value in expected.items():
        np.testing.assert_allclose(getattr(repair, name)(X), value, rtol=ROUNDING, atol=ROUNDING, err_msg=name)


def test_a_saved_model_learns_new_rows_about_as_its_release_did():
    saved, model = np.load(MODELS / "2/updates/regressor.npz"), load(MODELS / "2/regressor.rvnn")
    before, after = model.predict(saved["X"]), model.update(saved["X_new"], saved["y_new"]).predict(saved["X"])
    assert np.linalg.norm(after - saved["predict"]) < 0.5 * np.linalg.norm(before - saved["predict"])


def test_every_released_stage_is_in_a_saved_model():
    texts = [safetensors.safe_open(path, "numpy").metadata()["model"] for path in MODELS.glob("*/*.rvnn")]
    stored = {RENAMED_STAGES.get(name, name) for name in re.findall(r'"stage": "([a-z ]+)"', "".join(texts))}
    assert stored == set(STAGES) | set(REPLACED_STAGES)


@pytest.mark.usefixtures("quick")
@pytest.mark.parametrize("dtype", ["S", np.dtypes.StringDType(), object], ids=str)
def test_labels_of_bytes_or_numpys_strings_are_saved(assay, tmp_path, dtype):
    X, hidden = assay(40)
    y = np.where(hidden > 0, "yes", "no")
    y = y.astype("S").astype(object) if dtype is object else y.astype(dtype)
    (model := RVNNClassifier(random_state=0).fit(X, y)).save(tmp_path / "model")
    found = load(tmp_path / "model").predict(X)
    assert (
        found.dtype.kind == y.dtype.kind and found.tolist() == model.predict(X).tolist() and (found == y).mean() > 0.8
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_saved_model_of_categories_an_angle_and_a_limit_answers_as_it_did(tmp_path):
    """The table holds what release 0.2.0 predicted, and how it filled the angle."""
    table = pd.read_csv(MODELS / "2/encoded/table.csv")
    X = table.iloc[:, :-2]
    load(MODELS / "2/encoded/table.rvnn").save(tmp_path / "again")
    for model in load(MODELS / "2/encoded/table.rvnn"), load(tmp_path / "again"):
        np.testing.assert_allclose(model.predict(X), table["prediction"], rtol=ROUNDING)
        repaired = model.repair_.transform(X)
        np.testing.assert_allclose(repaired["heading"], table["filled_heading"], rtol=1e-6)
        assert repaired["smoker"].isin(["yes", "no"]).all() and repaired["name"].equals(X["name"])
