"""The repair of tables with categories, dates and free text, in Python and from the command."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rvnn import CovarianceRepair, RVNNRegressor

pytestmark = [pytest.mark.filterwarnings("ignore::UserWarning"), pytest.mark.usefixtures("quick_module")]
N_ROWS = 400
FILLED = ["a", "count", "flag", "kind", "size", "code", "assay"]


@pytest.fixture(scope="module")
def table(assay, quick_module):
    """A column of each type, and the same with holes."""
    (frame, hidden), rng = assay(N_ROWS), np.random.default_rng(1)
    frame = frame.assign(
        count=pd.array((20 + 4 * hidden).round(), "Int16"),
        flag=pd.array(hidden > 0, "boolean"),
        kind=np.where(abs(hidden) > 0.7, "far  out", "near"),
        size=pd.cut(hidden, [-9, -0.5, 0.5, 9], labels=["small", "medium", "large"]),
        code=pd.Categorical(np.digitize(hidden, [-1, 0, 1]) * 10),
        assay=pd.Series((5 + hidden).round(2)).astype(str).mask(np.arange(N_ROWS) == 5, "TNTC"),
        day=pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 700, N_ROWS), "D"),
        name=[f"row {row}" for row in range(N_ROWS)],
        comment=rng.choice(["haemolysed", "late"], N_ROWS),
        mark="x",
    ).set_axis(range(N_ROWS, 0, -1))
    holes = (rng.random(frame.shape) < 0.12) & (frame != "TNTC").fillna(True) & ~frame.columns.isin(list("bcd"))
    return frame, frame.mask(holes.astype(bool))


@pytest.fixture(scope="module")
def fitted(table):
    return CovarianceRepair(outliers=False).fit(table[1])


def check_completed(found, holed):
    assert found.dtypes.equals(holed.dtypes) and found.index.equals(holed.index)
    assert found[FILLED].notna().all(axis=None)
    pd.testing.assert_frame_equal(found.mask(holed.isna()), holed)
    pd.testing.assert_frame_equal(found.drop(columns=FILLED), holed.drop(columns=FILLED))


def test_a_frame_comes_back_with_its_types_and_only_its_holes_filled(table, fitted):
    clean, holed = table
    check_completed(found := fitted.transform(holed), holed)
    for name in "kind", "size", "code":  # The first depends on the numbers by a curve.
        assert (found[name] == clean[name])[holed[name].isna()].mean() > 0.8
    wrong = (found["code"] != clean["code"]).to_numpy()
    doubt = fitted.uncertainty(holed)[:, holed.columns.get_loc("code")]
    assert doubt[wrong].mean() > doubt[holed["code"].isna() & ~wrong].mean() > 0 == doubt[holed["code"].notna()].max()


def test_draws_are_such_frames_and_differ(table, fitted):
    first, second = fitted.sample(table[1], 2, random_state=0)
    check_completed(first, table[1])
    assert (first["code"] != second["code"]).any() and (first["a"] != second["a"]).any()


@settings(max_examples=10)
@given(st.lists(st.integers(0, N_ROWS - 1), min_size=1, max_size=4))
def test_a_rows_fills_do_not_depend_on_the_other_rows(table, fitted, rows):
    columns = ["a", "count", "kind", "size", "code"]
    alone, together = fitted.transform(table[1].iloc[rows]), fitted.transform(table[1]).iloc[rows]
    pd.testing.assert_frame_equal(alone[columns], together[columns])


def test_a_models_repair_takes_and_gives_the_users_columns(table):
    clean, holed = table
    repair = RVNNRegressor(random_state=0).fit(holed, clean["b"] - clean["a"]).repair_.set_output(transform="pandas")
    found = repair.transform(holed)
    assert found.dtypes.equals(holed.dtypes) and found[FILLED].notna().all(axis=None)
    assert (found["size"] == clean["size"])[holed["size"].isna()].mean() > 0.7
    assert repair.flag(holed).shape == holed.shape


def test_a_measured_level_or_date_is_never_overwritten_however_unlikely(table):
    odd = table[0].copy()
    odd.loc[odd["a"].idxmax(), ["size", "code", "day"]] = "small", 0, pd.Timestamp("1900")
    repair = CovarianceRepair().fit(odd)
    assert not repair.flag(odd)[:, 6:9].any()
    pd.testing.assert_frame_equal(*(each[["kind", "size", "code", "day"]] for each in (repair.transform(odd), odd)))


@pytest.mark.parametrize("n_arms", [2, 6, 30])
def test_draws_keep_the_effects_of_a_category(assay, n_arms):
    (frame, hidden), rng = assay(900), np.random.default_rng(2)
    arm, effects = rng.integers(n_arms, size=900), np.linspace(0, 2, n_arms)
    holes = rng.random(900) < 0.4
    outcome = np.where(holes, np.nan, effects[arm] + 0.5 * hidden + 0.5 * rng.normal(size=900))
    frame = frame.assign(arm=[f"arm {each}" for each in arm], outcome=outcome)
    drawn = np.mean([each.outcome for each in CovarianceRepair().fit(frame).sample(frame, 5, random_state=0)], 0)
    assert np.polyfit(effects[arm][holes], (drawn - 0.5 * hidden)[holes], 1)[0] == pytest.approx(1, abs=0.15)


def test_a_table_of_categories_alone_is_filled(repaired):
    city = np.random.default_rng(0).integers(12, size=300)
    clean = pd.DataFrame({"city": [f"={each}" for each in city], "land": [f"land {each // 2}" for each in city]})
    holed = clean.assign(land=clean.land.mask(clean.index % 7 == 0))
    assert CovarianceRepair().fit_transform(holed).equals(clean)
    assert repaired(holed).land.tolist() == clean.land.tolist()
    assert CovarianceRepair().fit_transform(holed[["land"]]).notna().all(axis=None)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_the_command_fills_as_python_does_and_lists_each_level(table, fitted, rvnn, suffix):
    holed = table[1].drop(columns=["flag", "size", "code"] if suffix == "csv" else ["code"]).reset_index(drop=True)
    getattr(holed, f"to_{suffix}")(f"in.{suffix}", index=False)
    rvnn("repair", f"in.{suffix}", "--fill-only", "-o", f"out.{suffix}", "--changes", f"list.{suffix}")
    before, after, changes = (getattr(pd, f"read_{suffix}")(f"{name}.{suffix}") for name in ("in", "out", "list"))
    expected = CovarianceRepair(outliers=False).fit_transform(holed)
    assert after["kind"].tolist() == expected["kind"].tolist()
    np.testing.assert_allclose(after["a"], expected["a"], atol=0.006)
    assert after.iloc[:, -4:].equals(before.iloc[:, -4:])
    assert suffix == "csv" or after["size"].equals(expected["size"])
    listed = changes[changes["column"] == "kind"]
    assert (listed["row"] - 1).tolist() == np.flatnonzero(holed["kind"].isna()).tolist()
    assert set(listed["reason"]) == {"missing"} and listed["new"].tolist() == after["kind"][listed["row"] - 1].tolist()


def test_every_output_speaks_of_the_users_columns(table, rvnn):
    clean, holed = table
    frame = holed[["a", "b", "c", "kind", "day"]].assign(y=clean["d"] + 3 * (clean["kind"] == "near"))
    frame.iloc[0, 1] = 900
    frame.to_csv("in.csv", index=False)
    rvnn("fit", "in.csv", "--target", "y", "-o", "model", "--report", "report.html", "--held-out", "held.csv")
    rvnn("predict", "model", "in.csv", "--explain", 2, "--flags", "-o", "out.csv")
    out = pd.read_csv("out.csv")
    assert "kind" in set(out["feature_1"]) <= set(frame) and set(out["distrusted"].dropna()) <= {"a", "b", "c"}
    assert out["distrusted"][0] == "b"
    frame.assign(day=None, kind=None).to_csv("lost.csv", index=False)
    lines = rvnn("check", "model", "lost.csv", status=1).out.splitlines()
    assert [line.split()[:2] for line in lines[:2]] == [["kind", "lost"], ["day", "lost"]]
