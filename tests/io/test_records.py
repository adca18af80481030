"""The current format: what a file holds, and that `load` checks all of it."""

import copy
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import types
import zipfile
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse
from sklearn.linear_model import LogisticRegression

import gecpgm
from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier, discovery, load, save
from gecpgm.io.models import records
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.structure import Factorization, bethe, junction_tree
from tests.examples import mixed, numbers, towns_and_a_triple

X, y = mixed(80)
LOOP = nx.cycle_graph(list(X))
WORDS = [["the", "dog", "barked"], ["a", "cat", "sat"], ["dogs", "bark"]] * 2
TAGS = [["D", "N", "V"], ["D", "N", "V"], ["N", "V"]] * 2
ARRAYS = [np.random.RandomState(i).normal(size=(len(tags), 2)) for i, tags in enumerate(TAGS)]
MODELS = {
    "gec": lambda: GECClassifier().fit(*numbers(60, "abc", 3)),
    "refined": lambda: GECClassifier(
        LOOP, approximation="bethe", basis="spline", C=[0.1, 1], refine=1.0
    ).fit(X, y),
    "own": lambda: GECClassifier("full", estimator=LogisticRegression(max_iter=999)).fit(X, y),
    "auto": lambda: AutoGECClassifier(discovery.ChowLiu()).fit(X, y),
    "smooth": lambda: GECClassifier("full", basis="smooth", refine=1.0).fit(*towns_and_a_triple()),
    "sparse-auto": lambda: AutoGECClassifier(interactions=2).fit(*towns_and_a_triple()),
    "search": lambda: discovery.InteractionSearch().fit(X, y),
    # "correlation" keeps the weak edge between the two categories, so that their order matters.
    "bayes": lambda: CliqueBayesClassifier(discovery.ChowLiu("correlation")).fit(X, y),
    "loopy-bayes": lambda: CliqueBayesClassifier(bethe(LOOP)).fit(X, y),
    "crf": lambda: CRFTagger().fit(WORDS, TAGS),
    "hmm": lambda: HMMTagger().fit(WORDS, TAGS),
    "numeric-hmm": lambda: HMMTagger().fit(ARRAYS, TAGS),
    "hybrid": lambda: GECTagger(cv=2).fit(WORDS, TAGS),
    "bagged": lambda: discovery.ChowLiu(n_bootstrap=3, random_state=0).fit(X, y),
    "chordal": lambda: discovery.ChordalSearch().fit(X, y),
    "network-search": lambda: discovery.NetworkSearch().fit(X, y),
    "thin": lambda: discovery.ThinJunctionTree().fit(X, y),
    "lasso": lambda: discovery.GraphicalLasso().fit(X, y),
    "clustering": lambda: discovery.FeatureClustering().fit(X, y),
    "partitions": lambda: discovery.RandomPartitions(random_state=0).fit(X, y),
    "tree": lambda: junction_tree(LOOP),
    "factorization": lambda: bethe(LOOP),
}
# The kinds of record and the names of fields. To change one is to change the format.
FORMAT_WORDS = """
C, additive model, alpha, arguments, array_width, at, basis functions, best_score, best_threshold,
bias, candidates, categories, cell_variances, centre, centres, child, class_prior, class_shares,
classes, classifier, clip, cliques, codes, column_names, columns, conditional gaussian,
conditional table, convention, conventions, counting_numbers, counts, covariances, cumulative,
curve, cv_accuracy, cv_loss, cv_results, cv_scores, dag, dates, day_first, decimal, densities,
density, edge_stability, edges, effects, emissions, end, ensemble, feature, feature_importances,
features, filling, first, fitted, for_sparse, form, frozen, functions, gaussians, graph,
has_quantiles, header, horizon, horizons, index, interaction_strengths, interactions, intercept,
intercepts, joint, joint_terms, keep_case, kind, knots, labels, learned_graph, learner, leaves,
level_ranks, level_shares, levels, likelihood, line, linkage, log_bayes_factor, log_bayes_factors,
log_priors, log_probabilities, logistic sub-models, lookup, lookups, max_ratio, mean, means,
missing, model, models, n_groups, n_iter, n_quantiles, n_rows, n_states, numbers,
numbers_are_symbols, offset_column, offset_sign, offsets, offsets for missing regions,
own sub-models, parents, partitions, parts, passed, path, positions, positive, precision,
preprocessing, primitive, primitives, probability_floor, purification, quantiles, recoding,
recodings, refinement, refinement_penalty, region, region_weights, regions, regressors, scale,
scales, scores, second, share, shift, sizes, slopes, spline, splines, start, starts, straight,
structure, submodels, tables, target_name, targets, templates, term_variances, terms, tests, third,
threshold, times, transitions, unit, unseen, unskewing, values, vocabulary, weights, whitening,
whole, why_guessed, width, zero_or_one
"""
each_model = pytest.mark.parametrize("name", MODELS)


