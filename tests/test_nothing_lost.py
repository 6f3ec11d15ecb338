"""No row, label or input is lost, and a refusal comes first and names its cause."""

import gzip
import io
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rvnn import CovarianceRepair, InputError, RVNNClassifier, load
from rvnn.data.cells import read_cells
from rvnn.data.observations import Observations
from rvnn.disk import replacing, replacing_all
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.records import TextRecords
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.writing import check_outputs, table_writer
from rvnn.fitting import fit
from rvnn.model.arrays import quantiles

pytestmark = pytest.mark.usefixtures("quick")

TEXT = st.text(st.sampled_from("ab1 .,;\t\r\n\"'=+-@#é"), max_size=6).filter(lambda cell: cell == cell.lstrip(" "))
BODY = "".join(f"s{k},{k % 7}.5,{k % 5},{k % 3}\n" for k in range(30))


def rows_of(path, **options):
    return pd.concat(open_source(Path(path), ReadOptions(**options)).chunks())


@pytest.mark.parametrize(("name", "separator"), [("a.csv", ","), ("a.tsv", "\t")])
@given(rows=st.lists(st.tuples(TEXT, TEXT), min_size=1, max_size=5))
def test_what_we_write_reads_back_the_same_and_runs_no_formula(tmp_path, name, separator, rows):
    cells = [["id", *row, "end"] for row in rows]
    with table_writer(tmp_path / name) as write:
        write(pd.DataFrame(cells[1:], columns=cells[0], dtype=object))
    assert [row for _, row in TextRecords(tmp_path / name, separator, "utf-8")] == cells
    shown = pd.read_csv(tmp_path / name, sep=separator, header=None, dtype=str, keep_default_na=False)
    assert not shown.stack().str.match(r"\s*[=@]|[+-]+[ab]").any()


@pytest.mark.parametrize("labels", [("-ve", "+ve"), ("-", "+"), ("NA", "EU"), ("007", "010"), ("'=a", "b.")], ids=str)
def test_a_label_keeps_its_spelling(rvnn, sheet, labels):
    frame = sheet.rename(columns={"d": "-log10p"}).assign(label=np.where(sheet.label == "été", *labels))
    with table_writer(Path("data.csv")) as write:
        write(frame)
    rvnn("fit", "data.csv", "--target", "label", "-o", "model")
    rvnn("predict", "model", "data.csv", "-o", "out.csv")
    assert set(load("model").classes_) == set(rows_of("out.csv").prediction) == set(labels)
    assert "-log10p" in load("model").feature_names_in_


def test_a_category_is_known_at_prediction_as_it_was_in_fit(sheet):
    frame = sheet.iloc[:, :5].assign(gram=np.where(sheet.d > 0, "+", "-"), site=["north", "south."] * 40)
    model = RVNNClassifier(max_epochs=1).fit(frame, sheet.label)
    negative = frame[frame.gram == "-"]
    assert not np.isnan(model.model_.inputs.encode(Observations(negative.assign(site="North."))).values[:, 5:]).any()
    np.testing.assert_allclose(
        model.predict_proba(negative.assign(site="south")), model.predict_proba(negative.assign(site="south."))
    )


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_stray_quote_swallows_no_row(tmp_path, separator):
    text = "id,a,b,c\n" + BODY.replace("s3,", '"s3,').replace("s20,", 's20",').replace("s25,", '"two\nlines",')
    (tmp_path / "a.txt").write_text(text.replace(",", separator))
    assert rows_of(tmp_path / "a.txt").id.iloc[[3, 20, 25, 29]].tolist() == ['"s3', 's20"', "two\nlines", "s29"]


def test_codes_for_missing_spare_class_zero_and_reach_float32(rvnn, sheet):
    sheet.fillna(0).assign(label=1 * (sheet.label == "été")).to_csv("data.csv", index=False)
    assert "80 rows" in rvnn("fit", "data.csv", "--target", "label", "--na-value", 0, "-o", "model").out
    cells = read_cells(pd.DataFrame({"a": np.array([-999.9, 1], np.float32)}), ["-999.9"])
    assert np.isnan(cells.values()[:, 0]).tolist() == [True, False]


