import io
import warnings

import pandas as pd
import pytest

from gecpgm.io import TableWarning, read_table
from gecpgm.structure import read_structure

UNICODE = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]
WESTERN = ["no", "café", "ÅÄÖ", "€", "°", "“q”"]
UNMARKED = ["utf-16-le", "utf-16-be"]  # without a byte order mark, a few bytes may not tell
CASES = [(word, "cp1252") for word in WESTERN] + [
    (word, charset)
    for word in [*WESTERN, "размер", "一般", "😀"]
    for charset in UNICODE
    if not (word == "😀" and charset in UNMARKED)
]
ignore_notes = pytest.mark.filterwarnings("ignore::gecpgm.io.TableWarning")


class Pipe(io.RawIOBase):
    def __init__(self, content):
        self.read = io.BytesIO(content).read


@pytest.mark.slow
@pytest.mark.parametrize(("word", "charset"), CASES)
def test_short_and_long_tables_are_read_and_only_windows_ones_get_a_note(word, charset):
    # The header's length moves the end of the first block through a character.
    for name, n_rows in [("x", 1), *(("x" * k, 1500) for k in range(1, 8))]:
        content = (f"{name},w\n" + f"1,a{word}\n" * n_rows).encode(charset)
        with warnings.catch_warnings(record=True) as notes:
            warnings.simplefilter("always", TableWarning)
            assert read_table(Pipe(content))["w"].tolist() == [f"a{word}"] * n_rows
        assert len(notes) == (charset == "cp1252" and not word.isascii())


@pytest.mark.parametrize(("word", "charset"), [c for c in CASES if c[1] not in UNMARKED])
def test_a_structure_of_one_edge_is_read(word, charset, tmp_path):
    (tmp_path / "g.csv").write_bytes(f"a,{word}\n".encode(charset))
    assert list(read_structure(tmp_path / "g.csv").edges) == [("a", word)]


@pytest.mark.parametrize("charset", UNICODE)
def test_a_table_with_hardly_a_letter_is_read(charset):
    content = ("x;y\n" + "1;?\n0;2\n" * 50).encode(charset)
    assert read_table(Pipe(content))["x"].tolist() == [1, 0] * 50


@pytest.mark.slow
@ignore_notes
@pytest.mark.parametrize("charset", ["cp1252", "utf-8"])
def test_the_first_accent_may_come_late(charset, tmp_path):
    content = ("x,w\n" + "1,tea\n" * 50_000 + "2,café\n").encode(charset)
    assert read_table(Pipe(content))["w"].iloc[-1] == "café"
    (tmp_path / "g.csv").write_bytes(content)
    assert read_structure(tmp_path / "g.csv").has_edge("2", "café")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("place", [4096, 2**20, 2**21])
def test_an_accent_across_a_round_number_of_bytes_gets_no_note(place):
    start = "x,w\n" + f"1,{'a' * 1021}\n" * (place // 1024 - 1) + "2,"
    content = (start.ljust(place - 1, "a") + "é\n").encode()
    assert read_table(Pipe(content))["w"].iloc[-1].endswith("aé")


@pytest.mark.parametrize("ending", ["gz", "zip", "bz2", "xz", "tar.gz"])
def test_a_compressed_table_is_read_from_a_path_or_a_pipe(ending, tmp_path):
    path, columns = tmp_path / f"t[1].csv.{ending}", {"x": [1.5, 2.5], "w": ["thé", "café"]}
    pd.DataFrame(columns).to_csv(path, index=False)
    assert read_table(path).to_dict("list") == columns
    assert read_table(Pipe(path.read_bytes())).to_dict("list") == columns
    with pytest.raises(ValueError, match="damaged or cut short"):
        read_table(Pipe(path.read_bytes()[:40]))


def test_binary_files_are_refused_with_advice(tmp_path):
    with pytest.raises(ValueError, match="--encoding"):
        read_table(Pipe(bytes(range(256))))
    (tmp_path / "g.csv").write_bytes(bytes(range(256)))
    with pytest.raises(ValueError, match="not a text file"):
        read_structure(tmp_path / "g.csv")


@ignore_notes
@pytest.mark.parametrize("charset", ["cp1252", "utf-8"])
@pytest.mark.parametrize("word", ["a\x01b", "a\x1b[0m", "thé\x02café"])
def test_a_name_may_hold_a_control_character(charset, word):
    content = ("x,w\n" + "2,tea\n" * 20 + f"1,{word}\n").encode(charset)
    assert read_table(Pipe(content))["w"].iloc[-1] == word
