"""A graph as SVG. Values flow down to the root, and operands enter a node from left to right."""

from __future__ import annotations

import unicodedata
from collections.abc import Collection, Container, Iterator
from graphlib import TopologicalSorter

from uopc._core import Ops, ShapeTracker, UOp, op_properties
from uopc._display.layout import Place, arranged
from uopc._display.text import escaped, shortened
from uopc.dtype import dtypes

_MOST_NODES, _MOST_LETTERS, _MOST_OPERANDS = 60, 30, 16
_LETTER, _HEIGHT, _PITCH, _MARGIN = 6.7, 34, 58, 8
_COLOURS = {
    op: colour
    for colour, names in {
        "#eeeeee": "CONST VCONST",
        "#fff3bf": "DEFINE_VAR SPECIAL RANGE BIND IOTA",
        "#d3f9d8": "BUFFER DEFINE_GLOBAL DEFINE_LOCAL INDEX LOAD STORE GATHER SCATTER CAT",
        "#ffd8c2": "REDUCE REDUCE_AXIS SCAN DEFINE_ACC ASSIGN",
        "#e5dbff": "VIEW VALID RESHAPE PERMUTE EXPAND PAD SHRINK STRIDE UNFOLD",
    }.items()
    for op in map(Ops.__getitem__, names.split())
}


def _unaliased(node: UOp) -> UOp:
    """An ALIAS only tells two Tensor objects apart, so it is left out."""
    while node.op is Ops.ALIAS and len(node.src) == 1:
        node = node.src[0]
    return node


def _sources(node: UOp) -> Iterator[UOp]:
    return map(_unaliased, node.src)


def nearest(root: UOp, most: int) -> dict[UOp, None]:
    """So many nodes, found breadth first."""
    queue = [_unaliased(root)]
    found = dict.fromkeys(queue)
    for node in queue:
        for source in _sources(node):
            if source not in found:
                if len(found) == most:
                    return found
                found[source] = None
                queue.append(source)
    return found


def _spelled(arg: object) -> str:
    if isinstance(arg, UOp):
        return arg.render(simplify=False)
    if isinstance(arg, Ops):
        return arg.name
    if isinstance(arg, ShapeTracker):
        return f"{_spelled(arg.shape)} by {_spelled(arg.views[-1].strides)}"
    if type(arg) is tuple:
        return f"({', '.join(map(_spelled, arg))}{',' * (len(arg) == 1)})"
    return repr(arg)


def _label(node: UOp) -> tuple[str, str]:
    dtype = "" if node.dtype is dtypes.void else repr(node.dtype).removeprefix("dtypes.")
    match node.op, node.arg:
        case Ops.BUFFER, (_, (device, size, _)):
            detail = f"{size} on {device}"
        case Ops.DEFINE_VAR, (name, low, high):
            detail = f"{name} in [{_spelled(low)}, {_spelled(high)}]"
        case ((Ops.TWIN | Ops.TRACK | Ops.DETACH), _):
            detail = ""
        case _:
            is_bare = node.arg is None or op_properties.get(node.op, (0,))[0] > 0
            detail = "" if is_bare else _spelled(node.arg)
    return f"{node.op.name} {dtype}".strip(), shortened(" ".join(detail.split()), _MOST_LETTERS)


def _width(lines: Collection[str]) -> float:
    letters = (sum(1 + (unicodedata.east_asian_width(c) == "W") for c in line) for line in lines)
    return max(letters) * _LETTER + 14


def _edge(place: Place, operand: int) -> str:
    x = place.x + place.width * ((operand + 0.5) / len(place.sources) - 0.5) * 0.8
    path = f"M{x:.0f} {-place.row * _PITCH}"
    source = place.sources[operand]
    while True:
        end = -source.row * _PITCH + _HEIGHT
        bend = end + (_PITCH - _HEIGHT) // 2
        path += f"C{x:.0f} {bend} {source.x:.0f} {bend} {source.x:.0f} {end}"
        if source.width:
            return path
        path += f"v-{_HEIGHT}"
        x, source = source.x, source.sources[0]


def _box(node: UOp, place: Place, lines: list[str], is_folded: bool, is_marked: bool) -> str:
    outline = ' stroke="#d9480f" stroke-width="2"' if is_marked else ' stroke="#777"'
    texts = "".join(
        f'<text y="{21 + 14 * i - 7 * (len(lines) - 1)}">{escaped(line)}</text>'
        for i, line in enumerate(lines)
    )
    tip = "" if node.arg is None else f"<title>{escaped(shortened(repr(node.arg), 400))}</title>"
    return (
        f'<g transform="translate({place.x:.0f} {-place.row * _PITCH})">{tip}'
        f'<rect x="{-place.width / 2:.0f}" width="{place.width:.0f}" height="{_HEIGHT}" rx="5" '
        f'fill="{_COLOURS.get(node.op, "#d0ebff")}"{outline}'
        + ' stroke-dasharray="4 3"' * is_folded
        + f"/>{texts}</g>"
    )


def drawing(shown: Collection[UOp], marked: Container[UOp] = (), caption: str = "") -> str:
    """Draws nodes that came from nearest(). One with sources that are not drawn is dashed."""
    sources = {node: [source for source in _sources(node) if source in shown] for node in shown}
    nodes = list(TopologicalSorter(sources).static_order())[::-1]
    numbers = {node: number for number, node in enumerate(nodes)}
    for node, operands in sources.items():
        if len(operands) > _MOST_OPERANDS:
            sources[node] = list(dict.fromkeys(operands))
    labels = [[line for line in _label(node) if line] for node in nodes]
    places = arranged(
        [_width(label) for label in labels], [[numbers[s] for s in sources[n]] for n in nodes]
    )
    edges = "".join(_edge(place, i) for place in places for i in range(len(place.sources)))
    boxes = "".join(
        _box(node, place, label, any(s not in shown for s in _sources(node)), node in marked)
        for node, place, label in zip(nodes, places, labels, strict=True)
    )
    everything = set(places)
    for place in (queue := list(places)):
        queue += set(place.sources) - everything
        everything.update(place.sources)
    everything.add(Place(0, len(caption) * _LETTER, places[0].x))
    left = min(place.x - place.width / 2 for place in everything) - _MARGIN
    width = max(place.x + place.width / 2 for place in everything) + _MARGIN - left
    top = -max(place.row for place in places) * _PITCH - _MARGIN
    height = _HEIGHT + _MARGIN - top + 18 * bool(caption)
    note = f'<text x="{places[0].x:.0f}" y="{_HEIGHT + 18}" fill="#888">{escaped(caption)}</text>'
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width:.0f}" height="{height}" '
        f'viewBox="{left:.0f} {top} {width:.0f} {height}" font-family="monospace" font-size="11" '
        f'text-anchor="middle" fill="#111"><path d="{edges}" fill="none" stroke="#888"/>'
        f"{boxes}{note if caption else ''}</svg>"
    )


def svg(root: UOp) -> str:
    shown, count = nearest(root, _MOST_NODES), sum(_unaliased(n) is n for n in root.toposort)
    folded = f"{count - len(shown):,} more nodes are folded into the dashed ones"
    return drawing(shown, caption=folded if count > len(shown) else "")
