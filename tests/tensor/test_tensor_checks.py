"""Indices, labels and weights that only their values show to be bad."""

import math

import numpy as np
import pytest

from uopc import Tensor, TinyJit, Variable, dtypes, nn
from uopc.engine.realize import run_schedule
from uopc.helpers import GlobalCounters


@pytest.mark.parametrize("dtype", dtypes.ints, ids=str)
def test_an_index_out_of_range_is_named(dtype, device):
    x = Tensor([[1, 2, 3], [4, 5, 6]])
    for wild in {dtypes.max(dtype), dtypes.min(dtype) or 3, min(2**32 + 1, dtypes.max(dtype))}:
        picked = x[:, Tensor([1, wild], dtype=dtype)]
        for _ in range(2):
            with pytest.raises(IndexError, match=f"index {wild} is out .* axis 1 of size 3"):
                picked.tolist()
    assert x[:, Tensor([2, 0], dtype=dtype)].tolist() == [[3, 1], [6, 4]]


@pytest.mark.parametrize("count", [3, 1000, 70_001])
def test_one_bad_index_among_many(count, device):
    x, index = Tensor.arange(5.0), np.arange(count) % 10 - 5
    assert x[Tensor(index)].sum().item() == np.arange(5)[index].sum()
    index[count // 2] = -6
    with pytest.raises(IndexError, match="index -6 "):
        x[Tensor(index)].sum().item()


@pytest.mark.parametrize(
    "use",
    [
        "x[bad]",
        "x[bad][:1] * 0",
        "x[good[bad]]",
        "x[Tensor(7)]",
        "x[Tensor.arange(8)[5::2]]",
        "x.gather(0, bad.reshape(2, 1))",
        "x.scatter(0, bad.reshape(2, 1), 1.0)",
        "x.scatter_reduce(0, bad.reshape(2, 1), x, 'mean')",
        "x[bad].sum().gradient(x)[0]",
        "x[0, :2].reshape(1, 1, 2).max_unpool2d(bad.reshape(1, 1, 2), (1, 1))",
        "bad.one_hot(6)",
        "x[:2].cross_entropy(bad)",
        "x[:2].cross_entropy(bad).gradient(x)[0]",
        "x[:2].nll_loss(bad, Tensor.ones(6), ignore_index=3)",
        "x[:2].sparse_categorical_crossentropy(bad.float())",
        "nn.Embedding(6, 2)(bad)",
    ],
)
@pytest.mark.parametrize("is_lazy", [False, True])
def test_every_use_of_an_index_checks_it(use, is_lazy, device):
    bad = Tensor([0, 6]) + 1 if is_lazy else Tensor([1, 7])
    names = {"x": Tensor.ones(6, 6).contiguous(), "good": Tensor([0, 1]), "bad": bad}
    with pytest.raises(IndexError, match=r" 7 is out of range .* [26]"):
        eval(use, {"Tensor": Tensor, "nn": nn, **names}).tolist()


def test_negative_ids_and_labels_do_not_count_from_the_end(device):
    logits, minus_one = Tensor.zeros(2, 3), Tensor([0, -1])
    for use in nn.Embedding(3, 2), logits.cross_entropy, lambda labels: labels.one_hot(3):
        with pytest.raises(IndexError, match=" -1 is out of range .* 3"):
            use(minus_one).tolist()
    assert logits.sparse_categorical_crossentropy(minus_one).item() == pytest.approx(math.log(3))


def test_empty_axes_and_indices():
    assert Tensor.zeros(0, 2)[Tensor([], dtype=dtypes.int32)].shape == (0, 2)
    with pytest.raises(IndexError, match="size 0"):
        Tensor.zeros(0, 2)[Tensor([0])]


def test_the_size_may_be_a_variable(device):
    @TinyJit
    def pick(x, length, index):
        return x[:length][index]

    x, length = Tensor.arange(10).realize(), Variable("length", 0, 10)
    assert [pick(x, length.bind(n), Tensor([-1, 3])).tolist() for n in (4, 5, 6)][-1] == [5, 3]
    for size, index in (3, 3), (2, -3), (0, 0):
        with pytest.raises(IndexError, match=f"index {index} .* size {size}"):
            pick(x, length.bind(size), Tensor([0, index])).tolist()


def test_a_bad_write_changes_nothing(device):
    x, bad = Tensor([1, 2, 3]), Tensor([0, 3])
    for write in lambda: x.__setitem__(bad, 9), lambda: x.assign(x[bad].sum()):
        with pytest.raises(IndexError, match="index 3"):
            write()
    assert x.tolist() == [1, 2, 3]


def test_a_replay_fails_as_a_plain_call_would(device):
    log, calls = Tensor.zeros(4).contiguous(), Tensor.zeros(2).contiguous()

    @TinyJit
    def note(place):
        calls[0] += 1
        log[place] += 1

    for place in range(4):
        note(Tensor([place]))
    with pytest.raises(IndexError, match="index 4 .* size 4"):
        note(Tensor([4]))
    note(Tensor([-1]))
    assert (log.tolist(), calls.tolist()) == ([1, 1, 1, 2], [6, 0])


def test_a_replayed_function_can_catch_the_error(device):
    table, found = Tensor([5, 6]), Tensor([0])

    @TinyJit
    def look_up(place):
        try:
            found.assign(table[place])
        except IndexError:
            found.assign(-1)
        return found + 0

    assert [look_up(Tensor([i])).item() for i in (0, 1, 0, 2, 1)] == [5, 6, 5, -1, 6]
    assert look_up.why_not_replayed is None


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit], ids=["plain", "replayed"])
def test_training_goes_on_after_a_bad_label(wrap, device):
    def trained(batches):
        weight = Tensor([[0.5, -1.0], [2.0, 0.25]])
        optimizer = nn.optim.Adam([weight], lr=0.1)

        @wrap
        @Tensor.train()
        def step(labels):
            optimizer.zero_grad()
            weight.cross_entropy(labels).backward()
            optimizer.step()

        for labels in batches:
            if max(labels) < 2:
                step(Tensor(labels))
                continue
            with pytest.raises(IndexError, match="label 2 .* 2 classes"):
                step(Tensor(labels))
        return weight.tolist()

    good = [[0, 1], [1, 1], [1, 0]]
    assert trained([*good, [0, 2], *good]) == trained([*good, *good])


