"""Objects that misbehave, names that look like code, and formulas that are nonsense."""

import contextlib
import gc
import inspect
import itertools
import random
import re
import sys

import numpy as np
import pytest
from handbuilt import barrier, compiled, live_nodes, local, parameter, run, spec_of
from processes import in_new_process
from robustness.test_errors import ORDINARY, members, mutated

from uopc import Context, Device, Tensor, TinyJit, UOp, Variable, _core, dtypes
from uopc.engine.realize import get_kernel
from uopc.func import Func, Param, Var
from uopc.ops import Ops, PatternMatcher, UPat, graph_rewrite
from uopc.shape.shapetracker import ShapeTracker

SPECIAL_METHODS = "eq hash index bool repr len iter del".split()


class Mistake(Exception):
    pass


def meddler(method, meddle):
    """A class whose objects call meddle() in one special method, and are all equal to 1."""
    answers = {"eq": True, "bool": True, "repr": "1", "del": None}

    def usual(name):
        return lambda *_: iter([1]) if name == "iter" else answers.get(name, 1)

    def meddling(*_):
        meddle()
        return usual(method)()

    methods = {f"__{name}__": usual(name) for name in SPECIAL_METHODS}
    return type("Meddler", (), {**methods, f"__{method}__": meddling})


def uses_of(kind, state):
    """Each way in which the core keeps or consults an object."""

    def tagged():
        return UOp(Ops.NOOP, arg=kind())

    def in_settings():
        with Context(NOOPT=kind(), NO_GRAD=kind(), JIT=kind()):
            state.jitted(state.x)

    def in_a_rule():
        matcher = PatternMatcher([(UPat(Ops.NOOP, arg=kind()), lambda: UOp(Ops.SINK, arg=kind()))])
        graph_rewrite(UOp.sink(tagged(), tagged()), matcher, kind())

    return [
        lambda: repr(UOp.sink(tagged(), UOp(Ops.NOOP, arg=(kind(), kind())), tagged())),
        lambda: ShapeTracker.from_shape((kind(), 2)).reshape([2, kind()]).permute([kind(), 0]),
        lambda: ShapeTracker.from_shape(kind()),
        lambda: state.x.reshape(kind(), 2).sum(kind(), kind()).numpy(),
        lambda: state.x[kind() :].assign(state.x[: kind()]).realize(),
        lambda: setattr(state.x, "requires_grad", kind()),
        lambda: [state.jitted(state.x, kind(), {kind(): 1}) for _ in range(4)],
        in_settings,
        in_a_rule,
    ]


class State:
    def __init__(self):
        self.x, self.is_meddling = Tensor([1.0, 2.0], "INTERP"), False
        self.jitted = TinyJit(lambda x, *rest: (x.detach() + 1, rest))

    def call_back_in(self):
        if self.is_meddling:
            return
        self.is_meddling = True
        with contextlib.suppress(RuntimeError):
            self.jitted.reset()
            _core.clear_programs()
            self.x.replace(Tensor([3.0, 4.0], "INTERP") + 1).realize()
            repr(UOp.sink(*(UOp.const(dtypes.int, k) for k in range(50))))
            gc.collect(0)
        self.is_meddling = False


def fail():
    raise Mistake


@pytest.mark.parametrize("method", SPECIAL_METHODS)
def test_special_methods_that_raise_or_call_back_in(method, monkeypatch):
    unraisable, counts, raised = [], [], 0
    monkeypatch.setattr(sys, "unraisablehook", lambda error: unraisable.append(error.exc_type))
    for _ in range(2):
        state = State()
        for use in uses_of(meddler(method, fail), state):
            try:
                use()
            except Mistake:
                raised += 1
        for use in uses_of(meddler(method, state.call_back_in), state):
            use()
        state.jitted.reset()  # its keys refer to the state
        del state, use
        gc.collect()
        _core.clear_programs()
        counts.append(live_nodes())
    assert counts[0] == counts[1] and set(unraisable) <= {Mistake}
    assert raised or unraisable
    assert (Tensor([1, 2], "INTERP") + 1).tolist() == [2, 3]


