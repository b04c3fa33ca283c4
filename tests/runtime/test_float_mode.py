"""Results do not depend on the caller's floating-point mode, which is left as it was."""

import numpy as np
import pytest
from float_modes import IS_ARM, IS_AVAILABLE, MODES, STANDARD, change_to, current, under
from processes import in_new_process

from uopc import Device, Tensor, TinyJit, UOp, Variable, _core, dtypes, nn
from uopc.engine.realize import get_kernel
from uopc.ops import Ops, PatternMatcher, UPat, exec_alu, graph_rewrite

pytestmark = pytest.mark.skipif(not IS_AVAILABLE, reason="needs glibc")
every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)

TINY = 3e-41  # subnormal in float32


def operands(count, dtype=np.float32):
    """Half of them are subnormal."""
    values = np.random.default_rng(0).standard_normal((2, count))
    values[:, ::2] *= np.finfo(dtype).smallest_normal / 16
    return values.astype(dtype)


def keeps_subnormals(device):
    return device != "VULKAN"


@every_mode
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_kernels(mode, dtype, device):
    a, b = operands(64, dtype)[:, slice(None) if keeps_subnormals(device) else slice(1, None, 2)]
    _core.clear_programs()

    def compute():
        x, y = Tensor(a), Tensor(b)
        return Tensor.stack(x + y, x * 0.7, x / y).numpy()

    with under(mode):
        first = compute()
    expected = np.stack([a + b, a * 0.7, a / b]).tobytes()
    assert first.tobytes() == expected and compute().tobytes() == expected  # from the same plan


@every_mode
def test_replays(mode):
    a, b = operands(64)
    step = TinyJit(lambda x, y: x * 0.7 + y)
    plain = step(Tensor(a, "CPU"), Tensor(b, "CPU")).numpy()
    with under(mode):
        results = [step(Tensor(a, "CPU"), Tensor(b, "CPU")).numpy() for _ in range(3)]
    assert {result.tobytes() for result in results} == {plain.tobytes()}


@every_mode
def test_folding_converting_and_printing_constants(mode):
    def compute():
        _core.clear_programs()
        third, tiny = UOp.const(dtypes.float32, 1.0) / 3.0, UOp.const(dtypes.float32, TINY)
        (item,) = (Tensor.empty(4, device="INTERP") * 0.7 + TINY - 0.1).schedule()
        return [
            *(repr(node.simplify()) for node in (third, -third, tiny + tiny)),
            np.float64(exec_alu(Ops.FDIV, dtypes.float64, (1.0, 10.0))).tobytes(),
            np.float64(exec_alu(Ops.FDIV, dtypes.float64, (1.0, 3.0))).tobytes(),
            *(Tensor(value).numpy().tobytes() for value in (0.1, 0.7, TINY)),
            Tensor(2**24 + 1).cast(dtypes.float32).numpy().tobytes(),
            *(get_kernel(Device[name].renderer, item.ast).to_program().src for name in Device),
        ]

    with under(mode):
        found = compute()
    assert found == compute()


@pytest.mark.parametrize("name", ["CPU", "CL"])
def test_threads_that_start_under_another_mode(name):
    if absence := Device[name].why_absent:
        pytest.skip(absence)
    code = f"""
        import numpy as np
        from float_modes import MODES, under
        from runtime.test_float_mode import operands
        from uopc import Tensor

        a, b = operands(1 << 21)
        with under(MODES["toward zero, flushing"]):
            sums = [(Tensor(a, {name!r}) + Tensor(b, {name!r})).numpy() for _ in range(3)]
        sums += [(Tensor(a, {name!r}) + Tensor(b, {name!r})).numpy() for _ in range(3)]
        print(*(found.tobytes() == (a + b).tobytes() for found in sums))
    """
    assert in_new_process(code, UOPC_THREADS="4") == ["True"] * 6


@pytest.mark.skipif(IS_ARM, reason="few of these processors can trap")
def test_nothing_traps(device):
    code = f"""
        import numpy as np
        from float_modes import TRAPPING, under
        from uopc import Tensor

        x = Tensor(np.float32([0, 1, 3e38]), {device!r})
        with under(TRAPPING):
            results = [(x * 2 / 0).numpy(), (Tensor(0.0, {device!r}) / 0).numpy()]
        print(*results[0], results[1])
    """
    assert in_new_process(code) == ["nan", "inf", "inf", "nan"]


@every_mode
def test_the_mode_is_back_after_an_error(mode):
    with under(mode), pytest.raises(ValueError, match="broadcast"):
        Tensor([1, 2]) + Tensor([1, 2, 3])


@every_mode
def test_callbacks_run_in_the_callers_mode(mode):
    seen = []
    step = TinyJit(lambda x: seen.append(current()) or x + 1)
    rules = PatternMatcher([(UPat(Ops.DEFINE_VAR), lambda: seen.append(current()))])
    with under(mode):
        for _ in range(2):
            step(Tensor([1], "CPU"))
        graph_rewrite(Variable("a", 0, 9), rules)
    assert seen == [mode] * 3


@every_mode
def test_a_mode_that_a_callback_sets_is_kept_but_not_used(mode):
    a, b = operands(64)
    try:
        total = TinyJit(lambda x, y: change_to(mode) or x + y)(Tensor(a, "CPU"), Tensor(b, "CPU"))
        assert current() == mode
    finally:
        change_to(STANDARD)
    assert total.numpy().tobytes() == (a + b).tobytes()


@every_mode
def test_python_code_can_ask_for_the_standard_mode(mode):
    with under(mode):
        array = _core.in_standard_float_mode(np.array, [0.1, 0.7, TINY], dtype=np.float32)
        with pytest.raises(ValueError, match="could not convert"):
            _core.in_standard_float_mode(float, "five")
    assert array.tobytes() == np.float32([0.1, 0.7, TINY]).tobytes()


@every_mode
def test_composite_ops(mode):
    def computed():
        Tensor.manual_seed(0)
        x = Tensor([[0.3, 1.7, 2.5], [TINY, 0.1, 9.9]], dtype=dtypes.float64)
        weight = Tensor.kaiming_normal(3, 3, dtype=dtypes.float64)
        optimizer = nn.optim.Adam([weight], b1=0.3)
        with Tensor.train():
            (x.dropout(0.3) @ weight).cross_entropy(Tensor([0, 2]), "mean", 0.3).backward()
            optimizer.step()
        results = [x.log(), x.round(), x.hardsigmoid(), x.normalize(3), x.std(), weight]
        results += [x.scaled_dot_product_attention(x, x), Tensor([TINY, 0.1])]
        results += [Tensor.linspace(0.1, 0.7, 7, dtype=dtypes.float64), Tensor.arange(0, 0.3, 0.1)]
        return [result.tolist() for result in results]

    expected = computed()
    with under(mode):
        found = computed()
    assert found == expected
