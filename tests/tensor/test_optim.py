"""Optimizers, against their formulas and against PyTorch's."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from numpy.linalg import norm
from numpy.testing import assert_allclose
from optional import package

from uopc import GlobalCounters, Tensor, TinyJit, _core, dtypes
from uopc.nn import optim
from uopc.nn.state import get_state_dict, load_state_dict, safe_load

START = np.random.default_rng(0).standard_normal((4, 4), np.float32)
RATES = 0.1, 0.1, 0.05, 0.02, 0.2


def trained(make, wrap=TinyJit):
    """The weights after a step at each rate on a loss whose gradient is their cosine."""
    weight = Tensor(START)
    optimizer = make([weight])

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()

    for rate in RATES:
        optimizer.lr = rate
        step()
    return weight.numpy()


def lars(w, state, rate, _):
    grad = np.cos(w)
    rate *= 0.5 * norm(w) / (norm(grad) + 0.1 * norm(w))
    state[0] = 0.9 * state[0] + rate * (grad + 0.1 * w)
    return w - state[0]


def lamb(w, state, rate, count):
    state[:] = 0.9 * state[0] + 0.1 * np.cos(w), 0.999 * state[1] + 0.001 * np.cos(w) ** 2
    update = state[0] / (1 - 0.9**count) / (np.sqrt(state[1] / (1 - 0.999**count)) + 1e-6) + 0.1 * w
    return w - rate * norm(w) / norm(update) * update


def muon(w, state, rate, _):
    state[0] = 0.95 * state[0] + np.cos(w)
    left, values, right = np.linalg.svd(np.cos(w) + 0.95 * state[0])
    values /= norm(values)
    for _ in range(3):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return w * (1 - 0.1 * rate) - rate * (left * values) @ right


@pytest.mark.parametrize("wrap", [TinyJit, lambda step: step], ids=["replayed", "plain"])
@pytest.mark.parametrize(
    ("make", "formula"),
    [
        (optim.SGD, lambda w, state, rate, count: w - rate * np.cos(w)),
        (lambda params: optim.LARS(params, weight_decay=0.1, tcoef=0.5), lars),
        (lambda params: optim.LAMB(params, weight_decay=0.1), lamb),
        (lambda params: optim.Muon(params, ns_steps=3), muon),
    ],
    ids=["SGD", "LARS", "LAMB", "Muon"],
)
def test_steps_follow_the_formula(make, formula, wrap, device):
    expected, state = START.astype(np.float64), [0, 0]
    for count, rate in enumerate(RATES, 1):
        expected = formula(expected, state, rate, count)
    assert_allclose(trained(make, wrap), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("SGD", {"momentum": 0.9, "weight_decay": 0.1}),
        ("SGD", {"momentum": 0.5, "nesterov": True}),
        ("Adam", {"eps": 1e-3}),
        ("AdamW", {}),
        ("AdamW", {"weight_decay": 0.3}),
    ],
)
def test_steps_are_pytorchs(name, options):
    torch = package("torch")
    weight = torch.tensor(START, requires_grad=True)
    optimizer = getattr(torch.optim, name)([weight], **options)
    for rate in RATES:
        optimizer.param_groups[0]["lr"] = rate
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
    ours = trained(lambda params: getattr(optim, name)(params, **options))
    assert_allclose(ours, weight.detach().numpy(), atol=1e-5)


@Tensor.train()
def test_only_what_has_a_gradient_moves_and_each_moves_once():
    used, unused, frozen = Tensor([1.0]), Tensor([1.0]), Tensor([1.0], requires_grad=False)
    optimizer = optim.Adam([used, used, unused, frozen, Tensor([1])], lr=0.25)
    assert list(map(id, optimizer.params)) == [id(used), id(unused)] and unused.requires_grad
    (used * frozen).sum().backward()
    optimizer.step()
    assert [used.item(), unused.item(), frozen.item()] == pytest.approx([0.75, 1, 1])
    optimizer.zero_grad()
    (unused * 5).sum().backward()
    optimizer.step()  # its own first step
    assert [used.item(), unused.item()] == pytest.approx([0.75, 0.75])


@Tensor.train()
def test_a_loss_keeps_its_value_from_before_the_step():
    weight = Tensor([3.0])
    optimizer = optim.SGD([weight], lr=0.5)
    loss = (weight * weight).sum().backward()
    optimizer.step()
    assert (loss.item(), weight.item()) == (9, 0)


@Tensor.train()
def test_half_weights_have_wide_state():
    weight = Tensor([1.0], dtype=dtypes.float16)
    optimizer = optim.Adam([weight], lr=0.25)
    (weight * 1e-4).sum().backward()
    optimizer.step()
    assert weight.dtype is dtypes.float16 and weight.item() == 0.75


@Tensor.train()
def test_a_group_steps_each_at_its_own_rate():
    a, b = Tensor([1.0]), Tensor([1.0])
    group = optim.OptimizerGroup(optim.SGD([a], lr=0.5), optim.SGD([b], lr=0.25))
    (a + b).sum().backward()
    group.step()
    group.lr = 1.0
    group.zero_grad()
    b.sum().backward()
    group.step()
    assert (a.item(), b.item(), group[0].lr.item()) == (0.5, -0.25, 1)


@Tensor.train()
def test_plain_steps_keep_no_history(device):
    weight, seen = Tensor(START), []
    optimizer = optim.AdamW([weight])
    for count in range(12):
        optimizer.lr = 1 / (count + 2)
        optimizer.zero_grad()
        weight.sin().sum().backward()
        optimizer.step()
        seen.append((GlobalCounters.mem_used, _core.live_nodes()))
    assert all(late <= early for late, early in zip(seen[-1], seen[3], strict=True))


def test_mistakes_are_named():
    weight = Tensor([1.0])
    with pytest.raises(RuntimeError, match="only in training"):
        optim.SGD([weight]).step()
    with pytest.raises(RuntimeError, match="backward"), Tensor.train():
        optim.SGD([weight]).step()
    for action, error, message in [
        (lambda: optim.SGD(weight), TypeError, "not one Tensor"),
        (lambda: optim.SGD({"w": weight}), TypeError, "not str"),
        (lambda: optim.SGD([]), ValueError, "none of the 0"),
        (lambda: optim.SGD([weight], lr=float("nan")), ValueError, "lr"),
        (lambda: optim.Adam([weight], b2=1), ValueError, "b2"),
        (lambda: optim.OptimizerGroup(*[optim.SGD([weight])] * 2), ValueError, "more than one"),
    ]:
        with pytest.raises(error, match=message):
            action()


def stepper(optimizer, wrap=lambda step: step):
    """Takes steps on a loss whose gradient is 1."""

    @wrap
    @Tensor.train()
    def step():
        optimizer.zero_grad()
        sum(param.float().sum() for param in optimizer.params).backward()
        optimizer.step()

    return lambda count: [step() for _ in range(count)]


@pytest.mark.parametrize("dtype", [dtypes.float16, dtypes.bfloat16], ids=str)
@pytest.mark.parametrize("kind", [optim.SGD, optim.AdamW, optim.LAMB, optim.LARS, optim.Muon])
def test_short_weights_are_the_rounding_of_float32_ones(device, kind, dtype):
    short = Tensor(START * 8).cast(dtype).realize()
    wide = short.float().realize()
    before = wide.numpy()
    for weight in short, wide:
        stepper(kind([weight], lr=1e-3), TinyJit)(40)
    assert short.dtype is dtype and (short.numpy() != before).any()
    np.testing.assert_array_equal(short.numpy(), wide.cast(dtype).numpy())


@pytest.mark.parametrize("wrap", [lambda step: step, TinyJit], ids=["plain", "replayed"])
def test_master_weights_follow_assignments_and_loads(wrap):
    model = [Tensor([64.0, 64.0], dtype=dtypes.bfloat16)]
    steps = stepper(optim.SGD(model, lr=2**-6), wrap)
    steps(5)
    model[0][1] = 128
    steps(59)
    assert model[0].tolist() == [63, 127]
    load_state_dict(model, {"0": Tensor([32.0, 0.0], dtype=dtypes.bfloat16)}, verbose=False)
    steps(64)
    assert model[0].tolist() == [31, -1]


@pytest.mark.parametrize("steps_before", [0, 1, 2, 4])
def test_a_parameter_that_is_loaded_in_16_bits_gets_a_master(steps_before):
    model = [Tensor([1.0])]
    optimizer = optim.SGD(model, lr=2**-6)
    steps = stepper(optimizer, TinyJit)
    steps(steps_before)
    assert not optimizer.masters
    load_state_dict(model, {"0": Tensor([64.0], dtype=dtypes.bfloat16)}, verbose=False)
    steps(64)
    assert model[0].item() == 63


@pytest.mark.parametrize("dtype", [dtypes.bfloat16, dtypes.float32], ids=str)
def test_checkpoints_and_pickles_hold_master_weights(dtype):
    def group(weight):
        return optim.OptimizerGroup(optim.SGD([Tensor([1.0]), weight], lr=2**-6))

    first = group(Tensor([64.0], dtype=dtypes.bfloat16))
    stepper(first)(5)
    state = get_state_dict(first)
    assert state["optimizers.0.masters.1"].tolist() == [64 - 5 * 2**-6]
    loaded = group(Tensor([0.0], dtype=dtype))
    load_state_dict(loaded, state, verbose=False)
    for optimizer in loaded, pickle.loads(pickle.dumps(first)):
        stepper(optimizer)(59)
        assert optimizer[0].masters[1].item() == optimizer.params[1].item() == 63


def test_a_checkpoint_without_master_weights_loads_whole():
    """0.1.0 wrote it after two steps on the sum of squares, and then took the step below."""
    package("safetensors")
    state = safe_load(Path(__file__).parents[1] / "stored" / "adam_without_masters.safetensors")
    short, wide = Tensor.zeros(3, dtype=dtypes.float16), Tensor.zeros(2)
    optimizer = optim.Adam([short, wide])
    stepper(optimizer)(1)
    with pytest.raises(KeyError, match="lacks m.0"):
        load_state_dict(optimizer, {k: v for k, v in state.items() if k != "m.0"}, verbose=False)
    load_state_dict(optimizer, state, verbose=False, consume=True)
    assert not state
    with Tensor.train():
        optimizer.zero_grad()
        (short.float().square().sum() + wide.square().sum()).backward()
        optimizer.step()
    assert short.tolist() == [0.2685546875, 1.2548828125, 2.251953125]
    assert_allclose(wide.numpy(), [3.2520733, 4.2515583], 1e-6)


def test_tinygrads_names_read_the_state():
    sgd = optim.SGD([Tensor(START)], momentum=0.5, weight_decay=0.25, fused=True)
    assert (sgd.device, sgd.fused, sgd.wd) == (sgd.params[0].device, True, 0.25)
    assert sgd.b is sgd.velocities
    adam = optim.Adam([weight := Tensor(START)], b1=0.5, b2=0.75)
    with Tensor.train():
        for _ in range(2):
            weight.sum().backward()
            adam.step()
    assert (adam.b1_t.tolist(), adam.b2_t.tolist()) == ([0.25], [0.5625])


def test_state_can_be_kept_on_another_device():
    assert optim.Adam([Tensor(START)], device="INTERP").m[0].device == "INTERP"
    apart = trained(lambda params: optim.Adam(params, device="INTERP"))
    assert_allclose(apart, trained(optim.Adam), rtol=1e-6)


def test_a_subclass_gives_its_own_updates():
    class Descent(optim.Optimizer):
        def _step(self, params, grads):
            return [self.lr * grad for grad in grads], []

    assert_allclose(trained(lambda params: Descent(params, 0.1)), trained(optim.SGD), rtol=1e-6)


def test_lars_refuses_tinygrads_order_of_arguments():
    with pytest.raises(TypeError, match="by name"):
        optim.LARS([Tensor(START)], 0.1, 0.9, 0.0, 0, None)
