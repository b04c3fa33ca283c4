"""What programs from tinygrad and PyTorch call, beyond the cases of test_tensor_methods.py."""

import math

import numpy as np
import optional
import pytest

from uopc import Device, Tensor, TinyJit, Variable, dtypes, nn
from uopc.tensor import TensorError


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def test_none_keeps_a_size():
    x = Tensor.arange(12).reshape(2, 6)
    assert x.reshape(None, 2, -1).shape == x.view(shape=(None, 2, 3)).shape == (2, 2, 3)
    assert x.reshape(2, 6, 1).expand(4, None, None, 5).shape == (4, 2, 6, 5)
    part = x[:, : Variable("n", 1, 6).bind(4)].reshape(None, None, 1)
    assert (part.sum().item(), part.max_shape, part.max_numel()) == (36, (2, 6, 1), 12)
    with pytest.raises(TensorError, match="no size for a None"):
        x.reshape(2, 6, None)


def test_pool_gives_windows():
    x = normal(2, 7, 8)
    windows = np.lib.stride_tricks.sliding_window_view(x, (3, 3), (1, 2))
    assert np.array_equal(Tensor(x)._pool((2, 3), 2, (2, 1)).numpy(), windows[:, ::2, ::2, ::2])


def test_one_device_can_be_listed():
    x = Tensor([1, 2], ["CPU"])
    moved = x.shard(("INTERP",), 0)
    assert (moved.device, moved.tolist(), x.device) == ("INTERP", [1, 2], "CPU")
    assert x.shard_like(moved).device == Tensor.ones(2, device=("interp:0",)).device == "INTERP"
    assert x.shard_(["INTERP"]) is x and x.device == "INTERP"
    assert x.to_(("CPU",)).device == "CPU"
    for call in (x.shard, x.shard_, x.to, x.to_, Device.canonicalize):
        with pytest.raises(NotImplementedError, match="a process for each device"):
            call(("CPU", "CPU:1"))
    with pytest.raises(IndexError):
        x.shard(("CPU",), 1)


def test_other_names_and_places_of_arguments():
    x, image = Tensor([[100, 100]], dtype="int8"), Tensor.full((1, 1, 2), 100, "int8")
    for result, value in (
        (x.sum(acc_dtype="int64"), 200),
        (x.prod(acc_dtype="int64"), 10000),
        (x.dot(x.T, acc_dtype="int64"), 20000),
        (x.matmul(x.T, acc_dtype="int64"), 20000),
        (Tensor.einsum("ij,ij", x, x, acc_dtype="int64"), 20000),
        (image.conv2d(image, acc_dtype="int64"), 20000),
        (Tensor.arange(3, 4, 1, "int64").xor(5), 6),
        (Tensor.eye(1, 1, "int64").lshift(3, reverse=True), 6),
        (Tensor.const(1, "int64").rshift(6, reverse=True), 3),
        (x.full_like(2, "int64", buffer=False).max(), 2),
        (x.const_like(300, "int64").max(), 300),
    ):
        assert (result.dtype, result.item()) == (dtypes.int64, value)
    with pytest.raises(TypeError, match="not both"):
        x.sum(dtype="int32", acc_dtype="int64")


def test_the_range_of_each_dtype():
    for dtype in dtypes.ints:
        info = np.iinfo(Tensor.zeros(1, dtype=dtype).numpy().dtype)
        assert (dtype.min, dtype.max, dtype.bitsize) == (info.min, info.max, info.bits)
    assert {(t.min, t.max) for t in dtypes.floats} == {(-448, 448), (-math.inf, math.inf)}
    assert dtypes.bool.min is False and dtypes.bool.max is True and dtypes.bool.bitsize == 1
    assert [t for t in dtypes.all if dtypes.is_bool(t)] == [dtypes.bool]
    assert dtypes.int16s == (dtypes.uint16, dtypes.int16)


def test_the_fill_of_nonzero_is_an_index():
    rows = Tensor([0.0, 2.0]).nonzero(size=2, fill_value=-1.5)
    assert (rows.dtype, rows.tolist()) == (dtypes.int32, [[1], [-1]])
    assert Tensor(1).nonzero(size=2, fill_value=-1).shape == (2, 0)


