"""Tuples, named tuples, lists and dicts of values, nested to any depth. None is an empty one."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


def children_of(tree: Any) -> list[tuple[Any, Any]] | None:
    """Each key with its value, or None for a leaf."""
    if isinstance(tree, dict):
        return list(tree.items())
    if isinstance(tree, tuple | list):
        return list(enumerate(tree))
    return [] if tree is None else None


def leaves_of(tree: Any) -> list[Any]:
    children = children_of(tree)
    return [tree] if children is None else [x for _, child in children for x in leaves_of(child)]


def rebuilt(tree: Any, leaves: Iterator[Any]) -> Any:
    """The same structure with the next of these leaves."""
    children = children_of(tree)
    if children is None:
        return next(leaves)
    values = [rebuilt(child, leaves) for _, child in children]
    if isinstance(tree, dict):
        copy = tree.copy()
        copy.update(zip(tree, values, strict=True))
        return copy
    if hasattr(tree, "_fields"):
        return type(tree)(*values)
    return None if tree is None else type(tree)(values)


def outline(tree: Any) -> str:
    children = children_of(tree)
    if children is None:
        return "*"
    if isinstance(tree, dict):
        return "{" + ", ".join(f"{key!r}: {outline(child)}" for key, child in children) + "}"
    items = ", ".join(outline(child) for _, child in children)
    return "None" if tree is None else f"{type(tree).__name__}({items})"


def paired_with(first: Any, second: Any, path: str = "") -> list[tuple[str, Any]] | None:
    """The second's leaves and their paths, in the first's order. None if the structures differ."""
    ours, theirs = children_of(first), children_of(second)
    if ours is None or theirs is None:
        return [(path, second)] if ours is theirs else None
    others = dict(theirs)
    if type(first) is not type(second) or others.keys() != dict(ours).keys():
        return None
    found = []
    for key, child in ours:
        below = paired_with(child, others[key], f"{path}[{key!r}]")
        if below is None:
            return None
        found += below
    return found


def spread(prefix: Any, tree: Any, name: str) -> list[Any]:
    """For each leaf of the tree, the leaf or the None that `prefix` has at or above its place."""
    given = None if prefix is None else children_of(prefix)
    if given is None:
        return [prefix] * len(leaves_of(tree))
    children, own = children_of(tree), dict(given)
    if children is None or own.keys() != dict(children).keys():
        raise ValueError(f"{name} of {outline(prefix)} does not suit {outline(tree)}")
    return [x for key, child in children for x in spread(own[key], child, name)]
