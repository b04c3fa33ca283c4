"""The folders of the core include one another in one direction only, and the bindings use it
through its one header."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
CORE = ROOT / "csrc"
TABLE = (ROOT / "docs" / "architecture.rst").read_text().partition("Folders\n")[2].split("\n\n")[2]
FOLDERS = re.findall(r"^``(\w+)``", TABLE, re.MULTILINE)


def includes(path):
    return re.findall(r'^#\s*include ["<](.+)[">]', path.read_text(), re.MULTILINE)


def test_the_manual_lists_every_folder():
    assert sorted(FOLDERS) == sorted(path.name for path in CORE.iterdir() if path.is_dir())


@pytest.mark.parametrize("folder", [name for name in FOLDERS if name != "bindings"])
def test_a_folder_includes_only_those_above_it(folder):
    allowed = FOLDERS[: FOLDERS.index(folder) + 1]
    for path in (CORE / folder).rglob("*.*"):
        for header in includes(path):
            if (CORE / header).exists():
                assert header.partition("/")[0] in allowed, f"{path} includes {header}"
            assert header != "Python.h" and not header.startswith("numpy/"), path


def test_the_bindings_include_only_the_one_header():
    for path in (CORE / "bindings").rglob("*.*"):
        for header in includes(path):
            if (CORE / header).exists():
                assert header == "uopc.h" or header.startswith("bindings/"), f"{path}: {header}"


@pytest.mark.parametrize("folder", ["tensor", "runtime", "engine", "func", "bindings"])
def test_ownership_is_not_inferred(folder):
    for path in (CORE / folder).rglob("*.*"):
        assert not re.findall(r"Py_REFCNT|PyGC_Collect|(?:\.|->)references\b", path.read_text()), (
            path
        )
