"""From a linear program to source text."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

from uopc import _core
from uopc._core import DType, Ops, UOp
from uopc._patterns import PatternMatcher
from uopc.dtype import DTYPES_DICT

__all__ = ["ProgramSpec", "Renderer"]


class Renderer:
    """What a device can do, and how its programs are written. Subclass it for a target of your own.

    `extra_matcher` is applied after all built-in lowering. `code_for_op` has a key for each op that
    the target runs natively; its values write that op as a formula. `tensor_cores` has the types
    that WMMA can multiply.
    """

    device = ""
    has_local = True
    has_shared = True
    supports_float4 = True
    vector_bytes = 16  # of a device's widest register
    global_max: tuple[int, ...] | None = None
    local_max: tuple[int, ...] | None = None
    shared_max = 32768
    tensor_cores: Sequence[DType] = ()
    extra_matcher: PatternMatcher | None = None
    code_for_op: dict[Ops, Callable[..., str]] = {}
    _backend: str | None = None

    def supported_dtypes(self) -> set[DType]:
        return set(DTYPES_DICT.values())

    def render(self, name: str, uops: Sequence[UOp]) -> str:
        raise NotImplementedError(f"{type(self).__name__} does not define render()")


def _formula(op: Ops, *operands: str | DType) -> str:
    names = [operand for operand in operands if isinstance(operand, str)]
    first, *rest = (UOp.variable(name, 0, 1) for name in names)
    return first.alu(op, *rest).render(simplify=False)


class _DeviceRenderer(Renderer):
    def __init__(self, device: str):
        self.device = self._backend = device
        details = _core.renderer_details(device)
        self.has_local, self.vector_bytes, self.global_max, self.local_max = details[:4]
        self.supports_float4 = self.vector_bytes > 0
        self.shared_max, self._dtypes, self.tensor_cores, ops = details[4:]
        self.code_for_op = {op: partial(_formula, op) for op in ops}

    def supported_dtypes(self) -> set[DType]:
        return set(self._dtypes)

    def render(self, name: str, uops: Sequence[UOp]) -> str:
        return _core.render(self.device, name, uops)


class ProgramSpec:
    """A kernel's source, and what it needs in order to run.

    From `uops` come `vars`, the parameter numbers in `globals`, those of them that are written in
    `outs`, and the launch sizes if the program has SPECIALs.
    """

    def __init__(
        self,
        name: str,
        src: str,
        device: str,
        uops: Sequence[UOp] | None = None,
        mem_estimate: int | UOp = 0,
        global_size: Sequence[int | UOp] | None = None,
        local_size: Sequence[int | UOp] | None = None,
    ):
        self.name, self.src, self.device, self.mem_estimate = name, src, device, mem_estimate
        self.uops = None if uops is None else list(uops)
        variables, numbers, written, sizes = _core.signature(self.uops or ())
        self.vars, self.globals, self.outs = list(variables), list(numbers), list(written)
        if sizes is not None:
            global_size, local_size = sizes
        elif uops is not None:
            # With no SPECIAL to tell them apart, more work groups would only repeat the work.
            global_size, local_size = global_size and (1, 1, 1), local_size and (1, 1, 1)
        self.global_size = None if global_size is None else list(global_size)
        self.local_size = None if local_size is None else list(local_size)
        self._ast: UOp | None = None
        self._operations: int | None = None

    def __repr__(self) -> str:
        return f"<ProgramSpec {self.name} for {self.device}>"

    def _repr_html_(self) -> str:
        from uopc._display.kernel import kernel_html

        return kernel_html(self)
