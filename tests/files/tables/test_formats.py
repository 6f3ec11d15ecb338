"""No row, label or input is lost, and a refusal comes first and names its cause."""

import gzip
import io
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
from hypothesis import given
from hypothesis import strategies as st

from rvnn import InputError
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.records import TextRecords
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.writing import table_writer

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


@pytest.mark.parametrize("separator", ["\t", ","])
def test_a_stray_quote_swallows_no_row(tmp_path, separator):
    text = "id,a,b,c\n" + BODY.replace("s3,", '"s3,').replace("s20,", 's20",').replace("s25,", '"two\nlines",')
    (tmp_path / "a.txt").write_text(text.replace(",", separator))
    assert rows_of(tmp_path / "a.txt").id.iloc[[3, 20, 25, 29]].tolist() == ['"s3', 's20"', "two\nlines", "s29"]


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


def test_an_open_document_sheet_reads_as_its_csv(tmp_path):
    def cell(text):
        if text[0].isdigit():
            return f'<table:table-cell office:value-type="float" office:value="{text}"/>'
        return f'<table:table-cell office:value-type="string"><text:p>{text}</text:p></table:table-cell>'

    lines = f"id,a,b,c\n{BODY}"
    rows = "".join(
        f"<table:table-row>{''.join(map(cell, each.split(',')))}</table:table-row>" for each in lines.split()
    )
    spaces = [
        f'xmlns:{name}="urn:oasis:names:tc:opendocument:xmlns:{name}:1.0"' for name in ("office", "table", "text")
    ]
    body = f'<office:spreadsheet><table:table table:name="data">{rows}</table:table></office:spreadsheet>'
    content = f"<office:document-content {' '.join(spaces)}><office:body>{body}</office:body></office:document-content>"
    with zipfile.ZipFile(tmp_path / "a.ods", "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest/>")
        book.writestr("content.xml", content)
    (tmp_path / "a.csv").write_text(lines)
    pd.testing.assert_frame_equal(rows_of(tmp_path / "a.ods"), rows_of(tmp_path / "a.csv"))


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
