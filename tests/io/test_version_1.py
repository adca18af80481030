"""Files that release 0.1.0 wrote give what they gave then, read through public names only.

The files are never written again. `version-1/README.md` says how they were made. The records
depend on the data below, so that stays as it is too.
"""

import json
from functools import cache, partial
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import sparse
from sklearn.base import BaseEstimator, clone, is_classifier

from gecpgm import load, save
from gecpgm.structure import CliqueTree, Factorization, as_factorization

FIXTURES = Path(__file__).parent / "version-1"
NAMES = sorted(path.stem for path in FIXTURES.glob("*.gec"))
STRUCTURES = ("clique-tree", "factorization", "graph")
TOLERANCE = 1e-9

# Each kind of data gives training inputs, their labels, and a few inputs to ask about.


def first_rows():
    return pd.DataFrame(read("expected.json")["rows"])


def patients(labels=("ill", "well"), missing=0.15, n=120):
    """The questions hold gaps, an empty row, an outlier and a category that training lacks."""
    rng = np.random.RandomState(0)
    X = pd.DataFrame(
        {
            "age": rng.normal(45, 12, n).round(1),
            "dose": rng.exponential(2, n).round(2),
            "job": rng.choice(["clerk", "cook", "pilot"], n),
            "smokes": rng.uniform(size=n) < 0.4,
        }
    )
    risk = (X["age"] - 45) / 6 * np.where(X["smokes"], 2, 0.5) + 2 * (X["job"] == "cook")
    risk += X["dose"] / 2 + rng.logistic(size=n) / 2
    y = pd.Series(np.array(labels)[pd.qcut(-risk, len(labels), labels=False)], name="outcome")
    for name in ("age", "job"):
        X[name] = X[name].mask(rng.uniform(size=n) < missing)
    asked = {
        "age": [61.0, None, 33.5, None, 140.0, None],
        "dose": [0.8, 3.1, None, None, 40.0, None],
        "job": ["cook", "pilot", None, "clerk", "diver", None],
        "smokes": [True, False, True, False, True, None],
    }
    return X, y, pd.DataFrame(asked)


def first_patients():
    return *patients()[:2], first_rows()


def numbers(n=90):
    rng = np.random.RandomState(1)
    y = np.arange(n + 5) % 3
    X = rng.normal(size=(n + 5, 4)).cumsum(axis=1) + 2 * np.eye(3, 4)[y]
    X[-1, 1] = X[-2, :2] = np.nan
    return X[:n], y[:n], X[n:]


def flags(n=200):
    rng = np.random.RandomState(7)
    y = np.arange(n + 5) % 2
    flips = rng.uniform(size=(n + 5, 4)) < 0.12
    X = pd.DataFrame((y[:, None] + flips.cumsum(axis=1)) % 2, columns=list("abcd"))
    return X[:n], y[:n], X[n:]


def counts(n=90):
    rng = np.random.RandomState(2)
    y = np.arange(n + 5) % 2
    X = rng.poisson(np.where(np.arange(8) % 2 == y[:, None], 1.0, 0.15)).astype(float)
    X[:, :3] = X[:, :3] > 0
    X[-1] = 0
    return sparse.csr_array(X[:n]), y[:n], sparse.csr_array(X[n:])


