"""A pytest plugin for `python run.py floors`: skip the tests that need an extra.

A test is skipped if it imports an absent library itself, or if the package refuses it by naming an
extra. Any other library that the package fails to import is still a failure.
"""

import builtins
import re
from pathlib import Path
from unittest import mock

import pytest

from cognizance import CognizanceError
from cognizance.encoders import extras

TESTS = Path(__file__).parent


def pytest_configure(config):
    plain_import = builtins.__import__

    def import_or_skip(name, globals=None, *more, **options):
        try:
            return plain_import(name, globals, *more, **options)
        except ModuleNotFoundError as error:
            importer = Path((globals or {}).get("__file__") or "")
            if importer.is_relative_to(TESTS) and error.name == name.partition(".")[0]:
                pytest.skip(f"needs {error.name}", allow_module_level=True)
            raise

    patch = pytest.MonkeyPatch()
    patch.setattr(builtins, "__import__", import_or_skip)
    config.add_cleanup(patch.undo)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    # A command or an example may swallow the refusal, and fail only later.
    with mock.patch.object(extras, "CognizanceError", wraps=CognizanceError) as refusal:
        try:
            return (yield)
        except (Exception, pytest.fail.Exception) as error:
            if needs := re.search(
                r"needs the \w+ extra(?=, since)", f"{refusal.call_args} {error}"
            ):
                pytest.skip(needs[0])
            raise


pytest_runtest_setup = pytest_runtest_call