def odd_operands():
    x, n = Tensor(np.ones((2, 2), np.float32), "INTERP"), Variable("n", 0, 3)
    return [
        *(None, True, -1, 0, 2, 2**63, -(2**70), 0.5, np.nan, "", "mean", b"1", object()),
        *((), (0,), (1, 0), (-3, 2), ((0, 1), (2, 1)), (2**62, 2**62), [None], {}, slice(1, None)),
        *(np.zeros(2), np.array(["a"]), dtypes.void, dtypes.int.vec(2), dtypes.bool, Ops.ADD),
        *(n, n.bind(2), (n, n.bind(0)), UOp(Ops.VIEW), x.lazydata, Var("i"), [x, x], Func()),
        *(x, x[0], x[:0], x.int() * 99, x > 0, x.to("CPU"), x.sum(), Tensor.__new__(Tensor)),
    ]


def misuse(functions, rng, tries):
    """How many calls gave a result. Tensors among those are computed, on INTERP if possible."""
    accepted = 0
    for function in functions:
        values = odd_operands()
        singles = [[value] for value in rng.sample(values, min(tries, len(values)))]
        several = [rng.choices(values, k=rng.randint(2, 4)) for _ in range(tries)]
        for arguments in ([], *singles, *several):
            with contextlib.suppress(*ORDINARY, ArithmeticError, BufferError):
                result = function(*arguments)
                for each in result if isinstance(result, tuple | list) else [result]:
                    if isinstance(each, Tensor) and each.numel() < 1000:
                        each.numpy()
                accepted += 1
    return accepted


def tensor_methods():
    def on_a_new(array, name):
        return lambda *arguments: getattr(Tensor(array, "INTERP"), name)(*arguments)

    names = [n for n in dir(Tensor) if n[0] != "_" or n in ("__getitem__", "__setitem__")]
    names = [n for n in names if callable(inspect.getattr_static(Tensor, n, None)) or n in CREATORS]
    names.remove("newton_schulz")  # it takes as many steps as it is asked to
    arrays = np.ones((2, 2), np.float32), np.ones((1, 1, 2, 0), np.int8)
    return [on_a_new(array, name) for name in names for array in arrays]


CREATORS = "full zeros empty arange linspace eye einsum rand randint randperm normal".split()


def func_methods():
    def on_a_new(at):
        def call(*arguments):
            source, func, i = Param(dtypes.float, 1), Func(), Var("i")
            func[i] = source.clamped(i + 1) * 2
            source.set(Tensor([1.0, 2.0], "INTERP"))
            (members(func) + members(source) + [func.__setitem__, func.__getitem__])[at](*arguments)
            return func.realize((3,))

        return call

    count = len(members(Func()) + members(Param(dtypes.float, 1))) + 2
    return [Var, Func, Param, *map(on_a_new, range(count))]


@pytest.mark.parametrize("functions", [tensor_methods, func_methods])
def test_odd_arguments_give_a_result_or_an_exception(functions, monkeypatch):
    monkeypatch.setattr(Device, "DEFAULT", "INTERP")
    counts = []
    for seed in range(2):
        assert misuse(functions(), random.Random(seed), 12) > 50
        _core.clear_programs()
        counts.append(live_nodes())
    assert counts[0] == counts[1]


NAMES = [
    *"main int float4 kernel __global__ reg ret rax data0 gidx0 uopc_kernel 1st".split(),
    *("", "a b", "é\N{SNOWMAN}\N{LINE SEPARATOR}", "ends\\", "??/", "%s%n$0{}", "x" * 5000),
    *("x\n#error INJECTED\n", "\rINJECTED(", '"); INJECTED("', "'INJECTED'", "*/ INJECTED; /*"),
]


