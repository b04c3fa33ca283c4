"""Bad input raises an exception that names the cause, leaks nothing and harms nothing."""

import contextlib
import ctypes
import math
import random

import numpy as np
import pytest
from handbuilt import (
    buffer_of,
    compiled,
    integer,
    linear,
    live_nodes,
    local,
    loop,
    parameter,
    run,
    spec_of,
    special,
)

from uopc import Device, Tensor, UOp, Variable, _core, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.codegen.linearize import linearize_uop
from uopc.codegen.uopgraph import full_graph_rewrite
from uopc.device import Buffer, CompileError, is_dtype_supported
from uopc.dtype import least_upper_dtype, least_upper_float, to_dtype, truncate_fp16
from uopc.engine.realize import (
    CompiledRunner,
    ExecItem,
    get_kernel,
    lower_schedule_item,
    run_schedule,
)
from uopc.engine.schedule import ScheduleItem, create_schedule
from uopc.ops import Ops, exec_alu, resolve, sym_infer
from uopc.renderer import ProgramSpec, Renderer
from uopc.shape.shapetracker import ShapeTracker, View

of = ShapeTracker.from_shape
out, source, n = parameter(0), parameter(1), Variable("n", 0, 100)


def refuses(error, message, action, device="INTERP"):
    """The action fails every time, keeps no nodes, and leaves the device working."""
    counts = []
    for _ in range(2):  # the first may fill tables that are made on first use
        with pytest.raises(error, match=message):
            action()
        counts.append(live_nodes())
    assert counts[0] == counts[1]
    assert (Tensor([1, 2], device) + 1).tolist() == [2, 3]


def copying(length):
    i = loop(length)
    return out.index(i).store(source.index(i).load())


def kernel_graph(stored, loaded):
    return out.store(stored.to_uop(), source.load(loaded.to_uop())).sink()


def test_an_ill_typed_graph(device):
    mixed = integer(1) + UOp.const(dtypes.float, 1)
    message = (
        r"ill-typed Ops.ADD of dtypes.float with sources \(CONST dtypes.int, CONST dtypes.float"
    )
    ast = out.store(of((2,)).to_uop(), mixed.cast(dtypes.int)).sink()
    unchecked = linearize_uop(mixed.sink(), skip_check=True)
    for action in (
        lambda: compiled(device, out.index(0).store(mixed.cast(dtypes.int))),
        lambda: Kernel(ast).linearize(),
        lambda: Device[device].renderer.render("unchecked", unchecked),
        lambda: ProgramSpec("unchecked", "", device, unchecked),
    ):
        refuses(RuntimeError, message, action, device)


def test_a_program_in_an_impossible_order(device):
    uops = linear(copying(4))
    renderer = Device[device].renderer
    for message, broken in {
        "has no value there": uops[::-1],
        "never closed": uops[:-1],
        "listed twice": [uops[0], *uops],
    }.items():
        with pytest.raises(RuntimeError, match=message):
            renderer.render("broken", broken)


def test_a_shape_mismatch(device):
    x, y = Tensor.empty(2, 3), Tensor.empty(4, 5)
    shapes = r"\(2, 3\).*\(4, 5\)"
    refuses(ValueError, shapes, lambda: x + y, device)
    refuses(RuntimeError, shapes, lambda: x @ y, device)
    refuses(ValueError, shapes, lambda: x.reshape(4, 5), device)
    ast = kernel_graph(of((2, 3)), of((4, 5)))
    refuses(ValueError, shapes, lambda: Kernel(ast).linearize(), device)


def test_a_copy_of_the_wrong_size_or_kind(device):
    buffer, four = Buffer(device, 3, dtypes.int), memoryview(bytearray(4))
    for action in (lambda: buffer.copyin(four), lambda: buffer.copyout(four), buffer.as_buffer):
        refuses(AssertionError, "not allocated", action, device)
    buffer.allocate()
    for copy in (buffer.copyin, buffer.copyout):
        with pytest.raises(AssertionError, match="4 bytes were given for a buffer of 12"):
            copy(four)
    with pytest.raises(AssertionError, match="size mismatch"):
        buffer.copyin(np.broadcast_to(np.int8(0), 2**50).data)
    with pytest.raises(TypeError, match="read-only"):
        buffer.copyout(memoryview(bytes(12)))
    for objects in (np.array([None]), (ctypes.py_object * 1)(None)):
        with pytest.raises(TypeError, match="Python objects"):
            Buffer(device, 1, dtypes.long).allocate().copyout(memoryview(objects))


