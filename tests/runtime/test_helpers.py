import re
import threading

import numpy as np
import pytest

from uopc import Context, GlobalCounters, Tensor, Variable, _settings, dtypes, getenv, helpers
from uopc.device import Buffer
from uopc.helpers import DEBUG, NOOPT, ContextVar, Timing, all_same, flatten, prod


@pytest.fixture
def level(monkeypatch):
    monkeypatch.setenv("TEST_LEVEL", "2")
    yield ContextVar("TEST_LEVEL", 0)
    del _settings._defaults["TEST_LEVEL"]


@pytest.mark.parametrize(
    ("text", "default", "expected"),
    [
        ("12", 0, 12),
        ("12", 0.0, 12.0),
        ("12", "", "12"),
        ("12", None, "12"),
        ("", 7, 7),
        ("0", True, False),
        ("1", False, True),
        ("False", True, False),
        ("true", False, True),
    ],
)
def test_getenv_converts_to_the_type_of_the_default(monkeypatch, text, default, expected):
    monkeypatch.setenv("TEST_VALUE", text)
    assert repr(getenv("TEST_VALUE", default)) == repr(expected)


def test_getenv_of_unset_and_malformed_variables(monkeypatch):
    monkeypatch.delenv("TEST_VALUE", raising=False)
    assert getenv("TEST_VALUE") == 0 and isinstance(helpers.CI, bool)
    monkeypatch.setenv("TEST_VALUE", "many")
    with pytest.raises(ValueError, match="TEST_VALUE.*'many'"):
        getenv("TEST_VALUE")


def test_a_setting_starts_from_the_environment_and_compares(level):
    assert level.value == 2 and level and level == 2 and level != 3
    assert 1 < level < 3 and 2 <= level <= 2 and not level > 2
    with pytest.raises(RuntimeError, match="already"):
        ContextVar("TEST_LEVEL", 0)


def test_contexts_nest_and_restore(level):
    with Context(TEST_LEVEL=0, TRAINING=1):
        with pytest.raises(ZeroDivisionError), Context(TEST_LEVEL=5):
            assert level == 5 and helpers.TRAINING
            raise ZeroDivisionError
        assert not level
        level.value = 9
        assert level == 9
    assert level == 2 and not helpers.TRAINING
    with pytest.raises(KeyError, match="NO_SUCH"):
        Context(NO_SUCH=1)


def test_a_context_decorates_even_a_recursive_function(level):
    @Context(TEST_LEVEL=4)
    def descend(depth):
        return [*(descend(depth - 1) if depth else ()), level.value]

    assert descend(2) == [4, 4, 4] and level == 2


def test_a_context_does_not_reach_a_running_thread(level):
    seen, entered = [], threading.Event()
    other = threading.Thread(target=lambda: (entered.wait(), seen.append(level.value)))
    other.start()
    with Context(TEST_LEVEL=7):
        entered.set()
        other.join()
    assert seen == [2]


def test_counters(device):
    source = Tensor(np.ones(100, np.float32))
    in_use = GlobalCounters.mem_used
    GlobalCounters.reset()
    assert GlobalCounters.kernel_count == GlobalCounters.global_ops == 0
    assert GlobalCounters.global_mem == GlobalCounters.time_sum_s == 0
    assert GlobalCounters.mem_used == in_use >= 400
    (source * 3 + 1).realize()
    assert (GlobalCounters.kernel_count, GlobalCounters.global_ops) == (1, 200)
    assert GlobalCounters.global_mem == 800 and GlobalCounters.time_sum_s > 0


def test_memory_in_use_follows_allocation(device):
    before, buffer = GlobalCounters.mem_used, Buffer(device, 10, dtypes.double)
    assert GlobalCounters.mem_used == before
    buffer.allocate().ensure_allocated()
    assert GlobalCounters.mem_used == before + 80
    del buffer
    assert GlobalCounters.mem_used == before


def test_debug_prints_each_kernel_and_the_core_is_otherwise_silent(device, capfd):
    source = Tensor([1, 2, 3, 4, 5])
    with Context(DEBUG=0):
        (source + 1).realize()
    assert capfd.readouterr() == ("", "")
    with Context(DEBUG=2, NOOPT=1):
        assert DEBUG >= 2 and NOOPT
        (source + 2).realize()
    assert re.fullmatch(r"E_5 .* us .* GFLOP/s .*\n", capfd.readouterr().out)


def test_timing(capsys):
    with Timing("quiet", enabled=False):
        pass
    with Timing("took ", on_exit=lambda nanoseconds: f" ({nanoseconds})"):
        pass
    found = re.fullmatch(r"took +(\d+\.\d\d) ms \((\d+)\)\n", capsys.readouterr().out)
    assert float(found[1]) == pytest.approx(int(found[2]) / 1e6, abs=0.006)


def test_small_utilities():
    n = Variable("n", 1, 5)
    assert prod([]) == 1 and prod(iter([2, 3, 4])) == 24
    assert prod((2, n, 3)).simplify() is (n * 6).simplify()
    assert all_same([]) and all_same([n, n]) and not all_same([1, 1, 2])
    assert flatten([(1, [2]), [], range(3, 5)]) == [1, [2], 3, 4]
