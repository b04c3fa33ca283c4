"""The small tools of uopc.helpers."""

import ctypes
import io
import json
import math
import os
import pickle
import pstats
import sys
import tempfile
from types import SimpleNamespace

import numpy as np
import pytest

import uopc
from uopc import Context, Tensor, TinyJit, Variable, helpers
from uopc.helpers import diskcache, diskcache_clear, diskcache_get, diskcache_put, tqdm, trange
from uopc.ops import sym_infer

CALLS = [
    ("all_int", [(1, 2)], True),
    ("all_int", [(1, 2.0)], False),
    ("ansilen", ["\x1b[31;1mab\x1b[0m\x1b[K"], 2),
    ("ansipad", ["\x1b[31ma", 3], "\x1b[31ma  "),
    ("argfix", [1, 2], (1, 2)),
    ("argfix", [[1, 2]], (1, 2)),
    ("argfix", [], ()),
    ("argsort", [(3, 1, 2)], (1, 2, 0)),
    ("argsort", [[3, 1, 2]], [1, 2, 0]),
    ("ceildiv", [-7, 2], -3),
    ("ceildiv", [7.5, 2], 4),
    ("colored", ["a", "red"], "\x1b[31ma\x1b[0m"),
    ("colored", [1, "BLACK", True], "\x1b[100m1\x1b[0m"),
    ("colored", ["a", None], "a"),
    ("colorize_float", [0.5], "\x1b[32m   0.50x\x1b[0m"),
    ("dedup", [[3, 1, 3]], [3, 1]),
    ("fully_flatten", [[[1, [2]], "ab", ()]], [1, 2, "ab"]),
    ("fully_flatten", [[np.array(3), np.ones((1, 1))]], [np.int64(3), np.float64(1)]),
    ("get_child", [SimpleNamespace(a=[0, {"b": {"0": {1: "x"}}}]), "a.1.b.0.1"], "x"),
    ("get_shape", [[[1, 2], [3, 4], [5, 6]]], (3, 2)),
    ("get_single_element", [[5]], 5),
    ("make_tuple", [1, 2], (1, 1)),
    ("make_tuple", [[1, 2, 3], 2], (1, 2, 3)),
    ("merge_dicts", [[{1: [2]}, {1: [2], 3: 4}]], {1: [2], 3: 4}),
    ("next_power2", [0], 1),
    ("next_power2", [4], 4),
    ("next_power2", [5], 8),
    ("partition", [range(4), lambda n: n % 2], ([1, 3], [0, 2])),
    ("pluralize", ["op", 2], "2 ops"),
    ("polyN", [2, [1, 2, 3]], 11.0),
    ("round_down", [7, 4], 4),
    ("round_up", [-7, 4], -4),
    ("size_to_str", [1023], "1023 B"),
    ("size_to_str", [10**6], "976.56 KB"),
    ("temp", ["a"], os.path.join(tempfile.gettempdir(), "a")),
    ("time_to_str", [1e-3], " 1000.00us"),
    ("time_to_str", [10.1, 1], "10.10s "),
    ("to_tuple", [[1]], ([1],)),
    ("unwrap", [0], 0),
]


@pytest.mark.parametrize(("name", "arguments", "expected"), CALLS)
def test_values(name, arguments, expected):
    with Context(NO_COLOR=0):
        assert repr(getattr(helpers, name)(*arguments)) == repr(expected)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "cause"),
    [
        ("argfix", [(1,), 2], ValueError, "one sequence"),
        ("colored", ["a", "pink"], ValueError, "pink"),
        ("get_shape", [[[1], [2, 3]]], ValueError, "inhomogeneous"),
        ("get_single_element", [[1, 2]], AssertionError, "not 2"),
        ("merge_dicts", [[{1: 2}, {1: 3}]], RuntimeError, "different values"),
        ("to_mv", [0, 4], ValueError, "null"),
        ("unwrap", [None], AssertionError, "None"),
    ],
)
def test_errors(name, arguments, error, cause):
    with pytest.raises(error, match=cause):
        getattr(helpers, name)(*arguments)


def test_sizes_may_be_symbolic():
    rounded = helpers.round_up(Variable("n", 1, 9), 4)
    assert (rounded.vmin, rounded.vmax) == (4, 12)


@pytest.mark.parametrize("least", [0, -9])
@pytest.mark.parametrize("amount", [1, 4, -4])
def test_symbolic_rounding_agrees_with_that_of_numbers(least, amount):
    n, by = Variable("n", least, 9), Variable("by", min(amount, 1), 4)
    for value in range(least, 10):
        up, down = math.ceil(value / amount), math.floor(value / amount)
        expected = [up, up * amount, down * amount]
        for pair in ((value, amount), (n, amount), (value, by), (n, by)):
            found = (f(*pair) for f in (helpers.ceildiv, helpers.round_up, helpers.round_down))
            assert [sym_infer(each, {n: value, by: amount}) for each in found] == expected


def test_unsigned_numbers_round_up():
    assert helpers.ceildiv(np.uint8([0, 5, 255]), 4).tolist() == [0, 2, 64]
    assert helpers.ceildiv(Tensor([0, 5, 255], dtype="uint8"), 4).tolist() == [0, 2, 64]


