"""What a training loop needs besides its optimizer: gradients unasked, clipping and resuming."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose
from optional import package
from processes import in_new_process
from replays import Counted

from uopc import Tensor, TinyJit, dtypes, nn
from uopc.nn.utils import clip_grad_norm_, clip_grad_value_


def grads(*tensors):
    return [None if tensor.grad is None else tensor.grad.tolist() for tensor in tensors]


def test_backward_with_no_requires_grad_reaches_every_source(device):
    a, b = Tensor.ones(2, device=device), Tensor.ones(2, device=device)
    unused, frozen = Tensor.ones(2, device=device), Tensor([2.0, 3.0], device, requires_grad=False)
    inner, tail = a * frozen, b[1:]
    (inner.square().sum() + 5 * tail.sum()).backward()
    assert grads(a, b, inner, tail, unused, frozen) == [[8, 18], [0, 5], [4, 6], [5], None, None]
    a.sum().backward()
    assert grads(a) == [[9, 19]]


def test_with_requires_grad_backward_reaches_no_other():
    weight, x = Tensor([2.0], requires_grad=True), Tensor([3.0])
    (weight * x).sum().backward()
    assert grads(weight, x) == [[3], None]


@pytest.mark.parametrize("wrap", [TinyJit, lambda step: step], ids=["jitted", "plain"])
def test_descent_by_hand_needs_no_requires_grad(wrap):
    weight = Tensor([32.0])

    @wrap
    def step():
        weight.grad = None
        weight.square().sum().backward()
        weight.assign(weight - weight.grad / 4).realize()

    for _ in range(5):
        step()
    assert weight.item() == 1


@Tensor.train()
def test_an_optimizer_may_be_made_after_the_loss():
    weight = Tensor([4.0])
    loss = weight.square().sum()
    optimizer = nn.optim.SGD([weight], 0.25)
    loss.backward()
    optimizer.step()
    assert weight.item() == 2


def test_backward_through_a_freed_graph_says_so():
    x = Tensor([1.0, 2.0])
    with pytest.raises(RuntimeError, match="before it is computed"):
        x.square().sum().realize().backward()
    with pytest.raises(RuntimeError, match="dropped when it was computed"):
        (x.square().realize() * x).sum().backward()
    assert x.grad is None


def with_grads(*values, **options):
    params = [Tensor(value, **options).zeros_like() for value in values]
    for param, value in zip(params, values, strict=True):
        param.grad = Tensor(value, **options)
    return params


@pytest.mark.parametrize("limit", [0.5, 100])
@pytest.mark.parametrize("order", [1, 2, 3.5, math.inf, "inf"])
def test_clipping_is_pytorchs(order, limit):
    torch, rng = package("torch"), np.random.default_rng(0)
    values = [rng.standard_normal(shape, np.float32) for shape in [(3, 4), (5,), ()]]
    ours, theirs = with_grads(*values), [torch.zeros(value.shape) for value in values]
    for param, value in zip(theirs, values, strict=True):
        param.grad = torch.tensor(value)
    expected = torch.nn.utils.clip_grad_norm_(theirs, limit, order)
    assert_allclose(clip_grad_norm_(ours, limit, order).item(), expected.item(), rtol=1e-6)
    for got, wanted in zip(ours, theirs, strict=True):
        assert_allclose(got.grad.numpy(), wanted.grad.numpy(), rtol=1e-6)


def test_clipping_counts_each_gradient_once_and_in_32_bits(device):
    a, b = with_grads([3000.0], [0, -4000.0], device=device, dtype=dtypes.half)
    assert clip_grad_norm_(iter([a, b, a, Tensor([1.0])]), 10).item() == 5000
    assert grads(a, b) == [[6], [0, -8]] and a.grad.dtype is dtypes.half
    clip_grad_value_([a, b], 7)
    assert grads(a, b) == [[6], [0, -7]]


def test_clipping_names_mistakes():
    params = with_grads([math.inf])
    with pytest.raises(RuntimeError, match="non-finite"):
        clip_grad_norm_(params, 1, error_if_nonfinite=True)
    with pytest.raises(ValueError, match="max_norm"):
        clip_grad_norm_(params, -1)
    with pytest.raises(ValueError, match="norm_type"):
        clip_grad_norm_(params, 1, 0)
    with pytest.raises(TypeError, match="not str"):
        clip_grad_value_({"weight": params[0]}, 1)
    assert grads(*params) == [[math.inf]]


@pytest.mark.parametrize("wrap", [TinyJit, lambda draw: draw], ids=["jitted", "plain"])
def test_random_numbers_go_on_from_a_state(wrap):
    draw = wrap(lambda: Tensor.rand(3).realize())
    Tensor.manual_seed(2**64 - 1)
    earlier = [draw().tolist() for _ in range(4)]
    state = Tensor.get_rng_state()
    later = [draw().tolist() for _ in range(4)]
    Tensor.manual_seed(0)
    Tensor.set_rng_state(state)
    assert [draw().tolist() for _ in range(4)] == later != earlier


def test_the_random_state_is_never_replayed():
    @TinyJit
    def read():
        Tensor.rand(1).realize()
        return Tensor.get_rng_state()

    assert len({tuple(read().tolist()) for _ in range(5)}) == 5


def test_another_random_state_is_refused():
    with pytest.raises(ValueError, match="16 of uint8"):
        Tensor.set_rng_state(Tensor.zeros(16))
    with pytest.raises(TypeError, match="not int"):
        Tensor.set_rng_state(3)


def run(path, device, is_resumed):
    """The bits of the last 6 of 12 losses and of the final state. A checkpoint is made halfway."""
    Tensor.manual_seed(is_resumed)
    model = [nn.Linear(8, 16), nn.BatchNorm(16), Tensor.relu, Tensor.dropout, nn.Linear(16, 1)]
    for tensor in nn.state.get_parameters(model):
        tensor.to_(device)
    optimizer = nn.optim.Adam(nn.state.get_parameters(model), 0.05)
    schedule = nn.optim.lr_scheduler.CosineAnnealingLR(optimizer, 12)
    state = {"model": model, "optimizer": optimizer, "schedule": schedule}

    def train():
        x = Tensor.randn(32, 8, device=device)
        optimizer.zero_grad()
        loss = x.sequential(model).mse_loss(x.sum(1, keepdim=True)).backward()
        clip_grad_norm_(optimizer.params, 1.0)
        optimizer.step()
        schedule.step()
        return loss

    step = Counted(TinyJit, train)
    with Tensor.train():
        if is_resumed:
            saved = nn.state.safe_load(path)
            Tensor.set_rng_state(saved.pop("random"))
            nn.state.load_state_dict(state, saved, verbose=False)
        else:
            for _ in range(6):
                step()
            saved = nn.state.get_state_dict({**state, "random": Tensor.get_rng_state()})
            nn.state.safe_save(saved, path)
        losses = [step() for _ in range(6)]
    assert step.runs <= 3
    return [each.numpy().tobytes().hex() for each in losses + nn.state.get_parameters(state)]


def test_a_resumed_run_repeats_the_original(tmp_path, device):
    path = str(tmp_path / "checkpoint.safetensors")
    original = run(path, device, False)
    code = f"import runpy; print(*runpy.run_path({__file__!r})['run']({path!r}, {device!r}, True))"
    assert in_new_process(code) == original and len(set(original[:6])) == 6
