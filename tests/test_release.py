"""Programs written against release 0.1.0 keep working.

`test_release.json` is what this module prints when it is run with that release (commit 274dfd8) on
`PYTHONPATH`. The library may add to what it records, and may take nothing away.
"""

import dataclasses
import importlib
import inspect
import json
import re
from functools import cache
from pathlib import Path

import click
import numpy as np
import pandas as pd
import pytest
from pgmpy.models import DiscreteBayesianNetwork
from sklearn.linear_model import LogisticRegression

import gecpgm
from gecpgm import discovery, evaluation, sequence, structure
from gecpgm.cli import main

RECORD = Path(__file__).with_suffix(".json")
RELEASED = {} if __name__ == "__main__" else json.loads(RECORD.read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
PROTOCOLS = ("__call__", "__getitem__", "__iter__", "__len__")


def find(name):
    module, _, last = name.rpartition(".")
    return getattr(importlib.import_module(module), last)


def default_of(parameter):
    if parameter.default is parameter.empty:
        return None
    if dataclasses.is_dataclass(parameter.default):  # its fields are held under its own name
        return type(parameter.default).__name__
    return repr(parameter.default)


def arguments_of(function):
    """A name, a kind and a default for each argument; the default is None if there is none."""
    parameters = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, default_of(p)] for p in parameters if p.name != "self"]


def broken_calls(found, released):
    """The ways in which a call that the release took would now fail or mean something else."""
    now = {name: (position, kind, default) for position, (name, kind, default) in enumerate(found)}
    for position, (name, kind, default) in enumerate(released):
        if name not in now:
            yield f"{name} is gone"
            continue
        new_position, new_kind, new_default = now.pop(name)
        if new_kind != kind:
            yield f"{name} was {kind} and is {new_kind}"
        elif kind in POSITIONAL and new_position != position:
            yield f"{name} has moved"
        if default is not None and new_default != default:
            yield f"{name} defaulted to {default} and now to {new_default}"
    for name, (_, kind, default) in now.items():
        if default is None and not kind.startswith("VAR_"):
            yield f"{name} is new and required"


def members_of(kind):
    """A class's public names: a method's arguments, or None for what is not ours to define."""
    members = {}
    for name in dir(kind):
        if name in PROTOCOLS or not (name.startswith("_") or name.endswith("_")):
            member = getattr(kind, name)
            ours = inspect.isroutine(member) and "gecpgm" in str(getattr(member, "__module__", ""))
            members[name] = arguments_of(member) if ours else None
    return members


def describe(name):
    value = find(name)
    if not inspect.isclass(value):
        return {"arguments": arguments_of(value), "members": {}, "bases": []}
    return {
        "arguments": [] if issubclass(value, Warning) else arguments_of(value),
        "members": members_of(value),
        "bases": [base.__name__ for base in value.__mro__ if is_public_base(base)],
    }


def is_public_base(base):
    return base.__name__ in ("BaseEstimator", "ClassifierMixin", "StructureLearner", "UserWarning")


@cache
def table():
    rng = np.random.RandomState(0)
    y = pd.Series(np.arange(60) % 2, name="y")
    values = rng.normal(size=(60, 3)).cumsum(axis=1) + y.to_numpy()[:, None]
    return pd.DataFrame(values, columns=list("abc")), y


@cache
def instances():
    """Fitted estimators, and the objects that public functions return."""
    X, y = table()
    estimators = [gecpgm.GECClassifier, gecpgm.AutoGECClassifier, gecpgm.CliqueBayesClassifier]
    estimators += [discovery.ChordalSearch, discovery.ChowLiu, discovery.FeatureClustering]
    estimators += [discovery.GraphicalLasso, discovery.RandomPartitions, discovery.ThinJunctionTree]
    found = {kind.__name__: kind().fit(X, y) for kind in estimators}
    own = gecpgm.GECClassifier(estimator=LogisticRegression())
    found["GECClassifier with estimator"] = own.fit(X, y)
    found["GECClassifier.submodels_[0]"] = found["GECClassifier"].submodels_[0]
    found["GECClassifier.learner_"] = found["GECClassifier"].learner_
    arrays, labels = np.split(X.to_numpy(), 6), np.reshape(y, (6, 10)).tolist()
    words = [["high" if value > 0 else "low" for value in array[:, 0]] for array in arrays]
    for kind in (sequence.CRFTagger, sequence.GECTagger, sequence.HMMTagger):
        found[f"{kind.__name__} on arrays"] = kind().fit(arrays, labels)
        found[f"{kind.__name__} on words"] = kind().fit(words, labels)
    found["CliqueTree"] = structure.junction_tree([["a", "b"], ["b", "c"]])
    found["Factorization"] = structure.as_factorization(found["CliqueTree"])
    found["ValidationReport"] = structure.validate([["a", "b"], ["b", "c"], ["a", "c"]])
    found["Finding"] = [*found["ValidationReport"].violations, *found["ValidationReport"].notes][0]
    found["GaussianClasses"] = gecpgm.datasets.make_markov_classification(
        10, [[0, 1]], return_posterior=True, random_state=0
    )[2]
    found["ReadOptions"] = gecpgm.io.ReadOptions()
    return found


def attributes_of(instance):
    names = [name for name in dir(instance) if not name.startswith("_") and hasattr(instance, name)]
    if hasattr(instance, "fit"):
        return [name for name in names if name.endswith("_")]
    return [name for name in names if not inspect.isroutine(getattr(instance, name))]


