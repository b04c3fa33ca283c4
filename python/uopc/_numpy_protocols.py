"""Gives Tensor the doors that answer NumPy's protocols. They build on it, and load when used."""

from __future__ import annotations

from typing import Any

from uopc._tensor import exchange


class _Doors:
    def ufunc(self, ufunc: Any, method: str, args: Any, kwargs: Any) -> Any:
        from uopc._numpy.tensors import ufunc_called

        return ufunc_called(ufunc, method, args, kwargs)

    def function(self, function: Any, args: Any, kwargs: Any) -> Any:
        from uopc._numpy.tensors import called

        return called(function, args, kwargs)

    def namespace(self, version: str | None) -> Any:
        from uopc import array_api

        if version not in (None, *array_api._VERSIONS):
            raise ValueError(f"{version!r} is none of the versions {array_api._VERSIONS}")
        return array_api


exchange.Exchange._doors = _Doors()
