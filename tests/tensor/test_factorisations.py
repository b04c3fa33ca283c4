"""qr, svd, eigh, cholesky and solve, and the routines that they run as."""

import numpy as np
import pytest
from replays import Counted

import uopc
from uopc import Tensor, TinyJit, Variable, dtypes
from uopc.engine.realize import lower_schedule

pytestmark = pytest.mark.usefixtures("device")


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape)


def definite(*shape):
    a = normal(*shape)
    return a @ a.mT + np.eye(shape[-1])


def symmetric(x):
    return x + x.transpose(-1, -2)


def routines_run(compute):
    with uopc.profile() as costs:
        compute()
    names = "qr", "svd", "eigh", "cholesky", "solve"
    return {cost.name: cost.calls for cost in costs.kernels if cost.name in names}


@pytest.mark.parametrize(
    "array",
    [
        np.zeros((3, 2)),
        np.ones((4, 4)),
        np.eye(3)[::-1],
        np.zeros((0, 2)),
        np.array([[-2.0]]),
        np.vander(np.arange(1, 13) / 4) * 1e200,
        np.arange(15.0).reshape(3, 5) * 1e-200,
    ],
    ids=lambda array: str(array.shape),
)
def test_decompositions_of_awkward_matrices(array):
    (u, s, v), (q, r) = (
        [t.numpy() for t in parts] for parts in (Tensor(array).svd(), Tensor(array).qr())
    )
    tolerance = 1e-13 * abs(array).max(initial=0)
    for square in u, v, q:
        np.testing.assert_allclose(square @ square.T, np.eye(len(square)), atol=1e-13)
    np.testing.assert_allclose(s, np.linalg.svd(array)[1], atol=tolerance)
    for product in u[:, : len(s)] * s @ v[: len(s)], q @ r:
        np.testing.assert_allclose(product, array, atol=tolerance)


def slope_by_differences(function, array, direction, step=1e-6):
    ahead, behind = (function(Tensor(array + s * direction)).item() for s in (step, -step))
    return (ahead - behind) / (2 * step)


# Each part is squared, since the signs of singular vectors and eigenvectors are free.
@pytest.mark.parametrize(
    ("shape", "factorise"),
    [
        ((5, 2), lambda x: x.qr()),
        ((2, 4, 3), lambda x: x.qr()[:1]),
        ((2, 5), lambda x: x.qr()),
        ((2, 5), lambda x: x.qr()[1:]),
        ((5, 3), lambda x: x.qr("reduced")),
        ((5, 2), lambda x: x.svd()),
        ((2, 2, 4), lambda x: x.svd()),
        ((3, 3), lambda x: x.svd()[1:2]),
        ((4, 3), lambda x: x.svd(False)[2:]),
        ((2, 3, 3), lambda x: symmetric(x).eigh()),
        ((3, 3), lambda x: symmetric(x).eigh()[:1]),
        ((2, 3, 6), lambda x: [(x @ x.transpose(-1, -2)).cholesky(upper=True)]),
        ((2, 3, 5), lambda x: [x[..., :3].solve(x[..., 3:])]),
        ((2, 3, 4), lambda x: [x[0, :, :3].solve(x[..., 3:]), x[..., :3].solve(x[0, :, 3])]),
    ],
)
def test_first_and_second_derivatives_match_differences(shape, factorise):
    array, direction = np.random.default_rng(1).standard_normal((2, *shape))

    def loss(x):
        return sum((part.square() * Tensor(normal(*part.shape))).sum() for part in factorise(x))

    def slope(x):
        return (loss(x).gradient(x)[0] * Tensor(direction)).sum()

    for function in loss, slope:
        x = Tensor(array)
        found = (function(x).gradient(x)[0].numpy() * direction).sum()
        assert found == pytest.approx(slope_by_differences(function, array, direction), rel=1e-5)


def test_columns_that_need_no_reflection_keep_their_slope():
    array, direction = np.eye(4, 2) * 2, normal(4, 2)
    weights = Tensor(normal(4, 4)[:, 2:])

    def loss(x):
        return (x.qr()[0][:, 2:] * weights).sum()

    x = Tensor(array)
    found = (loss(x).gradient(x)[0].numpy() * direction).sum()
    assert found == pytest.approx(slope_by_differences(loss, array, direction), rel=1e-5)


