import collections
import copy
import gc
import threading
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from replays import Counted

from uopc import Context, Device, GlobalCounters, Tensor, TinyJit, Variable, dtypes
from uopc.engine.jit import JitError
from uopc.engine.realize import ExecItem


def counted(function):
    return Counted(TinyJit, function)


def floats(*shape, seed=0):
    return np.random.default_rng(seed).integers(-5, 5, shape).astype(np.float32)


def test_a_replay_runs_no_python_and_leaves_earlier_results_intact(device):
    product = counted(lambda a, b: (a @ b + 1).relu())
    pairs = [(floats(3, 4, seed=i), floats(4, 2, seed=i + 9)) for i in range(5)]
    results = [product(Tensor(a), b=Tensor(b)) for a, b in pairs]
    assert product.runs == 2
    for (a, b), result in zip(pairs, results, strict=True):
        assert result.lazydata.base.realized is not None
        assert_array_equal(result.numpy(), np.maximum(a @ b + 1, 0))


def test_other_shapes_dtypes_aliasing_and_python_arguments_record_again(device):
    combine = counted(lambda a, b, scale: a * scale if a is b else a * scale - b)
    x, y = floats(4), floats(4, seed=1)
    for _ in range(3):
        for a, b in ((x, y), (x[:3], y[:3]), (x.astype(np.int32), y.astype(np.int32))):
            for scale in (2, 3):
                assert_array_equal(combine(Tensor(a), Tensor(b), scale).numpy(), a * scale - b)
        same = Tensor(x)
        assert_array_equal(combine(same, same, 2).numpy(), x * 2)
    assert combine.runs == 2 * 7


def test_equal_python_arguments_of_other_types_are_told_apart():
    scale = TinyJit(lambda x, by: x * by)
    for by, dtype in [(1, dtypes.int32), (1.0, dtypes.float32)] * 3:
        assert scale(Tensor([1]), by).dtype is dtype


def test_arguments_may_be_views_constants_lazy_or_empty(device):
    double = counted(lambda x: x * 2)
    data = floats(6, 6)
    whole = Tensor(data)
    cases = [
        (whole[:2, :3], data[:2, :3]),
        (whole[3:5, 1:4], data[3:5, 1:4]),
        (whole.T[:2, ::-2], data.T[:2, ::-2]),
        (Tensor.full((2, 3), 4.0), np.full((2, 3), 4)),
        (Tensor(data[:2, :3]) + 1, data[:2, :3] + 1),
    ]
    for tensor, array in cases + [(whole[:0], data[:0])] * 3:
        assert_array_equal(double(tensor).numpy(), array * 2)
    assert double.runs == 4


def test_nested_arguments_and_results():
    Pair = collections.namedtuple("Pair", "low high")
    sort = counted(
        lambda d: {"pair": Pair(d["a"].minimum(d["b"][0]), [d["a"].maximum(d["b"][0])]), "n": 2}
    )
    for i in range(4):
        result = sort({"a": Tensor([i]), "b": [Tensor([2])]})
        assert result["n"] == 2 and isinstance(result["pair"], Pair)
        assert (result["pair"].low.item(), result["pair"].high[0].item()) == (min(i, 2), max(i, 2))
    assert sort.runs == 2


def test_an_array_argument_is_never_taken_for_a_constant():
    add, offsets = TinyJit(lambda x, array: x + Tensor(array)), np.zeros(1, np.int32)
    for i in range(4):
        offsets[0] = i
        assert add(Tensor([1]), offsets).item() == i + 1


def test_captured_tensors_are_read_and_assigned_on_every_call(device):
    scale, total = Tensor(1.0), Tensor.zeros(2)
    accumulate = counted(lambda x: total.assign(total + x * scale))
    for i in range(5):
        scale.assign(i)
        assert accumulate(Tensor([1.0, 2.0])) is total
    assert total.tolist() == [10, 20] and accumulate.runs == 2


def test_a_captured_tensor_that_is_also_an_argument():
    weight = Tensor([2.0])
    scale = TinyJit(lambda x: x * weight)
    assert [scale(x).item() for x in (weight, weight, weight, Tensor([5.0]))] == [4, 4, 4, 10]


def test_a_captured_tensor_that_is_replaced_by_another_is_noticed():
    state = {"w": Tensor([1.0])}
    scale = TinyJit(lambda x: x * state["w"])
    for i in range(6):
        if i == 4:
            state["w"] = Tensor([7.0])
        assert scale(Tensor([2.0])).item() == (2 if i < 4 else 14)


