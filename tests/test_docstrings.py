"""Every public method lists its arguments, and every example in a docstring runs."""

import copy
import doctest
import inspect
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import pytest

import cognizance
from cognizance import Recognizer

SOURCE = Path(cognizance.__file__).parent
MODULES = [
    ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text("utf-8")
]
INSIDE = {"become", "of", "require_cutoff", "least_risk_rule"}
"""Methods that serve the commands and the service, and are in no user's docs."""


def public():
    for name in cognizance.__all__:
        found = getattr(cognizance, name)
        if inspect.isfunction(found):
            yield found
        elif inspect.isclass(found) and not issubclass(found, Exception):
            for member, value in inspect.getmembers(found, inspect.isroutine):
                ours = getattr(value, "__module__", "") or ""
                if ours.startswith("cognizance") and member[0] != "_" and member not in INSIDE:
                    yield value


@pytest.mark.parametrize("function", list(public()), ids=lambda function: function.__qualname__)
def test_a_public_method_has_its_arguments_and_an_example(function):
    text = inspect.getdoc(function)
    assert ">>> " in text
    names = [name for name in inspect.signature(function).parameters if name != "self"]
    assert [name for name in names if f"{name}:" not in text.partition("Args:")[2]] == []


def run(test, names):
    test.globs, report = names, []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(test, out=report.append, clear_globs=False).failed, "".join(report)
    return names


@pytest.fixture(scope="module")
def first_example():
    return run(doctest.DocTestFinder(recurse=False).find(Recognizer)[0], {})


@pytest.mark.parametrize("module", MODULES)
def test_examples_run(module, first_example, tmp_path, monkeypatch):
    """Each carries on from that of its class, and that one from the example of `Recognizer`."""
    monkeypatch.chdir(tmp_path)
    tests = [test for test in doctest.DocTestFinder().find(import_module(module)) if test.examples]
    assert tests
    after = {}
    for test in tests:
        if test.name.endswith("Recognizer.export") and not find_spec("spox"):
            continue  # the plain install lacks the extra
        before = after.get(test.name.rpartition(".")[0], first_example)
        own = {"recognizer": copy.copy(before["recognizer"])}
        after[test.name] = run(test, test.globs | before | own)
