"""What `repair` does not change comes back as it was, and what it replaces can be had back."""

import datetime
import decimal
import io
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rvnn import CovarianceRepair, load
from rvnn.files.tables.records import decoded

pytestmark = pytest.mark.usefixtures("quick")

posix = pytest.mark.skipif(sys.platform != "linux", reason="It needs links, owners and /dev/stdout.")


@pytest.mark.parametrize(
    ("spell", "pattern"),
    [
        ("{:.1f}%".format, r"\d+\.\d%"),
        (lambda value: f"${1000 * value:,.2f}", r"\$\d+,\d{3}\.\d\d"),
        (lambda value: f"{value:.3f} €".replace(".", ","), r"\d+,\d{3} €"),
        (lambda value: f"({value:.2f})", r"\(\d+\.\d\d\)"),
        (lambda value: f"{value * 1e-7:.2E}", r"\d\.\d{2,3}E-0\d"),
        (lambda value: f"{10 * value:.0f}", r"\d+"),
        (lambda value: f"{10 * value:.0f}.0", r"\d+\.0"),
    ],
    ids=["percent", "dollars", "euros", "brackets", "exponent", "whole", "pandas"],
)
def test_a_fill_is_spelt_as_its_column_is(repaired, assay, spell, pattern):
    frame = assay()[0]
    found = repaired(
        frame.assign(a=frame.a.map(spell).mask(frame.index == 1)), *["--decimal", ","] * ("€" in pattern)
    ).a
    assert found.str.fullmatch(pattern).all() and found.drop(1).tolist() == frame.a.map(spell).drop(1).tolist()


def test_a_fill_under_a_limit_stays_under_it_and_above_zero(repaired, assay):
    frame = assay()[0]
    counts = (frame.a - 8).round().astype(int)
    found = repaired(frame.assign(a=counts.astype(object).mask(counts < 1, "<1"))).a.astype(float)
    assert found[counts < 1].between(0, 1, inclusive="neither").all() and (counts < 1).any()


@pytest.mark.parametrize(
    ("name", "separator", "output"),
    [("a.csv", "|", "b.csv"), ("a.csv", "\t", "b.csv"), ("a.txt", "\t", "b.txt"), ("a.asc", " ", "b.asc")],
)
def test_the_separator_comes_back(rvnn, assay, name, separator, output):
    assay()[0].to_csv(name, sep=separator, index=False)
    rvnn("repair", name, "--fill-only", "-o", output)
    assert Path(output).read_text() == Path(name).read_text() == rvnn("repair", name, "--fill-only").out


@pytest.mark.parametrize("name", ["b.json", "b.feather", "b.csv.zip", "b.parquet.gz", "b.xlsx"])
def test_a_suffix_that_we_cannot_write_is_refused(rvnn, assay, assay_model, name):
    assay()[0].to_csv("a.csv", index=False)
    for command in ["repair"], ["predict", assay_model]:
        assert "Cannot write" in rvnn(*command, "a.csv", "-o", name, status=2).err and not Path(name).exists()


