"""Words stay words, and a guess about what cells mean is the same in Python as in the commands."""

import io
import json
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from rvnn import CovarianceRepair, InputError, RobustPCA, RVNNClassifier, RVNNRegressor, load
from rvnn.data.cells import read_cells, read_number
from rvnn.data.identifiers import names_rows
from rvnn.data.levels import misspellings
from rvnn.data.notation import guess_codes
from rvnn.data.observations import Observations
from rvnn.files.tables.opening import open_source
from rvnn.files.tables.sources import ReadOptions
from rvnn.files.tables.writing import table_writer

pytestmark = pytest.mark.usefixtures("quick")
RNG = np.random.default_rng(0)


def answers(rvnn, frame):
    frame.to_csv("new.csv", index=False)
    return pd.read_csv(io.StringIO(rvnn("predict", "model", "new.csv").out)).prediction.to_numpy()


@pytest.mark.parametrize(
    ("cells", "side", "limit"),
    [
        (
            ["< LLOD", "<LOQ", "BLOQ", "BQL", "n.d.", "Not Detected", "below detection limit", "OOR <", "< min"],
            -1,
            None,
        ),
        (["> ULOQ", ">LOQ", "ALQ", "above range", "OOR >", "> Max", "over range"], 1, None),
        (["<0.5", "≤ 0.5", "=<0.5", "＜0.5", "less than 0.5", "<LOD (0.5)", "< 0.5 (LOQ)"], -1, 0.5),
        ([">20", ">= 20", "≧20", "greater than 20", ">ULOQ (20)"], 1, 20),
    ],
)
def test_a_limit_in_its_usual_spellings(cells, side, limit):
    for reading in map(read_number, cells):
        assert reading.bound == side and (reading.point == limit if limit else np.isnan(reading.point))
    assert not any(map(read_number, ["overweight", "under review", "<b>", "Above average", "Detected"]))


def test_limits_with_no_number_are_filled_beyond_the_measured_values(repaired, assay):
    frame = assay(200, noise=1)[0]
    low, high = frame.a < 8.5, frame.a > 11.5
    found = repaired(frame.assign(a=frame.a.astype(object).mask(low, "< LLOD").mask(high, "> ULOQ"))).a.astype(float)
    measured = frame.a[~low & ~high]
    assert found[low].max() <= measured.min() and found[high].min() >= measured.max()
    assert abs(found[high].mean() - frame.a[high].mean()) < 0.5


@pytest.mark.parametrize("levels", [("Not detected", "Detected"), ("<65", ">=65"), ("True", "False"), ("ND", "nd")])
def test_a_column_with_no_number_is_text(rvnn, repaired, assay, levels):
    frame, hidden = assay()
    frame["kind"] = np.where(np.arange(80) % 3, *levels)
    kinds = repaired(frame.assign(kind=frame.kind.mask(frame.index == 7))).kind
    assert kinds.drop(7).tolist() == frame.kind.drop(7).tolist() and kinds[7] in levels
    assert RVNNRegressor(max_epochs=1).fit(frame, hidden).model_.inputs.level_names(4) == sorted(levels)
    rvnn("fit", "in.csv", "--target", "kind", "-o", "model")
    assert load("model").classes_.tolist() == sorted(levels)


@pytest.mark.parametrize("output", ["out.csv", "out.parquet"])
def test_repair_overwrites_no_word(rvnn, assay, output):
    frame = assay()[0].astype(object)
    frame.loc[3:6, "a"] = ["15.2*", "14.8 H", "TNTC", ""]
    frame.to_csv("in.csv", index=False)
    rvnn("repair", "in.csv", "-o", output)
    found = pd.read_csv(output) if output == "out.csv" else pd.read_parquet(output)
    assert found.a[3:6].tolist() == ["15.2*", "14.8 H", "TNTC"] and 6 < float(found.a[6]) < 14