@pytest.mark.parametrize(
    ("dtype", "tolerance"), [("float16", 1e-2), ("float32", 1e-4), ("float64", 1e-12)]
)
def test_results_keep_the_dtype(dtype, tolerance):
    a, b = definite(3, 7, 7).astype(dtype), normal(7, 2).astype(dtype)
    wide = a.astype(np.float64)
    for found, expected in [
        (Tensor(a).cholesky(), np.linalg.cholesky(wide)),
        (Tensor(a).solve(Tensor(b)), np.linalg.solve(wide, b.astype(np.float64))),
        (Tensor(a).eigh()[0], np.linalg.eigvalsh(wide)),
        (Tensor(a).svd()[1], np.linalg.svdvals(wide)),
        (Tensor(a).qr()[1], np.linalg.qr(wide)[1]),
    ]:
        assert found.numpy().dtype == dtype
        np.testing.assert_allclose(found.numpy(), expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize("shape", [(130, 130), (2, 150, 101), (97, 200), (400, 41)])
@pytest.mark.parametrize("mode", ["complete", "reduced"])
def test_a_large_qr_in_float32_is_lapacks(shape, mode):
    a = normal(*shape)
    a[..., 1:, 0] = a[..., 40] = 0  # columns that are not reflected
    for found, expected in zip(Tensor(a).float().qr(mode), np.linalg.qr(a, mode), strict=True):
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-4 * abs(expected).max())


def test_the_gradient_of_a_large_log_determinant_is_the_inverse():
    a = definite(2, 131, 131)
    x = Tensor(a)
    (found,) = (2 * x.cholesky().diagonal(0, -2, -1).log().sum()).gradient(x)
    np.testing.assert_allclose(found.numpy(), np.linalg.inv(a), atol=1e-12)


def test_integers_are_factorised_as_floats():
    assert Tensor([[4, 2], [2, 2]]).cholesky().tolist() == [[2, 0], [1, 1]]
    assert Tensor([[2, 0], [0, 4]]).solve(Tensor([1, 1])).tolist() == [0.5, 0.25]


def test_only_one_triangle_is_read():
    a = definite(4, 4)
    lower = np.where(np.tri(4), a, np.nan)
    np.testing.assert_allclose(Tensor(lower).eigh()[0].numpy(), np.linalg.eigvalsh(a))
    np.testing.assert_allclose(Tensor(lower).cholesky().numpy(), np.linalg.cholesky(a))
    np.testing.assert_allclose(Tensor(lower.T).cholesky(True).numpy(), np.linalg.cholesky(a).T)


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_matrix_that_is_not_finite_spoils_only_itself(bad):
    a = definite(2, 4, 4)
    a[0, 2, 1] = bad
    x = Tensor(a)
    for values in x.svd()[1], x.svd()[0], x.eigh()[0], x.qr()[1], x.cholesky():
        assert not np.isfinite(values.numpy()[0]).all() and np.isfinite(values.numpy()[1]).all()


