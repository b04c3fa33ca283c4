"""How many threads the pool has, where they run, and how other libraries limit them."""

import os
import subprocess
from pathlib import Path

import numpy as np
import optional
import pytest
from processes import in_new_process

from uopc import Tensor, TinyJit, _core

CORE = Path(__file__).parents[2] / "csrc"

# The size of the pool, on a machine of 64 processors that is made of files.


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    optional.linux("control groups")
    program = tmp_path_factory.mktemp("threads") / "count"
    sources = [Path(__file__).with_name("count_threads.c"), *(CORE / "base").rglob("*.c")]
    flags = "-D_GNU_SOURCE -Wl,--wrap=fopen,--wrap=sched_getaffinity -lm -ldl -lpthread".split()
    subprocess.run(
        [optional.program("cc"), "-I", CORE, *sources, "-o", program, *flags], check=True
    )
    return program


@pytest.fixture
def count(counter, tmp_path):
    def count(files, **environment):
        for name, text in files.items():
            path = tmp_path / name.lstrip("/")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text + "\n")
        return subprocess.check_output(counter, cwd=tmp_path, env=environment, text=True).strip()

    return count


def mount(kind, point, root="/", controllers="rw"):
    return f"36 27 0:32 {root} {point} rw,relatime shared:9 - {kind} cgroup {controllers}"


def machine(groups, *mounts):
    other = "27 1 8:1 / / rw - ext4 /dev/sda1 rw"
    return {"/proc/self/cgroup": groups, "/proc/self/mountinfo": "\n".join([other, *mounts])}


def version_1(directory, time, period=100000):
    return {
        f"{directory}/cpu.cfs_quota_us": str(time),
        f"{directory}/cpu.cfs_period_us": str(period),
    }


def container(quota):
    return machine("0::/", mount("cgroup2", "/cg")) | {"/cg/cpu.max": quota}


@pytest.mark.parametrize(
    ("quota", "expected"),
    [
        ("400000 100000", 4),
        ("250000 100000", 3),
        ("1000 100000", 1),
        ("100000 20000", 5),
        ("9000000 100000", 64),
        ("max 100000", 64),
        ("100000 0", 64),
        ("100000", 64),
        ("", 64),
    ],
)
def test_a_quota_is_rounded_up(count, quota, expected):
    assert count(container(quota)) == str(expected)


@pytest.mark.parametrize(
    ("outer", "middle", "own", "expected"),
    [(3, 0, 8, 3), (8, 2, 0, 2), (0, 8, 5, 5), (0, 0, 0, 64)],
)
@pytest.mark.parametrize("version", [1, 2])
def test_the_least_quota_of_nested_groups_counts(count, version, outer, middle, own, expected):
    if version == 1:
        files = machine("4:cpu,cpuacct:/a/b:c", mount("cgroup", "/cg", "/", "rw,cpu,cpuacct"))
    else:
        files = machine("0::/a/b:c", mount("cgroup2", "/cg"))
    # The last two are not above the process's group.
    quotas = {"/cg": outer, "/cg/a": middle, "/cg/a/b:c": own, "/cg/a/other": 1, "": 1}
    for directory, quota in quotas.items():
        if version == 1:
            files |= version_1(directory, quota * 50000 or -1, 50000)
        else:
            files[f"{directory}/cpu.max"] = f"{quota * 50000 or 'max'} 50000"
    assert count(files) == str(expected)


@pytest.mark.parametrize(
    ("group", "root", "expected"),
    [
        ("/docker/abc", "/docker/abc", 6),
        ("/docker/abc/job", "/docker/abc", 2),
        (r"/a\x2db c/job", r"/a\134x2db\040c", 2),
        ("/docker/abcd", "/docker/abc", 64),
        ("/elsewhere", "/docker/abc", 64),
        ("/../job", "/", 64),
    ],
)
def test_a_mount_may_show_only_part_of_the_hierarchy(count, group, root, expected):
    files = machine(f"2:cpu:{group}", mount("cgroup", r"/the\040cpu", root, "rw,cpu"))
    files |= version_1("/the cpu", 600000) | version_1("/the cpu/job", 150000)
    assert count(files) == str(expected)


def test_only_the_cpu_controller_counts_where_both_versions_are_mounted(count):
    files = machine(
        "3:cpuset:/set\n2:cpuacct,cpu:/job\n1:name=systemd:/set\n0::/job",
        mount("cgroup", "/cpuset", "/", "rw,cpuset"),
        mount("cgroup", "/cpu", "/", "rw,cpuacct,cpu"),
        mount("cgroup2", "/unified"),
    )
    files |= version_1("/cpuset/job", 100000) | version_1("/cpu/set", 100000)
    assert count(files | version_1("/cpu/job", 700000)) == "7"