def test_assigning_from_an_overlapping_view(device):
    shift = TinyJit(lambda x: x[1:].assign(x[:-1]))
    array = np.arange(40)
    tensor = Tensor(array)
    for _ in range(5):
        shift(tensor)
        array[1:] = array[:-1]
    assert_array_equal(tensor.numpy(), array)


def test_an_update_in_a_replay_spares_what_still_reads_the_old_value(device):
    cache = Tensor(np.zeros(1 << 16, np.float32))
    write = TinyJit(lambda x: cache[:2].assign(x))
    for i in range(3):
        write(Tensor([i, i], dtype="float32"))
    before = cache + 0
    write(Tensor([9.0, 9.0]))
    assert before[:2].tolist() == [2, 2] and cache[:3].tolist() == [9, 9, 0]


def test_random_draws_are_those_of_plain_calls(device):
    def noisy():
        return Tensor.rand(3) + Tensor.rand(3)

    def sequence(function):
        Tensor.manual_seed(5)
        return [function().tolist() for _ in range(5)] + [Tensor.rand(3).tolist()]

    plain = sequence(noisy)
    assert sequence(TinyJit(noisy)) == plain and len(set(map(tuple, plain))) == 6


@pytest.mark.parametrize("clears", [True, False])
def test_training_steps_equal_plain_ones(device, clears):
    def train(wrap):
        weight = Tensor(floats(3, 2), requires_grad=True)

        def step(x):
            if clears:
                weight.grad = None
            loss = (x @ weight).square().mean()
            loss.backward()
            weight.assign(weight.detach() - 0.001 * weight.grad)
            return loss

        step = wrap(step)
        losses = [step(Tensor(floats(4, 3, seed=i))).item() for i in range(5)]
        return losses, weight.numpy(), weight.grad.numpy()

    for got, expected in zip(train(TinyJit), train(lambda step: step), strict=True):
        assert_allclose(got, expected, rtol=1e-5)


def test_gradients_through_a_replay_are_refused_and_never_zero():
    weight, x = Tensor([2.0], requires_grad=True), Tensor([3.0])
    scale, double = TinyJit(lambda x: x * weight), TinyJit(lambda x: x * 2)
    for _ in range(3):
        scaled, doubled = scale(x), double(x)
    with pytest.raises(JitError, match="gradients do not flow"):
        (scaled + weight).sum().backward()
    with pytest.raises(RuntimeError, match="dropped"):
        doubled.sum().gradient(x)


def test_training_mode_has_its_own_recording():
    mode = TinyJit(lambda x: x + Tensor.training)
    for training in [False, True] * 3:
        with Tensor.train(training):
            assert mode(Tensor([0])).item() == training


def test_a_growing_sequence_is_recorded_once(device):
    cache = Tensor.zeros(9, 2).contiguous()

    def append(row, position):
        cache.shrink(((position, position + 1), None)).assign(row)
        seen = cache.shrink(((0, position + 1), None))
        return seen * 2, seen.sum(0)

    append, rows = counted(append), floats(9, 2)
    for i in range(9):
        doubled, total = append(Tensor(rows[i : i + 1]), Variable("position", 0, 8).bind(i))
        assert_array_equal(doubled.numpy(), rows[: i + 1] * 2)
        assert_array_equal(total.numpy(), rows[: i + 1].sum(0))
    assert append.runs == 2


def test_arguments_of_symbolic_shape(device):
    total, data = counted(lambda x: x.sum(1)), floats(3, 8)
    for length in range(1, 9):
        size = Variable("length", 1, 8).bind(length)
        for x in (
            Tensor(data[:, :length]).reshape(3, size),
            Tensor(data).shrink((None, (0, size))),
        ):
            assert_array_equal(total(x).numpy(), data[:, :length].sum(1))
    assert total.runs == 2


def test_a_value_that_a_plain_call_refuses_is_refused():
    data = Tensor([1, 2, 3, 4])
    head = TinyJit(lambda count: data.shrink(((0, count),)).sum())
    assert [head(Variable("count", 1, 9).bind(i)).item() for i in (1, 2, 4)] == [1, 3, 10]
    with pytest.raises(ValueError, match="SHRINK"):
        head(Variable("count", 1, 9).bind(5))


@pytest.mark.parametrize(
    "action",
    [
        lambda x, n, items: x.item(),
        lambda x, n, items: x.numpy(),
        lambda x, n, items: n.val,
        lambda x, n, items: n.unbind(),
        lambda x, n, items: x.schedule(),
        lambda x, n, items: Tensor.manual_seed(0),
        lambda x, n, items: items.append(x),
        lambda x, n, items: x.replace(x.cast("int32")),
    ],
)
def test_what_cannot_be_replayed_runs_once_for_each_call(action):
    calls, log = Tensor([0]), []

    def quiet(*args):
        calls.assign(calls + 1)
        action(*args)

    def logged(*args):
        log.append(len(log))
        quiet(*args)

    for function in map(TinyJit, (quiet, logged)):
        for _ in range(5):
            function(Tensor([1.0]), Variable("n", 0, 3).bind(1), [])
            assert function.why_not_replayed
    assert calls.item() == 10 and log == [0, 1, 2, 3, 4]


