"""tinygrad's ways to state a function and its gradient: custom_kernel, function and call."""

import optional
import pytest

import uopc.uop.ops
from uopc import Tensor, TinyJit, UOp, dtypes, function, vmap

pytestmark = pytest.mark.usefixtures("device")


def product_and_sum(c, d, a, b):
    i = UOp.range(2, 0)
    return UOp.group(c[i].store(a[i] * b[i]), d[i].store(a[i] + b[i])).end(i).sink()


def both(a, b, grad_fxn):
    outputs = Tensor.empty(2), Tensor.empty(2)
    return Tensor.custom_kernel(*outputs, a, b, fxn=product_and_sum, grad_fxn=grad_fxn)


def leaves():
    return Tensor([1.0, 2], requires_grad=True), Tensor([3.0, 4], requires_grad=True)


def gradients(loss, *targets):
    return [x.tolist() for x in loss.sum().gradient(*targets)]


# Programs for either package. Their rules are not the true gradients, so that using them shows.
def kernel_with_nodes(t, a, b):
    def kernel(c, a, b):
        i = t.UOp.range(2, 0)
        return c[i].store(a[i] * b[i]).end(i).sink(arg=t.uop.ops.KernelInfo(name="product"))

    def rule(gradient, call):
        c, a, _ = call.src[1:]
        return None, gradient * c.after(call), (t.Tensor(gradient) * t.Tensor(a) * 10).uop

    return t.Tensor.custom_kernel(a.empty_like(), a, b, fxn=kernel, grad_fxn=rule)[0]


def function_with_keywords(t, a, b):
    @t.function(grad_fxn=lambda g, call: (g * call.src[1], g * 10))
    def scaled(n, y, x):
        return x * y * n

    return scaled(2, b, x=a)


def function_of_one_tensor_twice(t, a, b):
    return t.function(lambda x, y: x * y, grad_fxn=lambda g, call: (g * 7,))(a, a) + b


def function_with_two_results(t, a, b):
    pair = t.function(lambda x, y: (x * y, x + y), grad_fxn=lambda g, h, call: (g, h))(a, b)
    return pair[0] + 2 * pair[1]


def plain_method(t, a, b):
    class Layer:
        def __init__(self):
            self.weight = b

        @t.function(precompile=True, allow_implicit=True)
        def __call__(self, x):
            return x * self.weight

    return Layer()(a)


def call_of_tensors(t, a, b):
    return a.call(b, fxn=a.as_param(0) * b.as_param(1).flip(0))


def call_of_nodes(t, a, b):
    x, y = (t.UOp.param(slot, t.dtypes.float, (2,)) for slot in (0, 1))
    return t.Tensor.call(a, b, fxn=x * y + 1, grad_fxn=lambda g, call: (g, g * call.src[2]))


PROGRAMS = [
    (kernel_with_nodes, [3, 8], [[3, 8], [10, 20]]),
    (function_with_keywords, [6, 16], [[10, 10], [3, 4]]),
    (function_of_one_tensor_twice, [4, 8], [[7, 7], [1, 1]]),
    (function_with_two_results, [11, 20], [[1, 1], [2, 2]]),
    (plain_method, [3, 8], [[3, 4], [1, 2]]),
    (call_of_tensors, [4, 6], [[4, 3], [2, 1]]),
    (call_of_nodes, [4, 9], [[1, 1], [3, 4]]),
]


@pytest.mark.parametrize(("program", "value", "slopes"), PROGRAMS)
def test_values_and_gradients(program, value, slopes):
    a, b = leaves()
    result = program(uopc, a, b)
    assert result.tolist() == value and gradients(result, a, b) == slopes
    result.sum().backward()
    assert [a.grad.tolist(), b.grad.tolist()] == slopes


@pytest.mark.parametrize(("program", "value", "slopes"), PROGRAMS)
def test_tinygrad_agrees(program, value, slopes):
    t = optional.package("tinygrad")
    with t.Context(DEV="PYTHON"):
        a, b = t.Tensor([1.0, 2]).realize(), t.Tensor([3.0, 4]).realize()
        result = program(t, a, b)
        assert gradients(result, a, b) == slopes and result.tolist() == value


@pytest.mark.parametrize("program", [p[0] for p in PROGRAMS if p[0] is not plain_method])
def test_they_are_replayed(program):
    def step(a, b):
        result = program(uopc, a, b)
        return result, *result.sum().gradient(a, b)

    replayed = TinyJit(step)
    for n in range(5):
        given = Tensor([n, 2.0]), Tensor([3.0, -n])
        assert [x.tolist() for x in replayed(*given)] == [x.tolist() for x in step(*given)]
    assert replayed.why_not_replayed is None


