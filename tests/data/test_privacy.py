"""Planted text and numbers are searched for in the bytes of saved models and in the report."""

import base64
import io
import re
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, save
from gecpgm.data.privacy import round_between, round_rising
from gecpgm.discovery import ChowLiu
from gecpgm.report import render_report

pytestmark = pytest.mark.filterwarnings("ignore::gecpgm.ColumnWarning")
N = 200
MODELS = {
    "auto": lambda: AutoGECClassifier(interactions=0),
    "gec": GECClassifier,
    "spline": lambda: GECClassifier(basis="spline", standardize=True),
    "bayes": lambda: CliqueBayesClassifier("full"),
    "skewed": lambda: CliqueBayesClassifier(numbers="skewed"),
    "learner": ChowLiu,
}
each_model = pytest.mark.parametrize("make", MODELS.values(), ids=MODELS)


def staff():
    rng = np.random.RandomState(0)
    salary = np.exp(rng.normal(11, 0.5, N)).round(2)
    job = rng.choice(["clerk", "cook", "vet"], N)
    return pd.DataFrame({"salary": salary, "job": job}), np.log(salary) + rng.normal(size=N) > 11


def stored(model, tmp_path):
    """The file's members as text, and every float of its arrays."""
    save(model, tmp_path / "m.gec")
    with zipfile.ZipFile(tmp_path / "m.gec") as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    arrays = [np.load(io.BytesIO(data)) for name, data in members.items() if name.endswith("npy")]
    floats = np.concatenate([a.ravel() for a in arrays if a.dtype.kind == "f"])
    return b"".join(members.values()).replace(b"\0", b"").decode("latin-1"), floats


def holds_any(floats, planted):
    return np.isclose(floats[:, None], np.asarray(planted), rtol=1e-7, atol=0).any()


def planted(n, copies=1, filler=None):
    secrets = [f"secret{i // copies}@example.org" for i in range(n)]
    return secrets + [filler] * (N - n)


@pytest.mark.slow
@each_model
@pytest.mark.parametrize(
    "column",
    [
        planted(140, filler="none"),
        planted(50, filler="none"),
        pd.Categorical(planted(6, copies=2, filler="none")),
        planted(N, copies=2),
        planted(N, copies=3),
        planted(15),
        planted(1)[:1] + ["yes", "no", "maybe"] * 66 + ["no"],
    ],
    ids=["70%", "25%", "three twice", "twice", "three times", "15 notes", "one in a category"],
)
def test_rare_text_is_not_stored(make, column, tmp_path):
    X, y = staff()
    text, floats = stored(make().fit(X.assign(note=column), y), tmp_path)
    assert "secret" not in text and "clerk" in text
    assert not holds_any(floats, X["salary"])


@each_model
@pytest.mark.parametrize("n_cells", [4, 30])
def test_an_id_in_a_table_of_counts_is_not_stored(make, n_cells, tmp_path):
    rows = np.arange(2 * n_cells)
    X = pd.DataFrame({"id": [f"secret{i}" for i in rows], "town": [f"town{i // 2}" for i in rows]})
    text, _ = stored(make().fit(X, rows % 2, sample_weight=20 + rows * 7 % 11), tmp_path)
    assert "secret" not in text and "town3" in text


@pytest.mark.slow
@each_model
def test_whole_weights_do_not_make_notes_common(make, tmp_path):
    X, y = staff()
    X = X[["job"]].assign(note=planted(70, filler="none"))
    assert "secret" not in stored(make().fit(X, y, 50 + np.arange(N) % 9), tmp_path)[0]


@each_model
def test_no_number_of_one_row_is_stored(make, tmp_path):
    X, y = staff()
    X.loc[[np.argmax(y), np.argmin(y)], "job"] = "chief"  # alone in their class and job
    X["account"] = np.random.RandomState(1).randint(10**9, 10**10, N)
    X["bonus"] = np.where(np.arange(N) == 9, 48213.77, np.nan)
    X["loan"] = np.where(np.arange(N) == 7, 73219.37, 0)
    y = np.where(np.arange(N) == 50, 2, y)  # a class of one row
    _, floats = stored(make().fit(X, y), tmp_path)
    assert not holds_any(floats, [*X["account"], *X["salary"], 48213.77, 73219.37, 73219.37 / 2])


def test_a_sparse_columns_only_value_is_not_stored(tmp_path):
    X, y = staff()
    X = sparse.csr_array(np.column_stack([y, np.where(np.arange(N) == 7, 73219.37, 0)]))
    assert not holds_any(stored(AutoGECClassifier().fit(X, y), tmp_path)[1], [73219.37])


@pytest.mark.slow
def test_the_report_shows_no_rare_text_or_number():
    X, y = staff()
    X["note"] = planted(100, filler="none")
    page = render_report(AutoGECClassifier(interactions=0).fit(X, y), X, y)
    pictures = re.findall(r"base64,([^\"]+)", page)
    page += "".join(base64.b64decode(picture).decode() for picture in pictures)
    assert "clerk" in page and "secret" not in page
    assert not any(f"{salary:.2f}" in page for salary in X["salary"])


@pytest.mark.parametrize("kind", [AutoGECClassifier, GECClassifier, CliqueBayesClassifier])
def test_a_real_category_keeps_its_rare_levels_and_a_named_one_keeps_all(kind):
    X, y = staff()
    X.loc[:3, "job"] = ["pilot", "pilot", "pilot", "diver"]
    X.loc[4:11, "job"] = "nurse"
    assert kind().fit(X, y).schema_.levels[1] == ("clerk", "cook", "nurse", "pilot", "vet")
    assert "diver" in kind(categorical_features=["job"]).fit(X, y).schema_.levels[1]


def test_common_numbers_stay_exact():
    X = pd.DataFrame({"dose": np.tile([1.25, 7.125], 50)})
    model = AutoGECClassifier().fit(X, np.arange(100) % 2)
    assert model.effect("dose")["dose"].tolist() == [1.25, 7.125]


@pytest.mark.slow
@settings(derandomize=True, deadline=None)
@given(st.lists(st.floats(-(2.0**40), 2.0**40, width=32), min_size=2, max_size=30, unique=True))
def test_rounding_keeps_the_range_and_the_sides_of_a_cut(values):
    points = np.sort(values)
    rounded, cuts = round_rising(points), round_between(points[:-1], points[1:])
    assert rounded[0] <= points[0] and rounded[-1] >= points[-1]
    assert np.abs(rounded - points).max() <= np.diff(points).max() / 3
    assert ((points[:-1] < cuts) & (cuts < points[1:])).all()
