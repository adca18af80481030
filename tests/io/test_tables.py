import gc
import gzip
import io
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from gecpgm import GECClassifier
from gecpgm.io import ReadOptions, TableWarning, iter_table, read_table

pytestmark = pytest.mark.filterwarnings("ignore::gecpgm.io.TableWarning")

CLEAN = """\
size,price,saving,label
1.5,1200,none,yes
2.25,,café,no
,30,little,yes
4,5,,no
7,6,none,yes
"""
EXPECTED = pd.DataFrame(
    {
        "size": [1.5, 2.25, np.nan, 4, 7],
        "price": [1200, np.nan, 30, 5, 6],
        "saving": np.array(["none", "café", "little", None, "none"], dtype=object),
        "label": np.array(["yes", "no", "yes", "no", "yes"], dtype=object),
    }
)
ARFF = """% a comment
@RELATION r
@attribute size numeric
@attribute price\treal
@attribute saving {none,café,little}
@attribute label {yes,no}
@data
1.5,1200,none,yes\n2.25,?,café,no\n?,30,little,yes\n4,5,?,no\n7,6,none,yes
"""


def binary(write):
    buffer = io.BytesIO()
    write(buffer)
    return buffer.getvalue()


def read(content, target="label", **options):
    return read_table(
        io.BytesIO(content if isinstance(content, bytes) else content.encode()), target, **options
    )


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "pipes": CLEAN.replace(",", " | "),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ",").replace("1200", "1.200"),
    "thousands": CLEAN.replace("1200", '"$1,200"'),
    "declared separator": "sep=;\n" + CLEAN.replace(",", ";"),
    "bom and crlf": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "windows": CLEAN.encode("cp1252"),
    "titles": "Survey, spring\n,,,\nby label,,,\n" + CLEAN + "\nSource: our own\n",
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace(",", " ,\u00a0"),
    "case": CLEAN.replace("label", "LABEL").replace("little,yes", "little,Yes"),
    "missing": CLEAN.replace("2.25,", "2.25,None").replace("\n,", "\n#N/A,").replace("5,,", "5,?,"),
    "full width": CLEAN.replace("2.25", "\uff12\uff0e\uff12\uff15"),
    "row numbers": EXPECTED.to_csv(),
    "gzip": gzip.compress(CLEAN.encode()),
    "arff": ARFF,
    "parquet": binary(EXPECTED.to_parquet),
    "gzipped parquet": gzip.compress(binary(EXPECTED.to_parquet)),
    "excel": binary(lambda file: EXPECTED.to_excel(file, index=False, startrow=2, startcol=1)),
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_reads_like_the_clean_one(name):
    assert_frame_equal(read(SAME[name]), EXPECTED)


@pytest.mark.slow
@pytest.mark.parametrize("name", SAME)
def test_it_also_predicts_alike_when_streamed(name):
    X, content = EXPECTED.drop(columns="label"), SAME[name]
    model = GECClassifier().fit(X, EXPECTED["label"])
    chunks = iter_table(
        io.BytesIO(content if isinstance(content, bytes) else content.encode()), model
    )
    np.testing.assert_allclose(
        np.vstack([model.predict_proba(x) for x, _ in chunks]), model.predict_proba(X)
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["csv", "arff", "parquet"])
def test_a_long_file_comes_in_chunks_that_hold_every_row_in_order(kind):
    X = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (7000, 40))).add_prefix("x")
    model = GECClassifier().fit(X[["x0", "x39"]][:20], [0, 1] * 10)
    declared = "".join(f"@attribute {name} real\n" for name in X)
    content = {
        "csv": X.to_csv(index=False).encode(),
        "arff": f"@relation r\n{declared}@data\n{X.to_csv(index=False, header=False)}".encode(),
        "parquet": binary(X.to_parquet),
    }[kind]
    chunks = [chunk for chunk, _ in iter_table(io.BytesIO(content), model)]
    assert len(chunks) > 1
    np.testing.assert_array_equal(pd.concat(chunks), X[["x0", "x39"]])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["clean", "gzip", "arff", "parquet", "excel"])
def test_the_reader_closes_the_files_that_it_opens_and_no_others(name, tmp_path):
    content, path = SAME[name], tmp_path / "table"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    model = GECClassifier().fit(EXPECTED[["size"]], EXPECTED["label"])

    def read_wholly_partly_and_in_vain(source):
        read_table(source(), "label")
        next(iter_table(source(), model))
        with pytest.raises(ValueError, match="no column"):
            read_table(source(), "absent")
        gc.collect()

    gc.collect()
    with warnings.catch_warnings(record=True, action="always") as caught:
        read_wholly_partly_and_in_vain(lambda: path)
    assert not [each for each in caught if each.category is ResourceWarning]
    with path.open("rb") as file:
        read_wholly_partly_and_in_vain(lambda: file.seek(0) or file)
        assert not file.closed
        file.seek(0)
        unfinished = iter_table(file, model)
        next(unfinished)
    unfinished.close()