@pytest.mark.parametrize("options", [[], ["--window", 20]], ids=["table", "log"])
def test_parquet_keeps_its_types_names_and_index(rvnn, assay, monkeypatch, options):
    monkeypatch.setattr("rvnn.files.tables.sources.CHUNK_CELLS", 400)
    frame = assay()[0].set_axis(pd.Index(np.random.default_rng(0).normal(size=80), name="depth"))
    holed = frame.mask(np.eye(80, 4, dtype=bool))
    stored = pa.Table.from_pandas(holed.astype({"b": "float32"}).assign(c=(10 * holed.c).round().astype("UInt8")))
    for name, column in {
        "two  spaces": pa.array(
            [None, *(decimal.Decimal(f"{each:.2f}") for each in frame.d.iloc[1:])], pa.decimal128(5, 2)
        ),
        "flag": pa.array([None, *(frame.a.iloc[1:] > 10)]),
        "long": pa.array(np.random.default_rng(1).integers(10**17, 10**18, 80)),
        "tags": pa.array([[1, 2]] * 80),
        "site": pa.array(["1", "2"] * 40).dictionary_encode(),
        "until": pa.array([2**31 - 1] * 80, pa.int32()).cast(pa.date32()),
        "when": pa.array([datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)] * 80),
    }.items():
        stored = stored.append_column(name, column)
    pq.write_table(stored, Path("run-10:30.parquet").absolute())
    rvnn("repair", "run-10:30.parquet", "--fill-only", "-o", "out.parquet", *options)
    old, new = pq.read_table(Path("run-10:30.parquet").absolute()), pq.read_table("out.parquet")
    assert new.schema.equals(old.schema, check_metadata=True) and new[4:].equals(old[4:])
    assert not any(column.null_count for column in new.columns) and abs(new["b"][1].as_py() - frame.b.iloc[1]) < 1.5
    text = pd.read_csv(io.StringIO(rvnn("repair", "run-10:30.parquet", "--fill-only").out), dtype=str)
    assert text.long.tolist() == list(map(str, old["long"])) and text.b[5] == str(frame.b.iloc[5])


def test_long_integers_pass_through_python_and_into_parquet(rvnn, assay):
    frame = assay()[0].mask(np.eye(80, 4, dtype=bool)).assign(barcode=10**18 + np.arange(80))
    for X in frame, frame.astype({"barcode": str}):
        assert CovarianceRepair().fit_transform(X)[:, 4].tolist() == frame.barcode.tolist()
    frame.rename(columns={"barcode": "reading"}).to_csv("in.csv", index=False)
    rvnn("repair", "in.csv", "--fill-only", "-o", "out.parquet")
    assert list(map(int, pd.read_parquet("out.parquet").reading)) == frame.barcode.tolist()


def test_every_parquet_part_is_read_under_the_widest_type(rvnn, assay, assay_model):
    frame = assay()[0].assign(who=range(80))
    frame.loc[:19, "a"] = frame.a[:20].round()
    Path("parts").mkdir()
    frame[:20].astype({"a": int}).to_parquet("parts/1.parquet", index=False)
    frame[20:50].iloc[:, ::-1].to_parquet("parts/2.parquet.gzip", index=False)
    frame[50:].assign(who=[f"p{k}" for k in range(30)]).to_parquet("parts/3_0", index=False)
    Path("parts/README").write_text("notes")
    assert "'README'" in rvnn("predict", assay_model, "parts", "--id", "who", "-o", "out.parquet").err
    found = pd.read_parquet("out.parquet")
    np.testing.assert_allclose(found.prediction, load(assay_model).predict(frame.iloc[:, :4]))
    assert found.who[[0, 79]].tolist() == ["0", "p29"]
    rvnn("repair", "parts", "--fill-only", "-o", "whole.parquet")
    assert pd.read_parquet("whole.parquet").a.tolist() == frame.a.tolist()


def test_a_workbooks_cells_are_read_as_they_are_shown(rvnn, assay):
    book = openpyxl.Workbook()
    sheet = book.active
    for row in [
        ["group", "id", "rate", *"abcd"],
        *([None, k, 0.25, *cells] for k, cells in enumerate(assay()[0].values)),
    ]:
        sheet.append(row)
    sheet["A2"], sheet["B3"].number_format, sheet["C2"].number_format = "treated", "00000", "0%"
    sheet.merge_cells("A2:A4")
    book.save("in.xlsx")
    found = pd.read_csv(io.StringIO(rvnn("repair", "in.xlsx", "--fill-only").out), dtype=str, keep_default_na=False)
    assert found.group[:4].tolist() == ["treated"] * 3 + [""] and found.id[1] == "00001" and found.rate[0] == "25%"

    sheet["D5"] = "=E5*2"
    book.save("blank.xlsx")
    with zipfile.ZipFile("blank.xlsx") as old, zipfile.ZipFile("zero.xlsx", "w") as new:
        for name in old.namelist():  # XlsxWriter stores 0 for a formula, and asks for a calculation on loading.
            new.writestr(name, old.read(name).replace(b"</f><v />", b"</f><v>0</v>").replace(b"<v></v>", b"<v>0</v>"))
    assert b"</f><v>0</v>" in zipfile.ZipFile("zero.xlsx").read("xl/worksheets/sheet1.xml")
    assert "D5" in rvnn("repair", "zero.xlsx", status=2).err


