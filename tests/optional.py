"""Packages and programs that only some tests need. Those skip without them, except in CI."""

import importlib
import importlib.util
import shutil

import pytest

from uopc.helpers import CI


def _lacking(name):
    if CI:
        pytest.fail(f"needs {name}")
    pytest.skip(f"needs {name}", allow_module_level=True)


def package(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        _lacking(name)
    return importlib.import_module(name)


def program(name):
    return shutil.which(name) or _lacking(name)
