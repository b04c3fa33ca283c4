"""What safe_load maps keeps its values when the file is written. A failure would kill the process,
so each test has its own."""

import fcntl
import textwrap

import optional
import pytest
from processes import in_new_process

PRELUDE = """
import ctypes, fcntl, json, os, resource, signal, subprocess, sys, threading, time
from pathlib import Path
import numpy as np
from uopc import Tensor
from uopc.nn.state import safe_load

os.chdir(os.environ["FOLDER"])

def write(name, count=(1 << 20) + 3, first=0):
    entry = {"dtype": "I32", "shape": [count], "data_offsets": [0, 4 * count]}
    header = (120).to_bytes(8, "little") + json.dumps({name: entry}).encode().ljust(120)
    with open(name, "wb") as file:
        file.write(header)
        file.write(np.arange(first, first + count, dtype=np.int32).data)

def load(name, *size):
    write(name, *size)
    return safe_load(name)[name]

def is_intact(tensor, first=0):
    return (tensor == Tensor.arange(first, first + len(tensor))).all().item()

def is_mapped(name):
    return os.path.abspath(name) + "\\n" in Path("/proc/self/maps").read_text()

def descriptors(name):
    links = Path("/proc/self/fd").iterdir()
    return [int(link.name) for link in links if os.path.realpath(link) == os.path.abspath(name)]

def resident():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()

def promptly(action, *arguments):
    start = time.monotonic()
    action(*arguments)
    assert time.monotonic() - start < 20
"""


@pytest.fixture
def run(tmp_path):
    optional.linux("leases")
    (probe := tmp_path / "probe").touch()
    with probe.open("rb") as file:
        try:
            fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_RDLCK)
        except OSError:
            pytest.skip("this file system has no leases")

    def run(code):
        return in_new_process(PRELUDE + textwrap.dedent(code), FOLDER=str(tmp_path), DEV="CPU")

    return run


WRITERS = {
    "rewrite": "write('w', first=5)",
    "empty": "open('w', 'wb').close()",
    "truncate": "os.truncate('w', 100)",
    "map": "np.memmap('w', mode='r+')[:] = 1",
    "disk tensor": "Tensor(Path('w')).assign(1)",
    "holding the GIL": "assert ctypes.PyDLL(None).truncate(b'w', ctypes.c_long()) == 0",
    "cp": "write('new', first=5); subprocess.run(['cp', 'new', 'w'], check=True)",
    "shell": "subprocess.run(': > w', shell=True, check=True)",
}


@pytest.mark.parametrize("writer", WRITERS)
def test_threads_read_on_while_the_file_is_written(run, writer):
    run(f"""
        w, seen, done = load("w", (17 << 20) + 3), [], threading.Event()
        assert is_intact(w) and is_mapped("w")
        def read():
            while not done.is_set():
                seen.append(is_intact(w))
        reader = threading.Thread(target=read, daemon=True)
        reader.start()
        while not seen:
            time.sleep(0.001)
        def overwrite():
            {WRITERS[writer]}
        promptly(overwrite)
        done.set()
        reader.join()
        assert all(seen) and is_intact(w) and not descriptors("w")
    """)


def test_shards_take_no_memory_until_they_are_written(run):
    run("""
        for name in "ab":
            write(name, 16 << 20)
        Path("index.json").write_text(json.dumps({"weight_map": {"a": "a", "b": "b"}}))
        load("warm")
        before, state = resident(), safe_load("index.json")
        assert resident() - before < 16 << 20
        os.truncate("a", 0)
        assert not is_mapped("a") and is_mapped("b") and all(map(is_intact, state.values()))
    """)


def test_the_last_tensor_takes_the_mapping_and_the_lease_with_it(run):
    run("""
        tail = load("w")[5:]
        assert is_mapped("w") and len(descriptors("w")) == 1
        del tail
        assert not is_mapped("w") and not descriptors("w")
        os.close(os.open("w", os.O_WRONLY | os.O_NONBLOCK))
    """)


def test_releasing_drops_the_file_s_pages_and_keeps_a_copy(run):
    run("""
        write("w", 16 << 20)
        file = Tensor(Path("w"))
        w = safe_load(file)["w"]
        assert is_intact(w)
        before = resident()
        file.device.release()
        assert before - resident() > 48 << 20
        os.truncate("w", 0)
        file.device.release()
        assert is_intact(w)
    """)


