"""Packages and programs that only some tests need. Those skip without them, except in CI."""

import ctypes.util
import importlib
import importlib.util
import os
import shutil
import sys

import pytest

from uopc.helpers import CI


def _lacking(name):
    if CI:
        pytest.fail(f"needs {name}")
    pytest.skip(f"needs {name}", allow_module_level=True)


def linux(feature):
    if sys.platform != "linux":
        pytest.skip(f"needs {feature}, as on Linux", allow_module_level=True)


def package(name):
    if importlib.util.find_spec(name.partition(".")[0]) is None:
        _lacking(name)
    return importlib.import_module(name)


def file(path):
    return path if os.path.exists(path) else _lacking(path)


def library(name):
    return ctypes.util.find_library(name) or _lacking(f"lib{name}")


def program(name):
    if name in ("gcc", "g++"):  # which on macOS are other names for clang
        linux("GNU's compiler and linker")
    return shutil.which(name) or _lacking(name)
