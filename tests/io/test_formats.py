import datetime
import io

import openpyxl
import pandas as pd
import pytest

from gecpgm.io import ReadOptions, read_table
from gecpgm.io.tables.formats import open_table


def declared(content):
    with open_table(io.BytesIO(content), ReadOptions(), set()) as table:
        (chunk,) = table.chunks
        return pd.DataFrame(dict(zip(table.names, chunk.columns, strict=True)))


def test_arff_is_read_as_its_header_declares_and_its_weights_are_reported():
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
    with pytest.warns(UserWarning, match="weights.*line 7"):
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


def test_a_row_of_units_is_pointed_out():
    with pytest.warns(UserWarning, match="Line 2 looks like units"):
        read_table(io.StringIO("size,kind\n-,[name]\n1.5,a\n2,b\n"))
