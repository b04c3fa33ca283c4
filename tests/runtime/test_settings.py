"""The settings that choose default types and devices, and those that are only accepted."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import uopc
from uopc import Context, Device, GlobalCounters, Tensor, TinyJit, _tuning, dtypes, helpers, nn
from uopc.device import Buffer
from uopc.helpers import DEFAULT_FLOAT, DEV, ContextVar

TUNING = {each.key: each for each in vars(_tuning).values() if isinstance(each, ContextVar)}


def python(code, **settings):
    environment = os.environ | {"PYTHONPATH": str(Path(uopc.__file__).parents[1])} | settings
    code = f"from uopc import *; from uopc import helpers\n{code}"
    done = subprocess.run(
        [sys.executable, "-c", code], env=environment, capture_output=True, text=True
    )
    return (done.stdout + done.stderr).strip()


@pytest.mark.parametrize("half", [dtypes.half, "half", "HALF", "float16", np.float16])
def test_default_types_in_a_context(half):
    whole = Tensor([1], dtype=dtypes.int8)
    with Context(DEFAULT_FLOAT=half, DEFAULT_INT="long"):
        made = Tensor([1.0]), Tensor.ones(1), Tensor.rand(1), whole * 0.5, whole.exp()
        assert {t.dtype for t in (*made, nn.Linear(1, 1).weight)} == {dtypes.half}
        assert dtypes.default_float == DEFAULT_FLOAT.value == dtypes.half
        assert Tensor([1]).dtype == Tensor.arange(2).dtype == dtypes.int64
        dtypes.default_float = dtypes.double
        assert (whole * 0.5).dtype == dtypes.double
    assert ((whole * 0.5).dtype, Tensor(1).dtype) == (dtypes.float32, dtypes.int32)


def test_bad_values_are_refused_at_once():
    for bad in ({"DEFAULT_FLOAT": "int"}, {"DEFAULT_FLOAT": "hlaf"}, {"DEFAULT_INT": dtypes.half}):
        with pytest.raises(TypeError, match=f"cannot be the default.*{next(iter(bad))}"):
            Context(**bad)
    with pytest.raises(ValueError, match="NOWHERE"):
        Context(DEV="NOWHERE")
    assert "'hlaf' cannot be the default float" in python("", DEFAULT_FLOAT="hlaf")


def test_the_device_in_a_context(device):
    with Context(DEV="python:1"):
        assert Tensor([1]).device == Tensor.ones(1).device == Device.DEFAULT == "INTERP:1"
        assert DEV.value == "INTERP:1" and Device.default is Device["INTERP:1"]
        assert "INTERP" in Device.get_available_devices()
    assert DEV.value == Tensor([1]).device == device


def test_another_thread_keeps_its_defaults(device):
    seen, entered = [], threading.Event()
    other = threading.Thread(target=lambda: (entered.wait(), seen.append(Tensor([1]) / 2)))
    other.start()
    with Context(DEFAULT_FLOAT="half", DEV="INTERP:1"):
        entered.set()
        other.join()
    assert (seen[0].dtype, seen[0].device) == (dtypes.float32, device)


def test_a_recording_is_for_its_defaults(device):
    make = TinyJit(lambda: Tensor.arange(3) / 2)
    for dtype, name in [(dtypes.float, device), (dtypes.half, device), (dtypes.half, "INTERP:1")]:
        with Context(DEFAULT_FLOAT=dtype, DEV=name):
            for _ in range(4):
                made = make()
                assert (made.dtype, made.device, made.tolist()) == (dtype, name, [0, 0.5, 1])
            assert make.why_not_replayed is None


def test_a_function_with_contexts_of_its_own_is_replayed(device):
    @TinyJit
    def halve(x):
        with Context(DEFAULT_FLOAT="half", DEV=device, WINO=1, TRACEMETA=0):
            return x / (2 if helpers.WINO else 1)

    for n in range(4):
        result = halve(Tensor([n]))
        assert (result.dtype, result.item()) == (dtypes.half, n / 2)
    assert halve.why_not_replayed is None


def test_a_function_that_reads_a_tuning_setting_sees_it_change(device):
    scale = TinyJit(lambda x: x * (2 if helpers.WINO else 3))
    for wino, expected in [(0, 3), (1, 2), (0, 3)]:
        with Context(WINO=wino):
            assert [scale(Tensor([1])).item() for _ in range(4)] == [expected] * 4


def test_tuning_settings_change_no_result(device):
    x, weight = Tensor.randn(1, 4, 8, 8).realize(), Tensor.randn(4, 4, 3, 3).realize()
    expected = x.conv2d(weight).exp().numpy()
    with Context(**dict.fromkeys(TUNING, 3)):
        assert all(setting == 3 for setting in TUNING.values()) and len(TUNING) > 40
        np.testing.assert_array_equal(x.conv2d(weight).exp().numpy(), expected, strict=True)


def test_settings_start_from_the_environment_where_odd_values_may_be_of_other_programs():
    odd = dict.fromkeys([*TUNING, "CACHELEVEL", "NO_COLOR"], "ubuntu:24.04")
    given = {"WINO": "1", "DEFAULT_FLOAT": "HALF", "DEFAULT_INT": "long", "DEV": "python"}
    code = """if True:
        from uopc.helpers import DEV, IMAGE, WINO, colored
        print(Tensor(1.0).dtype, Tensor(1).dtype, DEV.value, WINO.value, IMAGE.value)
        print(colored("plain", "red"))"""
    assert python(code, **odd | given) == "dtypes.half dtypes.long INTERP 1 0\nplain"


def test_a_program_may_use_the_names_for_its_own_settings():
    code = """if True:
        own = [helpers.ContextVar(name, "a") for name in ("IMAGE", "DEFAULT_FLOAT", "DEV")]
        print(*(setting.value for setting in own))
        with Context(IMAGE="b", DEFAULT_FLOAT="c", DEV="d"):
            print(*(setting.value for setting in own), Tensor(1.0).dtype, Device.DEFAULT)"""
    assert python(code, IMAGE="cat.png", DEV="") == "cat.png a a\nb c d dtypes.float CPU"


def test_memory_in_use_is_counted_for_each_device(device):
    before = GlobalCounters.mem_used_per_device["INTERP:7"]
    buffer = Buffer("INTERP:7", 10, dtypes.double).allocate()
    (Tensor.ones(64, 64).contiguous().cumsum(0).softmax() @ Tensor.ones(64)).realize()
    assert GlobalCounters.mem_used_per_device["INTERP:7"] == before + 80
    assert sum(GlobalCounters.mem_used_per_device.values()) == GlobalCounters.mem_used
    del buffer
    assert GlobalCounters.mem_used_per_device["INTERP:7"] == before