@pytest.mark.parametrize(
    "code",
    "x.reshape(5) x.reshape(-1,-1) x.expand(3,3) x.permute(0,0) x.flip(0,0) x+x.T x.cat(x.T) "
    "x.pad((1,)) x.split([1,2]) x.topk(9) x.roll((1,2),0) x.div(2,rounding_mode='up') x.clamp() "
    "x.conv2d(x) x.max_pool2d(4) x.interpolate(0) x.einsum('i',x) x.norm('nuc') "
    "x.searchsorted(x.T) x[0].searchsorted(x,'up') x[0,0].searchsorted(x)".split(),
)
def test_a_bad_argument_is_both_errors(code):
    with pytest.raises(ValueError) as caught:
        eval(code, {"x": Tensor.ones(2, 3)})
    assert isinstance(caught.value, RuntimeError)


def test_one_number_is_formatted():
    assert f"{Tensor(1.256):.2f} {Tensor([[7]]):03d}" == "1.26 007"
    pair = Tensor([1.0, 2.0])
    assert f"{pair}" == repr(pair)
    with pytest.raises(TypeError, match="for one number"):
        f"{pair:.2f}"


def test_no_grad_is_a_block_a_decorator_and_a_flag():
    x = Tensor([1.0], requires_grad=True)
    with Tensor.no_grad():
        assert Tensor.no_grad and not (x * 2).requires_grad
    assert not Tensor.no_grad()(lambda: x * 2)().requires_grad
    before, Tensor.no_grad = Tensor.no_grad, True
    untracked, Tensor.no_grad = x * 2, before
    assert not untracked.requires_grad and (x * 2).requires_grad and f"{before}" == "False"


def test_log1p_and_expm1_near_zero():
    x = np.float32([1e-30, -1e-10, 1e-5, 0.5])
    np.testing.assert_allclose(Tensor(x).log1p().numpy(), np.log1p(x), rtol=4e-7)
    np.testing.assert_allclose(Tensor(x).expm1().numpy(), np.expm1(x), rtol=4e-7)


@pytest.mark.parametrize("p", [0, 0.5, 1, 2, 3, -1, math.inf, -math.inf])
def test_norm(p):
    x = normal(3, 5)
    np.testing.assert_allclose(Tensor(x).norm(p).item(), np.linalg.norm(x.ravel(), p), rtol=1e-5)
    found = Tensor(x).norm(p, axis=0, keepdim=True).numpy()
    np.testing.assert_allclose(found, np.linalg.norm(x, p, 0, True), rtol=1e-5)


def test_the_norm_of_zeros_is_flat_and_that_of_halves_is_wide():
    x = Tensor.zeros(2)
    assert x.norm().gradient(x)[0].tolist() == [0, 0]
    assert Tensor([300, 400], dtype="half").norm("fro").item() == 500


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("length", [0, 1, 2, 7, 8, 1000])
def test_searchsorted(length, side):
    pool = np.float32([-np.inf, -2, -0.0, 0, 0.5, 1, 3, np.inf, np.nan])
    draw = np.random.default_rng(length).choice
    rows, values = np.sort(draw(pool, (2, length))), np.stack([pool, pool[::-1]])
    found = Tensor(rows[0]).searchsorted(Tensor(values), side)
    assert found.tolist() == rows[0].searchsorted(values, side).tolist()
    found = Tensor(rows).searchsorted(values, right=side == "right")
    assert found.tolist() == [rows[i].searchsorted(values[i], side).tolist() for i in (0, 1)]


def test_searchsorted_of_numbers_and_variable_lengths():
    assert Tensor([0.1, 0.2], dtype="double").searchsorted([0.1, 0.2]).tolist() == [0, 1]
    assert Tensor([1, 2], dtype="uint8").searchsorted([-1, 1.5, 300]).tolist() == [0, 1, 2]
    search = TinyJit(lambda x, n: x[:n].searchsorted(9))
    x = Tensor([1, 2, 3, 4, 5])
    assert [search(x, Variable("n", 1, 5).bind(n)).item() for n in (1, 4, 5, 3)] == [1, 4, 5, 3]


