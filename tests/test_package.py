"""How the Python package is put together."""

import ast
import graphlib
import pickle
import pydoc
from collections import Counter
from pathlib import Path

import pytest

import uopc
from uopc import Tensor
from uopc._core import TensorBase
from uopc.ops import PatternMatcher, UPat, symbolic

ROOT = Path(uopc.__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in ROOT.rglob("*.py")
}


def imported_by(node):
    """What running the code can import, inside its functions too."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert node.level == 0, "imports are absolute"
        for alias in node.names:
            inner = f"{node.module}.{alias.name}"
            yield inner if inner in (*MODULES, "uopc._core") else node.module
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING")
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imported_by(child)


def test_there_is_no_circle_of_imports():
    graph = {name: set(imported_by(ast.parse(path.read_text()))) for name, path in MODULES.items()}
    assert "uopc._pickle" in graph["uopc._tensor.exchange"]  # which is inside a method
    graphlib.TopologicalSorter(graph).prepare()


def test_the_topics_of_tensor_stand_side_by_side():
    assert all(topic.__bases__ == (TensorBase,) for topic in Tensor.__bases__)
    assert set(TensorBase.__subclasses__()) == set(Tensor.__bases__)


def test_no_topic_hides_a_method_of_another():
    counts = Counter(
        name
        for topic in (Tensor, *Tensor.__bases__)
        for name, value in vars(topic).items()
        if callable(value) or isinstance(value, classmethod | property)
    )
    assert [name for name, count in counts.items() if count > 1] == []


def test_help_describes_the_methods_of_every_topic():
    page = pydoc.plain(pydoc.render_doc(Tensor))
    for method in (Tensor.relu, Tensor.conv2d, Tensor.zeros, Tensor.numel):
        assert f"{method.__name__}(" in page and method.__doc__.splitlines()[0] in page


@pytest.mark.parametrize("value", [UPat.var("x"), PatternMatcher([]), symbolic.patterns[0][1]])
def test_pickles_name_their_loaders_in_one_module(value):
    assert pickle.dumps(value, 0).startswith(b"cuopc._pickle\nload_")
