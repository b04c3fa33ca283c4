"""From a tensor graph to kernels, a pass at a time."""

from printed import GPU, formula, kernel, kernels, stored, text

from uopc import Tensor, Variable
from uopc.ops import Ops
from uopc.shape.shapetracker import ShapeTracker


def offset_and_mask(tracker):
    return " if ".join(node.render() for node in tracker.to_indexed_uops()).removesuffix(" if True")


def ast(tensor):
    (item,) = tensor.schedule()
    return item.ast


def shapes(tensor):
    """What each kernel reduces, to what."""
    nodes = [node for item in tensor.schedule() for node in item.ast.toposort]
    sums = [node for node in nodes if node.op is Ops.REDUCE_AXIS]
    return "\n".join(f"{node.src[0].st.shape} -> {node.st.shape}" for node in sums)


# Views.


def test_movements_fold_into_one_strided_view():
    moved = ShapeTracker.from_shape((4, 6)).permute((1, 0)).shrink(((1, 5), (0, 4))).stride((2, 1))
    assert offset_and_mask(moved) == "(((ridx0*2)+(ridx1*6))+1)"


def test_padding_is_a_mask():
    assert offset_and_mask(ShapeTracker.from_shape((4,)).pad(((0, 2),))) == "ridx0 if (ridx0<4)"


def test_a_reshape_that_strides_cannot_express_divides():
    flat = ShapeTracker.from_shape((4, 6)).permute((1, 0)).reshape((24,))
    assert offset_and_mask(flat) == "((ridx0//4)+((ridx0%4)*6))"


def test_a_kernel_has_a_view_of_its_output_and_of_each_input():
    views = [node.arg for node in ast(stored(3, 2).T + stored(3)).toposort if node.op is Ops.VIEW]
    assert "\n".join(map(offset_and_mask, views)) == text("""
        ((ridx0*3)+ridx1)
        (ridx0+(ridx1*2))
        ridx1
    """)


# Gradients.


def gradient(function, *shapes):
    """With respect to the first input, as kernels."""
    x, *others = (stored(*shape, requires_grad=True) for shape in shapes)
    result = function(x, *others)
    return kernels(*result.gradient(x, gradient=stored(*result.shape)))


def test_the_gradient_is_multiplied_by_each_derivative():
    assert gradient(Tensor.sin, (4,)) == "sink(store(data0, (load(data1)*cos(load(data2)))))"


def test_the_gradients_of_two_uses_are_added():
    assert (
        gradient(lambda x, y: x * y + x, (4,), (4,))
        == "sink(store(data0, (load(data1)+(load(data1)*load(data2)))))"
    )


def test_the_gradient_of_a_broadcast_is_a_sum():
    assert (
        gradient(Tensor.mul, (3,), (4, 3))
        == "sink(store(data0, reduce_axis((load(data1)*load(data2)))))"
    )


# The canonical form, which is the key of a plan.


def test_buffers_markers_and_the_steps_of_a_view_are_forgotten():
    plain = stored(2, 3).sqrt()
    roundabout = stored(6, requires_grad=True).reshape(3, 2).T.T.reshape(2, 3).detach().sqrt()
    assert formula(plain.uop) == "sqrt(alias(reshape(buffer())))"
    assert (
        formula(roundabout.uop)
        == "sqrt(detach(reshape(permute(permute(reshape(track(alias(reshape(buffer())))))))))"
    )
    assert ast(plain) is ast(roundabout)


def test_equal_parts_become_one():
    x = stored(2, 3)
    assert str(kernel(x.sqrt() * x.T.T.sqrt())) == text("""
        E_6:
          for ridx0 in range(6):
            float: 1 LOAD, 1 SQRT, 1 MUL, 1 STORE
    """)


def test_a_variable_loses_its_value():
    x, n = stored(8), Variable("n", 1, 8)
    assert ast(x[: n.bind(3)].sum()) is ast(x[: n.bind(5)].sum())
    assert str(kernel(x[: n.bind(3)].sum())) == text("""
        r_8:
          float: 1 DEFINE_ACC
          for ridx0 in range(n):
            float: 1 LOAD, 1 ADD
          float: 1 STORE
    """)


# Fusion.


def test_what_comes_before_and_after_a_reduction_joins_its_kernel():
    norms = (stored(4, 8) * stored(8)).sum(1).sqrt()
    assert (
        kernels(norms) == "sink(store(data0, sqrt(view(reduce_axis((load(data1)*load(data2)))))))"
    )


def test_a_sum_that_the_program_holds_is_a_second_output():
    sums = stored(4, 8).sum(1)
    assert "\n".join(formula(store.src[2]) for store in ast(sums.sqrt()).src) == text("""
        sqrt(view(reduce_axis(load(data1, view()))))
        view(reduce_axis(load(data1, view())))
    """)


def test_a_cheap_op_is_repeated_for_a_broadcast_and_a_costly_one_is_stored():
    assert (
        kernels(stored(2, 8) + stored(8) * 2)
        == "sink(store(data0, (load(data1)+view((load(data2)*2.0)))))"
    )
    assert kernels(stored(64, 8) + stored(8).sin()) == text("""
        sink(store(data0, sin(load(data1))))
        sink(store(data0, (load(data1)+load(data2))))
    """)


def test_a_reduction_that_many_outputs_read_is_stored():
    x = stored(4, 8)
    assert kernels(x / x.sum(0)) == text("""
        sink(store(data0, reduce_axis(load(data1))))
        sink(store(data0, (load(data1)/load(data2))))
    """)


def test_contiguous_ends_a_kernel():
    assert kernels(stored(4).sqrt().contiguous() * 2) == text("""
        sink(store(data0, sqrt(load(data1))))
        sink(store(data0, (load(data1)*2.0)))
    """)


# Splitting reductions.


def test_a_short_sum_stays_whole():
    assert shapes(stored(1000).sum()) == "(1000,) -> (1,)"


def test_a_long_sum_with_few_outputs_is_cut_into_pieces_for_threads():
    assert shapes(stored(1 << 18).sum()) == text("""
        (64, 4096) -> (64, 1)
        (64, 1) -> (1, 1)
    """)


def test_what_the_pieces_leave_over_is_summed_apart():
    assert shapes(stored((1 << 18) + 5).sum()) == text("""
        (64, 4096) -> (64, 1)
        (64, 1) -> (1, 1)
        (5,) -> (1,)
    """)


def test_a_gpu_gets_more_pieces():
    assert shapes(stored(1 << 20, device=GPU).sum()) == text("""
        (256, 4096) -> (256, 1)
        (256, 1) -> (1, 1)
    """)