def test_every_mark_of_missing_is_missing(factors):
    X = factors(60, 3)[0]
    X[:, 2] = X[:, 2] > 0
    hole = np.eye(60, 3, dtype=bool)
    holed = np.where(hole, np.nan, X)
    repair = CovarianceRepair().fit(holed)
    flags = pd.Series(X[:, 2] > 0).astype(object).mask(hole[:, 2], None)
    for marked in (
        np.ma.masked_array(X, hole),
        *(np.where(hole, mark, X.astype(object)) for mark in (None, pd.NA, pd.NaT)),
        pd.DataFrame(holed).astype({0: "Float64", 1: "double[pyarrow]", 2: "boolean"}),
        pd.concat([pd.DataFrame(holed[:, :2]), flags.rename(2)], axis=1),
        pl.DataFrame(holed).fill_nan(None).cast({"column_2": pl.Boolean}),
    ):
        np.testing.assert_allclose(repair.transform(marked), repair.transform(holed))


SUMMARIES = "Mean,3.33,2,1\nSD,2.07,1.44,0.83\nn,30,30,30\n"
ORDINARY = {
    "logger": '"TOA5","site","CR1000","1","2","3"\nid,a,b,c\nTS,C,C,C\n,Avg,Avg,Smp\n' + BODY,
    "instrument": "Device:,X200\nInterval,10\n\nid,a,b,c\n" + BODY + "End of data\nOperator:,JS\n",
    "summaries": "id,a,b,c\n" + BODY.replace("s9,", "Subtotal,26.5,16,9\ns9,") + SUMMARIES,
    "comments": "id,a,b,c\n" + BODY.replace("s9,", "# lamp changed,,,\n//restart\nthe door was open,,,\ns9,"),
    "fenced": "```\nid,a,b,c\n" + BODY + "```\n",
    "R": '"a" "b" "c"\n' + BODY.replace(",", " "),
    "power cut": "id,a,b,c\n" + BODY + "\0" * 200,
    "tabs and spaces": ("id,a,b,c\n" + BODY).replace(",", "\t").replace("s", "sample "),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_only_samples_become_rows(tmp_path, name):
    (tmp_path / "a.txt").write_text(ORDINARY[name])
    np.testing.assert_array_equal(
        rows_of(tmp_path / "a.txt")[list("abc")].astype(float), pd.read_csv(io.StringIO(BODY), header=None).iloc[:, 1:]
    )


def test_a_sample_is_not_taken_for_a_remark(tmp_path):
    (tmp_path / "a.csv").write_text("rating,a,b\n" + "poor,1,2\naverage,3,4\n" * 9 + "poor,,\n#7,1,2\naverage,5,6\n")
    assert len(rows_of(tmp_path / "a.csv")) == 21


def test_a_parquet_data_set_as_tools_write_it(rvnn, sheet):
    frame = sheet.set_axis(pd.MultiIndex.from_arrays([np.arange(80) * 7 % 80, np.arange(80) % 9]))
    frame.assign(label=frame.label.mask(np.arange(80) < 3)).to_parquet("parts", partition_cols=["label"])
    Path("parts/_temporary").mkdir()
    for junk in "parts/_temporary/0.parquet", "parts/._a.parquet":
        Path(junk).write_text("junk")
    assert "77 rows of 5 features" in rvnn("fit", "parts", "--target", "label", "-o", "model").out
    assert "overwritten" in rvnn("predict", "model", "parts", "-o", next(Path("parts").glob("l*/*")), status=2).err
    odd = {
        "list": [[1, 2]] * 80,
        "struct": [{"a": 1}] * 80,
        "bytes": [b"\xff"] * 80,
        "view": pa.array(["a"] * 80, pa.string_view()),
    }
    stored = pa.Table.from_pandas(sheet.set_axis(np.arange(80) ** 2))
    for name, column in odd.items():
        stored = stored.append_column(name, pa.array(column))
    pq.write_table(stored, "odd.parquet")
    rvnn("repair", "odd.parquet", "-o", "out.parquet", "--changes", "list.csv")
    assert pd.read_parquet("out.parquet").index[-1] == 79**2
    assert (pd.read_csv("list.csv").reason == "missing").sum() == 7


def workbook(path, **cells):
    book = openpyxl.Workbook()
    for row in range(200):
        book.active.append([row] * 3)
    book.active.sheet_state, data = "hidden", book.create_sheet("data")
    book.create_sheet("notes")["Z1048576"], book.active = "stray", data
    for row in [["a", "b"], *[[k, k % 3] for k in range(20)]]:
        data.append(row)
    for place, value in cells.items():
        data[place] = value
    book.save(path)
    return path


def test_the_sheet_with_the_data_wins(tmp_path):
    assert rows_of(workbook(tmp_path / "a.xlsx", H900="x")).a.tolist() == list(map(str, range(20)))
    with pytest.raises(InputError, match="B3.*without its value"):
        rows_of(workbook(tmp_path / "a.xlsx", B3="=A3*2"))


@pytest.mark.skipif(sys.platform != "linux", reason="The cap on memory is Linux's.")
def test_small_files_that_unpack_to_gigabytes_are_refused_under_a_cap(tmp_path):
    workbook(tmp_path / "far.xlsx", Z1048576=1)
    for name, start, piece in ("cells", b"", b"x" * 130_000 + b",1\n"), ("record", b'1,"', b'\n","' * 30_000):
        with gzip.open(tmp_path / f"{name}.csv.gz", "wb", compresslevel=1) as file:
            file.writelines([b"a,b\n", start, *[piece] * 1500])
    code = """
import resource, psutil, rvnn.cli, rvnn.workflows.repair, rvnn.fitting.memory
resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + 400 * 2**20,) * 2)
print([rvnn.cli.run(["repair", each]) for each in ("far.xlsx", "cells.csv.gz", "record.csv.gz")])
print(rvnn.fitting.memory.free_memory() < 500 * 2**20)"""
    done = subprocess.run([sys.executable, "-c", code], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout == "[2, 2, 2]\nTrue\n" and done.stderr.count("limit") == 3, done.stderr


def test_an_input_under_another_name_is_not_overwritten(tmp_path):
    (tmp_path / "a.csv").touch()
    os.link(tmp_path / "a.csv", tmp_path / "b.csv")
    with pytest.raises(InputError, match="overwritten"):
        check_outputs([tmp_path / "b.csv"], [tmp_path / "a.csv"])


def test_two_files_are_flushed_and_replaced_together_or_not_at_all(tmp_path, monkeypatch):
    paths, flushed, rename = [tmp_path / "a", tmp_path / "b"], [], Path.replace
    for path in paths:
        path.write_text("old")
    monkeypatch.setattr(os, "fsync", flushed.append)
    monkeypatch.setattr(Path, "replace", lambda self, to: os.rmdir("/nowhere") if to == paths[1] else rename(self, to))
    with pytest.raises(OSError), replacing_all(paths) as scratches:
        for scratch in scratches:
            scratch.write_text("new")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old", "old"] and len(flushed) == 2


def test_a_failed_write_names_the_users_file(tmp_path):
    with pytest.raises(OSError) as caught, replacing(tmp_path / "out.csv"):
        raise OSError(27, "File too large")
    assert caught.value.filename == str(tmp_path / "out.csv")


@pytest.mark.skipif(not Path("/proc/self").is_dir(), reason="It needs a folder that nobody can write in.")
def test_an_unwritable_folder_is_refused_before_the_data_is_read(rvnn):
    assert "Cannot write /proc/model" in rvnn("fit", "absent.csv", "--target", "y", "-o", "/proc/model", status=2).err


def test_torch_running_out_of_memory_names_an_option(factors, monkeypatch):
    monkeypatch.setattr(fit, "fit_features", lambda *_: torch.empty(2**50))
    with pytest.raises(MemoryError, match="--max-rows"):
        RVNNClassifier().fit(factors(20, 3)[0], np.arange(20) % 2)


def test_control_characters_never_reach_the_terminal(rvnn, sheet):
    sheet.rename(columns={"Größe": "a\x1b[2Jb"}).to_csv("data.csv", index=False)
    outcome = rvnn("repair", "data.csv", "-o", "out.csv")
    assert "\x1b" not in outcome.out + outcome.err and r"a\x1b[2Jb" in outcome.out


def test_output_is_utf_8_whatever_the_terminal(tmp_path):
    (tmp_path / "a.csv").write_text("α,b,c,d\n" + BODY, "utf-8")
    command, environment = (
        [sys.executable, "-m", "rvnn", "repair", "a.csv"],
        os.environ | {"PYTHONIOENCODING": "cp1252"},
    )
    assert subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True).stdout.startswith("α".encode())


def test_a_negative_nan_is_ignored_by_quantiles():
    assert quantiles(torch.tensor([[-np.nan], [1.0], [3.0]]), 0, 0.5).flatten().tolist() == [1, 2]