@cache
def columns():
    """The columns of the frames that the library returns, after the names of their index."""
    X, y = table()
    gec, auto = instances()["GECClassifier"], instances()["AutoGECClassifier"]
    network = DiscreteBayesianNetwork([("y", "a"), ("y", "b"), ("a", "b")])
    network.get_random_cpds(n_states=2, inplace=True, seed=0)
    models = {"naive Bayes": gecpgm.CliqueBayesClassifier("independent")}
    frames = {
        "GECClassifier.explain": gec.explain(X),
        "GECClassifier.importances": gec.importances(X),
        "AutoGECClassifier.explain": auto.explain(X).iloc[:, :4],  # the pairs are learned
        "AutoGECClassifier.importances": auto.importances(X),
        "AutoGECClassifier.candidates_": auto.candidates_,
        "CliqueBayesClassifier.sample": instances()["CliqueBayesClassifier"].sample(2)[0],
        "check_independence": discovery.check_independence([["a", "b"], ["c"]], X, y),
        "compare": evaluation.compare(models, X, y, cv=2),
        "learning_curve": evaluation.learning_curve(models, X, y, [20], cv=2),
        "posterior_kl": evaluation.posterior_kl(network, "y"),
        "metrics": pd.DataFrame([evaluation.metrics(y, gec.predict_proba(X), gec.classes_)]),
    }
    return {
        name: {"index": list(frame.index.names), "columns": list(frame.columns)}
        for name, frame in frames.items()
    }


def options_of(command):
    """Each spelling of each flag, and each positional argument by its position."""
    context = click.Context(command, **main.context_settings)
    options, n_positional = {}, 0
    for parameter in command.get_params(context):
        info = parameter.to_info_dict()
        spellings = [*parameter.opts, *parameter.secondary_opts]
        if isinstance(parameter, click.Argument):
            n_positional += 1
            spellings = [f"argument {n_positional}"]
        for spelling in spellings:
            options[spelling] = {
                "required": parameter.required,
                "values": 0 if info.get("is_flag") else parameter.nargs,
                "multiple": parameter.multiple,
                "default": None if info["default"] is False else info["default"],
                "choices": list(info["type"].get("choices", ())),
            }
    return options


def commands():
    return {
        name: options_of(command) for name, command in {"gecpgm": main, **main.commands}.items()
    }


@pytest.mark.parametrize("name", RELEASED.get("names", ()))
def test_a_released_name_takes_the_calls_that_it_took(name):
    found, released = describe(name), RELEASED["names"][name]
    assert list(broken_calls(found["arguments"], released["arguments"])) == []
    assert set(released["bases"]) <= set(found["bases"])
    for member, arguments in released["members"].items():
        assert member in found["members"]
        if arguments is not None:
            now = arguments_of(getattr(find(name), member))
            assert list(broken_calls(now, arguments)) == [], member


@pytest.mark.parametrize(
    ("changed", "breaks"),
    [
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, b=1, new=0, *, newer=0, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2: None, True),
        (lambda a, b=1, *, c=2, new: None, True),
        (lambda a, *, b=1, c=2: None, True),
        (lambda a, b=1, *, c=3: None, True),
        (lambda a, b=1: None, True),
    ],
)
def test_only_a_new_optional_argument_counts_as_compatible(changed, breaks):
    released = arguments_of(lambda a, b=1, *, c=2: None)
    assert any(broken_calls(arguments_of(changed), released)) == breaks


@pytest.mark.parametrize("name", RELEASED.get("attributes", ()))
def test_released_attributes_are_still_there(name):
    instance = instances()[name]
    assert [each for each in RELEASED["attributes"][name] if not hasattr(instance, each)] == []


@pytest.mark.parametrize("name", RELEASED.get("frames", ()))
def test_a_returned_frame_keeps_its_index_and_its_columns_in_order(name):
    found, released = columns()[name], RELEASED["frames"][name]
    assert found["index"] == released["index"]
    assert [each for each in found["columns"] if each in released["columns"]] == released["columns"]


@pytest.mark.parametrize("name", RELEASED.get("commands", ()))
def test_a_command_keeps_its_flags_defaults_and_choices(name):
    found, released = commands()[name], RELEASED["commands"][name]
    for flag, before in released.items():
        now = found.pop(flag)
        assert set(before["choices"]) <= set(now["choices"]), flag
        assert before["required"] or not now["required"], flag
        for key in ("values", "multiple", "default"):
            assert now[key] == before[key], flag
    assert [flag for flag, new in found.items() if new["required"]] == []


if __name__ == "__main__":
    manual = (Path(gecpgm.__file__).parents[1] / "docs" / "api.rst").read_text()
    names = [*re.findall(r"^ +(gecpgm\.\S+)$", manual, re.M), "gecpgm.io.load", "gecpgm.io.save"]
    record = {
        "names": {name: describe(name) for name in names},
        "attributes": {name: attributes_of(each) for name, each in instances().items()},
        "frames": columns(),
        "commands": commands(),
    }
    sections = [
        f'"{section}": {{\n'
        + ",\n".join(f'  "{name}": {json.dumps(entry)}' for name, entry in entries.items())
        + "\n}"
        for section, entries in record.items()
    ]
    print("{\n" + ",\n".join(sections) + "\n}")
