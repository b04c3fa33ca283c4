"""The examples in the manual run."""

import re
import textwrap
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^( *)\.\. code-block:: python\n((?:\n|\1 +.*\n)+)", re.MULTILINE)
PAGES = [
    page
    for page in (ROOT / "README.rst", *sorted(ROOT.glob("docs/*.rst")))
    if BLOCK.search(page.read_text())
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, namespace = page.read_text(), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        # Blank lines in front make a traceback give the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(2)) + textwrap.dedent(block[2])
        exec(compile(source, str(page), "exec"), namespace)


def test_the_index_and_the_readme_list_every_page():
    pages = sorted(page.stem for page in ROOT.glob("docs/*.rst") if page.stem != "index")
    index, readme = (ROOT / "docs/index.rst").read_text(), (ROOT / "README.rst").read_text()
    assert sorted(re.findall(r"^   ([\w-]+)$", index, re.MULTILINE)) == pages
    assert sorted(re.findall(r"<docs/([\w-]+)\.rst>", readme)) == pages


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/*.rst")), ids=lambda page: page.name)
def test_the_files_that_a_page_names_exist(page):
    names = re.findall(r"``([\w/-]+\.(?:rst|h|c|py|rules|def))``", page.read_text())
    for name in {name for name in names if "/" in name or name.endswith(".rst")}:
        folders = ("", "docs", "csrc", "csrc/render", "python/uopc")
        assert any((ROOT / folder / name).exists() for folder in folders), name
