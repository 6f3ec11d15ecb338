"""Every row of data keeps its place, and only what is no data is left out."""

import csv
import io
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rvnn import InputError, load
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.sources import ReadOptions

pytestmark = pytest.mark.usefixtures("quick")


def rows_of(text, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    return pd.concat(open_source(tmp_path / "a.csv", ReadOptions()).chunks())


def named(frame, names):
    return pd.concat([pd.Series(names, name="name"), frame], axis=1)


TRAPS = ["Average", "Total", "SD", "Mean", "Max", "n", "#6", "TNTC", "Detected", "Not detected", "15.2*", "IV", "a b"]
WORDS = st.sampled_from(TRAPS) | st.text("abAB é,;\"'#%:/.1", min_size=1, max_size=6)
NUMBERS = st.floats(-1e4, 1e4).map("{:.2f}".format) | st.integers(-(10**19), 10**19).map(str)
ODD_NUMBERS = st.sampled_from(
    ["-200", "9999", "<0.5", "> ULOQ", "12%", " 3.50", "1e3", "007", "inf", "", "", "NA", "?"]
)


@st.composite
def tables(draw):
    """Columns a to d are mostly numbers. Text stands beside them, and some rows are empty."""
    n_rows, rng = draw(st.integers(12, 30)), np.random.default_rng(draw(st.integers(0, 99)))
    numbers = 10 + rng.normal(size=(n_rows, 1)) + 0.3 * rng.normal(size=(n_rows, 4))
    frame = pd.DataFrame(numbers, columns=list("abcd")).map("{:.2f}".format).astype(object)
    row = st.integers(0, n_rows - 1)
    for place, column, cell in draw(
        st.lists(st.tuples(row, st.integers(0, 3), WORDS | NUMBERS | ODD_NUMBERS), max_size=12)
    ):
        frame.iat[place, column] = cell
    for name in "note", "site":
        if pool := draw(st.lists(WORDS, max_size=4)):
            cells = rng.choice(np.array(pool, object), n_rows)
            frame.insert(draw(st.sampled_from([0, 2, 4])), name, np.sort(cells) if draw(st.booleans()) else cells)
    frame.iloc[draw(st.lists(st.integers(0, n_rows - 2), max_size=3))] = ""
    return frame


def cells_of(path, separator=","):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter=separator))


@given(frame=tables(), separator=st.sampled_from(",;\t|"))
def test_rows_keep_their_places_and_unlisted_cells_their_spelling(rvnn, assay_model, frame, separator):
    frame.assign(row=[f"r{k}" if any(cells) else "" for k, cells in enumerate(frame.to_numpy())]).to_csv(
        "in.csv", sep=separator, index=False
    )
    rvnn("repair", "in.csv", "-o", "out.csv", "--changes", "list.csv", "--decimal", ".")
    expected, found = cells_of("in.csv", separator), cells_of("out.csv", separator)
    assert len(found) == len(expected)
    for row, column, old, *_ in cells_of("list.csv")[1:]:
        place = expected[0].index(column)
        assert old == expected[int(row)][place] != found[int(row)][place] and old not in set(TRAPS) - {"Not detected"}
        expected[int(row)][place] = found[int(row)][place]
    assert found == expected

    rvnn("predict", assay_model, "in.csv", "--id", "row", "-o", "answers.csv", "--decimal", ".")
    answers = pd.read_csv("answers.csv", keep_default_na=False)
    assert answers.row.tolist() == [cells[-1] for cells in expected[1:]]
    plain = frame[list("abcd")].apply(lambda column: column.str.fullmatch(r"\d\d?\.\d\d")).all(axis=1)
    if plain.any():
        truth = load(assay_model).predict(frame.loc[plain, list("abcd")].astype(float))
        np.testing.assert_allclose(answers.prediction[plain], truth, atol=1e-7)


