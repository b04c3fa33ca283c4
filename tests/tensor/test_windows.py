"""What windows, resampling, einsum and batch norms cost, and the edge cases of their gradients.

tests/properties/convolutions.py checks their values over random shapes.
"""

import itertools
import random

import numpy as np
import pytest
from properties.convolutions import Convolution, check_forms

import uopc
from uopc import Tensor, TinyJit, Variable, _core, nn


def whole(*shape):
    return np.random.default_rng(shape).integers(-2, 3, shape).astype(np.float32)


def kernels_of(*tensors):
    with uopc.profile() as profile:
        Tensor.realize(*tensors)
    return profile.kernels


def operations_of(*tensors):
    return sum(kernel.operations for kernel in kernels_of(*tensors))


def slope_of(function, x):
    y = function(x)
    return y.gradient(x, gradient=y.detach())[0]


ARRANGEMENTS = {
    "stored rows": ((2, 32, 30, 32), (32, 32, 3, 3), 1, 1, 1),
    "one run, cropped": ((2, 40, 31, 19), (40, 40, 3, 3), 1, 1, 1),
    "one run, transposed": ((2, 3, 3, 9, 11), (4, 3, 2, 3, 3)),
    "batch last": ((8, 64, 2, 2), (48, 64, 3, 3), 1, 1, 1),
    "batch last, in phases": ((8, 64, 4, 3), (96, 64, 3, 3), 2, 1, 1),
    "rows in parts": ((8, 160, 4, 4), (168, 160, 3, 3), 1, 1, 1),
    "rows and columns in parts": ((32, 160, 4, 4), (168, 160, 3, 3), 1, 1, 1),
    "uneven parts": ((16, 256, 4, 3), (512, 128, 2, 3), 1, (1, 0), (1, 2)),
    "strided parts": ((16, 200, 5, 3), (208, 200, 3, 3), (2, 1), 1, 1),
    "large filters": ((13, 90, 9, 4), (90, 90, 3, 3), (2, 1), 1, 1),
    "large filters, few places": ((1, 90, 9, 4), (90, 90, 3, 3), (2, 1), 1, 1),
    "huge filters": ((1, 240, 16, 16), (248, 240, 3, 3), 1, 1, 1),
    "mostly edge": ((2, 4, 9, 8), (32, 2, 5, 4)),
    "blocks and a rest": ((37, 2, 9, 9), (8, 2, 3, 3), 1, 1, 1),
    "depthwise, stored": ((3, 20, 40, 41), (20, 1, 7, 5), 1, (3, 2), (3, 1)),
    "depthwise, strided": ((4, 40, 45, 41), (40, 1, 3, 3), 2, 1, 1),
    "depthwise": ((3, 5, 20, 20), (5, 1, 3, 3), 1, 1, 1),
}


@pytest.mark.parametrize("name", ARRANGEMENTS)
def test_each_arrangement_of_a_convolution_is_right(name, device):
    if device == "INTERP":
        pytest.skip("too much arithmetic to interpret")
    check_forms(Convolution(*ARRANGEMENTS[name]), random.Random(0), device)


@pytest.mark.parametrize(("taps", "stride"), [(8, 8), (8, 1), (3, 2), (4, 2), (2, 5)])
def test_a_transposed_convolution_multiplies_no_inserted_zeros(taps, stride):
    x, w = Tensor(whole(1, 8, 32)), Tensor(whole(8, 4, taps))
    assert operations_of(x.conv_transpose2d(w, stride=stride)) < 1.5 * 2 * x.numel() * 4 * taps


@pytest.mark.parametrize("stride", [1, 2])
def test_the_gradients_of_a_convolution_store_no_windows(stride):
    x, w = Tensor(whole(2, 8, 24, 24)), Tensor(whole(8, 8, 5, 5))
    y = x.conv2d(w, stride=stride, padding=2)
    slopes = y.gradient(x, w, gradient=Tensor(whole(*y.shape)))
    assert max(kernel.nbytes / kernel.calls for kernel in kernels_of(*slopes)) < 4 * x.nbytes()


def test_taps_that_meet_only_padding_are_left_out():
    x, w = Tensor(whole(4, 8, 1, 1)), Tensor(whole(8, 8, 3, 3))
    assert operations_of(x.conv2d(w, padding=1)) <= 2 * 4 * 8 * 8