def dates(n=80):
    rng = np.random.RandomState(3)
    days, size = rng.randint(900, size=n + 5), rng.normal(size=n + 5)
    X = pd.DataFrame({"day": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"), "size": size})
    X.loc[[3, n + 4], "day"] = pd.NaT
    y = (days - 450) / 100 + size + rng.logistic(size=n + 5) > 0
    return X[:n], y[:n], X[n:]


def towns(n=400):
    """130 levels: ten common ones, and the rest seen once or twice."""
    rng = np.random.RandomState(4)
    town = rng.permutation(np.r_[np.arange(200) % 10, 10 + np.arange(n - 200) % 120])
    X = pd.DataFrame({"town": [f"t{t}" for t in town], "size": rng.normal(size=n)})
    y = np.where(3 * (town % 2 - 0.5) + X["size"] + rng.logistic(size=n) > 0, "yes", "no")
    asked = {"town": ["t0", "t1", "t11", "t129", "new", None], "size": np.linspace(-1, 1, 6)}
    return X, y, pd.DataFrame(asked)


def chains(symbols=False):
    rng = np.random.RandomState(5)
    paths = [(rng.uniform(size=8) < 0.4).cumsum() % 3 for _ in range(14)]
    arrays = [rng.normal(size=(8, 3)).cumsum(axis=1) + 2.5 * np.eye(3)[path] for path in paths]
    if symbols:
        arrays = [np.digitize(array, [0, 1.5]) for array in arrays]
        arrays[-1][0, 0] = 9
    labels = [["xyz"[state] for state in path] for path in paths]
    return arrays[:12], labels[:12], [arrays[12][:4], arrays[13][:2]]


def sentences(plain_words=False):
    rng = np.random.RandomState(6)
    words = {"DET": ["the", "a"], "NOUN": ["dog", "cat", "fish"], "VERB": ["walked", "fish"]}
    text = [[str(rng.choice(choices)) for choices in words.values()] for _ in range(12)]
    if plain_words:
        return text, [list(words)] * 12, [["the", "yak", "fish"]]
    tokens = [[{"word": word, "end": word[-2:]} for word in line] for line in text]
    return tokens, [list(words)] * 12, [read("expected.json")["tokens"]]


DATA = {
    "first patients": first_patients,
    "patients": patients,
    "complete patients": partial(patients, missing=0),
    "three classes": partial(patients, ("ill", "frail", "well")),
    "numbers": numbers,
    "flags": flags,
    "counts": counts,
    "dates": dates,
    "towns": towns,
    "floats": chains,
    "symbols": partial(chains, symbols=True),
    "sentences": sentences,
    "words": partial(sentences, plain_words=True),
}

# Fitted attributes that hold internal objects, or the same structure again for pgmpy.
NOT_COMPARED = ("schema_", "vocabulary_", "markov_network_", "junction_tree_")


@cache
def read(name):
    return json.loads((FIXTURES / name).read_text(encoding="utf-8"))


def plain(value):
    """A value as JSON, in an order that does not depend on hashing."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not np.isfinite(value):
        return repr(value)
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, pd.DataFrame):
        return {"columns": plain(list(value)), "values": plain(value.to_numpy(object))}
    if isinstance(value, Factorization):
        return {"regions": plain(value.regions), "counts": plain(value.counting_numbers)}
    if isinstance(value, CliqueTree):
        return {"cliques": plain(value.cliques), "separators": plain(value.separators)}
    if isinstance(value, nx.Graph):
        ends = list if value.is_directed() else partial(sorted, key=repr)
        edges = {repr(ends(plain([u, v]))): w for u, v, w in value.edges(data="weight")}
        return {"nodes": sorted(plain(list(value)), key=repr), "edges": plain(edges)}
    if isinstance(value, dict):
        return {str(plain(key)): plain(item) for key, item in value.items()}
    if isinstance(value, set | frozenset):
        return sorted(plain(list(value)), key=repr)
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    if isinstance(value, BaseEstimator) and type(value).__module__.startswith("gecpgm"):
        arguments = plain(value.get_params(deep=False))
        return {"class": type(value).__name__, "arguments": arguments, "fitted": fitted(value)}
    if hasattr(value, "term_names_"):
        names = ("region", "term_names_", "coef_", "intercept_")
        return {name: plain(getattr(value, name)) for name in names}
    # scikit-learn's objects: their arguments and attributes are not ours to hold still.
    return {"class": type(value).__name__, "coef_": plain(getattr(value, "coef_", None))}


def fitted(model):
    names = [name for name in dir(model) if name.endswith("_") and not name.startswith("_")]
    return {
        name: plain(getattr(model, name))
        for name in names
        if name not in NOT_COMPARED and hasattr(model, name)
    }


def observe(model, asked):
    """All that a user can read from a model, and its answers for some inputs."""
    seen = {"model": plain(model)}
    if not hasattr(model, "classes_"):
        return seen
    methods = ["predict", "predict_proba", "decision_function", "predict_marginals"]
    for method in [*methods, "region_scores"]:
        if hasattr(model, method):
            seen[method] = plain(getattr(model, method)(asked))
    if hasattr(model, "explain") and getattr(model, "estimator", None) is None:
        seen["explain"] = plain(model.explain(asked))
        seen["explain the first class"] = plain(model.explain(asked, model.classes_[0]))
        seen["importances"] = plain(model.importances(asked).to_dict("index"))
    return seen


def differences(found, expected, where=""):
    """Where `found` departs from the record. It may have more arguments and attributes."""
    if isinstance(expected, dict) and isinstance(found, dict):
        may_grow = where.endswith(("/arguments", "/fitted"))
        for key in expected if may_grow else {**expected, **found}:
            yield from differences(
                found.get(key, "<absent>"), expected.get(key, "<absent>"), f"{where}/{key}"
            )
    elif isinstance(expected, list) and isinstance(found, list) and len(found) == len(expected):
        for i, pair in enumerate(zip(found, expected)):
            yield from differences(*pair, f"{where}/{i}")
    else:
        if isinstance(expected, float):
            expected = pytest.approx(expected, rel=TOLERANCE, abs=TOLERANCE)
        if found != expected:
            yield f"{where}: {found!r}, but the release gave {expected!r}"


def without_autos_graph(seen):
    """Release 0.1 called a graph of dependences `graph_`; it now holds the interactions."""
    if not isinstance(seen["model"], dict) or seen["model"].get("class") != "AutoGECClassifier":
        return seen
    kept = {name: value for name, value in seen["model"]["fitted"].items() if name != "graph_"}
    return seen | {"model": seen["model"] | {"fitted": kept}}


@pytest.fixture(params=["loaded", "saved again"])
def open_fixture(request, tmp_path):
    def opened(name):
        model = load(FIXTURES / f"{name}.gec")
        if request.param == "loaded":
            return model
        save(model, tmp_path / "again.gec")
        return load(tmp_path / "again.gec")

    return opened


def test_every_file_has_a_record_and_every_record_a_file():
    assert sorted(read("observed.json")) == NAMES


@pytest.mark.parametrize("name", read("expected.json")["outputs"])
def test_version_1_files_keep_opening(name, open_fixture):
    model, first = open_fixture(name), read("expected.json")
    expected = first["outputs"][name]
    if hasattr(model, "predict_marginals"):
        assert_allclose(model.predict_marginals([first["tokens"]])[0], expected, rtol=1e-6)
    elif hasattr(model, "predict_proba"):
        assert_allclose(model.predict_proba(first_rows()), expected, rtol=TOLERANCE)
    else:
        assert as_factorization(getattr(model, "factorization_", model)) == Factorization(expected)


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_a_file_gives_all_that_it_gave_in_the_release(name, open_fixture):
    record = read("observed.json")[name]
    _, _, asked = DATA[record["data"]]()
    found = observe(open_fixture(name), asked)
    assert list(differences(*map(without_autos_graph, (found, record["observed"])))) == []


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name not in STRUCTURES])
def test_a_loaded_model_can_be_cloned_and_learns_again(name, open_fixture):
    X, y, _ = DATA[read("observed.json")[name]["data"]]()
    model = clone(open_fixture(name)).fit(X, y)
    if hasattr(model, "classes_"):
        labels = pd.Series(y if is_classifier(model) else np.concatenate(y))
        assert model.score(X, y) > labels.value_counts(normalize=True).max() + 0.1
    else:
        assert set(model.factorization_.features) == set(X.columns)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("auto")])
def test_an_old_automatic_model_has_the_graph_of_its_interactions(name, open_fixture):
    model = open_fixture(name)
    assert set(map(frozenset, model.graph_.edges)) == set(map(frozenset, model.interactions_))
    assert model.path_["n_interactions"].tolist() == [len(model.interactions_)]
