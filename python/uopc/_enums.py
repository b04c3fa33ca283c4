"""Enums whose members come from the core's tables."""

from collections.abc import Iterable
from enum import IntEnum
from typing import Any


class _Named(IntEnum):
    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return format(str(self), spec)

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        # By name: the numbers change as members are added.
        return getattr, (type(self), self.name)


def make_enum(name: str, module: str, members: Iterable[tuple[str, int]]) -> Any:
    factory: Any = _Named
    return factory(name, list(members), module=module)