def test_a_model_keeps_each_columns_kind(rvnn, assay):
    frame, hidden = assay()
    frame = frame.assign(smoker=np.arange(80) % 3 == 0, stage=np.array(["1", "2a", "3b"])[np.arange(80) // 27])
    frame.assign(y=hidden + 3 * frame.smoker + 3 * (frame.stage == "1")).to_csv("in.csv", index=False)
    rvnn("fit", "in.csv", "--target", "y", "-o", "model")
    expected, only_digits = answers(rvnn, frame)[:27], frame[:27].astype({"smoker": int, "stage": int})
    np.testing.assert_allclose(answers(rvnn, only_digits), expected)
    np.testing.assert_allclose(load("model").predict(only_digits), expected)
    (model := RVNNRegressor(random_state=0).fit(frame, hidden + 3 * frame.smoker)).save("model")
    np.testing.assert_allclose(answers(rvnn, frame), model.predict(frame))


@pytest.mark.parametrize(
    ("others", "value", "is_code"),
    [
        (RNG.normal(20, 5, 200), -200, True),
        (RNG.normal(20, 5, 200), 9999, True),
        (RNG.normal(0, 5, 200), -999.25, True),
        (RNG.normal(0, 5, 200).astype(np.float32), np.float32(-99.9), True),
        (RNG.uniform(2, 1500, 200), -200, True),
        (RNG.integers(1, 6, 200), 99, True),
        (RNG.integers(0, 2, 200), -9, True),
        (RNG.integers(18, 90, 200), -1, True),
        (RNG.integers(18, 90, 200), 99, False),
        (RNG.integers(0, 6, 200), -1, False),
        (RNG.normal(0, 80, 200), -200, False),
        (RNG.normal(20, 5, 200), 250, False),
        (RNG.choice([0, 200, 400], 200), -200, False),
        (RNG.choice([9, 19, 29], 200), 99, False),
        (np.r_[np.zeros(195), 30, 100, 200, 400, 700], 999, False),
    ],
)
def test_a_code_is_repeated_and_far_outside_its_column(others, value, is_code):
    twice, once = (np.r_[others, [value] * count].astype(float)[:, None] for count in (2, 1))
    assert guess_codes(twice, ["x"]).ravel().tolist() == pytest.approx([value] * is_code)
    assert not guess_codes(once, ["x"]).size and not guess_codes(twice.round(), ["site"]).size


def test_a_code_is_missing_in_python_and_in_the_commands_alike(rvnn, assay):
    frame, hidden = assay()
    holed = frame.mask(np.random.default_rng(1).random((80, 4)) < [0.2, 0.1, 0, 0]).assign(y=hidden.round(2))
    holed.loc[[5, 9], "y"] = np.nan
    coded, later = holed.fillna(-200), frame.assign(c=np.nan)
    coded.to_csv("in.csv", index=False)
    assert json.loads(rvnn("fit", "in.csv", "--target", "y", "-o", "model", "--json").out)["rows"] == 78
    expected = RVNNRegressor(random_state=0).fit(holed.dropna(subset="y").iloc[:, :4], holed.y.dropna())
    with pytest.warns(UserWarning, match="Taking -200 for a code"):
        model = RVNNRegressor(random_state=0).fit(coded.iloc[:, :4], coded.y)
    for found in answers(rvnn, later.fillna(-200)), model.predict(later.fillna(-200)):
        np.testing.assert_allclose(found, expected.predict(later), atol=1e-9)
    assert model.score(coded.iloc[:, :4], coded.y) > 0.8
    assert model.update(frame, np.where(frame.index % 9, hidden, 9999)).score(frame, hidden) > 0.8


def test_a_code_is_listed_and_the_guess_can_be_overruled(repaired, assay):
    frame = assay()[0]
    frame.loc[[3, 4], "a"], frame.loc[5, "b"] = -200, 0
    assert repaired(frame, "--fill-only").a.astype(float).min() > 5
    changes = pd.read_csv("out.csv.changes.csv")
    assert changes[["row", "old", "reason"]].to_numpy().tolist() == [[4, -200, "missing"], [5, -200, "missing"]]
    assert repaired(frame, "--fill-only", "--na-value", "").a[3] == "-200.0"
    found = repaired(frame, "--fill-only", "--na-value", 0).astype(float)
    assert found.a[3] == -200 and found.b[5] > 5
    for codes, expected in ("auto", [False, True]), ((), [True, True]), ([0], [True, False]):
        found = CovarianceRepair(outliers=False, na_values=codes).fit_transform(frame)
        assert [found[3, 0] == -200, found[5, 1] == 0] == expected
    with pytest.raises(InputError, match="na_values"):
        CovarianceRepair(na_values={"a": 1}).fit(frame)


def test_only_a_rare_spelling_is_merged(assay):
    assert misspellings({"male": 90, "Male": 8, "male.": 1, "RR": 92, "Rr": 8}) == {"Male": "male", "male.": "male"}
    assert misspellings({"AABB": 25, "AaBb": 50, "aabb": 2}) == {}
    frame, hidden = assay()
    frame["gene"], frame["sex"] = ["AA", "Aa", "Aa", "aa"] * 20, ["Male", *["male", "female"] * 39, "female"]
    model = RVNNClassifier(max_epochs=1).fit(
        frame, np.where(frame.index == 3, "YES", np.where(hidden > 0, "yes", "no"))
    )
    assert list(map(model.model_.inputs.level_names, (4, 5))) == [["AA", "Aa", "aa"], ["female", "male"]]
    assert model.classes_.tolist() == ["no", "yes"]


def test_a_percent_sign_changes_no_scale(rvnn, assay):
    frame, hidden = assay()
    frame["rate"] = (40 + 10 * hidden).round(1)
    signed, fractions = frame.assign(rate=frame.rate.astype(str) + "%"), frame.assign(rate=frame.rate / 100)
    signed.assign(rate=signed.rate.where(frame.index % 2 == 0, frame.rate), y=hidden).to_csv("in.csv", index=False)
    rvnn("fit", "in.csv", "--target", "y", "-o", "model")
    plain = RVNNRegressor(random_state=0).fit(frame, hidden)
    for found in answers(rvnn, signed), answers(rvnn, frame), plain.predict(signed):
        np.testing.assert_allclose(found, plain.predict(frame), atol=1e-9)
    model = RVNNRegressor(max_epochs=1).fit(fractions, hidden)
    np.testing.assert_allclose(model.predict(signed), model.predict(fractions))


def test_equal_steps_alone_make_no_row_number(assay):
    steps = np.arange(50.0)
    assert [name for name in ("dose", "year", "T", "age", "time_to_event") if names_rows(name, steps)] == []
    assert all(names_rows(name, steps) for name in ("id", "No.", "n", "#", "Unnamed: 0", "1", "time", "Sample ID"))
    assert names_rows("tick", steps, log=True) and not names_rows("n", steps % 7)
    frame, hidden = assay()
    with pytest.warns(UserWarning, match="Left out 'id'"):
        model = RVNNRegressor(max_epochs=1).fit(frame.assign(id=range(80), dose=range(80)), hidden)
    assert model.node_names_ == [*"abcd", "dose"]


def test_a_masked_cell_is_missing_everywhere(assay, assay_model):
    frame, hidden = assay()
    hole = np.eye(80, 4, dtype=bool)
    masked, holed = np.ma.array(frame.mask(hole, 1e4), mask=hole), frame.mask(hole).to_numpy()
    for estimator in CovarianceRepair(), RobustPCA():
        expected = estimator.fit_transform(holed)
        for X in masked, list(masked), [list(row) for row in masked]:
            np.testing.assert_array_equal(estimator.fit_transform(X), expected)
    model, seen = load(assay_model), frame.index % 2 == 0
    y = np.ma.array(np.where(seen, hidden, 777.7), mask=~seen)
    assert model.score(frame, y) == pytest.approx(model.score(frame[seen], hidden[seen]))
    np.testing.assert_allclose(model.feature_importance(frame, y), model.feature_importance(frame[seen], hidden[seen]))
    assert model.update(frame, y).score(frame, hidden) > 0.9


def test_sparse_and_big_endian_frames(assay):
    frame = assay()[0].mask(np.eye(80, 4, dtype=bool))
    expected = CovarianceRepair().fit_transform(frame)
    for odd in frame.astype(pd.SparseDtype(float)), pd.DataFrame(frame.to_numpy().astype(">f8"), columns=frame.columns):
        np.testing.assert_array_equal(CovarianceRepair().fit_transform(odd), expected)


def rows_of(path, **options):
    return pd.concat(open_source(Path(path), ReadOptions(**options)).chunks())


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
    assert (model.model_.inputs.read(Observations(negative.assign(site="North."))).values[:, 5:] == [1, 0]).all()
    np.testing.assert_allclose(
        model.predict_proba(negative.assign(site="south")), model.predict_proba(negative.assign(site="south."))
    )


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


def test_a_column_of_lists_is_refused_by_name(assay):
    frame, hidden = assay(20)
    with pytest.raises(ValueError, match="'tags' holds lists"):
        RVNNRegressor().fit(frame.assign(tags=[None, *[["u"]] * 19]), hidden)
