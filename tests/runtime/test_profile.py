"""Profiles, and what DEBUG prints."""

import inspect
import json
import threading
import time
from itertools import pairwise

import numpy as np
import pytest

import uopc
from uopc import Context, GlobalCounters, Tensor, TinyJit, _core
from uopc.engine.realize import lower_schedule_item


@pytest.fixture(autouse=True)
def empty_caches():
    _core.clear_programs()


def ones(*shape, **options):
    return Tensor(np.ones(shape, np.float32), **options)


def here():
    return inspect.currentframe().f_back.f_lineno


def test_a_row_has_the_costs_of_one_kernel(device):
    a, b, start = ones(8, 16), ones(16, 8), time.monotonic()
    with uopc.profile() as profile:
        for _ in range(3):
            line = (a @ b).realize() is not None and here()
    elapsed = time.monotonic() - start
    (a @ b).realize()
    (row,) = profile.kernels
    assert row[:5] == ("r_8_8_16", device, __file__, line, 3)
    assert (row.nbytes, row.operations) == (3 * 4 * (128 + 128 + 64), 3 * 2 * 8 * 16 * 8)
    assert 0 < row.compile_seconds and 0 < row.run_seconds < elapsed - row.compile_seconds
    assert row.gflop_per_second == pytest.approx(row.operations / row.run_seconds / 1e9)
    assert row.gb_per_second == pytest.approx(row.nbytes / row.run_seconds / 1e9)
    assert f"test_profile.py:{line}" in str(profile) and "r_8_8_16" in profile._repr_html_()
    with uopc.profile() as again:
        (a @ b).realize()
    assert again.kernels[0].compile_seconds == 0


def lines_of(profile):
    return {row.name: row.line for row in profile.kernels}


def test_a_kernel_belongs_to_the_line_that_made_it_and_not_to_the_one_that_ran_it():
    x = ones(8, 16)
    with uopc.profile() as profile:
        product, first = x @ x.T, here()
        total, second = (product @ x).sum(0, keepdim=True).contiguous(), here()
        total.realize()
    assert lines_of(profile)["r_8_8_16"] == first and set(lines_of(profile).values()) == {
        first,
        second,
    }


def test_work_from_before_the_block_belongs_to_the_line_that_ran_it():
    early = ones(5) + 1
    with uopc.profile() as profile:
        line = early.tolist() and here()
    assert lines_of(profile) == {"E_5": line}


def test_gradients_belong_to_the_line_that_asked_for_them():
    x = ones(7, requires_grad=True)
    with uopc.profile() as profile:
        loss = (x * x).sum()
        line = loss.backward() is not None and here()
        x.grad.realize()
    assert lines_of(profile) == {"E_7": line}


def test_replays_are_seen_with_their_lines():
    double, line = TinyJit(lambda x: x * 2), here()
    with uopc.profile() as profile:
        for _ in range(5):
            double(ones(9))
    assert [(row.line, row.calls) for row in profile.kernels] == [(line, 5)]


def test_profiles_nest_and_see_other_threads():
    with uopc.profile() as outer:
        with uopc.profile() as inner:
            (ones(2) + 1).realize()
        worker = threading.Thread(target=(ones(3) + 1).realize)
        worker.start()
        worker.join()
        with pytest.raises(RuntimeError, match="already open"), outer:
            pass
    assert set(lines_of(inner)) == {"E_2"} and set(lines_of(outer)) == {"E_2", "E_3"}


def test_an_empty_profile_and_an_awkward_file_name():
    with uopc.profile() as profile:
        assert str(profile).splitlines()[1].split()[:2] == ["total", "0"]
        exec(compile("(ones(2) * 5).realize()", "<i>\udcff", "exec"))
    assert "&lt;i&gt;" in profile._repr_html_()


def test_the_timeline_has_each_compile_and_each_run_in_order(device, tmp_path):
    x, before = ones(16, 16), GlobalCounters.kernel_count
    with uopc.profile() as profile:
        for _ in range(2):
            (x @ x).softmax().realize()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    events.sort(key=lambda event: event["ts"])
    runs = GlobalCounters.kernel_count - before
    assert [event["cat"] for event in events] == ["compile"] * (runs // 2) + ["run"] * runs
    assert events[0]["ts"] >= 0 and all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(events))


@pytest.mark.parametrize("level", range(5))
def test_each_debug_level_prints_more(level, capsys):
    x = ones(6, 40, device="INTERP")
    source = lower_schedule_item(x.sum(1).schedule()[0]).prg.p.src
    _core.clear_programs()
    with Context(DEBUG=level):
        for _ in range(2):
            total, line = x.sum(1), here()
            total.realize()
    printed = capsys.readouterr().out
    assert printed.count(f"GFLOP/s  test_profile.py:{line}\n") == min(level, 2)
    assert printed.count("compile") == min(level, 1)
    assert printed.count("r_6_40:\n") == (level >= 3) and printed.count(source) == (level >= 4)