def test_a_replaced_measurement_is_listed_beside_the_output_or_on_stderr(rvnn, repaired, assay):
    frame = assay()[0].mask(np.eye(80, 4, dtype=bool))
    repaired(frame, "--fill-only")
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]
    frame.loc[7, "a"] = 987.65
    new = repaired(frame).a[7]
    changes = pd.read_csv("out.csv.changes.csv").set_index("row")
    assert changes.loc[8, ["column", "old", "new", "reason"]].tolist() == ["a", 987.65, float(new), "outlier"]
    assert f"\n8,a,987.65,{new}," in rvnn("repair", "in.csv").err
    repaired(frame, "--fill-only")
    assert set(pd.read_csv("out.csv.changes.csv").reason) == {"missing"}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("text", ["°C\n", "a,µg/L\n1,2\n", "Größe,été,±\n" + "1,2,3\n" * 50])
def test_text_in_a_usual_encoding(encoding, text):
    assert decoded(text.encode(encoding)) == text


@posix
def test_an_output_through_a_link(rvnn, assay):
    assay()[0].to_csv("in.csv", index=False)
    Path("store").write_text("old")
    Path("out.parquet").symlink_to("store")
    Path("loop.csv").symlink_to("loop.csv")
    owner = (1234, 1234) if os.geteuid() == 0 else (os.geteuid(), os.getegid())
    os.chown("store", *owner)
    rvnn("repair", "in.csv", "--fill-only", "-o", "out.parquet")
    assert Path("out.parquet").is_symlink() and len(pd.read_parquet("store")) == 80
    assert (os.stat("store").st_uid, os.stat("store").st_gid) == owner
    assert "leads back to itself" in rvnn("repair", "in.csv", "-o", "loop.csv", status=2).err


@posix
def test_redirected_streams(assay, assay_model, tmp_path):
    def status(*arguments, **streams):
        command = [sys.executable, "-m", "rvnn", arguments[0], assay_model, *arguments[1:]]
        done = subprocess.run(command, cwd=tmp_path, stderr=subprocess.PIPE, **streams)
        assert b"Traceback" not in done.stderr and b"Exception" not in done.stderr
        return done.returncode

    (tmp_path / "in.csv").write_text(text := assay()[0].to_csv(index=False))
    (tmp_path / "all.csv").write_text("earlier\n")
    with open(tmp_path / "all.csv", "a") as appended, open(tmp_path / "in.csv") as source:
        assert status("predict", "in.csv", "-o", "/dev/stdout", stdout=appended) == 0
        assert status("predict", "-", "-o", "in.csv", stdin=source) == 2
    assert (tmp_path / "all.csv").read_text().startswith("earlier\nprediction\n")
    assert (tmp_path / "in.csv").read_text() == text
    closed, pipe = os.pipe()
    os.close(closed)
    assert status("check", "in.csv", stdout=pipe) == 141
    os.close(pipe)


def test_an_infinite_date_is_a_date(rvnn, assay):
    frame, hidden = assay()
    until = pa.array([2**63 - 1] + [10**15] * 79, pa.timestamp("us"))
    pq.write_table(pa.Table.from_pandas(frame.assign(y=hidden)).append_column("until", until), "in.parquet")
    assert "No use can be made of 'until'" in rvnn("fit", "in.parquet", "--target", "y", "-o", "model").err
    assert len(rvnn("predict", "model", "in.parquet", "--id", "until").out.splitlines()) == 81