def test_a_schedule_is_checked_too(device):
    x = Tensor([1, 2, 3])
    with pytest.raises(IndexError, match="index 3"):
        run_schedule(x[Tensor([2]) + 1].schedule())
    picked = x[Tensor([1]) + 1]
    run_schedule(picked.schedule())
    assert picked.tolist() == [3]


@pytest.mark.parametrize("count", [2, 1000])
@pytest.mark.parametrize("is_exported_later", [False, True])
def test_another_library_cannot_change_indices_after_their_check(is_exported_later, count):
    array = np.arange(count, dtype=np.int32) % 2
    index = Tensor(array, "CPU") if is_exported_later else Tensor.from_dlpack(array, "CPU")
    picked = Tensor([5, 6], "CPU")[index]
    (picked + 1).realize()
    np.from_dlpack(index)[...] = 9
    assert picked.tolist() == [5, 6] * (count // 2)


def test_indices_that_are_known_to_be_good_cost_no_kernel():
    x = Tensor.ones(300, 4).contiguous().realize()
    pixels = Tensor(np.zeros(1000, np.uint8))
    for index in Tensor([1, 2]), Tensor.arange(300), pixels:
        GlobalCounters.reset()
        x[index].realize()
        assert GlobalCounters.kernel_count == 1


@pytest.mark.parametrize("label", [0.5, -1.25, math.nan])
def test_fractional_labels(label, device):
    logits = Tensor.zeros(2, 3)
    assert logits.cross_entropy(Tensor([2.0, -100.0])).item() == pytest.approx(math.log(3))
    with pytest.raises(ValueError, match=f"whole number, not {label}"):
        logits.cross_entropy(Tensor([1.0, label])).item()


@pytest.mark.parametrize("options", [(1, False), (2, False), (5, True)])
@pytest.mark.parametrize("row", [[1, -0.5], [1, math.nan], [math.inf, 1], [0, 0]])
def test_weights_that_are_no_distribution(row, options, device):
    draw = TinyJit(lambda weights: weights.multinomial(*options))
    for _ in range(3):
        assert draw(Tensor([[1.0, 2.0], [3.0, 4.0]])).shape == (2, options[0])
    for function in draw, draw.fxn:
        with pytest.raises(ValueError, match="weights must be"):
            function(Tensor([[1.0, 2.0], row])).tolist()


def test_no_weight_of_zero_is_drawn(device):
    weights = Tensor([1e30, 0, 1e-30, 0])
    assert weights.multinomial(2).tolist() == [0, 2]
    with pytest.raises(ValueError, match="3 different samples from 2 weights"):
        weights.multinomial(3).tolist()


def test_draws_reach_every_weight_of_a_long_row():
    Tensor.manual_seed(0)
    count = 2**24 + 2**23
    drawn = Tensor.ones(count).multinomial(3000, replacement=True).numpy()
    assert np.histogram(drawn, 3, (0, count))[0].min() > 900
    assert np.bincount(drawn % 6).min() > 400


def test_a_bad_batch_leaves_gradients_as_they_were(device):
    weight = Tensor([1.0, 2.0, 3.0], requires_grad=True)
    weight[Tensor([0])].sum().backward()
    with pytest.raises(IndexError, match="index 7"):
        weight[Tensor([7])].sum().backward()
    weight[Tensor([1])].sum().backward()
    assert weight.grad.tolist() == [1, 1, 0]