def test_the_outer_rows_of_a_small_image_have_fewer_taps():
    x, w = Tensor(whole(32, 128, 4, 4), "CPU"), Tensor(whole(128, 128, 3, 3), "CPU")
    assert operations_of(x.conv2d(w, padding=1)) < 0.9 * 2 * x.numel() * 128 * 9


def test_a_gpu_gets_the_plain_arrangement():
    x, w = Tensor(whole(32, 128, 4, 4), "CPU"), Tensor(whole(128, 128, 3, 3), "CPU")
    plain = _core.convolve(x, w, (1, True, (1, 1, 1, 1), (1, 1, 1, 1)), False)
    arranged, seed = x.conv2d(w, padding=1), Tensor(whole(32, 128, 4, 4), "CPU")
    found, expected = ([y, *y.gradient(x, w, gradient=seed)] for y in (plain, arranged))
    assert len(kernels_of(plain)) == len(kernels_of(found[1])) == 1
    for own, other in zip(found, expected, strict=True):
        np.testing.assert_array_equal(own.numpy(), other.numpy())


def test_each_element_looks_only_at_the_windows_that_hold_it():
    x = Tensor(whole(4000))
    frames = x.unfold(0, 400, 160)
    (slope,) = frames.gradient(x, gradient=Tensor(whole(*frames.shape)))
    assert operations_of(slope) < 100 * x.numel()


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x.conv2d(Tensor(whole(9, 2, 3, 3)), padding=1),
        lambda x: x.conv2d(Tensor(whole(9, 2, 3, 3)), stride=2, padding=1),
        lambda x: x.conv_transpose2d(Tensor(whole(2, 3, 4, 3)), stride=(2, 3), padding=1),
        lambda x: x.max_pool2d(3, 2, padding=1, ceil_mode=True),
        lambda x: x.avg_pool2d(2),
        lambda x: x.interpolate((7, 5)),
    ],
)
@pytest.mark.parametrize("axis", [0, 2, 3])
def test_gradients_take_variables(function, axis):
    x, spans = Tensor(whole(12, 2, 12, 12)), [None] * 4
    for length in (9, 12):
        spans[axis] = (0, length)
        expected = slope_of(lambda x: function(x.shrink(spans)), x).numpy()
        spans[axis] = (0, Variable("n", 4, 12).bind(length))
        found = slope_of(lambda x: function(x.shrink(spans)), x).numpy()
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("axis", [0, 2, 3])
def test_a_replayed_gradient_of_filters_follows_a_variable(axis):
    x, w = Tensor(whole(40, 2, 40, 40)).realize(), Tensor(whole(8, 2, 3, 3)).realize()

    def scored(length):
        part = x.shrink([(0, length if i == axis else size) for i, size in enumerate(x.shape)])
        return part.conv2d(w, stride=(2, 1), padding=1).abs().sum().gradient(w)[0]

    replayed = TinyJit(scored)
    for length in (21, 30, 23):
        found = replayed(Variable("n", 3, 40).bind(length)).numpy()
        np.testing.assert_array_equal(found, scored(length).numpy())


def test_gradients_pass_through_convolutions_and_pools_in_a_loop():
    rows, w = Tensor(whole(3, 1, 2, 6, 6)), Tensor(whole(2, 2, 3, 3))

    def step(state, row):
        pooled = (state + row).conv2d(w, padding=1).max_pool2d(2)
        return pooled.interpolate((6, 6), "nearest"), pooled.sum()

    state, total = rows[0] * 0, 0
    for i in range(3):
        state, part = step(state, rows[i])
        total = total + part
    _, parts = uopc.scan(step, rows[0] * 0, rows)
    for found, expected in zip(parts.sum().gradient(rows, w), total.gradient(rows, w), strict=True):
        np.testing.assert_array_equal(found.numpy(), expected.numpy())


@pytest.mark.parametrize("shape", [(0, 2, 4, 4), (1, 2, 0, 4)])
def test_an_empty_image_gives_gradients_of_zero(shape):
    x, w = Tensor(np.ones(shape, np.float32)), Tensor(whole(3, 2, 2, 2))
    of_x, of_w = x.conv2d(w, stride=2, padding=1).sum().gradient(x, w)
    assert of_x.shape == shape
    np.testing.assert_array_equal(of_w.numpy(), np.zeros(w.shape))