@pytest.mark.parametrize(
    "files", [{}, machine("0::/"), machine("\n:\nnonsense", "", "- cgroup2 a b")]
)
def test_without_readable_groups_there_is_no_quota(count, files):
    assert count(files) == "64"


@pytest.mark.parametrize(
    ("value", "expected"),
    [("1", 1), ("4,2", 4), (" 3 , 5", 3), ("12", 8), ("9" * 30, 8)]
    + [(ignored, 8) for ignored in ("", "0", "-2", "many", "2x", ",2")],
)
def test_omp_num_threads_can_only_lower_the_count(count, value, expected):
    assert count(container("800000 100000"), OMP_NUM_THREADS=value) == str(expected)


def test_uopc_threads_wins_and_is_checked(count):
    assert count(container("200000 100000"), OMP_NUM_THREADS="1", UOPC_THREADS="100") == "100"
    assert count({}, UOPC_THREADS="4,2") == "UOPC_THREADS must be a number from 1 to 256, not '4,2'"


# The threads themselves.

WORKERS = """
    import os
    from uopc import Tensor

    def threads():
        return {int(name) for name in os.listdir("/proc/self/task")}

    def work():
        assert (Tensor.arange(1 << 22, device="CPU") * 3).numpy()[-1] == 3 * (1 << 22) - 3

    def new_workers():
        before = threads()
        work()
        return threads() - before
"""


@pytest.fixture
def two_processors(monkeypatch):
    """Two processors that a new process can use together."""
    optional.linux("affinities")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    if in_new_process("import uopc; print(uopc.Device['CPU'].description)")[-2] == "1":
        pytest.skip("needs two processors")
    return sorted(os.sched_getaffinity(0))[:2]


@pytest.mark.parametrize(
    ("processors", "environment", "expected"),
    [(1, {}, 1), (2, {}, 2), (2, {"OMP_NUM_THREADS": "1"}, 1), (1, {"UOPC_THREADS": "3"}, 3)],
)
def test_the_pool_follows_affinity_persists_and_survives_fork(
    two_processors, processors, environment, expected
):
    code = f"""
    os.sched_setaffinity(0, {two_processors[:processors]})
    pool = new_workers()
    assert not new_workers() and pool <= threads()
    if child := os.fork():
        assert os.waitpid(child, 0)[1] == 0
        print(len(pool) + 1)
    else:
        os._exit(len(new_workers()) != len(pool))
    """
    assert in_new_process(WORKERS + code, **environment) == [str(expected)]


def affinities(taskset, before, after="", **environment):
    """The main thread's affinity and then each worker's, with code before and after uopc loads."""
    code = f"""
    import ctypes, os
    os.sched_setaffinity(0, {taskset})
    {before}
    {WORKERS}
    {after}
    for thread in (0, *new_workers()):
        print(",".join(map(str, sorted(os.sched_getaffinity(thread)))))
    """
    printed = in_new_process(code, OMP_PROC_BIND="true", **environment)
    return [[int(number) for number in word.split(",")] for word in printed]


def path_of(runtime):
    """The system's copy, where the loader might take another that has the same name."""
    command = optional.program("cc"), f"-print-file-name={optional.library(runtime)}"
    return subprocess.check_output(command, text=True).strip()


@pytest.fixture(params=["gomp", "omp"])
def openmp(request, monkeypatch):
    """Code that starts a runtime. NumPy may bring another."""
    monkeypatch.setenv("KMP_DUPLICATE_LIB_OK", "true")
    monkeypatch.setenv("OMP_PLACES", "threads")
    return f"ctypes.CDLL({path_of(request.param)!r}).omp_get_num_places()"


def test_workers_are_not_bound_with_the_main_thread_by_openmp(two_processors, openmp):
    compile_first = "Tensor([1, 2], 'CPU').sum().item()"
    for before, after in ((openmp, ""), ("", openmp), ("", f"{compile_first}; {openmp}")):
        main, *workers = affinities(two_processors, before, after)
        assert len(main) == 1 and workers == [two_processors]


def test_a_users_affinity_is_obeyed_beside_openmp(two_processors, openmp):
    first, second = two_processors
    assert affinities([first], openmp) == [[first]]
    assert affinities([first], openmp, OMP_PLACES=f"{{{first}}},{{{second}}}") == [[first]]
    assert affinities(two_processors, openmp, f"os.sched_setaffinity(0, [{second}])") == [[second]]


def test_an_openmp_runtime_that_is_only_loaded_is_not_started(two_processors):
    load = f"runtime = ctypes.CDLL({path_of('omp')!r})"
    check = "work(); assert runtime.__kmpc_global_num_threads(None) == 0"
    assert len(affinities(two_processors, "", f"{load}; {check}")) == 1