def test_wrong_buffers_for_a_kernel(device):
    by_hand = compiled(device, copying(4))
    from_views = CompiledRunner(Kernel(kernel_graph(of((4,)), of((4,)))).to_program())
    right, short = buffer_of(device, [0] * 4), buffer_of(device, [0] * 3)
    for runner in (by_hand, from_views):
        runner.exec([right, right])
        for error, message, buffers in [
            (ValueError, "buffer 0 of .* has 3 elements, but needs 4", [short, right]),
            (ValueError, "buffer 1 of .* has 3 elements, but needs 4", [right, short]),
            (ValueError, "takes 2 buffers, but was given 1", [right]),
            (ValueError, "buffer 1 of .* is not allocated", [right, Buffer(device, 4, dtypes.int)]),
            (TypeError, "must hold dtypes.int", [right, buffer_of(device, [0] * 4, np.float32)]),
            (TypeError, "expected a Buffer, got numpy", [right, np.zeros(4, np.int32)]),
        ]:
            with pytest.raises(error, match=message):
                runner.exec(buffers)
    item = ScheduleItem(kernel_graph(of((4,)), of((4,))), (short, right))
    refuses(ValueError, "needs 4", lambda: run_schedule([item]), device)


def test_a_buffer_that_is_too_small_for_the_values_of_the_variables(device):
    group = special("gidx0", n)
    for store in (copying(n), out.index(group).store(source.index(n - 1 - group).load())):
        runner = compiled(device, store)
        assert run(runner, [0] * 3, [7] * 3, values={n: 3})[0] == [7] * 3
        assert run(runner, [], [], values={n: 0}) == [[], []]
        with pytest.raises(ValueError, match="has 3 elements, but needs 100"):
            run(runner, [0] * 3, [7] * 3, values={n: 100})
        with pytest.raises(ValueError, match=r"101 is not a value of the variable 'n'.*\(0, 100\)"):
            run(runner, [0] * 3, [7] * 3, values={n: 101})


def test_an_access_that_is_certain_to_stray_does_not_run(device):
    i = loop(4)
    for message, store in {
        "writes element -1 of buffer 0": out.index(i - 1).store(i),
        "reads element 9 of shared": out.index(i).store(local("shared", 4).index(i * 3).load()),
    }.items():
        with pytest.raises(IndexError, match=message):
            run(compiled(device, store), [0] * 4)


def test_an_access_that_only_seems_to_stray_runs(device):
    i, j = loop(4), loop(n, 1)
    stores = out.index(i * i - i * 2 + 1).store(i), out.index(j + 50).store(j)
    assert run(compiled(device, *stores), [9] * 5, values={n: 0})[0] == [1, 2, 9, 9, 3]


@pytest.mark.parametrize("name", ["TPU", "", "CPU:", "CPU:x", "CPU:-1", " CPU", "CPU\0"], ids=ascii)
def test_an_unknown_device(name):
    message = "unknown device.*the devices are CPU|null character"
    default = Device.DEFAULT
    for action in (
        lambda: Device[name],
        lambda: Tensor([1], name),
        lambda: Buffer(name, 1, dtypes.int),
        lambda: UOp.new_buffer(name, 1, dtypes.int),
        lambda: setattr(Device, "DEFAULT", name),
    ):
        with pytest.raises(ValueError, match=message):
            action()
    assert Device.DEFAULT == default and (Tensor([1], "INTERP") + 1).item() == 2


@pytest.mark.parametrize(
    ("variable", "message"), [("PATH", "none of cc, gcc and clang"), ("UOPC_CC", "UOPC_CC names")]
)
def test_a_missing_compiler(variable, message, monkeypatch, tmp_path):
    monkeypatch.delenv("UOPC_CC", raising=False)
    monkeypatch.setenv(variable, str(tmp_path))
    _core.clear_programs()
    assert message in Device["CLANG"].why_absent
    assert "CLANG" not in Device.get_available_devices()
    refuses(CompileError, message, lambda: (Tensor([1], "CLANG") * 5).numpy())
    assert spec_of("CLANG", copying(2)).src