@given(
    st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=8),
    st.booleans(),
)
def test_any_number_comes_back_exactly(values, commas):
    frame = pd.DataFrame({"x": [0.5, *values], "label": "a"})
    text = frame.to_csv(index=False, sep=";", decimal="," if commas else ".")
    assert read(text)["x"].tolist() == frame["x"].tolist()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("30", "thirty"), "'price' holds numbers, but also 'thirty' on line 4"),
        ('x,label\n"1,234",a\n"2,500",b\n', "'1,234' on line 2, which could have a decimal mark"),
        ("x;label\n1.234;a\n2.500;b\n", "--decimal"),
        ("x,label\n01/02/2024,a\n03/04/2024,b\n", "day-first or month-first"),
        ("x,label\n13/02/24,a\n14/02/24,b\n", "leave out the century"),
        ("x,label\n2024-13-02,a\n2024-01-02,b\n", "not all valid"),
        ("x,label\n2024-01-02,a\nsoon,b\n2024-01-03,b\n", "'soon' on line 3"),
        (CLEAN.replace("30", "3\u00b2"), "holds numbers, but also"),
        (CLEAN.replace("little", "a,little"), "Line 4 has 5 fields"),
        (CLEAN.replace("little", '"little'), "Line 4 opens a quote"),
        (CLEAN.replace("30", "inf"), "infinity on line 4"),
        (CLEAN.replace("price", "size"), "more than one column 'size'"),
        (CLEAN.replace("label", "lable"), "no column 'label'. Did you mean 'lable'"),
        ("x,label\n", "no rows"),
        ("", "empty"),
        (bytes(range(256)), "not a CSV"),
        (gzip.compress(CLEAN.encode())[:-20], "cut short"),
        (binary(EXPECTED.to_parquet)[:-9], "not a readable Parquet"),
        (ARFF.replace("30,little", "30,much"), "line 10"),
        ("x," * 500_000, "limit of 100,000 columns"),
        ("x" * (2**24 + 1), "Line 1 is longer than the limit"),
    ],
    ids=lambda value: (
        value if isinstance(value, str) and len(value) < 45 and "\n" not in value else ""
    ),
)
def test_a_broken_or_ambiguous_file_gets_a_message(content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    "form", ["%Y-%m-%d", "%d.%m.%Y", "%m/%d/%Y", "%d %b %Y", "%B %d, %Y", "%d-%b-%Y %I:%M %p"]
)
def test_dates_read_alike_however_they_are_written(form):
    days = pd.to_datetime(["2024-01-05", None, "1950-12-31"])
    text = pd.DataFrame({"x": days.strftime(form), "label": "a"}).to_csv(index=False)
    np.testing.assert_array_equal(read(text)["x"], days)


def test_a_number_never_passes_for_a_date_at_prediction():
    X = pd.DataFrame({"day": pd.date_range("2024-01-01", periods=4)})
    model = GECClassifier().fit(X, list("aabb"))
    with pytest.raises(ValueError, match="should hold dates, but holds '45300' on line 2"):
        list(iter_table(io.StringIO("day\n45300\n"), model))
    with pytest.raises(ValueError, match="held dates in training, but now holds 45300"):
        model.predict(pd.DataFrame({"day": [45300]}))
    ((rows, _),) = iter_table(io.StringIO("day,id\n,1\n"), model)
    assert model.predict_proba(rows).tolist() == [[0.5, 0.5]]


def test_a_lone_label_and_a_new_category_are_pointed_out():
    with pytest.warns(TableWarning, match="only one row is labelled 'yse'"):
        read("x,label\n" + "1,yes\n2,no\n" * 20 + "3,yse\n")
    model = GECClassifier().fit(EXPECTED[["saving"]], EXPECTED["label"])
    with pytest.warns(TableWarning, match="such as 'much' on line 4, count as missing"):
        list(iter_table(io.StringIO(CLEAN.replace("little", "much")), model))


def test_options_settle_ambiguity():
    text = 'x,label\n"1,234",a\n-999,b\n'
    assert read(text, options=ReadOptions(decimal=","))["x"][0] == 1.234
    found = read(text, options=ReadOptions(decimal=".", missing=["-999"]))["x"]
    np.testing.assert_array_equal(found, [1234, np.nan])
    assert read(CLEAN.replace("30", "thirty"), categorical=["PRICE"])["price"][2] == "thirty"


def test_rows_without_a_label_are_counted():
    with pytest.warns(TableWarning, match="Left out 2 rows without a label: line 3, 5"):
        assert len(read(CLEAN.replace(",no\n", ",NA\n"))) == 3


@pytest.mark.parametrize(
    "levels",
    [
        ["NA", "EU", "AS", "AF"],
        ["+", "-"],
        ["AA", "Aa", "aa"],
        ["2", "4", "more"],
        ["None", "Mild"],
    ],
)
def test_real_categories_are_neither_missing_nor_merged(levels):
    assert (
        read("x,label\n" + "".join(f"{level},a\n" for level in levels * 5))["x"].tolist()
        == levels * 5
    )


def test_two_sheets_with_tables_need_a_choice():
    def write(file):
        with pd.ExcelWriter(file) as book:
            EXPECTED.to_excel(book, sheet_name="2023", index=False)
            EXPECTED[:2].to_excel(book, sheet_name="2024", index=False)

    with pytest.raises(ValueError, match="'2023', '2024' all hold tables"):
        read(binary(write))
    assert len(read(binary(write), options=ReadOptions(sheet="2024"))) == 2


def test_a_final_full_stop_makes_no_new_category():
    text = "a,label\n1,yes\n2,yes\n3,no\n4,yes.\n"
    with pytest.warns(TableWarning, match="read 'yes.' as 'yes'"):
        table = read_table(io.StringIO(text), "label")
    assert table["label"].tolist() == ["yes", "yes", "no", "yes"]
