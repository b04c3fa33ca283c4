"""Gradients through Funcs, against finite differences of the Funcs' own kernels."""

import numpy as np
import pytest

from uopc import Tensor, dtypes
from uopc.func import Func, Param, RDom, Var, constant_exterior, mirror_image

x, y = Var("x"), Var("y")
SHAPE = (4, 5)


def stencil(image, gain):
    edged, rows, f = mirror_image(image), Func("rows"), Func("f")
    rows[y, x] = (edged[y, x - 2] * image.clamped(y, x + 1)).sin()
    f[y, x] = rows[y - 1, x] * gain[()] + rows[y + 1, x] + constant_exterior(image, 2.0)[y, x - 1]
    rows.compute_at(f, y)
    return f.vectorize(x, 4)


def reductions(image, gain):
    k, f = Var("k", image.shape[1]), Func("f")
    f[y, x] = (
        (image[y, k] * image[0, k]).sum(k) + image[y, k].max(k) * image[y, x] + gain[()].sum(k)
    )
    return f


def splat(image, gain):
    r, f, counts = RDom([(0, image.shape[1]), (0, image.shape[0])]), Func("f"), Func("counts")
    level = (image[r.y, r.x] * 3).cast(dtypes.int32).clamp(0, 3)
    counts[x] = 1
    counts[level] = counts[level] * 2 % 7
    r.where(r.x != 2)
    f[y, x] = image[y, x] * gain[()]
    f[level, r.x] += image[r.y, r.x].exp() * counts[level].cast(dtypes.float64)
    f[0, x] = f[0, x] * f[1, x]
    return f


def several(image, gain):
    pair, total, f, r = Func("pair"), Func("total"), Func("f"), RDom([(1, 3)])
    pair[y, x] = (image[y, x], image[y, x].cos())
    pair[y, x] = (pair[y, x][1] * gain[()], pair[y, x][0])
    total[()] = gain[()]
    total[()] *= image[r, r]
    f[y, x] = pair[y, x][0] * pair[y, x][1] + total[()]
    return f


@pytest.mark.parametrize("pipeline", [stencil, reductions, splat, several])
def test_gradients_match_finite_differences(pipeline):
    rng = np.random.default_rng(0)
    params = [Param(dtypes.float64, 2, "image"), Param(dtypes.float64, 0, "gain")]
    arrays, weights, f = [rng.random(SHAPE), np.array(1.5)], rng.random(SHAPE), pipeline(*params)
    tensors = [Tensor(array, requires_grad=True) for array in arrays]
    for param, tensor in zip(params, tensors, strict=True):
        param.set(tensor)
    result = f.tensor(SHAPE)
    (result * Tensor(weights)).sum().backward()
    np.testing.assert_array_equal(result.numpy(), f.realize(SHAPE).numpy())
    for param, array, tensor in zip(params, arrays, tensors, strict=True):
        expected = np.zeros_like(array)
        for at in np.ndindex(array.shape):
            for step in (1e-6, -1e-6):
                moved = array.copy()
                moved[at] += step
                param.set(moved)
                expected[at] += (f.realize(SHAPE).numpy() * weights).sum() / (2 * step)
        param.set(array)
        np.testing.assert_allclose(tensor.grad.numpy(), expected, 1e-5, 1e-6)


def test_a_gradient_that_cannot_be_given_is_refused():
    signal, r = Param(dtypes.float32, 1).set(Tensor([1.0, 2.0], requires_grad=True)), RDom([(1, 1)])
    f, mixed = Func("f"), Func("mixed")
    f[x] = signal[x]
    f[r] = f[r - 1] * 0.5 + f[r]
    with pytest.raises(RuntimeError, match="through the Func 'f'.*along 'r.x' in order"):
        f.tensor(2)
    assert f.realize(2).tolist() == [1, 2.5]
    mixed[x] = (signal[x], x)
    with pytest.raises(RuntimeError, match="through the Func 'mixed'.*unlike dtypes"):
        mixed.tensor(2)