def test_a_failed_compile_shows_the_log(clang):
    spec = ProgramSpec("broken", "int f(void) { return undeclared_thing; }", clang)
    for action in (lambda: CompiledRunner(spec), lambda: Device[clang].compiler.compile(spec.src)):
        refuses(CompileError, "(?s)could not compile.*error.*undeclared_thing", action, clang)
    refuses(
        CompileError, "has no function", lambda: Device[clang].compiler.compile("int x;"), clang
    )


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("#!/bin/sh\necho out of luck >&2; exit 3", r"exit status 3\):\nout of luck"),
        ("#!/bin/sh\nkill -9 $$", "signal 9"),
        ("#!/bin/sh\n", "wrote no library"),
        ("not a program", "cannot run the C compiler"),
    ],
)
def test_a_tensor_outlives_a_broken_compiler(clang, script, message, monkeypatch, tmp_path):
    (tmp_path / "cc").write_text(script)
    (tmp_path / "cc").chmod(0o700)
    _core.clear_programs()
    result = Tensor([1, 2], clang) * 7
    with monkeypatch.context() as patch:
        patch.setenv("UOPC_CC", str(tmp_path / "cc"))
        refuses(CompileError, message, result.realize)
    assert result.tolist() == [7, 14]


def test_a_wrong_precompiled_library(clang):
    spec, lib = spec_of(clang, copying(2)), compiled(clang, copying(3)).lib
    refuses(CompileError, "compiled from its source", lambda: CompiledRunner(spec, lib), clang)
    for damaged in (b"", b"junk" * 99, lib[:1000], lib[:-100]):
        with pytest.raises(CompileError, match="damaged"):
            CompiledRunner(spec, damaged)


def test_a_failed_allocation(device):
    refuses(MemoryError, "could not allocate", Buffer(device, 2**58, dtypes.int).allocate, device)


def nested(depth):
    return (nested(depth - 1),) if depth else ()


@pytest.mark.parametrize(
    ("error", "message", "action"),
    [
        (ValueError, "from 1 to 4096 lanes", lambda: dtypes.int.vec(0)),
        (ValueError, "from 1 to 4096 lanes", lambda: n.broadcast(2**40)),
        (TypeError, "expected a member of Ops", lambda: UOp("ADD")),
        (TypeError, "expected a DType", lambda: UOp(Ops.CONST, int)),
        (TypeError, "expected a UOp", lambda: UOp(Ops.NEG, dtypes.int, (1,))),
        (TypeError, "unhashable", lambda: UOp(Ops.NOOP, arg=[1])),
        (ValueError, "nest tuples 32 deep", lambda: UOp(Ops.NOOP, arg=nested(50))),
        (OverflowError, "64 bits", lambda: n + 2**64),
        (ValueError, "nan|NaN", lambda: integer(math.nan)),
        (ValueError, "hold no value", lambda: Variable("v", 2, 1)),
        (AssertionError, "not a value of", lambda: Variable("v", 0, 2**40).bind(2**35)),
        (IndexError, "no such lane", lambda: n.broadcast(2).gep(2)),
        (TypeError, "takes 2 operands", lambda: exec_alu(Ops.ADD, dtypes.int, (1,))),
        (TypeError, "not arithmetic on", lambda: exec_alu(Ops.SQRT, dtypes.int, (1,))),
        (ValueError, "needs a SINK", lambda: full_graph_rewrite(n)),
        (TypeError, "expected a Renderer", lambda: full_graph_rewrite(n.sink(), "CPU")),
        (ValueError, "only a SINK", lambda: linearize_uop(n)),
        (ValueError, "SINK of STOREs", lambda: Kernel(n.sink()).linearize()),
        (ValueError, "must be named gidx0", lambda: spec_of("INTERP", special("i; j", 2))),
        (ValueError, "4 GiB", lambda: spec_of("INTERP", local("big", 2**40))),
        (ValueError, "two dtypes", lambda: spec_of("INTERP", out, parameter(0, dtypes.half))),
        (CompileError, "not source text", lambda: CompiledRunner(ProgramSpec("k", "", "INTERP"))),
        (ValueError, "-1 elements", lambda: Buffer("INTERP", -1, dtypes.int)),
        (MemoryError, "cannot fit", lambda: Buffer("INTERP", 2**62, dtypes.int)),
        (TypeError, "cannot hold dtypes.void", lambda: Buffer("INTERP", 1, dtypes.void)),
        (ValueError, "negative size", lambda: of((2, -1))),
        (ValueError, "limit of 32", lambda: of(range(10**10))),
        (OverflowError, "64 bits", lambda: of((2**40, 2**40))),
        (ValueError, "strides .* do not suit", lambda: View.create((2, 2), (1,))),
        (ValueError, "mask .* does not suit", lambda: View.create((2,), mask=((0, 3),))),
        (IndexError, "no axis 1", lambda: of((2,)).axis_is_masked(1)),
    ],
)
def test_bad_input_is_named(error, message, action):
    refuses(error, message, action)