def test_a_branch_on_a_value_is_taken_anew():
    magnitude = TinyJit(lambda x: x if x.item() > 0 else -x)
    assert [magnitude(Tensor([i])).item() for i in (1, 2, 3, -4, 5, -6)] == [1, 2, 3, 4, 5, 6]
    assert magnitude.why_not_replayed == "a replay cannot read the value of a tensor"


def test_a_new_tensor_that_requires_gradients_can_be_returned():
    make = TinyJit(lambda: Tensor([2.0], requires_grad=True))
    for _ in range(4):
        (weight := make()).square().sum().backward()
        assert weight.grad.tolist() == [4]


def test_a_tensor_that_is_kept_has_its_value_and_its_gradient():
    weight = Tensor([1.0], requires_grad=True)
    state = [Tensor([0.0])]

    @TinyJit
    def advance(x):
        state[0] = state[0] + x * weight
        return state[0]

    assert [advance(Tensor([float(i)])).item() for i in range(5)] == [0, 1, 3, 6, 10]
    state[0].sum().backward()
    assert weight.grad.tolist() == [10] and advance.why_not_replayed == "it changes state[0]"


class Scaler:
    def __init__(self, factor):
        self.factor = Tensor([factor])

    @TinyJit
    def scale(self, x):
        """Multiplies."""
        return x * self.factor


def test_each_instance_has_its_own_recordings_which_go_with_it():
    first, second = Scaler(2), Scaler(3)
    for i in range(4):
        assert (first.scale(Tensor([i])).item(), second.scale(Tensor([i])).item()) == (2 * i, 3 * i)
    third = copy.copy(first)
    third.factor = Tensor([5])
    assert third.scale(Tensor([1])).item() == 5 and Scaler.scale.__doc__ == "Multiplies."
    reference = weakref.ref(second)
    del second
    gc.collect()
    assert reference() is None


def test_reset_jit_cache_nesting_and_the_switch():
    inner = TinyJit(lambda x: (x + 1).realize())
    outer = counted(lambda x: inner(x) * 2)
    assert outer.jit_cache == []
    assert [outer(Tensor([i])).item() for i in range(3)] == [2, 4, 6]
    assert [type(item) for item in outer.jit_cache] == [ExecItem, ExecItem]
    GlobalCounters.reset()
    outer(Tensor([0]))
    assert (GlobalCounters.kernel_count, outer.runs) == (2, 2)
    with Context(JIT=0):
        assert (outer(Tensor([1])).item(), outer.runs) == (4, 3)
    outer.reset()
    assert outer.jit_cache == []


def test_threads_record_and_replay_over_the_same_weights():
    weight, results = Tensor(floats(64, 64)), {}
    product = TinyJit(lambda x: x @ weight)

    def work(seed):
        results[seed] = [product(Tensor(floats(64, 64, seed=seed))).numpy() for _ in range(20)]

    threads = [threading.Thread(target=work, args=(seed,)) for seed in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed in range(4):
        assert_array_equal(results[seed], [floats(64, 64, seed=seed) @ floats(64, 64)] * 20)


def test_a_recording_is_for_one_default_device(monkeypatch):
    jitted = TinyJit(lambda: Tensor.arange(3) * 2)
    for name in ("CPU", "INTERP", "CPU"):
        monkeypatch.setattr(Device, "DEFAULT", name)
        assert [jitted().device for _ in range(3)] == [name] * 3


def test_prune_changes_nothing_and_calls_are_counted():
    weight = Tensor([1.0, 2.0]).realize()

    @TinyJit(prune=True)
    def shifted(x):
        return (weight * 2).contiguous() + x

    assert shifted.prune and shifted.captured is None
    for n in range(4):
        weight.assign(Tensor([n, 2.0])).realize()
        assert shifted(Tensor([1.0, n])).tolist() == [2 * n + 1, 4 + n]
    assert shifted.why_not_replayed is None and shifted.cnt == 4
    assert len(shifted.captured) == len(shifted.jit_cache) > 0
    shifted.reset()
    assert shifted.cnt == 0 and shifted.captured is None
    with pytest.raises(TypeError, match="prunes"):
        TinyJit(abs, prunes=True)