@pytest.mark.parametrize(
    "names",
    [
        np.repeat(["Good", "Average", "Poor"], [50, 20, 10]),
        np.repeat(["Good", "Poor", "Average"], [50, 29, 1]),
        np.repeat(["CA", "SD", "TX", "Total"], 20),
        ["Ann"] * 77 + ["Max", "Min", "Mean"],
        [f"#{k}" for k in range(80)],
    ],
    ids=lambda names: names[-1],
)
def test_a_name_makes_no_summary(assay, tmp_path, names):
    frame = named(assay()[0], names)
    frame.iloc[[5, 20], 1:3], frame.iloc[30, 1:] = np.nan, np.nan
    assert rows_of(frame.to_csv(index=False), tmp_path).name.tolist() == list(names)


def test_a_rating_of_average_that_scores_the_average_is_data(tmp_path):
    text = "rating,a,b\nGood,4,5\nPoor,2,1\nAverage,3,3\nGood,5,5\nPoor,1,1\n"
    assert len(rows_of(text, tmp_path)) == 5


@pytest.mark.parametrize("gap", ["", "\n", ",,,,\n"])
def test_what_pandas_says_of_a_table_is_left_out(assay, tmp_path, gap):
    frame = assay()[0].mask(np.eye(80, 4, dtype=bool))
    totals = frame.agg(["sum", "median", "var", "sem"])
    below = pd.concat([frame.describe(), totals]).round(3).to_csv(header=False)
    assert len(rows_of(named(frame, [f"s{k}" for k in range(80)]).to_csv(index=False) + gap + below, tmp_path)) == 80


def test_a_summary_in_a_sheet_with_margins_is_left_out(assay, tmp_path):
    frame = assay()[0].rename(index="s{}".format)
    pd.concat([frame, frame.agg(["mean", "std"])]).to_excel(tmp_path / "a.xlsx", startrow=2, startcol=3)
    assert len(pd.concat(open_source(tmp_path / "a.xlsx", ReadOptions()).chunks())) == 80


def test_subtotals_and_group_means_are_left_out(assay, tmp_path):
    frame, text = named(assay()[0], np.repeat(["East", "West"], 40)), "name,a,b,c,d\n"
    for site, block in frame.groupby("name"):
        text += block.to_csv(index=False, header=False)
        text += block.iloc[:, 1:].agg(["sum", "mean"]).round(3).set_axis([f"{site} Total", "Mean"]).to_csv(header=False)
    text += "Grand Total," + ",".join(frame.iloc[:, 1:].sum().round(2).astype(str))
    assert rows_of(text, tmp_path).name.tolist() == frame.name.tolist()


SETTINGS = "Instrument,Reader 3\nWavelength,450\nTemperature,25.1\nPlate,96\nGain,60\n"
FOOTERS = [
    "\nAnalysis Type,Singleplex\nConfidence Level,95.0\nReference Sample,S1\n",
    "\nStandard curve\nFit,Slope,Intercept\nLinear,1.02,0.03\n",
    "\nCurve,Slope,Intercept,R2,Points\nIL6,1.02,0.03,0.99,8\n",
]


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("footer", FOOTERS, ids=["settings", "curve", "table"])
@pytest.mark.parametrize(("n_rows", "n_columns", "n_settings"), [(80, 4, 1), (8, 4, 6), (20, 2, 2)])
def test_an_assay_exports_blocks_are_no_samples(assay, tmp_path, footer, padded, n_rows, n_columns, n_settings):
    frame = named(assay(n_rows)[0].iloc[:, :n_columns], [f"A{k}" for k in range(n_rows)])
    lines = (SETTINGS * n_settings + "\n" + frame.to_csv(index=False) + footer).splitlines()
    text = "".join(line + "," * (padded and n_columns - line.count(",")) + "\n" for line in lines)
    found = rows_of(text, tmp_path)
    assert found.name.tolist() == frame.name.tolist() and found.a.astype(float).tolist() == frame.a.tolist()


def test_a_second_table_that_is_the_longer_one_is_refused(assay, tmp_path):
    frame = assay()[0]
    with pytest.raises(InputError, match="Another table starts in row 73"):
        rows_of(
            frame[:70].to_csv(index=False)
            + "\n"
            + frame.set_axis(["one", "two", "six", "ten"], axis=1).to_csv(index=False),
            tmp_path,
        )