def test_a_rule_gets_each_written_tensors_gradient_and_the_rest_pass_theirs_on():
    def rule(of_product, of_sum, call):
        a, b = call.src[3:]
        return None, None, of_product * b + of_sum, of_product * a + of_sum

    a, b = leaves()
    product, total, same, _ = both(a, b, rule)
    assert gradients(product + 2 * total + 100 * same, a, b) == [[105, 106], [3, 4]]
    assert gradients(total, a, b) == [[1, 1], [1, 1]]


def test_a_rule_for_one_gradient_covers_the_first_output_and_may_read_the_others():
    a, b = leaves()
    product, total, *_ = both(a, b, lambda g, call: (None, None, g * call.src[2].after(call), None))
    (slope,) = product.sum().gradient(a)
    assert [item.ast.op.name for item in slope.schedule(product, total)].count("KERNEL") == 1
    assert slope.tolist() == [4, 6]
    for loss in (total, slope):
        with pytest.raises(RuntimeError, match="has no gradient"):
            gradients(loss, a)


def test_a_rule_that_returns_nodes_can_be_differentiated():
    cube = function(lambda x: x**3, grad_fxn=lambda g, call: ((g * 3 * call.src[1] ** 2).uop,))
    a, _ = leaves()
    assert gradients(cube(a).sum().gradient(a)[0], a) == [[6, 12]]


def test_tensors_that_are_closed_over_get_their_usual_gradients():
    a, b = leaves()
    rule = lambda g, call: (g * 7,)  # noqa: E731
    assert gradients(function(lambda x: x * b, grad_fxn=rule)(a), a, b) == [[7, 7], [1, 2]]
    assert gradients(a.call(fxn=a.as_param(0) * b, grad_fxn=rule), a, b) == [[7, 7], [1, 2]]


def test_a_body_may_be_called_often_and_inside_others():
    x, y = (UOp.param(slot, dtypes.float, (2, 2)) for slot in (0, 1))
    body = (x.T @ y).softmax() + x[0].cumsum() - y[Tensor([1, 1])]
    swapped = y.call(x, fxn=body)
    for a, b in [(Tensor.eye(2), Tensor.ones(2, 2)), (Tensor.rand(2, 2).T, Tensor.rand(4, 2)[::2])]:
        expected = (a.T @ b).softmax() + a[0].cumsum() - b[Tensor([1, 1])]
        for result in (a.call(b, fxn=body), b.call(a, fxn=swapped)):
            assert result.flatten().tolist() == pytest.approx(expected.flatten().tolist(), abs=1e-6)


def test_a_body_from_outside_works_under_tinyjit_and_vmap():
    weight = Tensor([1.0, 2]).realize()
    body = weight.as_param(0) * weight
    replayed = TinyJit(lambda x: x.call(fxn=body))
    assert [replayed(Tensor([n, 1.0])).tolist() for n in range(4)] == [[n, 2] for n in range(4)]
    assert vmap(lambda x: x.call(fxn=body))(Tensor.eye(2)).tolist() == [[1, 0], [0, 2]]


def test_a_body_made_under_tinyjit_reads_its_tensors_afresh():
    weight = Tensor([1.0, 2]).realize()
    replayed = TinyJit(lambda x: x.call(fxn=x.as_param(0) * weight))
    for n in range(5):
        weight.assign(Tensor([n, 2.0])).realize()
        assert replayed(Tensor([3.0, n])).tolist() == [3 * n, 2 * n]


def test_a_function_may_assign_to_its_arguments():
    a = Tensor([1.0, 2])
    assert function(lambda x: x.assign(x + 1) * 2)(a).tolist() == [4, 6] and a.tolist() == [2, 3]


class Holder:
    def __init__(self, tensor):
        self.tensor = tensor


@pytest.mark.parametrize(
    ("program", "error", "message"),
    [
        (lambda a: a.call(fxn=a.as_param(1) + 1), TypeError, "uses slot 1, but has 1"),
        (lambda a: a[:1].call(fxn=a.as_param(0)), TypeError, r"argument 0 must be .*\(2,\)"),
        (lambda a: a.int().call(fxn=a.as_param(0)), TypeError, "argument 0 must be"),
        (lambda a: a.call(fxn=abs), TypeError, "UOp"),
        (lambda a: a.as_param(-1), ValueError, "number -1"),
        (lambda a: (a.as_param(0) + 1).tolist(), ValueError, "as_param"),
        (lambda a: both(a, a, lambda g, call: (g, g)), TypeError, "each of 4 tensors"),
        (lambda a: both(a, a, lambda g, call: (g, g, g, g[0])), ValueError, "does not suit"),
        (lambda a: both(a, a, lambda g, call: (call.src[1] * 2).after(call)), TypeError, "after"),
        (lambda a: function(3), TypeError, "something to call"),
        (lambda a: function(print, grad_fxn=print)(Holder(a)), NotImplementedError, "Holder"),
    ],
)
def test_bad_input_is_refused(program, error, message):
    with pytest.raises(error, match=message):
        program(Tensor([1.0, 2]))
