"""Which lines are rows, which columns are features, and what a cell says."""

import datetime
import io

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gecpgm import GECClassifier
from gecpgm.io import ReadOptions, iter_table, read_table

pytestmark = pytest.mark.filterwarnings("ignore::gecpgm.io.TableWarning")

TABLE = pd.DataFrame({"dose": [1.5, 0.5, 2.5, 0.1], "y": list("aabb")})
NO_HEADER = ReadOptions(header=False)


def read(text, target=None, **arguments):
    return read_table(io.StringIO(text), target, **arguments)


def saved(frame, form, **arguments):
    file = io.BytesIO()
    getattr(frame, f"to_{form}")(file, **arguments)
    return io.BytesIO(file.getvalue())


def column(*cells):
    return read("x;y\n" + "".join(f"{cell};a\n" for cell in cells), "y")["x"].tolist()


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n", "setosa"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n7.0,3.2,versicolor\n", "species"),
        ("5.1,3.5,setosa\n7.0,3.2,versicolor\n", None),
        ("5.1,3.5,setosa\n", None),
        ("6 148 0.6 1\n1 85 0.3 0\n8 183 0.7 1\n", "1"),
        ("5.1,3.5,1.9,setosa\n4.9,3.0,1.4,setosa\n", None),
        ("1,2,3,a\n4,2,0,a\n2,2,1,b\n", None),
        ("5.1,rare\n4.9,common\n5.3,common\n", None),
        ("p,x,s\ne,x,s\np,b,y\n", None),
        ("Ann;2024-01-05;?\nBob;2024-02-01;3\n", None),
    ],
)
def test_a_file_without_a_header_loses_no_row(text, target):
    with pytest.raises(ValueError, match="no header: line 1 .* --no-header"):
        read(text, target)
    frame = read(text, "column 3", options=NO_HEADER) if target else read(text, options=NO_HEADER)
    assert len(frame) == text.count("\n")


def test_a_workbook_without_a_header_loses_no_row():
    with pytest.raises(ValueError, match="no header"):
        read_table(saved(TABLE, "excel", header=False, index=False))
    frame = read_table(saved(TABLE, "excel", header=False, index=False), options=NO_HEADER)
    assert frame.to_numpy().tolist() == TABLE.to_numpy().tolist()


@pytest.mark.parametrize(
    ("text", "target"),
    [
        ("0,1,2\n0,1,1\n1,0,2\n", None),
        ("land,2019,2020,2021\nPeru,5,6,7\nChad,1,2,4\n", None),
        ("250.5,301.2,kind\n0.1,0.2,a\n0.3,0.1,b\n", "kind"),
        ("text,spam\nWin now,spam\nSee you,ham\n", None),
        ("Mail,spam\nWin now,spam\nSee you,ham\n", "spam"),
        ("country,1990,2000,2015\nPeru,5,6,7\nChad,1,2,4\n", None),
        ("region,2024-01,2024-02\nnorth,5,6\nsouth,1,2\n", None),
        ("town,0-14,15-64,65+\nBern,5,6,7\nRome,1,2,4\n", None),
        ("0,1,target\n0.5,1.5,a\n1.5,0.5,a\n", None),
        ("_c0,_c1\n0.5,a\n1.5,b\n", None),
        ("row,seat\n3,a\n7,b\n12,a\n", None),
        ("colour,y\nred,y\nred,n\n", "y"),
        ("name,town\nAnn,Rome\nBob,Oslo\n", None),
    ],
)
def test_a_header_may_hold_numbers_or_a_value_of_its_column(text, target):
    assert list(read(text, target)) == text.partition("\n")[0].split(",")


def test_a_field_too_many_does_not_make_measurements_the_rows_names():
    with pytest.raises(ValueError, match="has 4 fields, but the header has 3"):
        read("x,z,y\n0.48,-1.04,a,note\n0.37,0.38,b,\n")


def test_the_user_may_insist_on_a_header():
    assert list(read("3,7\n1,2\n", options=ReadOptions(header=True))) == ["3", "7"]


@pytest.mark.parametrize("form", ["csv", "excel", "parquet"])
@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("rownames", [1, 2, 3, 4]),
        ("row.names", ["Fiat", "Audi", "Saab", "Opel"]),
        ("Unnamed: 0", [0, 1, 0, 1]),
        ("", [0, 1, 0, 1]),
        ("...1", [1, 2, 3, 4]),
        ("X", [1, 2, 3, 4]),
        ("index", [3, 8, 9, 20]),
    ],
)
def test_an_exported_index_is_no_feature(form, name, cells):
    table = pd.concat([pd.Series(cells, name=name), TABLE], axis=1)
    found = read_table(saved(table, form, index=False), "y")
    assert found.to_dict("list") == TABLE.to_dict("list")


def test_an_index_that_was_exported_twice_is_no_feature():
    assert list(read(pd.read_csv(saved(TABLE, "csv")).to_csv(), "y")) == ["dose", "y"]


@pytest.mark.parametrize(("name", "cells"), [("X", [3, 8, 9, 20]), ("index", [0.5, 1, 2, 3])])
def test_a_feature_with_the_name_of_an_index_is_kept(name, cells):
    table = pd.concat([pd.Series(cells, name=name), TABLE], axis=1)
    assert read_table(saved(table, "csv", index=False), "y")[name].tolist() == cells