@functools.cache
def fitted(name):
    return MODELS[name]()


class File:
    """A saved model, opened with zipfile and json alone."""

    def __init__(self, model, folder):
        self.path = folder / "model.gec"
        save(model, self.path)
        with zipfile.ZipFile(self.path) as archive:
            self.members = {name: archive.read(name) for name in archive.namelist()}
        self.document = json.loads(self.members.pop("model.json"))

    def records(self, node=None):
        """Each record's kind and fields, but for what an estimator's arguments hold."""
        node = self.document["root"] if node is None else node
        if isinstance(node, dict) and "record" in node:
            yield node["record"]
            kind, fields = node["record"]
            node = [] if kind == "arguments" else list(fields.values())
        for item in node if isinstance(node, list) else ():
            yield from self.records(item or [])

    def fields(self):
        for kind, fields in self.records():
            yield from ((fields, key) for key in list(fields) if kind != "arguments")

    def record(self, wanted):
        return next(fields for kind, fields in self.records() if kind == wanted)

    def array(self, value):
        return np.load(io.BytesIO(self.members[value["array"]]))

    def load_with(self, fields, key, *value):
        """Load with one field replaced, or without it."""
        before, members = copy.copy(fields), dict(self.members)
        if not value:
            del fields[key]
        elif isinstance(value[0], np.ndarray):
            np.save(buffer := io.BytesIO(), value[0])
            fields[key], members["new.npy"] = {"array": "new.npy"}, buffer.getvalue()
        else:
            fields[key] = value[0]
        members["model.json"] = json.dumps(self.document)
        fields.clear()
        fields.update(before)
        with zipfile.ZipFile(self.path, "w") as archive:
            for name, content in members.items():
                archive.writestr(name, content)
        return load(self.path)


@pytest.mark.slow
@each_model
def test_a_missing_field_is_refused_by_name(name, tmp_path):
    file = File(fitted(name), tmp_path)
    for fields, key in file.fields():
        with pytest.raises(ValueError, match=f"is damaged: .* > {key} is missing"):
            file.load_with(fields, key)


@pytest.mark.slow
@each_model
def test_a_field_too_many_is_refused_by_name(name, tmp_path):
    file = File(fitted(name), tmp_path)
    for _, fields in file.records():
        with pytest.raises(ValueError, match="is damaged: .* > surplus "):
            file.load_with(fields, "surplus", 1)


@pytest.mark.slow
@each_model
def test_a_field_of_the_wrong_type_is_refused_by_name(name, tmp_path):
    file = File(fitted(name), tmp_path)
    for fields, key in file.fields():
        if key != "target_name":  # any label will do
            with pytest.raises(ValueError, match=f"is damaged: .* > {key} must"):
                file.load_with(
                    fields, key, 0 if key in ("why_guessed", "offset_column") else "wrong"
                )


def corruptions(key, array):
    yield array[None]
    if key == "classes":
        yield from (array[:-1], array[[0] * len(array)])
        return
    yield array.astype(str)
    if (
        key != "cv_scores" and array.size
    ):  # they are as many as the scorer gave, and whatever it gave
        for axis in range(array.ndim):
            yield np.concatenate([array, array.take([0], axis)], axis)
        for bad in {"f": [np.nan, np.inf], "i": [-2, 10**6], "b": []}[array.dtype.kind]:
            # NaN is the code of a level never seen, and the factor of an untested interaction.
            if not (key in ("codes", "log_bayes_factors") and np.isnan(bad)):
                yield np.where(np.arange(array.size).reshape(array.shape) == 0, bad, array)


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in MODELS if name not in ("tree", "factorization")])
def test_an_array_of_the_wrong_shape_type_or_range_is_refused(name, tmp_path):
    file = File(fitted(name), tmp_path)
    for fields, key in file.fields():
        if isinstance(fields[key], dict) and "array" in fields[key]:
            for array in corruptions(key, file.array(fields[key])):
                with pytest.raises(ValueError, match="is damaged: .* > .* (must|is malformed)"):
                    file.load_with(fields, key, array)


