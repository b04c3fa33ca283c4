"""Scheduling one kernel's loops."""

from __future__ import annotations

import copy
import operator
from typing import TYPE_CHECKING, NamedTuple

from uopc import _core
from uopc._core import KernelOptError, UOp
from uopc._enums import make_enum
from uopc.device import Device
from uopc.ops import Ops
from uopc.renderer import ProgramSpec, Renderer

__all__ = ["Kernel", "KernelOptError", "Opt", "OptOps"]

if TYPE_CHECKING:
    from uopc._core import _OptOps as OptOps
else:
    OptOps = make_enum(
        "OptOps", __name__, ((name, i) for i, name in enumerate(_core.transform_names()))
    )

_OPT_OPS = tuple(OptOps)


class Opt(NamedTuple):
    """One loop transform. An `amt` of 0 is the whole axis, and a `stage` of 0 the kernel itself."""

    op: OptOps
    axis: int | None = None
    amt: int | None = None
    stage: int = 0


def _numbers(opt: Opt) -> tuple[int, int, int, int]:
    if not isinstance(opt, Opt) or not isinstance(opt.op, OptOps):
        raise TypeError(f"expected an Opt, got {opt!r}")
    axis = -1 if opt.axis is None else operator.index(opt.axis)
    amount = 0 if opt.amt is None else operator.index(opt.amt)
    stage = operator.index(opt.stage)
    if max(abs(axis), abs(amount), abs(stage)) >= 2**63:
        raise KernelOptError(f"cannot apply {opt}: its numbers must fit in 64 bits")
    return opt.op, axis, amount, stage


class Kernel:
    """A kernel's graph and the transforms applied to its loops. No transform changes the result.

    `full_shape` has the length of each loop: the outputs' first, then each reduction's. Axes of the
    graph that are walked as one are a single loop, and those of length 1 are none.
    """

    def __init__(self, ast: UOp, opts: Renderer | None = None):
        if not isinstance(ast, UOp):
            raise TypeError(f"expected a UOp, got {type(ast).__name__}")
        self.ast = ast.sink() if ast.op is Ops.STORE else ast
        self.opts = Device[Device.DEFAULT].renderer if opts is None else opts
        self._applied: list[Opt] = []
        self._wants_default = False  # which is chosen by the next lowering, to save one
        self._details: tuple[str, tuple[int | UOp, ...], float] | None = None

    def _lower(self, more: tuple[Opt, ...] = (), linearizes: bool = False) -> list[UOp]:
        requests = [_numbers(opt) for opt in (*self._applied, *more)]
        name, shape, applied, operations, uops = _core.lower_kernel(
            self.ast, self.opts, requests, self._wants_default, linearizes
        )
        self._details, self._wants_default = (name, shape, operations), False
        self._applied += more
        self._applied += [Opt(_OPT_OPS[op], *numbers) for op, *numbers in applied[len(requests) :]]
        return uops

    def _choose_default(self) -> None:
        if self._wants_default:
            self._lower()

    @property
    def applied_opts(self) -> list[Opt]:
        self._choose_default()
        return self._applied

    @applied_opts.setter
    def applied_opts(self, opts: list[Opt]) -> None:
        self._applied, self._wants_default = opts, False

    def _detail(self) -> tuple[str, tuple[int | UOp, ...], float]:
        if self._details is None:
            self._lower()
        assert self._details is not None
        return self._details

    @property
    def name(self) -> str:
        return self._detail()[0]

    @property
    def full_shape(self) -> tuple[int | UOp, ...]:
        return self._detail()[1]

    def apply_opt(self, opt: Opt) -> None:
        """Raises KernelOptError, and changes nothing, if the transform is not legal."""
        self._choose_default()
        self._lower((opt,))

    def hand_coded_optimizations(self) -> Kernel:
        """Applies the default schedule, unless some transform has been applied already."""
        self._wants_default, self._details = True, None
        return self

    def linearize(self) -> Kernel:
        """Sets `uops` to the linear program."""
        self.uops = self._lower(linearizes=True)
        return self

    def to_program(self, name_override: str | None = None) -> ProgramSpec:
        uops = self.linearize().uops
        name = name_override or self.name
        program = ProgramSpec(name, self.opts.render(name, uops), self.opts.device, uops)
        program._ast, program._operations = self.ast, int(self._detail()[2])
        return program

    def __str__(self) -> str:
        """The loop nest, with the work that each loop does."""
        from uopc._display.kernel import loop_nest

        return loop_nest(self.name, self._lower(linearizes=True))

    def _repr_html_(self) -> str:
        from uopc._display.kernel import kernel_html

        return kernel_html(self.copy().to_program(), self.applied_opts)

    def copy(self) -> Kernel:
        twin = copy.copy(self)
        twin._applied = list(self._applied)
        return twin