def test_a_stride_far_beyond_the_image_costs_nothing():
    x, w = Tensor(whole(1, 1, 5)), Tensor([[[1.0, 2.0]]])
    assert x.conv2d(w, stride=2**40).sum().gradient(x)[0].tolist() == [[[1, 2, 0, 0, 0]]]
    assert x.avg_pool2d((2,), 2**40).sum().gradient(x)[0].tolist() == [[[0.5, 0.5, 0, 0, 0]]]
    assert x.unfold(2, 2, 2**40).sum().gradient(x)[0].tolist() == [[[1, 1, 0, 0, 0]]]


def test_padding_that_a_stride_leaps_over_is_not_stored():
    x, w = Tensor(whole(9, 1, 2, 2)), Tensor.ones(8, 1, 2, 2).contiguous()
    of_x, of_w = x.conv2d(w, stride=10**6, padding=10**6).sum().gradient(x, w)
    np.testing.assert_array_equal(of_x.numpy(), np.full(x.shape, 8))
    np.testing.assert_array_equal(of_w.numpy()[3], x.numpy().sum(0))
    (slope,) = x.avg_pool2d(2, 10**6, padding=10**6).sum().gradient(x)
    np.testing.assert_array_equal(slope.numpy(), np.full(x.shape, 0.25))


def test_padding_cannot_leave_a_transposed_convolution_empty():
    with pytest.raises(ValueError, match="the padding leaves nothing"):
        Tensor.ones(1, 1, 2).conv_transpose2d(Tensor.ones(1, 1, 2), padding=2)


@pytest.mark.parametrize("align_corners", [False, True])
def test_the_gradient_of_interpolation_is_its_transpose(align_corners):
    for old, new in itertools.product((1, 2, 7, 12), (1, 3, 12, 31)):
        x, seeds = Tensor.eye(old).contiguous(), whole(old, new)
        y = x.interpolate(new, align_corners=align_corners)
        (slope,) = y.gradient(x, gradient=Tensor(seeds))
        np.testing.assert_allclose(slope.numpy(), seeds @ y.numpy().T, atol=1e-5)


@pytest.mark.parametrize("mode", ["linear", "nearest"])
def test_an_infinite_gradient_reaches_only_what_was_read(mode):
    x, seeds = Tensor(whole(5)), np.zeros(12, np.float32)
    seeds[6] = np.inf
    (slope,) = x.interpolate(12, mode).gradient(x, gradient=Tensor(seeds))
    assert slope.tolist() == [0, 0, np.inf, np.inf if mode == "linear" else 0, 0]


@pytest.mark.parametrize(
    ("formula", "shapes"),
    [
        ("ij,jk,kl->il", [(32, 32), (32, 32), (32, 1)]),
        ("ab,cd,bc->ad", [(8, 8)] * 3),
        ("ij,kl->ik", [(16, 16)] * 2),
    ],
)
def test_einsum_takes_a_cheap_order(formula, shapes):
    arrays = [whole(*shape) for shape in shapes]
    result = Tensor.einsum(formula, *map(Tensor, arrays))
    assert operations_of(result) < 5000
    np.testing.assert_array_equal(result.numpy(), np.einsum(formula, *arrays))


def test_a_batch_norm_and_its_gradients_take_four_sums():
    norm, x = nn.BatchNorm(4), Tensor(whole(6, 4, 5, 5))
    with Tensor.train():
        slopes = norm(x).gradient(x, norm.weight, norm.bias, gradient=Tensor(whole(*x.shape)))
    sums = [kernel.calls for kernel in kernels_of(*slopes) if kernel.name.startswith("r_")]
    assert sum(sums) == 4


def test_a_batch_norm_has_the_second_derivatives_of_its_definition():
    def defined(x):
        rest = x - x.mean((0, 2), keepdim=True)
        return rest / (rest.square().mean((0, 2), keepdim=True) + 1e-5).sqrt()

    def curvature(function):
        x, weights = Tensor(whole(5, 3, 4)), Tensor(whole(1, 5, 3, 4)[0])
        (slope,) = (function(x) * weights).sin().sum().gradient(x)
        return slope.square().sum().gradient(x)[0].numpy()

    found = curvature(nn.BatchNorm(3, track_running_stats=False))
    np.testing.assert_allclose(found, curvature(defined), rtol=1e-3, atol=1e-4)
