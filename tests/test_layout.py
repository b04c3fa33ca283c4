"""The folders of the core include one another in one direction only."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
TABLE = (ROOT / "docs" / "architecture.rst").read_text().partition("Folders\n")[2].split("\n\n")[2]
FOLDERS = re.findall(r"^``(\w+)``", TABLE, re.MULTILINE)


def test_the_manual_lists_every_folder():
    assert sorted(FOLDERS) == sorted(path.name for path in (ROOT / "csrc").iterdir())


@pytest.mark.parametrize("folder", FOLDERS)
def test_a_folder_includes_only_those_above_it(folder):
    allowed = FOLDERS[: FOLDERS.index(folder) + 1]
    for path in (ROOT / "csrc" / folder).rglob("*.*"):
        for header in re.findall(r'^#\s*include ["<](.+)[">]', path.read_text(), re.MULTILINE):
            if (ROOT / "csrc" / header).exists():
                assert header.partition("/")[0] in allowed, f"{path} includes {header}"
            is_python = header == "Python.h" or header.startswith("numpy/")
            assert folder == "bindings" or not is_python, f"{path} includes {header}"
