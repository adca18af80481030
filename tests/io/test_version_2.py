"""Files of format version 2 give what they gave when they were written.

The files are never written again, and their records depend on the data below, so that stays too.
"""

import json
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from gecpgm import load, save
from gecpgm.io import read_table
from tests.io import test_version_1 as version_1

FIXTURES = Path(__file__).parent / "version-2"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.gec"))


def long_table(n=2400):
    """A spike that only a lookup can hold, a pair and a triple."""
    rng = np.random.RandomState(8)
    X = pd.DataFrame(rng.normal(size=(n + 5, 3)), columns=list("abc"))
    X["gain"] = rng.randint(40, size=n + 5)
    score = X.a * X.b * (1 + 2 * X.c) + 5 * X.gain.isin([7, 23]) - 5 * X.gain.isin([8, 30])
    X.loc[n, "gain"] = 7
    return X[:n], (score + rng.logistic(size=n + 5) > 0)[:n], X[n:]


def european_file(n=100):
    """Decimal commas, days first and an ID. The questions could be read in two ways."""
    rng = np.random.RandomState(9)
    amounts, days = rng.uniform(1000, 4000, n), rng.randint(1, 29, n)
    late = (amounts - 2500) / 300 + (days - 14) / 4 + rng.logistic(size=n) > 0
    lines = ["id;amount;due;late"]
    for i, (amount, day) in enumerate(zip(amounts.astype(int), days)):
        lines.append(f"L{i};{amount // 1000}.{amount % 1000:03},50;{day:02}/01/2024;{late[i]}")
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "loans.csv").write_text("\n".join(lines), encoding="utf-8")
        table = read_table(path)
    asked = {"id": ["new", None], "amount": ["2.500", "3.100"], "due": ["05/01/2024"] * 2}
    return table.drop(columns="late"), table["late"], pd.DataFrame(asked)


def measured_words():
    text, tags, asked = version_1.sentences(plain_words=True)
    X, asked = (
        [[{"word": word, "length": len(word) + 0.5} for word in line] for line in lines]
        for lines in (text, asked)
    )
    return X, tags, asked


DATA = version_1.DATA | {
    "a long table": long_table,
    "a european file": european_file,
    "measured words": measured_words,
}


def observe(model, X, y, asked):
    seen = version_1.observe(model, asked)
    if "explain" in seen:
        label = model.classes_[-1]
        first = X.columns[-1] if hasattr(X, "columns") else 0
        for part in [first, *getattr(model, "interactions_", [])[:1]]:
            effect = model.effect(part, label=label)[["effect", "lower", "upper"]]
            seen[f"effect of {part}"] = version_1.plain(effect[:: len(effect) // 8 + 1])
        seen["explain by feature"] = version_1.plain(model.explain(asked, label, by="feature"))
    if hasattr(model, "score_samples") and model.clique_tree_:
        seen["score_samples"] = version_1.plain(model.score_samples(asked))
    if hasattr(model, "structure_"):
        seen["score"] = model.score(X, y)
    return seen


def untied(seen):
    """Without the predicted class of a row where two tie, since rounding then decides it."""
    if "predict_proba" not in seen:
        return seen
    second, first = np.sort(seen["predict_proba"])[:, -2:].T
    return seen | {"predict": np.array(seen["predict"], object)[first - second > 1e-12].tolist()}


def without_filled_rows(seen, model, asked):
    """The release credited a filled column with its own share, and `explain` no longer does."""
    if getattr(getattr(model, "additive_model_", None), "filling", None) is None:
        return seen
    names = [name for name in seen if name.startswith("explain")]
    is_filled = (model.explain(asked, by="feature") == 0).any(axis=1)
    is_filled |= np.asarray(pd.isna(asked)).all(axis=1)
    values = {name: np.array(seen[name]["values"]) for name in names}
    kept = {
        name: own[~is_filled].tolist() + own.sum(axis=1).tolist() for name, own in values.items()
    }
    return seen | kept | ({"importances": None} if is_filled.any() else {})


def records():
    return json.loads((FIXTURES / "observed.json").read_text(encoding="utf-8"))


def test_every_file_has_a_record_and_every_record_a_file():
    assert NAMES and sorted(records()) == NAMES


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::gecpgm.data.ColumnWarning")
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_all_that_it_gave_also_once_saved_again(name, tmp_path):
    record = records()[name]
    save(model := load(FIXTURES / f"{name}.gec"), tmp_path / "again.gec")
    for each in (model, load(tmp_path / "again.gec")):
        X, y, asked = DATA[record["data"]]()
        both = observe(each, X, y, asked), record["observed"]
        both = [without_filled_rows(untied(seen), each, asked) for seen in both]
        assert list(version_1.differences(*both)) == []