@pytest.mark.parametrize("keys", [3, 40])
@pytest.mark.parametrize("scale", [0.0, -0.5, 2.0])
def test_the_scale_of_attention(scale, keys):
    q, k, v = (Tensor(x, requires_grad=True) for x in normal(3, 2, keys, 4))
    found = q.scaled_dot_product_attention(k, v, is_causal=True, scale=scale)
    seen = Tensor.ones(keys, keys).tril().bool()
    expected = seen.where(q @ k.transpose(1, 2) * scale, -math.inf).softmax() @ v
    results = [(y, *y.square().sum().gradient(q, k, v)) for y in (found, expected)]
    for a, b in zip(*results, strict=True):
        np.testing.assert_allclose(a.numpy(), b.numpy(), atol=1e-4, rtol=1e-4)


def test_attention_whose_width_varies():
    q, k, v = (Tensor(x) for x in normal(3, 2, 5, 8))
    results = [
        q[..., :width].scaled_dot_product_attention(k[..., :width], v).numpy()
        for width in (Variable("width", 2, 8).bind(6), 6)
    ]
    np.testing.assert_allclose(*results, atol=1e-5)


RESIZINGS = [((9, 11), (5, 7)), ((4, 5), (13, 16)), ((64, 64), (10, 10)), ((1, 6), (3, 1))]


@pytest.mark.parametrize("align_corners", [False, True])
@pytest.mark.parametrize(("old", "new"), RESIZINGS)
def test_resizing_agrees_with_pytorch(old, new, align_corners):
    torch = optional.package("torch")

    def resized(x, mode):
        return torch.nn.functional.interpolate(x, new, mode=mode, align_corners=align_corners)

    pixels = np.random.default_rng(old).integers(0, 256, (2, 3, *old), np.uint8)
    found = Tensor(pixels).interpolate(new, "bilinear", align_corners)
    assert found.tolist() == resized(torch.tensor(pixels), "bilinear").tolist()

    data, seeds = normal(1, 2, *old), normal(1, 2, *new)
    x = Tensor(data, requires_grad=True)
    theirs = torch.tensor(data, dtype=torch.float64, requires_grad=True)
    y, expected = x.interpolate(new, "bicubic", align_corners), resized(theirs, "bicubic")
    expected.backward(torch.tensor(seeds))
    np.testing.assert_allclose(y.numpy(), expected.detach(), atol=1e-5)
    np.testing.assert_allclose(
        y.gradient(x, gradient=Tensor(seeds))[0].numpy(), theirs.grad, atol=1e-5
    )


def test_resized_bytes_round_up_at_halves_and_saturate():
    assert Tensor([0, 1, 4], dtype="uint8").interpolate(5, align_corners=True).tolist() == [
        0,
        1,
        1,
        3,
        4,
    ]
    edge = Tensor([0, 0, 255, 255], dtype="uint8").interpolate(8, "cubic")
    assert edge.tolist() == [0, 0, 0, 58, 197, 255, 255, 255]


@pytest.mark.parametrize(("mode", "dtype"), [("cubic", "float32"), ("linear", "uint8")])
def test_resizing_of_a_variable_length(mode, dtype):
    x = Tensor([3, 200, 17, 90, 41, 5], dtype=dtype)
    for n in (1, 4, 5):
        size = Variable("n", 1, 6).bind(n)
        assert x[:size].interpolate(7, mode).tolist() == x[:n].interpolate(7, mode).tolist()
        assert x.interpolate(size, mode).tolist() == x.interpolate(n, mode).tolist()


def test_is_param_says_what_an_optimizer_trains(device):
    plain, frozen = Tensor([1.0]), Tensor([2.0]).is_param_(False)
    thawed = Tensor([3.0], requires_grad=False).is_param_()
    view = plain.detach()
    view.is_param = True
    tensors = [plain, frozen, thawed, view, frozen.to("INTERP:1")]
    assert [tensor.is_param for tensor in tensors] == [True, False, True, True, False]
    optimizer = nn.optim.SGD(tensors, 1.0)
    with Tensor.train():
        (plain + frozen + 2 * thawed + 3 * view).sum().backward()
        optimizer.step()
    assert [tensor.item() for tensor in tensors] == [0, 2, 1, -2, 2]