ORDINARY = (TypeError, ValueError, AssertionError, RuntimeError, LookupError, AttributeError)
ORDINARY += (OverflowError, MemoryError)


def odd_values():
    bound, ast = n.bind(3), kernel_graph(of((4,)), of((4,)))
    filled = buffer_of("INTERP", [0] * 4)
    return [
        *(None, True, -1, 0, 1, 4, 2**31, 2**62, 2**63 - 1, -(2**63), 2**64 - 1, 10**30),
        *(0.5, math.nan, -math.inf, "", "INTERP", "\ud800", b"bytes", object(), np.zeros(2)),
        *((), (0,), (1, 0), (2, 2), (-1, -1), (2**62, 2**62), (2**63 - 1, 1), (-(2**63), 1)),
        *(((0, 1), (0, 1)), ((2**63 - 1, 1), (0, 2**62)), ((n, n), (0, n)), (n, bound), [None]),
        *({}, {n: 2}, {n: n}, {1: 2}, Ops.ADD, Ops.LOAD, Ops.WHERE, Opt(OptOps.UPCAST, 0, 2)),
        *(dtypes.void, dtypes.int, dtypes.bool.vec(4096), dtypes.half.ptr().vec(2), Renderer()),
        *(n, bound, n < 2, n * 2**24, out, ast, UOp.const(dtypes.float.vec(2), (1, 2))),
        *(UOp(Ops.BIND), UOp(Ops.VIEW), UOp(Ops.DEFINE_VAR, dtypes.int), copying(4).sink()),
        *(of((2, 2)), View.create((2, 2)), [filled, filled], linear(copying(4)), [ast]),
        *(ScheduleItem(ast, ()), [ScheduleItem(ast, (filled,))], [ScheduleItem(n, (filled,))]),
    ]


def members(value):
    """A function for each public method and property of the value, and for each operator."""
    operators = "add sub mul floordiv truediv mod lshift lt le ne neg bool int repr reduce".split()
    names = [name for name in dir(value) if name[0] != "_" or name.strip("_") in operators]
    return [
        getattr(value, name)
        if callable(getattr(type(value), name, None))
        else lambda *_, name=name: getattr(value, name)
        for name in names
    ]


def entry_points():
    interp, values = Device["INTERP"], odd_values()
    turned = of((2, 2)).permute((1, 0))
    far = ShapeTracker([View.create((2, 2), (2**62, -(2**62)), 2**62), View.create((2, 2), (3, 2))])
    objects = [value for value in values if isinstance(value, UOp | type(dtypes.int) | View)]
    objects += [turned, turned.reshape((4,)), of((n, 2)).pad(((1, n), (0, 0))), far, of((0, 2))]
    objects += [
        dtypes,
        interp.renderer,
        interp.compiler,
        Buffer("INTERP", 4, dtypes.int).allocate(),
    ]
    objects += [Kernel(kernel_graph(of((4,)), of((4,))), interp.renderer)]
    runner = compiled("INTERP", copying(4))
    return [
        *(member for value in objects for member in members(value)),
        *(getattr(dtypes, name) for name in "as_const min max finfo from_py is_int".split()),
        *(least_upper_dtype, least_upper_float, to_dtype, truncate_fp16, is_dtype_supported),
        *(UOp, exec_alu, resolve, sym_infer, full_graph_rewrite, linearize_uop, View, ShapeTracker),
        *(Buffer, Device.__getitem__, Device.canonicalize, ProgramSpec, CompiledRunner, runner),
        *(create_schedule, lower_schedule_item, run_schedule, get_kernel),
        lambda *given: Kernel(*given).to_program(),
        lambda *given: ExecItem(runner, *given).run(),
    ]


