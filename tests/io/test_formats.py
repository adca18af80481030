import datetime
import io
from pathlib import Path

import openpyxl
import pandas as pd
import pytest

from gecpgm.io import ReadOptions, read_table
from gecpgm.io.tables.formats import open_table


def declared(content):
    with open_table(io.BytesIO(content), ReadOptions(), set()) as table:
        (chunk,) = table.chunks
        return pd.DataFrame(dict(zip(table.names, chunk.columns, strict=True)))


def test_arff_is_read_as_its_header_declares():
    content = b"""@relation r
@attribute 'cat\\'s age' integer [0,30] % years
@attribute size {s,S,NA,-}
@attribute seen date "dd.MM.yyyy"
@attribute code string
@data
2.5,s,03.04.2021,001,{3}
4\tNA\t?\t'5% off' % remark
{1 -, 2 05.04.2021, 3 '?'}
"""
    frame = declared(content)
    assert frame["cat's age"].tolist() == [2.5, 4, 0]
    assert frame["size"].tolist() == ["s", "NA", "-"]
    assert frame["code"].tolist() == ["001", "5% off", "?"]
    assert frame["seen"][0] == pd.Timestamp("2021-04-03")


def test_parquet_keeps_its_types():
    frame = pd.DataFrame(
        {
            "code": ["001", "1.250"],
            "n": [1, 2**60 + 1],
            "wait": pd.to_timedelta([1, 2], unit="h"),
            "day": pd.to_datetime(["2020-01-02", None]),
        }
    )
    pd.testing.assert_frame_equal(declared(frame.to_parquet()), frame)


def test_excel_keeps_its_types_and_reports_formulas_without_values():
    book, file = openpyxl.Workbook(), io.BytesIO()
    book.active.append([250.5, "at", "code", "twice"])
    book.active.append([1.25, datetime.time(1, 30), "001", "=A2*2"])
    book.active.append(["#N/A", datetime.time(2), "1.250", "=A3*2"])
    book.save(file)
    with pytest.warns(UserWarning, match="'D2', 'D3' have no stored values"):
        frame = declared(file.getvalue())
    assert frame["250.5"].fillna(-1).tolist() == [1.25, -1]
    assert frame["at"].dt.total_seconds().tolist() == [5400, 7200]
    assert frame["code"].tolist() == ["001", "1.250"]


@pytest.mark.parametrize("target", ["kind", None])
@pytest.mark.parametrize(
    "text",
    [
        ",size,kind\n0,1.5,a\n1,2.5,b\n",
        ",size,kind\nrex,1.5,a\ntom,2.5,b\n",
        '"size" "kind"\n"1" 1.5 "a"\n"2" 2.5 "b"\n',
        '"size" "kind"\n"rex" 1.5 "a"\n"tom" 2.5 "b"\n',
    ],
)
def test_the_row_names_of_pandas_and_r_are_no_feature(text, target):
    with pytest.warns(UserWarning, match="Left out column 1"):
        frame = read_table(io.StringIO(text), target)
    assert frame.to_dict("list") == {"size": [1.5, 2.5], "kind": ["a", "b"]}


def test_a_row_of_totals_is_no_class_but_a_category_named_total_is_kept():
    with pytest.warns(UserWarning, match="totals on line 5"):
        frame = read_table(io.StringIO("shop,n,y\na,1,1\nb,2,0\na,3,1\nTOTAL:,6,2\n"), "y")
    assert frame["y"].tolist() == [1, 0, 1]
    assert len(read_table(io.StringIO("loss,n,y\ntotal,1,1\npart,2,0\ntotal,3,1\n"), "y")) == 3


def test_a_row_of_units_is_no_row_but_categories_in_brackets_are():
    with pytest.warns(UserWarning, match="row of units on line 2"):
        frame = read_table(io.StringIO("size,kind\n(cm),[name]\n1.5,a\n2,b\n"), "kind")
    assert frame.to_dict("list") == {"size": [1.5, 2], "kind": ["a", "b"]}
    assert len(read_table(io.StringIO("size,kind\n-,(none)\n1.5,a\n2,(none)\n"))) == 3


def test_numbers_and_dates_typed_as_text_in_excel_are_parsed_but_codes_are_not():
    codes = {"zip": ["01067", "80331"], "section": ["1.1", "1.10"]}
    table = pd.DataFrame({"cost": ["5,25", "1.200"], "day": ["31.01.2024", "01.02.2024"], **codes})
    table["n"] = ["7", "120"]
    table.to_excel(file := io.BytesIO(), index=False)
    days = [pd.Timestamp("2024-01-31"), pd.Timestamp("2024-02-01")]
    found = read_table(io.BytesIO(file.getvalue()))
    assert found.to_dict("list") == {"cost": [5.25, 1200], "day": days, **codes, "n": [7, 120]}


def arff_dates(form, *texts):
    head = f'@relation r\n@attribute d date "{form}"\n@data\n'
    return read_table(io.StringIO(head + "".join(f"'{text}'\n" for text in texts)))["d"].tolist()


def test_a_two_digit_year_in_arff_is_within_80_years_back_and_20_on_as_in_java():
    years = [datetime.date.today().year + ahead for ahead in (-79, -71, -1, 19)]
    texts = [f"01/02/{year % 100:02}" for year in years]
    found = arff_dates("dd/MM/yy", *texts, "01/02/1850")
    assert found == [pd.Timestamp(year, 2, 1) for year in (*years, 1850)]


def test_arff_dates_may_name_a_zone_or_the_end_of_time():
    zoned = arff_dates("yyyy-MM-dd HH:mm z", "2024-01-01 10:00 GMT+02:00", "2024-01-01 00:00 PST")
    assert zoned == [pd.Timestamp("2024-01-01 08:00")] * 2
    assert arff_dates("yyyy-MM-dd", "9999-12-31") == [datetime.datetime(9999, 12, 31)]


def test_arff_weights_stay_with_their_rows():
    text = "@relation r\n@attribute x real\n@attribute y {a,b}\n@data\n"
    text += "1,a,{2.5}\n2,?,{7}\n3,b\n{0 4, 1 b}, {3}\n"
    with pytest.warns(UserWarning, match="without a label"):
        frame = read_table(io.StringIO(text), "y", weights="w")
    assert frame.to_dict("list") == {"x": [1, 3, 4], "y": list("abb"), "w": [2.5, 1, 3]}
    with pytest.raises(ValueError, match="line 5, the weight '-2'"):
        read_table(io.StringIO(text.replace("2.5", "-2")))


MERGED = {
    "site": list("nnnss"),
    "low": [1, 1, 3, 4, 5],
    "high": [2, 7, 3, 8, 9],
    "y": list("ababb"),
}


def merged_xlsx():
    """The same cells as in merged.xls."""
    book, file = openpyxl.Workbook(), io.BytesIO()
    for row in [["Survey"], list(MERGED), [], *zip(*MERGED.values())]:
        book.active.append(row)
    for block in "A1:D1 A2:A3 B2:B3 C2:C3 D2:D3 A4:A6 A7:A8 B4:B5 B6:C6 D7:D8".split():  # noqa: SIM905
        book.active.merge_cells(block)
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content", [merged_xlsx, Path(__file__).with_name("merged.xls").read_bytes]
)
def test_merged_cells_give_their_value_to_each_row_and_column(content):
    with pytest.warns(UserWarning, match="1 title row"):
        assert read_table(io.BytesIO(content()), "y").to_dict("list") == MERGED
