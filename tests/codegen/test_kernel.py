"""Schedules, Kernel and its transforms."""

import contextlib
import itertools
import pickle
import random

import numpy as np
import pytest
from handbuilt import buffer_of, contents, parameter, run

from uopc import Context, Device, GlobalCounters, Tensor, UOp, Variable, dtypes
from uopc.codegen.kernel import Kernel, KernelOptError, Opt, OptOps
from uopc.engine.realize import (
    CompiledRunner,
    ExecItem,
    get_kernel,
    lower_schedule,
    lower_schedule_item,
    run_schedule,
)
from uopc.engine.schedule import ScheduleItem, create_schedule
from uopc.ops import GroupOp, Ops
from uopc.shape.shapetracker import ShapeTracker

of = ShapeTracker.from_shape
UPCAST, UNROLL, LOCAL, GROUP = OptOps.UPCAST, OptOps.UNROLL, OptOps.LOCAL, OptOps.GROUP
PADTO, SWAP = OptOps.PADTO, OptOps.SWAP

LEFT, RIGHT = np.arange(-30, 30, dtype=np.int32).reshape(6, 10), np.arange(120, dtype=np.int32) % 7


def load(number, tracker):
    return parameter(number).load(tracker.to_uop())


def kernel_graph(shape, value):
    return parameter(0).store(of(shape).to_uop(), value).sink()


def reduced(op, value, *axes):
    return UOp(Ops.REDUCE_AXIS, value.dtype, (value,), (op, axes))


def product_graph(op=Ops.ADD):
    """A 6 x 10 by 10 x 12 product. With MAX, padding with zeros would change the result."""
    left = load(1, of((6, 1, 10)).expand((6, 12, 10)))
    right = load(2, of((1, 10, 12)).permute((0, 2, 1)).expand((6, 12, 10)))
    return kernel_graph((6, 12, 1), reduced(op, left * right - 1, 2))


def check_product(kernel, op):
    terms = LEFT[:, :, None] * RIGHT.reshape(10, 12) - 1
    expected = terms.sum(1) if op is Ops.ADD else terms.max(1)
    found = run(CompiledRunner(kernel.to_program()), [0] * 72, LEFT, RIGHT)[0]
    assert found == expected.ravel().tolist(), kernel.applied_opts


def ops_in(graph):
    return {node.op for node in graph.toposort}


def test_a_schedule_lists_kernels_in_an_order_that_can_run(device):
    x = Tensor([1, 2, 3])
    middle = (x * 2).contiguous()
    result = middle + x
    first, second = schedule = create_schedule([result.lazydata])
    assert first.ast.op is second.ast.op is Ops.SINK
    assert first.inputs == (x.lazydata.base.realized,) and len(first.outputs) == 1
    assert set(second.inputs) == {*first.outputs, *first.inputs}
    assert second.bufs == second.outputs + second.inputs and not second.outputs[0].is_allocated()
    run_schedule(schedule)
    assert contents(second.outputs[0]).tolist() == [3, 6, 9]
    GlobalCounters.reset()
    assert result.schedule() == [] and result.tolist() == [3, 6, 9]
    assert GlobalCounters.kernel_count == 0


def test_a_cast_of_a_constant_needs_no_kernel_and_a_bitcast_one(device):
    assert create_schedule([Tensor(2.5).cast(dtypes.int).lazydata]) == []
    (item,) = create_schedule([Tensor(2.5).bitcast(dtypes.uint).lazydata])
    lowered = lower_schedule_item(item)
    assert Ops.BITCAST in {node.op for node in lowered.prg.p.uops}
    lowered.run()
    assert contents(item.outputs[0]).tolist() == [0x40200000]


@pytest.mark.parametrize("name", ["exp", "log", "sin", "sqrt"])
def test_functions_stay_unary_ops_in_the_graph(name):
    (item,) = getattr(Tensor.empty(4, device="INTERP"), name)().schedule()
    assert len(ops_in(item.ast) & GroupOp.Unary) == 1


def test_lowered_items_run_and_run_again(device):
    x = Tensor([1, 2, 3])
    items = list(lower_schedule(((x + 1).contiguous() * x).schedule()))
    assert all(isinstance(i, ExecItem) and isinstance(i.prg, CompiledRunner) for i in items)
    assert items[0].run() is None and items[1].run(wait=True) > 0
    assert contents(items[1].bufs[0]).tolist() == [2, 6, 12]
    x.lazydata.base.realized.copyin(np.array([4, 5, 6], np.int32).data)
    for item in items:
        item.run()
    assert contents(items[1].bufs[0]).tolist() == [20, 30, 42]


