import datetime
import io
import json
import pickle
import zipfile

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pgmpy.causal_discovery import HillClimbSearch
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery, load, save
from gecpgm.structure import bethe, junction_tree
from tests.examples import bits, mixed

LOOP = nx.cycle_graph(["age", "dose", "job", "smokes"])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.gec"


def again(value, path, **options):
    save(value, path)
    return load(path, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        GECClassifier(),
        GECClassifier(
            LOOP,
            approximation=bethe,
            basis="spline",
            C=np.array([0.1, 1]),
            pooling="stacked",
            cv=KFold(3),
        ),
        GECClassifier(
            LOOP,
            approximation=lambda g: bethe(g),
            refine=1.0,
            standardize=True,
            class_weight={"ill": 2},
        ),
        GECClassifier(DiscreteBayesianNetwork([("age", "outcome"), ("job", "outcome")])),
        GECClassifier(discovery.ChowLiu(n_bootstrap=3, random_state=0)),
        GECClassifier(estimator=LinearSVC(dual=False)),
        GECClassifier(estimator=lambda region: LogisticRegression(C=len(region))),
        AutoGECClassifier(LOOP),
        CliqueBayesClassifier(),
        CliqueBayesClassifier(bethe(LOOP)),
    ],
)
def test_a_loaded_model_predicts_bit_for_bit_and_fits_again_alike(model, path):
    X, y = mixed(100)
    expected = model.fit(X, y).predict_proba(X)
    loaded = again(model, path)
    assert_array_equal(loaded.predict_proba(X), expected)
    assert set(loaded.markov_network_.edges()) == set(model.markov_network_.edges())
    assert_allclose(clone(loaded).fit(X, y).predict_proba(X), expected, atol=1e-6)
    assert_array_equal(again(loaded, path).predict_proba(X), expected)


LEARNERS = [
    name
    for name in discovery.__all__
    if name != "StructureLearner" and hasattr(getattr(discovery, name), "fit")
]


@pytest.mark.parametrize("name", LEARNERS)
def test_every_learner_is_kept_fitted_or_not(name, path):
    learner = getattr(discovery, name)()
    assert again(learner, path).get_params() == learner.get_params()
    assert again(learner.fit(*mixed()), path).factorization_ == learner.factorization_


@pytest.mark.slow
@pytest.mark.parametrize("kind", [GECClassifier, AutoGECClassifier])
def test_a_foreign_learner_is_stored_as_the_structure_that_it_gave(kind, path):
    X, y = bits(400)
    model = kind(HillClimbSearch(scoring_method="bic-d", show_progress=False)).fit(X, y)
    loaded = again(model, path)
    assert type(loaded.structure) is nx.Graph and loaded.structure.has_edge("a", "b")
    assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


def test_labels_nodes_and_categories_keep_their_types(path):
    graph = nx.cycle_graph([0, "0", (1, 2.5), "x"])
    for structure in (junction_tree(graph), bethe(graph), [{0, "a"}, ("b",)]):
        assert again(structure, path) == structure
    assert list(again(graph, path)) == list(graph)
    X = pd.DataFrame({1: pd.cut(range(6), 2), (2, 3): [b"x", b"y"] * 3})
    y = [datetime.date(2020, 1, 1)] * 3 + [7] * 3
    assert again(GECClassifier().fit(X, y), path).predict(X).tolist() == y


def test_the_file_is_json_and_plain_arrays_and_always_the_same(path):
    model = AutoGECClassifier().fit(*mixed(60))
    save(model, path)
    first = path.read_bytes()
    with zipfile.ZipFile(path) as archive:
        assert json.loads(archive.read("model.json"))["version"] == 4
        for name in archive.namelist()[1:]:
            np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
    save(model, path)
    assert path.read_bytes() == first


def test_an_interrupt_leaves_the_previous_file_whole(path, monkeypatch):
    model = GECClassifier().fit(*mixed(30))
    save(model, path)
    before = path.read_bytes()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save(model, path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def archive_of(root, version=2, **members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(
            "model.json", json.dumps({"format": "gecpgm", "version": version, "root": root})
        )
        for name, array in members.items():
            with archive.open(name, "w") as stream:
                np.save(stream, array, allow_pickle=True)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps([1]), "not a gecpgm model file"),
        (b"", "not a gecpgm model file"),
        (archive_of([1])[:-30], "cut short"),
        (archive_of([1], version=5), "version 5, which is newer"),
        (archive_of({"estimator": ["Popen", {}, {}]}), "unknown kind of value"),
        (archive_of({"record": ["Popen", {}]}), "unknown kind of record"),
        (archive_of({"record": ["Popen", {}]}, version=1), "unknown kind of record"),
        (archive_of({"record": ["CliqueTree", {}]}, version=1), "cliques is missing"),
        (archive_of({"array": "a"}, a=np.array([{}], dtype=object)), "not the plain array"),
        (archive_of({"array": "a"}, a=np.zeros(2000)), "too large"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_refused(content, message, path):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=message):
        load(path, max_bytes=10_000)


def halve(X):
    return X / 2


def test_a_sub_model_with_code_opens_only_when_trusted(path):
    X, y = mixed(60)
    model = GECClassifier(
        estimator=make_pipeline(FunctionTransformer(halve), LogisticRegression())
    ).fit(X, y)
    with pytest.raises(ValueError, match="trusted=.*halve"):
        again(model, path)
    assert_array_equal(
        load(path, trusted=[f"{__name__}.halve"]).predict_proba(X), model.predict_proba(X)
    )


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_column_of_huge_numbers_is_saved_or_refused_at_fit(path):
    X, y = np.random.RandomState(0).normal(size=(48, 3)) * [1, 1, 1e200], np.arange(48) % 2
    model = AutoGECClassifier().fit(X, y)
    assert_array_equal(again(model, path).predict_proba(X), model.predict_proba(X))
    with pytest.raises(ValueError, match="Column 2 holds numbers beyond"):
        CliqueBayesClassifier().fit(X, y)
