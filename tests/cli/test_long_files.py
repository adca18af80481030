"""`gecpgm fit` reads a folder or a long file in chunks, and fits what it would in memory."""

import json

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from distributed import LocalCluster
from numpy.testing import assert_allclose
from scipy.special import expit

from gecpgm import AutoGECClassifier, load
from gecpgm.cli import main
from gecpgm.data import drawing
from gecpgm.io import TableWarning, read_table
from gecpgm.io.tables import locating, reading


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(drawing, "_MOST_ROWS", 3000)
    monkeypatch.setattr(reading, "_EXAMPLE_CELLS", 6000)
    monkeypatch.setattr(locating, "_CELLS_A_CHUNK", 3000)


def claims(n=8000):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "amount": rng.normal(size=n).round(3),
            "country": np.sort(rng.choice(["DE", "FR", "NA", "US", "ZA"], n)),
            "opened": pd.Timestamp("2023-01-01") + pd.to_timedelta(np.arange(n) // 700, "D"),
            "year": rng.integers(2021, 2024, n),
            "weight": rng.integers(1, 4, n) / 2,
        }
    )
    frame.loc[n - 1, "opened"] = pd.Timestamp("2023-01-25")
    score = frame["amount"] + (frame["country"] == "NA") + (frame["year"] - 2022)
    return frame.assign(y=(rng.random(n) < expit(score)).astype(int))


def fit(data, *flags):
    return CliRunner().invoke(main, ["fit", data, "-t", "y", "-o", "m.gec", *flags])


def assert_fits_as_in_memory(data, *flags):
    result = fit(data, "--weight", "weight", "--json", *flags)
    assert result.exit_code == 0, result.output
    X = read_table(data, "y")
    y, weights = X.pop("y"), X.pop("weight")
    model, expected = load("m.gec"), AutoGECClassifier(random_state=0).fit(X, y, weights)
    assert model.schema_ == expected.schema_ and model.classes_.tolist() == [0, 1]
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-4)
    printed = json.loads(result.stdout)
    assert printed["rows"] == len(X)
    assert [c["missing"] for c in printed["columns"]] == X.isna().sum().tolist()
    return model, result


@pytest.mark.slow
def test_a_sorted_csv_is_read_alike_in_every_chunk():
    frame = claims()
    frame["opened"] = (
        frame["opened"].dt.strftime("%d/%m/%Y").where(frame.index < 7999, "25/01/2023")
    )
    frame["y"], frame["note"] = frame["y"].mask(frame.index % 3000 == 5), None
    frame.loc[7000:7011, "note"] = ["1", "X1", "B2"] * 4
    frame.loc[[5, 6, 7, 7990, 7991], "note"] = "Rare", "Rare", "Rare", "rare", "rare"
    frame.to_csv("t.csv.gz", sep=";", decimal=",")
    with pytest.warns(TableWarning) as notes:
        model, result = assert_fits_as_in_memory("t.csv.gz")
    assert "NA" in model.schema_.levels[1] and model.schema_.conventions[2].day_first
    assert any("Left out 3 rows" in str(each.message) for each in notes)
    assert (
        "the rows without a label: line 7" in result.stderr and "Fitting all rows" in result.stderr
    )


def hive_folder():
    frame = claims()
    frame["country"] = frame["country"].replace({"US": "U/S A", "ZA": None, "NA": "NL"})
    frame.to_parquet("t", partition_cols=["year", "country"], index=False)
    for marker in ("t/_SUCCESS", "t/year=2021/.part.crc"):
        open(marker, "w").close()
    return frame


@pytest.mark.slow
def test_a_hive_folder_gives_its_partitions_as_columns():
    frame = hive_folder()
    frame.iloc[:0].drop(columns=["year", "country"]).to_parquet("t/year=2021/country=DE/e.parquet")
    frame, by = frame.astype({"country": "str"}), list(frame)
    read = read_table("t")[by].sort_values(by, ignore_index=True)
    pd.testing.assert_frame_equal(read, frame.sort_values(by, ignore_index=True), check_dtype=False)
    assert_fits_as_in_memory("t")


def test_files_that_pandas_wrote_apart_and_linked_folders_are_one_table(tmp_path):
    frame = claims(900)
    for name in ("t/a=1", "elsewhere"):
        (tmp_path / name).mkdir(parents=True)
    frame[:300].assign(country=np.nan).to_parquet("t/a=1/0.parquet")
    frame[300:].sample(frac=1, random_state=0).to_parquet("elsewhere/0.parquet")
    (tmp_path / "t/a=2").symlink_to(tmp_path / "elsewhere")
    read = read_table("t")
    assert list(read) == [*frame, "a"] and read["a"].sum() == 1500
    assert (
        read["country"].value_counts().to_dict() == frame["country"][300:].value_counts().to_dict()
    )


@pytest.mark.slow
@pytest.mark.parametrize("data", ["t", "t.csv"])
def test_a_cluster_gives_the_same_model(data):
    hive_folder().to_csv("t.csv", index=False)
    options = {"processes": False, "protocol": "tcp", "dashboard_address": None}
    with LocalCluster(n_workers=2, host="127.0.0.1", **options) as cluster:
        assert_fits_as_in_memory(data, "--scheduler", cluster.scheduler_address)
        assert cluster.scheduler.n_tasks > 50


@pytest.mark.parametrize("fault", ["cut short", "overwritten", "lacks", "has more", "holds text"])
def test_a_bad_file_is_named_and_no_model_is_written(fault, tmp_path):
    part, path = hive_folder().drop(columns=["year", "country"]), "t/year=2022/country=FR/z.parquet"
    changed = {
        "lacks": part.drop(columns="amount"),
        "has more": part.assign(extra=1),
        "holds text": part.assign(amount="much"),
    }
    changed.get(fault, part).to_parquet(path, index=False)
    content = (tmp_path / path).read_bytes()
    damaged = {"cut short": content[:-100], "overwritten": content[:4] + bytes(900) + content[904:]}
    (tmp_path / path).write_bytes(damaged.get(fault, content))
    result = fit("t")
    assert result.exit_code == 2 and "year=2022/country=FR/z.parquet" in result.stderr
    assert not (tmp_path / "m.gec").exists()