def named_kernel(name):
    given, shared = Variable(name, 0, 9), local(name, 1)
    stored = barrier(shared.index(0).store(given + 1))
    return given, parameter(0).index(0).store(shared.index(0).load(stored))


@pytest.mark.parametrize("target", list(Device))
def test_a_name_reaches_source_only_as_a_word_in_a_comment(target):
    def lines(name):
        return spec_of(target, named_kernel(name)[1], name=name).src.split("\n")

    plain = lines("plain")
    for name in NAMES:
        for found, usual in zip(lines(name), plain, strict=True):
            if found == usual or (target == "INTERP" and "'plain'" in usual):  # it runs no text
                continue
            assert re.fullmatch(r"(//|#|;) plain(: .*)?", usual), ascii(name)
            assert re.fullmatch(re.escape(usual).replace("plain", r"\w*"), found, re.ASCII)


@pytest.mark.parametrize("name", NAMES, ids=lambda name: ascii(name[:20]))
def test_a_kernel_runs_whatever_its_names(device, name):
    given, store = named_kernel(name)
    runner = compiled(device, store, name=name)
    assert runner.p.name == name and run(runner, [0], values={given: 6}) == [[7]]


def test_a_func_runs_whatever_its_names(device):
    for name in NAMES[::3]:
        source, func, i = Param(dtypes.int, 1, name).set(Tensor([1, 2])), Func(name), Var(name)
        func[i] = source[i] + i
        assert func.realize((2,)).tolist() == [1, 3]


def test_a_name_is_one_word_in_the_perf_map():
    code = """
    import os, pathlib
    from robustness.test_hostile_input import NAMES, compiled, named_kernel
    for name in filter(None, NAMES):
        compiled("CPU", named_kernel(name)[1], name=name)
    path = pathlib.Path(f"/tmp/perf-{os.getpid()}.map")
    print(*(len(line.split()) for line in path.read_text().splitlines()))
    path.unlink()
    """
    assert in_new_process(code, UOPC_PERF_MAP="1") == ["3"] * (len(NAMES) - 1)


def mutations(rng, samples, pieces, count):
    for _ in range(count):
        text = rng.choice(samples)
        for _ in range(rng.randint(0, 3)):
            at = rng.randint(0, len(text))
            text = text[:at] + rng.choice(("", *pieces)) + text[at + rng.randint(0, 2) :]
        yield text


def test_einsum_takes_only_formulas_that_mean_the_same_in_numpy():
    a, accepted = np.arange(8).reshape(2, 2, 2), 0
    samples = ("ijk,jkl->il", "i...,...j", "iij,jkk->", "...k,K...->...")
    pieces = (*"ijklK,. ->1é\0", "...", "->")
    for formula in mutations(random.Random(0), samples, pieces, 1500):
        try:
            found = Tensor.einsum(formula, Tensor(a, "INTERP"), Tensor(a + 1, "INTERP"))
        except ValueError:
            continue
        with contextlib.suppress(ValueError):  # NumPy does not sum over an ellipsis
            assert np.array_equal(found.numpy(), np.einsum(formula, a, a + 1)), formula
            accepted += 1
    assert accepted > 300


def test_rearrange_refuses_a_formula_or_keeps_every_element():
    x, accepted = Tensor(np.arange(24).reshape(2, 3, 4), "INTERP"), 0
    samples = ("a b c -> c (a b)", "a ... -> ... a", "a b (h d) -> (b h) 1 a d", "a ... -> (a ...)")
    pieces = (*"abh() 1.2_é\0-", "...", "->", "()")
    for formula in mutations(random.Random(0), samples, pieces, 1500):
        with contextlib.suppress(ValueError):
            found = x.rearrange(formula, **({"h": 2} if "d" in formula else {}))
            assert sorted(found.numpy().ravel()) == list(range(24)), formula
            accepted += 1
    assert accepted > 300