@pytest.mark.parametrize(
    ("name", "kind", "key", "change", "message"),
    [
        ("gec", "columns", "labels", lambda old: ["z", *old[1:]], "regions must name every"),
        ("gec", "columns", "labels", lambda old: old[1:], "labels must name each"),
        ("gec", "columns", "dates", lambda old: [3], "dates must hold integers"),
        ("gec", "CliqueTree", "edges", lambda old: [], "regions must have running"),
        ("gec", "CliqueTree", "edges", lambda old: [[0, 9]], "CliqueTree is malformed"),
        ("gec", "ChowLiu", "fitted", lambda old: None, "learner must be fitted"),
        ("gec", "fitted", "scale", lambda old: {"float": "nan"}, "scale must be finite"),
        ("gec", "fitted", "ensemble", lambda old: None, "ensemble must be a record"),
        ("gec", "fitted", "class_prior", lambda old: {"array": "x"}, "class_prior names x"),
        ("refined", "ensemble", "refinement", lambda old: None, "refinement_penalty must"),
        ("refined", "basis functions", "splines", lambda old: [], "feature must agree"),
        ("refined", "columns", "levels", lambda old: [None] * 4, "feature must agree"),
        ("refined", "Factorization", "regions", lambda old: old[1:], "counting_numbers must"),
        ("own", "own sub-models", "models", lambda old: {"tuple": []}, "models must be in step"),
        ("own", "own sub-models", "models", lambda old: {"tuple": [1]}, "models must be null"),
        ("auto", "preprocessing", "recodings", lambda old: old[1:], "recodings must cover"),
        ("auto", "fitted", "candidates", lambda old: {"frame": {}}, "candidates must hold"),
        ("bayes", "density", "tables", lambda old: old[::-1], "tables must give each"),
        ("bayes", "density", "gaussians", lambda old: old[1:], "densities must be one"),
        ("loopy-bayes", "fitted", "densities", lambda old: old[1:], "densities must be one"),
        ("numeric-hmm", "vocabulary", "array_width", lambda old: 3, "classifier must have 3"),
        ("hybrid", "GECClassifier", "fitted", lambda old: None, "classifier must be fitted"),
        ("clustering", "fitted", "leaves", lambda old: old[1:], "linkage must have shape"),
    ],
)
def test_records_that_disagree_are_refused(name, kind, key, change, message, tmp_path):
    file = File(fitted(name), tmp_path)
    fields = file.record(kind)
    with pytest.raises(ValueError, match=message):
        file.load_with(fields, key, change(fields[key]))


def test_an_argument_that_the_file_lacks_gets_its_default(tmp_path):
    file = File(GECClassifier(tol=0.5, max_iter=7), tmp_path)
    loaded = file.load_with(file.record("arguments"), "tol")
    assert (loaded.tol, loaded.max_iter) == (GECClassifier().tol, 7)


@pytest.mark.parametrize("constant", ["clip", "max_ratio"])
def test_predictions_follow_the_stored_constants(constant, tmp_path):
    rows, labels = numbers(60)
    rows = sparse.csr_array(rows.to_numpy()) if constant == "max_ratio" else rows
    model = AutoGECClassifier().fit(rows, labels)
    if constant == "clip":  # only a model from before version 4 uses it
        file = File(model, tmp_path)
        model = file.load_with(file.record("preprocessing"), "straight", 0.0)
    file = File(model, tmp_path)
    changed = file.load_with(file.record("preprocessing"), constant, 0.5)
    assert abs(changed.predict_proba(rows) - model.predict_proba(rows)).max() > 0.01


