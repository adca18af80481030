import doctest
import importlib
import re
from pathlib import Path

import pytest

import gecpgm

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def examples(page):
    return "\n".join(re.findall(r"```pycon\n(.*?)```", page.read_text(encoding="utf-8"), re.S))


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(examples, PAGES)), ids=lambda page: page.name)
def test_the_examples_print_what_the_page_says(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    test = doctest.DocTestParser().get_doctest(examples(page), {}, page.name, str(page), 0)
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    outcome = doctest.DocTestRunner(optionflags=flags).run(test)
    assert outcome.attempted and not outcome.failed


def test_the_api_page_lists_every_public_name():
    listed = re.findall(r"^ +(gecpgm\S*)\.(\w+)$", (ROOT / "docs/api.rst").read_text(), re.M)
    modules = [gecpgm, *(importlib.import_module(f"gecpgm.{name}") for name in gecpgm._MODULES)]
    assert {getattr(importlib.import_module(module), name) for module, name in listed} == {
        getattr(module, name) for module in modules for name in module.__all__
    }


def test_the_contributing_page_names_files_and_functions_that_exist():
    page = (ROOT / "docs/contributing.md").read_text(encoding="utf-8")
    paths = re.findall(r"`([\w/]+\.py)`", page)
    assert paths
    for path in paths:
        assert (ROOT / "gecpgm" / path).exists() or (ROOT / path).exists(), path
    for name, path in re.findall(r"`(\w+)`\s+in\s+`([\w/]+\.py)`", page):
        assert hasattr(importlib.import_module("gecpgm." + path[:-3].replace("/", ".")), name), name