def test_get_kernel_optimises_unless_told_not_to(clang):
    renderer, ast = Device[clang].renderer, kernel_graph((4096,), load(1, of((4096,))) + 1)
    assert get_kernel(renderer, ast).applied_opts
    with Context(NOOPT=1):
        assert get_kernel(renderer, ast).applied_opts == []


def test_the_life_of_a_kernel(device):
    kernel = Kernel(product_graph())
    assert kernel.opts is Device[device].renderer and kernel.full_shape == (6, 12, 10)
    twin = kernel.copy()
    twin.apply_opt(Opt(UPCAST, 0, 2))
    assert kernel.applied_opts == [] and twin.applied_opts == [Opt(UPCAST, axis=0, amt=2)]
    assert kernel.linearize() is kernel and len(kernel.uops) < len(twin.linearize().uops)
    program = kernel.to_program()
    assert (program.name, program.device, program.uops) == ("r_6_12_10", device, kernel.uops)
    assert (program.globals, program.outs) == ([0, 1, 2], [0])
    check_product(kernel, Ops.ADD)


def test_a_sink_is_indexed_for_its_stores_and_a_kernel_takes_one(device):
    ast = product_graph()
    assert ast[0] is ast[-1] is ast.src[0]
    check_product(Kernel(ast[0]), Ops.ADD)
    with pytest.raises(IndexError):
        ast[1]
    with pytest.raises(TypeError, match="only a SINK"):
        ast[0][0]


def test_the_default_schedule_can_be_replayed_from_its_opts(device):
    chosen, replayed = Kernel(product_graph()).hand_coded_optimizations(), Kernel(product_graph())
    for opt in pickle.loads(pickle.dumps(chosen.applied_opts)):
        replayed.apply_opt(opt)
    assert replayed.linearize().uops == chosen.linearize().uops
    check_product(chosen, Ops.ADD)


@pytest.mark.parametrize(
    "opts",
    [
        [Opt(UPCAST, 0, 4), Opt(UPCAST, 1, 4), Opt(UNROLL, 0, 3)],
        [Opt(UPCAST, 0, 0), Opt(UNROLL, 0, 0)],
        [Opt(PADTO, 0, 4), Opt(PADTO, 2, 8), Opt(SWAP, 0, 1), Opt(UPCAST, 1, 4)],
        [Opt(OptOps.VECTOR, 2, 4), Opt(OptOps.THREAD, 0, 4)],
        [Opt(UPCAST, 1, 8), Opt(OptOps.STAGE, 0)],
        [Opt(LOCAL, 0, 4), Opt(LOCAL, 1, 3), Opt(UPCAST, 1, 2)],
        [Opt(GROUP, 0, 4)],
        [Opt(LOCAL, 1, 0), Opt(GROUP, 0, 5), Opt(UNROLL, 0, 2)],
    ],
    ids=lambda opts: "-".join(opt.op.name for opt in opts),
)
def test_transforms_change_the_program_and_not_the_result(device, opts):
    if opts[0].op in (LOCAL, GROUP) and not Device[device].renderer.has_local:
        with pytest.raises(KernelOptError, match="no work groups"):
            Kernel(product_graph()).apply_opt(opts[0])
        return
    for op in (Ops.ADD, Ops.MAX):
        kernel = Kernel(product_graph(op))
        for opt in opts:
            before = kernel.linearize().uops
            kernel.apply_opt(opt)
            assert kernel.linearize().uops != before
        check_product(kernel, op)


def test_whatever_transforms_are_accepted_keep_the_result(device):
    accepted, seeds = [], 10 if device != "INTERP" else 150
    for seed in range(seeds):
        rng = random.Random(seed)
        op = rng.choice((Ops.ADD, Ops.MAX))
        kernel = Kernel(product_graph(op))
        for _ in range(10):
            opt = Opt(
                rng.choice(list(OptOps)), rng.randint(0, 2), rng.choice((0, 1, 2, 2, 3, 4, 8))
            )
            with contextlib.suppress(KernelOptError):
                kernel.apply_opt(opt)
        check_product(kernel, op)
        accepted += [opt.op for opt in kernel.applied_opts]
    assert len(accepted) >= 2 * seeds and len(set(accepted)) >= 5


def test_an_amount_of_zero_takes_the_whole_axis(device):
    for op, extents in ((UPCAST, [10, 12]), (UNROLL, [6, 12])):
        kernel = Kernel(product_graph())
        kernel.apply_opt(Opt(op, 0, 0))
        assert sorted(u.vmax + 1 for u in kernel.linearize().uops if u.op is Ops.RANGE) == extents