@pytest.mark.slow
def test_save_refuses_a_model_whose_file_would_not_open(tmp_path):
    model = copy.copy(fitted("crf"))
    model.start_ = model.start_[1:]
    with pytest.raises(ValueError, match="would not open: CRFTagger > fitted > start must have"):
        save(model, tmp_path / "model.gec")
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@each_model
def test_a_file_holds_only_public_classes_and_the_formats_words(name, tmp_path):
    words = set(re.split(r",\s", FORMAT_WORDS.strip()))
    public = {*gecpgm.__all__, *discovery.__all__, *gecpgm.sequence.__all__}
    file = File(fitted(name), tmp_path)
    for kind, _ in file.records():
        assert kind in (words if kind.islower() else {*public, *gecpgm.structure.__all__})
    assert {key for _, key in file.fields()} <= words
    assert not re.search(r'"_|_":|gecpgm\.', json.dumps(file.document))


def assert_same(found, expected):
    assert type(found) is type(expected)
    if isinstance(expected, np.ndarray):
        assert_array_equal(found, expected, strict=True)
    elif isinstance(expected, pd.DataFrame):
        pd.testing.assert_frame_equal(found, expected)
    elif isinstance(expected, nx.Graph):
        assert list(found) == list(expected)
        assert list(found.edges(data=True)) == list(expected.edges(data=True))
    elif isinstance(expected, list | tuple | Factorization):
        for pair in zip(found, expected, strict=True):
            assert_same(*pair)
    elif isinstance(expected, dict):
        assert found.keys() == expected.keys()
        assert_same([found[key] for key in expected], list(expected.values()))
    elif type(expected).__module__.startswith("gecpgm"):
        assert_same(state_of(found), state_of(expected))
    elif not hasattr(expected, "fit"):
        assert found == expected


def state_of(value):
    return {
        name: item
        for name, item in vars(value).items()
        if not isinstance(getattr(type(value), name, None), functools.cached_property)
        and name != "approximation"
    }


@each_model
def test_what_is_derived_on_loading_equals_what_fit_left(name, tmp_path):
    assert_same(load(File(fitted(name), tmp_path).path), fitted(name))


@pytest.mark.slow
def test_renaming_attributes_and_moving_classes_breaks_no_file(tmp_path):
    """A copy of the library with other internal names opens this one's files."""
    names = ["refined", "auto", "bayes"]
    for name in names:
        save(fitted(name), tmp_path / f"{name}.gec")
    X.to_pickle(tmp_path / "rows.pkl")
    package = tmp_path / "gecpgm"
    shutil.copytree(Path(gecpgm.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    (package / "model/functions.py").rename(package / "model/moved.py")
    internal = "BasisFunctions|LogisticRegions|Polynomial|Network|ensemble_|networks_|owner|whiten"
    renamed = set()
    for source in package.rglob("*.py"):
        text = source.read_text(encoding="utf-8").replace(
            "model.functions import", "model.moved import"
        )
        if source.name != "version_1.py":
            renamed.update(re.findall(rf"\b({internal})\b", text))
            text = re.sub(rf"\b({internal})\b", r"other_\1", text)
        source.write_text(text, encoding="utf-8")
    assert renamed == set(internal.split("|"))
    code = (
        "import gecpgm.model.moved, numpy, pandas\n"
        f"for name in {names}:\n"
        "    model = gecpgm.load(name + '.gec')\n"
        "    numpy.save(name, model.predict_proba(pandas.read_pickle('rows.pkl')))"
    )
    environment = {**os.environ, "PYTHONPATH": str(tmp_path)}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    for name in names:
        assert_array_equal(np.load(tmp_path / f"{name}.npy"), fitted(name).predict_proba(X))


def test_one_declaration_both_writes_and_reads_a_field():
    declaration = records.Declaration(
        "line",
        lambda xs, ys: types.SimpleNamespace(xs=xs, ys=ys),
        records.Field("knots", records.floats(None), "xs"),
        records.Field("heights", records.floats("knots"), "ys"),
    )
    record = declaration.write(types.SimpleNamespace(xs=np.arange(2.0), ys=np.ones(2)))
    assert list(record.fields) == ["knots", "heights"]
    assert declaration.read(record, {"rebuild": records.itself}).ys.tolist() == [1, 1]
    record.fields["heights"] = np.ones(3)
    with pytest.raises(ValueError, match=r"heights must have shape \(2,\), not \(3,\)"):
        declaration.read(record, {"rebuild": records.itself})
