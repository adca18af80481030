"""Programs that follow the released manual keep working: its calls, frames and flags still do.

`test_release.json` is what this module prints when it is run with the last release on `PYTHONPATH`.
The library may add to what it records, and may take nothing away.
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

import gecpgm
from gecpgm import discovery, evaluation
from gecpgm.cli import main

RECORD = Path(__file__).with_suffix(".json")
RELEASED = {} if __name__ == "__main__" else json.loads(RECORD.read_text())
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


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


def describe(name):
    """The arguments of a function or a class, and of the methods that its manual page shows."""
    value = find(name)
    if inspect.isclass(value) and issubclass(value, Warning):
        return {}
    methods = inspect.getmembers(value, is_documented) if inspect.isclass(value) else []
    return {"": arguments_of(value)} | {name: arguments_of(method) for name, method in methods}


def is_documented(member):
    is_ours = inspect.isroutine(member) and "gecpgm" in str(getattr(member, "__module__", ""))
    is_public = is_ours and not member.__name__.startswith("_")
    return is_public and ":meta private:" not in (member.__doc__ or ":meta private:")


@cache
def table():
    rng = np.random.RandomState(0)
    y = pd.Series(np.arange(60) % 2, name="y")
    values = rng.normal(size=(60, 3)).cumsum(axis=1) + y.to_numpy()[:, None]
    return pd.DataFrame(values, columns=list("abc")), y


@cache
def columns():
    """The columns of the frames that the library returns, after the names of their index."""
    X, y = table()
    gec, auto = gecpgm.GECClassifier().fit(X, y), gecpgm.AutoGECClassifier().fit(X, y)
    network = DiscreteBayesianNetwork([("y", "a"), ("y", "b"), ("a", "b")])
    network.get_random_cpds(n_states=2, inplace=True, seed=0)
    models = {"naive Bayes": gecpgm.CliqueBayesClassifier("independent")}
    frames = {
        "GECClassifier.explain": gec.explain(X),
        "GECClassifier.importances": gec.importances(X),
        "AutoGECClassifier.explain": auto.explain(X).iloc[:, :4],  # the pairs are learned
        "AutoGECClassifier.importances": auto.importances(X),
        "AutoGECClassifier.candidates_": auto.candidates_[["name", "loss", "accuracy", "weight"]],
        "CliqueBayesClassifier.sample": gecpgm.CliqueBayesClassifier().fit(X, y).sample(2)[0],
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
    options, n_positional = {}, 0
    for parameter in command.params:  # not help, whose spellings click caches on first use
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
    return json.loads(json.dumps(options))  # as the record holds them, with lists for tuples


def commands():
    return {
        name: options_of(command) for name, command in {"gecpgm": main, **main.commands}.items()
    }


@pytest.mark.parametrize("name", RELEASED.get("names", ()))
def test_a_released_name_takes_the_calls_that_it_took(name):
    value = find(name)
    for method, released in RELEASED["names"][name].items():
        now = arguments_of(getattr(value, method) if method else value)
        assert list(broken_calls(now, released)) == [], method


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
    names = re.findall(r"^ +(gecpgm\.\S+)$", manual, re.M)
    record = {
        "names": {name: describe(name) for name in names},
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