def test_a_tensor_on_disk_follows_the_file_and_what_it_loaded_does_not(run):
    run("""
        write("w")
        file = Tensor(Path("w"))
        old, words = safe_load(file)["w"], file[128:].bitcast("int32")
        words += 5
        new = safe_load(file)["w"]
        words += 5
        assert is_intact(old) and is_intact(new, 5) and is_intact(words, 10)
        write("other")
        os.replace("other", "w")
        assert is_intact(safe_load(file)["w"], 10)
        os.remove("w")
        assert is_intact(safe_load(file)["w"], 10)
    """)


def test_a_writer_that_will_not_wait_succeeds_later(run):
    run("""
        w, refusals = load("w"), 0
        while True:
            try:
                os.close(os.open("w", os.O_WRONLY | os.O_TRUNC | os.O_NONBLOCK))
                break
            except BlockingIOError:
                refusals += 1
                time.sleep(0.01)
        assert 0 < refusals < 2000 and is_intact(w)
    """)


def test_a_file_that_is_open_for_writing_is_copied(run):
    run("""
        write("w")
        with open("w", "r+b") as file:
            w = safe_load("w")["w"]
            assert not is_mapped("w")
            file.truncate(0)
        assert is_intact(w)
    """)


def test_a_file_that_this_user_cannot_write_needs_no_lease(run):
    run("""
        write("w")
        assert is_intact(safe_load("w")["w"])
        with open("w", "r+b") as file:
            os.chmod("w", 0o444)
            if os.geteuid() == 0:  # who can write anything
                os.access = lambda *arguments, **options: False
            w = safe_load("w")["w"]
        assert is_mapped("w") and not descriptors("w") and is_intact(w)
    """)


def test_many_files_leave_descriptors_to_spare(run):
    run("""
        write("w")
        resource.setrlimit(resource.RLIMIT_NOFILE, (40, 40))
        files = [Tensor(Path("w")) for _ in range(2000)]
        loaded = [safe_load(file)["w"] for file in files[:45]]
        assert len(descriptors("w")) == 10
        os.truncate("w", 0)
        assert all(map(is_intact, loaded)) and not descriptors("w")
    """)


def test_the_program_s_signals_are_its_own(run):
    run("""
        caught = []
        for number in signal.SIGURG, signal.SIGIO:
            signal.signal(number, lambda number, frame: caught.append(number))
        w = load("w")
        os.truncate("w", 0)
        assert is_intact(w) and not caught
        os.kill(os.getpid(), signal.SIGURG)
        assert is_intact(w) and caught == [signal.SIGURG]
    """)


@pytest.mark.parametrize("parent", ["pass", "del w"])
def test_a_forked_child_keeps_its_values(run, parent):
    run(f"""
        for _ in range(10):
            w, (heard, told) = load("w"), os.pipe()
            if not (child := os.fork()):
                os.close(told)
                os.read(heard, 1)
                os._exit(not is_intact(w))
            {parent}
            promptly(os.truncate, "w", 0)
            os.close(told)
            assert os.waitpid(child, 0)[1] == 0 and ("w" not in globals() or is_intact(w))
    """)


def test_either_side_of_a_fork_may_end_first(run):
    printed = run("""
        w, (heard, told) = load("w"), os.pipe()
        if not os.fork():
            del w
            os._exit(0)
        os.wait()
        assert fcntl.fcntl(*descriptors("w"), fcntl.F_GETLEASE) == fcntl.F_RDLCK
        if os.fork():
            os._exit(0)
        os.close(told)
        os.read(heard, 1)
        assert is_mapped("w")
        promptly(os.truncate, "w", 0)
        print(is_intact(w))
    """)
    assert printed == ["True"]


def test_values_that_were_lost_are_not_read(run):
    code = """
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        w, other = load("w"), load("other")
        fcntl.fcntl(*descriptors("w"), fcntl.F_SETLEASE, fcntl.F_UNLCK)  # as after 45 seconds
        write("w", 2 << 20, first=5)
        os.truncate("other", 0)  # wakes the watcher
        while descriptors("w"):
            time.sleep(0.01)
        assert is_intact(other)
        w[0].item()
    """
    with pytest.raises(AssertionError, match="/w is being overwritten"):
        run(code)
