"""Placing the nodes of a small graph in rows, so that edges pass between them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import fmean

_GAP, _SWEEPS = 14, 4


@dataclass(eq=False)
class Place:
    """Room in a row for a node, or with no width for an edge that passes. `x` is its middle."""

    row: int
    width: float = 0
    x: float = 0
    users: list[Place] = field(default_factory=list)
    sources: list[Place] = field(default_factory=list)


def _spread(row: list[Place]) -> None:
    """Moves the places apart, in their order and as little as can be: an isotonic regression."""
    offsets, runs, offset = [], list[list[float]](), 0.0
    for place in row:
        offsets.append(offset + place.width / 2)
        offset += place.width + _GAP
        runs.append([place.x - offsets[-1]])
        while len(runs) > 1 and fmean(runs[-2]) > fmean(runs[-1]):
            runs[-2:] = [runs[-2] + runs[-1]]
    starts = [start for run in runs for start in [fmean(run)] * len(run)]
    for place, start, offset in zip(row, starts, offsets, strict=True):
        place.x = start + offset


def _pull(place: Place, user: Place) -> float:
    """A little to the side of its user, so that operands come in their order."""
    return user.x + user.width * ((user.sources.index(place) + 0.5) / len(user.sources) - 0.5)


def arranged(widths: Sequence[float], sources: Sequence[Sequence[int]]) -> list[Place]:
    """A place for each node, given with users before their sources. The first is in row 0.

    Each place's `sources` are in the next row: a long edge is a chain of places with no width.
    """
    places = [Place(0, width) for width in widths]
    for place, numbers in zip(places, sources, strict=True):
        for number in numbers:
            places[number].row = max(places[number].row, place.row + 1)
    rows: list[list[Place]] = [[] for _ in range(max(place.row for place in places) + 1)]
    passing: dict[tuple[int, int], Place] = {}  # the edges from one node share their way
    for place, numbers in zip(places, sources, strict=True):
        rows[place.row].append(place)
        for number in numbers:
            source = places[number]
            for depth in range(source.row - 1, place.row, -1):
                if (number, depth) not in passing:
                    passing[number, depth] = Place(depth, sources=[source])
                    rows[depth].append(passing[number, depth])
                    source.users.append(passing[number, depth])
                source = passing[number, depth]
            place.sources.append(source)
            source.users.append(place)
    for sweep in range(_SWEEPS):
        for row in rows[-2::-1] if sweep else ():
            for place in row:
                place.x = fmean([place.x, *(source.x for source in place.sources)])
            row.sort(key=lambda place: place.x)
            _spread(row)
        for row in rows[1:]:
            for place in row:
                place.x = fmean(_pull(place, user) for user in place.users)
            row.sort(key=lambda place: place.x)
            _spread(row)
    return places