def test_a_first_sample_whose_readings_all_failed_is_no_row_of_units(assay, tmp_path):
    frame = named(assay()[0].astype(object), [f"s{k}" for k in range(80)])
    frame.iloc[0, 1:] = "failed"
    assert len(rows_of(frame.to_csv(index=False), tmp_path)) == 80


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet"])
def test_an_empty_row_gets_the_prior_and_stays_empty(rvnn, assay, assay_model, suffix):
    frame, hidden = assay()
    frame.iloc[[0, 10, 11]] = np.nan
    getattr(frame, {"xlsx": "to_excel"}.get(suffix, f"to_{suffix}"))(f"in.{suffix}", index=False)
    answers = pd.read_csv(io.StringIO(rvnn("predict", assay_model, f"in.{suffix}").out)).prediction
    assert answers[[0, 10, 11]].tolist() == pytest.approx([hidden.mean()] * 3)
    np.testing.assert_allclose(answers[12:], load(assay_model).predict(frame[12:]))
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(rvnn("repair", f"in.{suffix}").out)), frame)


def test_a_row_with_only_its_index_and_identifier_is_empty(rvnn, assay):
    frame = assay()[0].mask(np.arange(80)[:, None] == [9] * 4).assign(sample_id=[f"s{k}" for k in range(80)])
    frame.set_axis(np.arange(80) ** 2).to_parquet("in.parquet")
    frame.to_csv("in.csv")
    for name in "in.parquet", "in.csv":
        assert pd.read_csv(io.StringIO(rvnn("repair", name).out)).iloc[9].isna().sum() == 4


def test_an_outage_in_a_log_is_filled_from_its_own_group(repaired):
    wave = np.sin(np.arange(400) / 15)[:, None] * [1, 2, 3]
    frame = pd.DataFrame(wave.round(3), columns=list("abc")).assign(who=np.repeat(["p", "q"], 200))
    frame.iloc[120:123] = np.nan
    found = repaired(frame, "--window", 50, "--group", "who")
    np.testing.assert_allclose(found.iloc[120:123, :3].astype(float), wave[120:123], atol=0.3)


class Drip(io.RawIOBase):
    """Gives one line to each read, as a slow pipe does."""

    def __init__(self, lines):
        self.lines = iter(lines)

    def read1(self, _):
        return next(self.lines, b"")


BREAKS = {
    "byte": lambda line: line[:2] + b"\xfe" + line[3:],
    "nul": lambda line: line[:2] + b"\0" + line[3:],
    "quote": lambda line: b'"' + line,
    "two quotes": lambda line: b'"1"' + line,
    "long": lambda line: line.strip() + line,
    "short": lambda line: line[:3] + b"\n",
    "noise": lambda line: b"garbage\n",
    "empty": lambda line: b",,,\n",
}


@pytest.mark.parametrize("name", BREAKS)
def test_a_broken_row_in_a_pipe_costs_that_row(rvnn, assay, assay_model, monkeypatch, name):
    frame = assay()[0][:8]
    lines = frame.to_csv(index=False).encode().splitlines(True)
    lines[4] = BREAKS[name](lines[4])
    monkeypatch.setattr(sys, "stdin", type("Input", (), {"buffer": Drip([*lines[:3], b"# restart\n", *lines[3:]])}))
    answers = pd.read_csv(io.StringIO(rvnn("predict", assay_model, "-").out)).prediction
    np.testing.assert_allclose(answers.drop(3), np.delete(load(assay_model).predict(frame), 3))


def test_a_quoted_cell_may_run_over_lines_of_a_pipe(rvnn, assay, assay_model, monkeypatch):
    frame = assay()[0][:3].assign(note=["x", "two\nlines", "z"])
    lines = frame.to_csv(index=False).encode().splitlines(True)
    monkeypatch.setattr(sys, "stdin", type("Input", (), {"buffer": Drip(lines)}))
    rvnn("predict", assay_model, "-", "--id", "note", "-o", "out.csv")
    assert pd.read_csv(Path("out.csv")).note.tolist() == frame.note.tolist()
