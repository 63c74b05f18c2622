"""Every public name has an example, and every example in a docstring runs."""

import doctest
import importlib
import inspect
import re
import shutil
from functools import cache
from pathlib import Path

import pytest

import teamdetr
from tests import example_files

SOURCE = Path(teamdetr.__file__).parent


def modules_with(pattern):
    """Found by their text, so that collecting the tests imports nothing."""
    paths = [path for path in sorted(SOURCE.rglob("*.py")) if re.search(pattern, path.read_text("utf-8"))]
    names = [".".join(path.relative_to(SOURCE.parent).with_suffix("").parts) for path in paths]
    return [name.removesuffix(".__init__") for name in names]


@pytest.fixture(scope="module")
def provide(tmp_path_factory):
    """Copies the files that an example names into its folder. Each is made once, when first named."""
    home = tmp_path_factory.mktemp("examples")

    @cache
    def made(name):
        (home / name).parent.mkdir(exist_ok=True)
        example_files.MAKERS[name](home / name, made)
        return home / name

    def copy(text, folder):
        for name in example_files.MAKERS:
            if re.search(rf"""["']{re.escape(name)}["'/]""", text):
                (folder / name).parent.mkdir(exist_ok=True)
                (shutil.copytree if made(name).is_dir() else shutil.copy)(made(name), folder / name)

    return copy


@pytest.mark.parametrize("name", modules_with(">>> "))
def test_the_examples_run(name, provide, tmp_path, monkeypatch):
    found = doctest.DocTestFinder().find(importlib.import_module(name), extraglobs={"teamdetr": teamdetr})
    docstrings = [docstring for docstring in found if docstring.examples]
    assert docstrings
    options, failures = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE, []
    runner = doctest.DocTestRunner(verbose=False, optionflags=options)
    for docstring in docstrings:
        (folder := tmp_path / docstring.name.removeprefix(f"{name}.")).mkdir()
        provide("".join(example.source for example in docstring.examples), folder)
        monkeypatch.chdir(folder)
        runner.run(docstring, out=failures.append)
    if failures:
        pytest.fail("".join(failures), pytrace=False)


@pytest.mark.parametrize("name", modules_with(r"\n__all__ = "))
def test_public_names_have_an_example_and_their_methods_a_docstring(name):
    module, lacking = importlib.import_module(name), []
    for public in module.__all__:
        if not callable(thing := getattr(module, public)):
            continue
        if ">>> " not in (thing.__doc__ or ""):
            lacking.append(f"{public}: no example")
        for key, method in inspect.getmembers(thing, inspect.isroutine) if inspect.isclass(thing) else ():
            is_ours = (getattr(method, "__module__", None) or "").startswith("teamdetr")
            if is_ours and not key.startswith("_") and not inspect.getdoc(method):
                lacking.append(f"{public}.{key}: no docstring")
    assert not lacking
