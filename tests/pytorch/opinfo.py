"""Runs a call through the back end without Dynamo, and compares it with eager."""

import contextlib
import operator
import warnings
from unittest import mock

import optional

torch = optional.package("torch")

from torch._dynamo.backends.debugging import aot_eager  # noqa: E402
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten  # noqa: E402

from uopc._torch import _program, backend  # noqa: E402
from uopc._torch._steps import is_number  # noqa: E402
from uopc._torch._table import name_of  # noqa: E402

# Of a value, and of the typical value of its tensor, since terms may cancel.
TOLERANCES = {torch.float64: 1e-9, torch.float32: 5e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}
NARROW = torch.float16, torch.bfloat16, torch.float32


class NoOracle(Exception):
    """Eager refuses the call, or PyTorch's own tracing already changes its result."""


class Call:
    def __init__(self, function, arguments, keywords):
        self._function = function
        self._leaves, self._tree = tree_flatten((tuple(arguments), keywords))
        self.tensors = [x for x in self._leaves if isinstance(x, torch.Tensor)]

    def __call__(self, *tensors):
        given = iter(tensors)
        leaves = [next(given) if isinstance(x, torch.Tensor) else x for x in self._leaves]
        arguments, keywords = tree_unflatten(leaves, self._tree)
        results = tree_leaves(self._function(*arguments, **keywords))
        return [x for x in results if isinstance(x, torch.Tensor)]

    def compiled(self, compiler):
        def may_interpolate(*tensors):  # by which name the back end keeps resizes whole
            return self(*tensors)

        graph = torch.fx.Graph()
        inputs = tuple(graph.placeholder(f"x{i}") for i in range(len(self.tensors)))
        graph.output(graph.call_function(may_interpolate, inputs))
        return compiler(torch.fx.GraphModule({}, graph), [*map(_copy, self.tensors)])

    def outcome(self, function, widens=False):
        """The results, the inputs afterwards, and the gradients."""
        inputs = [
            x.double() if widens and x.dtype in NARROW else x for x in map(_copy, self.tensors)
        ]
        results = list(function(*inputs))
        ends = [x for x in results if x.requires_grad]
        leaves = [x for x in inputs if x.requires_grad]
        found = {"result": results, "input": inputs, "gradient": []}
        if ends and leaves:
            seeded = torch.Generator().manual_seed(0)
            given = [torch.randn(x.shape, generator=seeded).bfloat16().to(x.dtype) for x in ends]
            found["gradient"] = torch.autograd.grad(ends, leaves, given, materialize_grads=True)
        return found


def _copy(x):
    """With the same gaps and overlaps."""
    if x.layout is not torch.strided:
        raise NoOracle("Dynamo does not trace sparse tensors")
    copy = x.new_empty(0).set_(x.untyped_storage().clone(), x.storage_offset(), x.shape, x.stride())
    return copy.requires_grad_(x.requires_grad)


def _strides(x):
    return [step for step, size in zip(x.stride(), x.shape, strict=True) if size > 1 and x.numel()]


def _difference(found, wanted, checks_values):
    """In the values, or else in the layouts."""
    for kind in wanted:
        if len(found[kind]) != len(wanted[kind]):
            return f"there are {len(found[kind])} {kind}s, not {len(wanted[kind])}"
        for i, (a, b) in enumerate(zip(found[kind], wanted[kind], strict=True)):
            a, b = a.detach(), b.detach()
            if (a.shape, a.dtype) != (b.shape, b.dtype):
                return f"{kind} {i} is {a.shape} of {a.dtype}, not {b.shape} of {b.dtype}"
            if kind == "result" and not checks_values and _strides(a) != _strides(b):
                return f"{kind} {i} has the strides {a.stride()}, not {b.stride()}"
            if checks_values and (message := _wrong_values(a, b, 1 if kind == "gradient" else 0.1)):
                return f"{kind} {i}: {message}"
    return None


def _wrong_values(found, wanted, least_typical):
    tolerance = TOLERANCES.get(wanted.real.dtype, 0)
    typical = wanted.abs().double().nan_to_num(0, 0, 0).mean().nan_to_num(0) if tolerance else 0
    try:
        slack = tolerance * max(float(typical), least_typical)
        torch.testing.assert_close(found, wanted, rtol=tolerance, atol=slack, equal_nan=True)
    except AssertionError as error:
        return " ".join(str(error).split())
    return None


def compare(call, checks_values=True):
    def difference(compiler):
        found = call.outcome(call.compiled(compiler))
        if message := _difference(found, wanted, False):
            return message
        message = checks_values and _difference(found, wanted, True)
        if message and any(x.dtype in NARROW for x in call.tensors):
            # Where eager's own rounding is at fault, its result in float64 decides.
            wide = call.outcome(call, widens=True)
            rounded = {k: [*map(torch.Tensor.to, wide[k], wanted[k])] for k in wanted}
            return _difference(found, rounded, True) and message
        return message

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            wanted = call.outcome(call)
        except Exception as error:
            raise NoOracle(f"eager fails: {error}") from None
        try:
            if message := difference(backend):
                raise AssertionError(message)
        except Exception as ours:
            try:
                theirs = difference(aot_eager)
            except Exception as error:
                theirs = not isinstance(ours, AssertionError) or str(error) == str(ours)
            if theirs:
                raise NoOracle("aot_eager fails too") from None
            raise


@contextlib.contextmanager
def handed_back():
    """The names of the ops that PyTorch runs for the back end meanwhile."""
    names, called = set(), _program._called

    def spy(node, values):
        if not (is_number(node) or node.target is operator.getitem):
            names.add(name_of(node.target))
        return called(node, values)

    with mock.patch.object(_program, "_called", spy):
        yield names