@pytest.mark.parametrize(
    ("opt", "reason"),
    [
        (Opt(UPCAST, 2, 2), "no such axis"),
        (Opt(UPCAST, -1, 2), "no such axis"),
        (Opt(UPCAST), "no such axis"),
        (Opt(UNROLL, 1, 2), "no such axis"),
        (Opt(GROUP, 1, 2), "no such axis"),
        (Opt(UPCAST, 0, 7), "shorter"),
        (Opt(UPCAST, 0, 1), "between 2"),
        (Opt(UPCAST, 0, -2), "negative"),
        (Opt(UPCAST, 0, 2**62), "between 2"),
        (Opt(UPCAST, 0, 2**80), "64 bits"),
        (Opt(PADTO, 0, 0), "between 2"),
        (Opt(SWAP, 0, 0), "another output axis"),
        (Opt(SWAP, 0, 2), "another output axis"),
        (Opt(OptOps.VECTOR, 1, 3), "power of two"),
        (Opt(OptOps.TC, 0, 1), "no tensor cores|not a matrix product"),
    ],
    ids=str,
)
def test_an_illegal_transform_is_refused_and_changes_nothing(device, opt, reason):
    kernel = Kernel(product_graph())
    before = kernel.linearize().uops
    with pytest.raises(KernelOptError, match=reason):
        kernel.apply_opt(opt)
    assert kernel.applied_opts == [] and kernel.linearize().uops == before


def test_masks_and_several_outputs(device):
    padded = of((3,)).pad(((1, 2),))
    valid = UOp(Ops.VALID, dtypes.bool, (padded.to_uop(),))
    value, whole = load(2, padded), of((6,)).to_uop()
    ast = parameter(0).store(whole, value).sink(parameter(1).store(whole, valid.where(value, -1)))
    runner = CompiledRunner(get_kernel(Device[device].renderer, ast).to_program())
    assert runner.p.outs == [0, 1]
    assert run(runner, [9] * 6, [9] * 6, [4, 5, 6])[:2] == [
        [0, 4, 5, 6, 0, 0],
        [-1, 4, 5, 6, -1, -1],
    ]


def test_one_kernel_serves_every_value_of_a_symbolic_shape(device):
    rows, columns = Variable("rows", 1, 40), Variable("columns", 0, 70)
    ast = kernel_graph((rows, 1), reduced(Ops.ADD, load(1, of((rows, columns))) * rows, 1))
    padded = Kernel(ast)
    for opt in (Opt(PADTO, 1, 4), Opt(UNROLL, 0, 4), Opt(UPCAST, 0, 3)):
        padded.apply_opt(opt)
    with pytest.raises(KernelOptError, match="no fixed length"):
        Kernel(ast).apply_opt(Opt(UPCAST, 0, 0))
    for kernel in (get_kernel(Device[device].renderer, ast), padded):
        runner = CompiledRunner(kernel.to_program())
        assert runner.p.vars == [columns, rows]
        for height, width in itertools.product((1, 7, 40), (0, 1, 33, 70)):
            data = np.arange(height * width, dtype=np.int32).reshape(height, width)
            found = run(runner, [-1] * height, data.ravel(), values={rows: height, columns: width})
            assert found[0] == (data.sum(1) * height).tolist()
        with pytest.raises(ValueError, match="buffer 1 .* has 20 elements, but needs 21"):
            run(runner, [0] * 3, [0] * 20, values={rows: 3, columns: 7})


def test_run_schedule_takes_the_values_of_variables(device):
    n = Variable("n", 1, 8)
    ast = kernel_graph((n,), load(1, of((8,)).shrink(((8 - n, 8),))) + n)
    item = ScheduleItem(ast, (buffer_of(device, [0] * 4), buffer_of(device, range(8))))
    run_schedule([item], {n: 3})
    assert contents(item.outputs[0]).tolist() == [8, 9, 10, 0]
    lower_schedule_item(item).run({n: 4})
    assert contents(item.outputs[0]).tolist() == [8, 9, 10, 11]
    with pytest.raises(ValueError, match="no value was given for the variable 'n'"):
        run_schedule([item])


@pytest.mark.parametrize("dtype", [np.int8, np.int32])
def test_sums_with_several_accumulators_survive_the_c_compiler(dtype, clang):
    for length in 17, 32:
        data = np.arange(length, dtype=dtype) % 5
        total = (Tensor(data, clang) + Tensor(data[1:2], clang)).sum().cast(dtype).contiguous()
        (item,) = total.schedule()
        kernel = Kernel(item.ast, Device[clang].renderer)
        kernel.apply_opt(Opt(OptOps.UNROLL, 0, 2))
        ExecItem(CompiledRunner(kernel.to_program()), list(item.bufs)).run()
        assert total.item() == (data + 1).sum()
        assert (Tensor(data / np.float32(2), clang) < Tensor(data, clang)).sum().item() == sum(
            data > 0
        )