def misuse_everything(seed):
    rng, values, accepted = random.Random(seed), odd_values(), 0
    for function in entry_points():
        several = [rng.choices(values, k=rng.randint(2, 4)) for _ in range(40)]
        for arguments in ([], *([value] for value in values), *several):
            with contextlib.suppress(*ORDINARY):
                repr(function(*arguments))
                accepted += 1
    return accepted


def test_no_entry_point_crashes_or_leaks_on_odd_arguments():
    counts = []
    for seed in range(2):
        assert misuse_everything(seed) > 1000
        _core.clear_programs()
        counts.append(live_nodes())
    assert counts[0] == counts[1]


def mutated(rng, graph, values):
    """The graph with one field of one node changed at random."""
    nodes = list(graph.toposort)
    node, donor = rng.choices(nodes, k=2)
    sources = list(node.src)
    sources[(at := rng.randint(0, len(sources))) : at + rng.randint(0, 1)] = rng.choice(
        ([], [donor])
    )
    field, value = rng.choice(
        [
            ("op", rng.choice(list(Ops))),
            ("dtype", rng.choice((donor.dtype, dtypes.long, dtypes.bool, dtypes.int.vec(3)))),
            ("arg", rng.choice((donor.arg, rng.choice(values)))),
            ("src", sources),
            ("src", sources),
        ]
    )
    return graph.substitute({node: node.replace(**{field: value})})


def check_mutations(seeds):
    i, k, thread, shared = loop(4), loop(n, 1), special("lidx0", 2), local("shared", 2)
    met = UOp(Ops.BARRIER, dtypes.void, (shared.index(thread).store(thread),))
    total = UOp(Ops.DEFINE_ACC, dtypes.int, (integer(0), k), (0,))
    term = source.index(k, k < 3).load() * shared.index(i % 2).load(met)
    lanes = source.index(0).load(dtype=dtypes.int.vec(4)).gep((1, 0)) + 1
    by_hand = out.index(i).store(total.assign(total + term), i != 2).sink(out.index(4).store(lanes))
    padded = source.load(of((2, 3)).pad(((0, 0), (1, 0))).to_uop()) + n
    rows = UOp(Ops.REDUCE_AXIS, dtypes.int, (padded,), (Ops.MAX, (1,)))
    of_views = out.store(of((2, 1)).to_uop(), rows).sink()
    values = [None, -1, 3, 0.5, "x", (), (0, 0), ("gidx1", n), ("n", n, 2), of((2,)), of(())]
    renderer, finished = Device["INTERP"].renderer, 0
    for seed in seeds:
        rng = random.Random(seed)
        graph = (by_hand, of_views)[seed % 2]
        for _ in range(rng.randint(1, 2)):
            graph = mutated(rng, graph, values)
        repr(graph)
        for inspect in (lambda g: g.st, UOp.render, lambda g: linearize_uop(g, skip_check=True)):
            with contextlib.suppress(*ORDINARY):
                inspect(graph)
        with contextlib.suppress(*ORDINARY):
            if seed % 2:
                spec = get_kernel(renderer, graph).to_program()
            else:
                spec = spec_of("INTERP", *graph.src)
            run(CompiledRunner(spec), [0] * 8, range(8), values={n: 3})
            finished += 1
            for name in Device:
                Device[name].renderer.render("mutant", spec.uops)
    return finished


def test_damaged_graphs_are_refused_or_run():
    check_mutations(range(50))
    before = live_nodes()
    assert 100 < check_mutations(range(3000)) < 2000
    assert live_nodes() == before