def test_empty_matrices_and_stacks():
    assert Tensor.zeros(0, 3, 3).cholesky().shape == (0, 3, 3)
    assert [part.numpy().shape for part in Tensor.zeros(0, 0).eigh()] == [(0,), (0, 0)]
    assert Tensor.eye(3).solve(Tensor.zeros(3, 0)).numpy().shape == (3, 0)
    assert Tensor.zeros(2, 2, 0).qr()[0].tolist() == [[[1, 0], [0, 1]]] * 2
    none = Variable("n", 0, 2).bind(0)
    assert Tensor(normal(2, 2))[:, :none].qr()[0].tolist() == [[1, 0], [0, 1]]
    a = Tensor.zeros(0, 3, requires_grad=True)
    sum(part.sum() for part in a.qr()).backward()
    assert a.grad.numpy().shape == (0, 3)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tensor([[1.0, 2], [2, 1]]).cholesky().numpy(), "positive definite.* 1 that"),
        (lambda: Tensor.ones(3, 2, 2).solve(Tensor.ones(2)).numpy(), "singular.* 3 that"),
        (lambda: Tensor.ones(2, 3).cholesky(), r"\(2, 3\) is not that of a square"),
        (lambda: Tensor.ones(2, 3).eigh(), r"\(2, 3\) is not that of a square"),
        (lambda: Tensor.eye(2).solve(Tensor.ones(3)), r"\(2, 2\) for \(3,\)"),
        (lambda: Tensor.eye(2).solve(Tensor(1.0)), r"\(2, 2\) for \(\)"),
        (lambda: Tensor.eye(2).qr("r"), "'reduced', not 'r'"),
        (lambda: Tensor.eye(4)[: Variable("n", 1, 4).bind(3), :2].svd(), "tall or wide"),
    ],
)
def test_errors_name_their_cause(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_singular_system_changes_no_tensor():
    weights = Tensor([1.0, 2.0]).realize()

    @TinyJit
    def step(a):
        weights.assign(weights + a.solve(weights)).realize()

    for _ in range(3):
        step(Tensor.eye(2).contiguous().realize())
    with pytest.raises(ValueError, match="singular"):
        step(Tensor.ones(2, 2).contiguous().realize())
    assert weights.tolist() == [8, 16]


def test_all_outputs_come_from_one_run():
    u, s, v = Tensor(normal(4, 4)).svd()
    assert routines_run(lambda: [part.numpy() for part in (s, u, v)]) == {"svd": 1}


def test_systems_that_share_a_matrix_are_solved_together():
    a, b = definite(3, 3), normal(5, 2, 3, 4)
    with uopc.profile() as costs:
        np.testing.assert_allclose(Tensor(a).solve(Tensor(b)).numpy(), np.linalg.solve(a, b))
    (moved,) = (cost.nbytes for cost in costs.kernels if cost.name == "solve")
    assert moved < 2 * (a.nbytes + b.nbytes)


def test_a_schedule_with_a_routine_can_be_run_by_hand():
    a = definite(3, 3)
    values = Tensor(a).eigh()[0] * 2
    for item in lower_schedule(values.schedule()):
        item.run()
    assert not routines_run(values.numpy)
    np.testing.assert_allclose(values.numpy(), 2 * np.linalg.eigvalsh(a))


def test_a_replay_runs_the_routine_on_its_own_sizes():
    a, factor = definite(6, 6), Counted(TinyJit, lambda x, n: x[:n, :n].cholesky())
    for n in 3, 4, 5, 6, 2:
        found = factor(Tensor(a).realize(), Variable("n", 1, 6).bind(n))
        np.testing.assert_allclose(found.numpy(), np.linalg.cholesky(a[:n, :n]))
    assert factor.runs <= 2


def test_a_tall_matrix_may_have_a_variable_height():
    a = normal(6, 2)
    u, s, v = (part.numpy() for part in Tensor(a)[: Variable("n", 2, 6).bind(4)].svd())
    np.testing.assert_allclose(u @ u.T, np.eye(4), atol=1e-14)
    np.testing.assert_allclose(u[:, :2] * s @ v, a[:4])


def test_sizes_that_change_share_their_kernels():
    for n in range(9, 17):
        with uopc.profile() as costs:
            a = definite(n, n)
            found = (Tensor(a) * 2).eigh()[0].exp2().log2().numpy()
        np.testing.assert_allclose(found, 2 * np.linalg.eigvalsh(a))
    assert not any(cost.compile_seconds for cost in costs.kernels)


def test_a_routine_runs_in_each_trip_of_a_loop():
    matrices = definite(4, 3, 3)
    expected = np.ones(3)
    for a in matrices:
        expected = np.linalg.solve(a, expected)
    start = Tensor.ones(3, dtype=dtypes.float64)
    found, _ = uopc.scan(lambda x, a: (a.solve(x), None), start, Tensor(matrices))
    np.testing.assert_allclose(found.numpy(), expected)