@pytest.mark.parametrize("target", ["y", None])
def test_write_table_may_use_commas(target):
    frame = read('"dose","y"\n"Mazda RX4",1.5,"a"\n"Valiant",0.5,"b"\n', target)
    assert frame.to_dict("list") == {"dose": [1.5, 0.5], "y": ["a", "b"]}


@pytest.mark.parametrize("index", [["id"], ["id", "site"]])
def test_a_parquet_index_is_no_feature_but_can_be_asked_for(index):
    table = TABLE.assign(id=[7, 9, 11, 12], site=pd.Categorical(list("nnss")))
    table = table[[*TABLE, *index]].set_index(index)
    assert list(read_table(saved(table, "parquet"), "y")) == ["dose", "y"]
    assert "id" in read_table(saved(table, "parquet"), "y", categorical=["id"])
    model = GECClassifier().fit(TABLE[["dose"]], TABLE["y"])
    ((_, others),) = iter_table(saved(table, "parquet"), model, keep=["id"])
    assert others["id"].tolist() == ["7", "9", "11", "12"]


@pytest.mark.parametrize(
    "rows",
    [
        '"Big box,1,p\nrod 12",2,q\n',
        '"Big box,1,p\n\nnut,NA,p\nrod 12",2,q\n',
        '"Big box,1,p\n"rod",2,q\n',
        '"Big box,1,p\nnut,many,p\nbolt,3\nrod 12",2,q\n',
        '"Big box,1,p\nrod,2,q"\n',
        'box,1,"p\nrod,2,q"\n',
        '"a, b",1,"p\nrod,2,q"\n',
    ],
)
@pytest.mark.parametrize("separator", ",;\t")
def test_a_stray_quote_swallows_no_row(rows, separator):
    with pytest.raises(ValueError, match="Line 3 opens a quote"):
        read(("item,n,y\nnail,5,q\n" + rows).replace(",", separator))


@pytest.mark.parametrize("cell", ["Hello, you\nbye", "one\ntwo, three", "a, b, c\nd", "x\nf(a,b)"])
@pytest.mark.parametrize("order", [["text", "n"], ["n", "text"], ["text", "n", "y"]])
def test_a_cell_may_hold_lines_of_prose(cell, order):
    table = pd.DataFrame({"text": ["hi", cell, "ho"], "n": [1, 2, 3], "y": list("aba")})[order]
    assert read(table.to_csv(index=False))["text"][1] == " ".join(cell.split())


def test_codes_that_are_equal_as_numbers_stay_apart_in_training_and_prediction():
    codes = ["1.1", "1.10", "2.0", "2"] * 5
    X = read("code,y\n" + "".join(f"{c},{c}\n" for c in codes), "y", categorical=["code"])
    y = X.pop("y")
    assert X["code"].tolist() == y.tolist() == codes
    model = GECClassifier().fit(X, y)
    ((rows, others),) = iter_table(io.StringIO("code,y\n1.10,1.10\n1.1,1.1\n"), model, target="y")
    assert model.predict(rows).tolist() == others["y"].tolist() == ["1.10", "1.1"]


def test_whole_labels_are_whole_however_many_zeros_follow():
    assert read("x,y\n1,1.0\n2,0.0\n3,1\n4,0.000e+00\n", "y")["y"].tolist() == [1, 0, 1, 0]


@pytest.mark.parametrize(
    "text",
    [
        "2024-01-01 10:00 UTC+02:00",
        "2024-01-01 10:00 GMT+2",
        "2024-01-01 04:30 UTC-03:30",
        "2024-01-01T08:00:00.000000000Z",
        "2024-01-01T13:30:00+0530",
        "2024-01-01 09:00 CET",
        "2024-01-01 12:00 AM PST",
        "2024-01-01 03:00 America/New_York",
        "2024-01-01T09:00+01:00[Europe/Paris]",
        "Mon, 01 Jan 2024 08:00:00 GMT",
        "Mon Jan 01 2024 09:00:00 GMT+0100 (Central European Standard Time)",
    ],
)
def test_a_time_with_a_zone_is_read_in_utc(text):
    assert column(text) == [pd.Timestamp("2024-01-01 08:00")]


@pytest.mark.parametrize("text", ["1964-01", "1964/01", "01/1964", "Jan 1964", "January 1964"])
def test_a_month_is_its_first_day(text):
    assert column(text) == [pd.Timestamp("1964-01-01")]


@pytest.mark.parametrize("cells", [["2010-11", "2011-12", "2012-13"], ["4711-03", "4711-04"]])
def test_seasons_and_part_numbers_are_no_months(cells):
    assert column(*cells) == cells


@given(st.lists(st.datetimes(), min_size=1, max_size=4))
def test_any_instant_of_the_years_1_to_9999_comes_back_exactly(moments):
    moments.append(datetime.datetime(9999, 12, 31))
    assert column(*(moment.isoformat() for moment in moments)) == moments


@pytest.mark.parametrize("bad", ["2024-02-30", "2024-01-01 10:00 IST", "01/02/24"])
def test_an_error_names_the_date_that_is_wrong(bad):
    with pytest.raises(ValueError, match=f"'{bad}' on line 3"):
        column("2024-01-05", bad, "9999-12-31")
