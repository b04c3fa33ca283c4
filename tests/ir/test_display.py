"""Pictures of graphs, kernels in notebooks, and the page that steps through rewrites."""

import html
import json
import re
import subprocess
from itertools import combinations
from xml.etree import ElementTree

import numpy as np
import pytest
from optional import program

from uopc import Device, Tensor, UOp, Variable, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.ops import Ops, PatternMatcher, RewriteTrace, UPat, graph_rewrite

AWKWARD = "</svg><script>&\"'$x\x01\n名"


def boxes(node):
    """The text, the corners and the rectangle of each node in the picture."""
    found = []
    for group in ElementTree.fromstring(node._repr_svg_()).iterfind("{*}g"):
        x, y = map(float, re.findall(r"-?\d+", group.get("transform")))
        rect = group.find("{*}rect").attrib
        left = x + float(rect["x"])
        corners = left, y, left + float(rect["width"]), y + float(rect["height"])
        found.append((" ".join(text.text for text in group.iterfind("{*}text")), corners, rect))
    return found


def test_each_node_is_drawn_once_and_above_its_users():
    a = Variable("a", 0, 9)
    heights = {text: corners[1] for text, corners, _ in boxes((a * 4 + a) // 2)}
    chain = ["DEFINE_VAR int a in [0, 9]", "MUL int", "ADD int", "IDIV int"]
    assert set(heights) == {*chain, "CONST int 4", "CONST int 2"}
    assert sorted(chain, key=heights.get) == chain


@pytest.mark.parametrize("seed", range(5))
def test_nodes_are_apart_and_inside_the_picture(seed):
    random, nodes = np.random.default_rng(seed), [Variable("v" * i, 0, 9) for i in range(1, 9)]
    for _ in range(50):
        nodes.append(UOp(Ops.SINK, src=[nodes[i] for i in random.integers(len(nodes), size=3)]))
    root = UOp.sink(*nodes[-5:])
    x, y, width, height = map(
        float, ElementTree.fromstring(root._repr_svg_()).get("viewBox").split()
    )
    places = [corners for _, corners, _ in boxes(root)]
    assert len(places) == len(root.toposort)
    assert all(x <= p[0] and y <= p[1] and p[2] <= x + width and p[3] <= y + height for p in places)
    for p, q in combinations(places, 2):
        assert p[2] <= q[0] or q[2] <= p[0] or p[3] <= q[1] or q[3] <= p[1]


def test_deep_and_wide_graphs_are_folded():
    deep = Variable("a", 0, 1)
    for _ in range(20_000):
        deep = deep.maximum(deep)
    for root in deep, UOp.sink(*(UOp.const(dtypes.int, i) for i in range(20_000))):
        drawn = boxes(root)
        assert len(drawn) == 60 and "19,941 more nodes" in root._repr_svg_()
        assert sum("stroke-dasharray" in rect for *_, rect in drawn) == 1


def test_names_stay_text():
    root = Variable(AWKWARD, 0, 1) + UOp(Ops.NOOP, dtypes.int, arg=AWKWARD)
    tags = {item.tag.partition("}")[2] for item in ElementTree.fromstring(root._repr_svg_()).iter()}
    assert tags == {"svg", "path", "g", "title", "rect", "text"}
    assert sum("</svg><script>&" in text for text, *_ in boxes(root)) == 2


def test_ill_typed_nodes_can_be_drawn():
    odd = UOp.sink(*(UOp(op, dtypes.int, (), arg) for op in list(Ops)[:20] for arg in (None, (1,))))
    assert len(boxes(odd)) == 41


def test_a_kernel_shows_its_loops_and_its_source():
    (item,) = (Tensor(np.ones((6, 10), np.int32), "INTERP") * 3).sum(1, dtype="int").schedule()
    kernel = Kernel(item.ast, Device["INTERP"].renderer)
    assert re.sub(r"ridx\d+", "i", str(kernel)).splitlines() == [
        "r_6_10:",
        "  for i in range(6):",
        "    int: 1 DEFINE_ACC",
        "    for i in range(10):",
        "      int: 1 LOAD, 1 MUL, 1 ADD",
        "    int: 1 STORE",
    ]
    kernel.apply_opt(Opt(OptOps.UPCAST, 0, 2))
    shown = html.unescape(kernel._repr_html_())
    assert str(kernel) in shown and kernel.to_program().src in shown and "UPCAST(0, 2)" in shown
    assert "r_6_10" in item._repr_html_()
    spec = kernel.to_program()
    spec.name = spec.src = AWKWARD
    assert "<script>" not in spec._repr_html_()


@pytest.fixture
def trace():
    def halve(x):
        return x.const_like(x.arg // 2) if x.arg > 1 else None

    def unwrap(x):
        return x.src[0]

    unwrap.__name__ = unwrap.__qualname__ = "</option><script>"
    rules = PatternMatcher([(UPat.cvar("x"), halve), (UPat(Ops.NOOP, name="x"), unwrap)])
    with RewriteTrace() as trace:
        graph_rewrite(UOp(Ops.NOOP, dtypes.int, (Variable(AWKWARD, 0, 1) + 4,)), rules)
    return trace


def test_the_page_needs_nothing_else_and_a_notebook_gets_it_in_a_frame(trace, tmp_path):
    trace.save(tmp_path / "page.html")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("<template>") == 3 and page.count("<script>") == 1
    assert not re.search(r"\b(src|href)=|url\(|@import", page)
    assert html.unescape(re.search('srcdoc="([^"]*)"', trace._repr_html_())[1]) == page


def test_a_notebook_gets_only_the_first_steps():
    count_down = PatternMatcher(
        [(UPat.cvar("x"), lambda x: x.const_like(x.arg - 1) if x.arg else None)]
    )
    with RewriteTrace() as trace:
        graph_rewrite(UOp.const(dtypes.int, 250), count_down)
    page = html.unescape(trace._repr_html_())
    assert "The first 200 of 250 steps" in page and page.count("<template>") == 200


def test_the_page_steps_in_a_browser(trace, tmp_path):
    browser, path = program("chromium"), tmp_path / "page.html"
    trace.save(path)
    user = """<script>
      const seen = [], read = q => [...main.querySelectorAll(q)].map(e => e.textContent);
      const look = () => seen.push(read("h2, p, code"));
      look();
      document.getElementById("next").click(); look();
      document.dispatchEvent(new KeyboardEvent("keydown", {key: "ArrowLeft"})); look();
      filter.value = "OPTION"; filter.dispatchEvent(new Event("input")); look();
      document.title = JSON.stringify(seen);
    </script>"""
    path.write_text(path.read_text(encoding="utf-8") + user, encoding="utf-8")
    flags = "--headless --no-sandbox --disable-gpu --disable-background-networking --dump-dom"
    offline = "--host-resolver-rules=MAP * ~NOTFOUND"
    command = [browser, *flags.split(), offline, f"--user-data-dir={tmp_path}", path.as_uri()]
    page = subprocess.run(command, capture_output=True, check=True, timeout=120).stdout.decode()
    first, second, back, found = json.loads(html.unescape(re.search("<title>(.*?)<", page)[1]))
    rule = trace.steps[0].rule
    assert first == back == [rule.name, "{}:{}".format(*rule.location), "4", "2"]
    assert second[2:] == ["2", "1"]
    assert found[0] == "</option><script>" and "</svg><script>&" in found[3]
