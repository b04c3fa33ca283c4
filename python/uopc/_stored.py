"""How the functions that load pickles are named, and how they refuse later formats."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

_Loader = TypeVar("_Loader", bound=Callable[..., object])


def loader(function: _Loader) -> _Loader:
    """Makes pickles name the function as one of uopc._pickle, so that its own module may change."""
    function.__module__ = "uopc._pickle"
    return function


def check_format(version: int, what: str) -> None:
    if version != 1:
        from pickle import UnpicklingError

        raise UnpicklingError(f"this {what} is in format {version}; it needs a newer uopc")