def test_a_device_name_is_refused_or_has_one_canonical_form():
    pieces = (*":0159-+ é\0", "9" * 30, "CPU")
    accepted = 0
    for name in mutations(random.Random(0), ("cpu", "INTERP:1", "Cuda:12"), pieces, 2000):
        try:
            canonical = Device.canonicalize(name)
            Device[name]
        except ValueError:
            continue
        kind, _, number = name.upper().partition(":")
        assert kind in Device and canonical == (
            f"{kind}:{int(number)}" if int(number or 0) else kind
        )
        accepted += 1
    assert 300 < accepted < 1700


def test_a_damaged_binary_is_never_run():
    given, store = named_kernel("k")
    image, rng = compiled("CPU", store).lib, random.Random(0)
    for at, bit in itertools.product(range(len(image)), (1, 128)):
        damaged = image[:at] + bytes([image[at] ^ bit]) + image[at + 1 :]
        with pytest.raises(_core.CompileError):
            _core.Program("CPU", "k", "", None, rng.choice((damaged, image[:at])))


def tensor_graphs():
    x = Tensor(np.arange(6, dtype=np.float32).reshape(2, 3), "INTERP", requires_grad=True)
    at, n = Tensor([1, 0], "INTERP"), Variable("n", 1, 3).bind(2)
    updated = x.detach().clone()
    updated[at, at] = x[0, :2]
    tensors = [
        (x.pad((1, 0)).flip(0).T @ x).relu().cumsum(1),
        updated[at].to("CPU").to("INTERP").contiguous().max(0),
        x[:, :n].unfold(0, 1, 1).sum(1) * Tensor.arange(2, device="INTERP")[:, None] + n,
    ]
    return [tensor.lazydata for tensor in tensors]


def check_damaged_tensors(seeds):
    graphs, finished = tensor_graphs(), 0
    arguments = [None, -1, 3, "CPU", (), (0,), (1, 0), (2, 2), (6,), ((0, 1), (0, 2)), Ops.ADD]
    arguments += [(Ops.ADD, (0,)), (Ops.MAX, (5,)), ShapeTracker.from_shape((3, 4))]
    for seed in seeds:
        rng = random.Random(seed)
        with contextlib.suppress(*ORDINARY):
            graph = mutated(rng, rng.choice(graphs), arguments)
            tensor = Tensor(mutated(rng, graph, arguments) if seed % 3 == 0 else graph)
            if seed % 2:
                tensor.sum().backward()
            for item in tensor.schedule():
                get_kernel(Device[rng.choice(list(Device))].renderer, item.ast).to_program()
            tensor.numpy()
            finished += 1
    return finished


def test_damaged_tensor_graphs_are_refused_or_run():
    assert 50 < check_damaged_tensors(range(1500)) < 1400


def check_damaged_listings(seeds):
    x = Tensor.empty(8, 16, device="INTERP")
    asts = [item.ast for item in (x.exp() @ x.T).softmax().schedule()]
    listings = [
        (renderer, get_kernel(renderer, ast).linearize().uops)
        for renderer in (Device[name].renderer for name in Device)
        for ast in asts
    ]
    arguments, rendered = [None, -1, 3, 2**40, 0.5, "x", (), (0,), (9, 9), ("lidx1", 2)], 0
    for seed in seeds:
        rng = random.Random(seed)
        renderer, uops = rng.choice(listings)
        with contextlib.suppress(*ORDINARY):
            uops = list(mutated(rng, UOp.sink(*uops), arguments).src)
            if seed % 4 == 0:
                uops.insert(rng.randrange(len(uops)), uops.pop(rng.randrange(len(uops))))
            rendered += bool(renderer.render("damaged", uops))
    return rendered


def test_every_renderer_refuses_or_renders_a_damaged_program():
    assert 50 < check_damaged_listings(range(1500)) < 1400