def test_pointers_share_memory():
    array = np.arange(4, dtype=np.int32).reshape(2, 2)
    assert helpers.mv_address(array.data) == array.ctypes.data
    helpers.to_mv(array.ctypes.data, 16).cast("i")[1] = 7
    helpers.from_mv(array.data, ctypes.c_int32)[2] = 8
    assert bytes(helpers.flat_mv(array.data)) == np.int32([0, 7, 8, 3]).tobytes()
    assert len(helpers.from_mv(array.data)) == 16 and len(helpers.to_mv(0, 0)) == 0


def test_a_bar_over_a_loop(capsys):
    for step in (bar := trange(10_000)):
        assert bar.n == step
        bar.set_description(f"step {step}")
    out, err = capsys.readouterr()
    assert not out and err.count("\r") < 10 and err.count("\n") == 1
    assert err.split("\r")[-1].startswith("step 9999: 100%|") and "10000/10000" in err
    assert sum(bar) == sum(range(10_000)) and bar.n == 10_000
    assert list(tqdm(iter("ab"), unit="x")) == ["a", "b"] and "\r2x [" in capsys.readouterr().err
    assert list(tqdm([])) == [] and capsys.readouterr().err.endswith("?it/s]\n")
    assert list(trange(2, disable=True)) == list(trange(2, disable=None)) == [0, 1]
    assert capsys.readouterr() == ("", "")


def test_a_bar_that_is_updated_on_a_plain_terminal(monkeypatch):
    class Terminal(io.TextIOWrapper):
        def isatty(self):
            return True

    monkeypatch.setenv("COLUMNS", "70")
    monkeypatch.setattr(sys, "stderr", Terminal(shown := io.BytesIO(), "ascii"))
    with tqdm(total=5000, unit="B", unit_scale=True, rate=1e9) as bar:
        bar.update(1500)
        tqdm.write("note")
        bar.update(998_499)
    _, _, first, note, _, last = shown.getvalue().decode().split("\r")
    assert first.startswith(" 30%|###") and "1.50k/5.00k" in first and len(first) == 70
    assert note.endswith("note\n") and "1.00M/5.00k" in last and last.endswith("\n")


@pytest.fixture
def cache(monkeypatch, tmp_path):
    monkeypatch.setenv("UOPC_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_values_on_disk(cache):
    assert diskcache_put("../t", {"a": 1, "b": 2}, [3]) == [3]
    diskcache_put("u", "k", pickle.dumps(4), prepickled=True)
    assert diskcache_get("../t", {"b": 2, "a": 1}) == [3] and diskcache_get("u", "k") == 4
    assert diskcache_get("../t", "k") is None and os.listdir(cache.parent) == ["cache"]
    with Context(CACHELEVEL=0):
        assert diskcache_get("u", "k") is None
    cache.chmod(0o777)
    assert diskcache_get("u", "k") is None
    cache.chmod(0o700)
    (cache / "other").touch()
    diskcache_clear()
    assert diskcache_get("u", "k") is None and os.listdir(cache) == ["other"]


def test_results_on_disk(cache, monkeypatch):
    calls = []
    note = diskcache(lambda *args, **kwargs: calls.append(args))
    word, same_word = "a b", " ".join("ab")
    note(word, word, x=1, y=2), note(word, same_word, y=2, x=1), note(1), note(1.0)
    assert len(calls) == 3
    for entry in (cache / "values").iterdir():
        entry.write_bytes(entry.read_bytes()[:-1])
    note(1), note(1)
    assert len(calls) == 4
    monkeypatch.setenv("UOPC_CACHE_DIR", "")
    note(1)
    assert len(calls) == 5


def test_functions_of_one_name_keep_their_own_results(cache):
    successor = diskcache(lambda x: x + 1)
    tenfold = diskcache(lambda x: x * 10)
    assert [successor(2), tenfold(2), successor(2)] == [3, 20, 3]


def test_profiling_python(tmp_path, capsys):
    with helpers.Profiling(enabled=False):
        pass
    assert capsys.readouterr().out == ""
    with helpers.Profiling(frac=1, fn=str(tmp_path / "stats")):
        json.dumps(1)
    assert "(dumps)" in capsys.readouterr().out
    assert "dumps" in pstats.Stats(str(tmp_path / "stats")).get_stats_profile().func_profiles


def test_marks_show_in_a_profile_and_otherwise_leave_replay_alone(device, tmp_path):
    @TinyJit
    def step(x):
        helpers.profile_marker("start")
        with helpers.cpu_profile("work"):
            return (x * helpers.prod(helpers.make_tuple(2, 2))).realize()

    for _ in range(5):
        assert step(Tensor([1])).item() == 4
    assert step.why_not_replayed is None
    with uopc.profile() as profile:
        for _ in range(4):
            step(Tensor([1]))
    for _ in range(4):
        step(Tensor([1]))
    assert step.why_not_replayed is None
    rows = [line.split()[:2] for line in repr(profile).splitlines()]
    assert rows[-2:] == [["start", "4"], ["work", "4"]] and "work" in profile._repr_html_()
    profile.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"][::-1]
    start, work = (next(e for e in events if e["name"] == name) for name in ("start", "work"))
    run = next(event for event in events if event["cat"] == "run")
    assert start["ph"] == "i" and start["ts"] <= work["ts"] <= run["ts"] <= work["ts"] + work["dur"]