@pytest.mark.parametrize("runtime", ["gomp", "omp"])
@pytest.mark.parametrize("size", [1, 2, 5])
def test_an_openmp_team_works_in_place_of_the_pool_until_its_call_ends(runtime, size):
    optional.linux("/proc")
    code = f"""
    import contextlib, ctypes
    from uopc import _core

    library = ctypes.CDLL({path_of(runtime)!r})
    functions = library.GOMP_parallel, library.omp_get_thread_num
    team = *(ctypes.cast(f, ctypes.c_void_p).value for f in functions), {size}
    print(len(_core.in_openmp_team(*team, lambda _: new_workers(), None)))
    with contextlib.suppress(ZeroDivisionError):
        _core.in_openmp_team(*team, lambda zero: 1 / zero, 0)
    print(len(new_workers()))
    """
    printed = in_new_process(WORKERS + code, UOPC_THREADS="3", KMP_DUPLICATE_LIB_OK="true")
    assert printed == [str(size - 1), "2"]


@pytest.mark.parametrize("team", [(0, 1, 2), (1, 0, 2), (1, 1, 0)])
def test_a_team_that_lacks_something_is_refused(team):
    with pytest.raises(ValueError, match="a team needs"):
        _core.in_openmp_team(*team, print, None)


# threadpoolctl.

LISTED = """
    def listed():
        (ours,) = [info for info in threadpoolctl.threadpool_info() if info["user_api"] == "uopc"]
        assert ours["filepath"] == os.path.realpath(uopc._core.__file__)
        assert ours["version"] == uopc.__version__
        return ours["num_threads"]
"""


@pytest.fixture
def threadpoolctl():
    return optional.package("threadpoolctl")


@pytest.mark.parametrize("imports", ["uopc, threadpoolctl", "threadpoolctl, uopc"])
def test_threadpoolctl_lists_and_limits_the_pool(threadpoolctl, imports):
    optional.linux("/proc")
    code = """
    print(listed())
    for limit in (1, 2, 99):
        with threadpoolctl.threadpool_limits(limit):
            print(listed(), len(new_workers()))
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        print(listed())
    assert type(threadpoolctl.__spec__.loader) is type(uopc.__spec__.loader)
    """
    printed = in_new_process(f"    import {imports}{WORKERS}{LISTED}{code}", UOPC_THREADS="4")
    assert printed == ["4", "1", "0", "2", "1", "4", "2", "4"]


def test_threadpoolctl_is_neither_imported_nor_needed():
    code = """
    import sys, uopc
    assert "threadpoolctl" not in sys.modules
    sys.path.clear()
    try:
        import threadpoolctl
    except ModuleNotFoundError as error:
        print(error.name)
    """
    assert in_new_process(code) == ["threadpoolctl"]


def test_a_bad_thread_count_is_reported_by_kernels_and_not_by_threadpoolctl(threadpoolctl):
    code = """
    import threadpoolctl, uopc
    print(listed())
    try:
        work()
    except ValueError as error:
        print(str(error).split()[0])
    """
    assert in_new_process(WORKERS + LISTED + code, UOPC_THREADS="x") == ["1", "UOPC_THREADS"]


def test_workers_past_the_limit_are_left_asleep_until_it_is_lifted(threadpoolctl):
    optional.linux("/proc")
    code = """
    import pathlib, time, threadpoolctl, uopc

    def status(thread):
        lines = pathlib.Path(f"/proc/self/task/{thread}/status").read_text().splitlines()
        return [line for line in lines if line.startswith("State") or "ctxt_switches" in line]

    def at_rest():
        while True:
            seen = [status(thread) for thread in pool]
            time.sleep(0.02)
            if seen == [status(thread) for thread in pool] and "running" not in str(seen):
                return seen

    def count_woken():
        before = at_rest()
        work()
        return sum(old != new for old, new in zip(before, at_rest()))

    pool = new_workers()
    with threadpoolctl.threadpool_limits(2):
        count_woken()  # each notices the limit when it next wakes
        print(count_woken())
    print(count_woken())
    """
    assert in_new_process(WORKERS + code, UOPC_THREADS="4") == ["1", "3"]


def results_under(threadpoolctl, compiling, running):
    _core.clear_programs()
    x = Tensor(np.random.default_rng(0).standard_normal((700, 900), np.float32), "CPU")
    jitted = TinyJit(lambda x: (x.sum(), x.sum(0), x @ x.T, x.softmax()))
    for limit in (compiling, compiling, compiling, running):
        with threadpoolctl.threadpool_limits(limit, user_api="uopc"):
            results = [result.numpy().tobytes() for result in jitted(x)]
    return results


def test_results_do_not_depend_on_a_limit(threadpoolctl):
    expected = results_under(threadpoolctl, None, None)
    for limits in ((1, None), (None, 1), (1, 1)):
        assert results_under(threadpoolctl, *limits) == expected
