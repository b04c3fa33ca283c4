"""Runs machine code with an inaccessible page beside each buffer, on the host or under Bochs."""

import ctypes
import mmap
import os
import subprocess
from pathlib import Path

import numpy as np

PAGE = 4096


def pages_of(size):
    return -(-size // PAGE)


def offset_in_pages(size, guards_end):
    return -size % PAGE if guards_end else 0


class Processor:
    def run(self, code, scratch_bytes, arrays, values, grid, guards_end=True):
        """What the arrays hold once the code has run for each work group in `grid`.

        `values` has the 8 bytes of each variable. Each array ends at a guard, or starts at one.
        """
        self.begin()
        addresses = [self.place(array.tobytes(), guards_end) for array in arrays]
        groups = np.array(list(np.ndindex(*grid)), np.int32).tobytes()
        self.execute(
            self.place(code, guards_end=False, is_code=True),
            self.place(np.array(addresses, np.uint64).tobytes()),
            self.place(values),
            self.place(b"\xff" * scratch_bytes),
            first_group := self.place(groups),
            first_group + len(groups),
        )
        return [
            np.frombuffer(self.read(address, array.nbytes), array.dtype)
            for address, array in zip(addresses, arrays, strict=True)
        ]


class Host(Processor):
    """Touching a guard ends the process."""

    read = staticmethod(ctypes.string_at)

    def __init__(self):
        self.mprotect = ctypes.CDLL(None).mprotect
        self.mprotect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int

    def begin(self):
        self.mappings = []

    def place(self, data, guards_end=True, is_code=False):
        size = pages_of(len(data)) * PAGE
        self.mappings.append(mapping := mmap.mmap(-1, size + 2 * PAGE))
        start = ctypes.addressof(ctypes.c_char.from_buffer(mapping)) + PAGE
        address = start + offset_in_pages(len(data), guards_end)
        ctypes.memmove(address, data, len(data))
        assert self.mprotect(start - PAGE, PAGE, 0) == self.mprotect(start + size, PAGE, 0) == 0
        assert not is_code or self.mprotect(start, size, mmap.PROT_READ | mmap.PROT_EXEC) == 0
        return address

    def execute(self, code, buffers, values, scratch, first_group, last_group):
        kernel = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 4)(code)
        for group in range(first_group, last_group, 12):
            kernel(buffers, values, scratch, group)


class Fault(Exception):
    pass


class Emulator(Processor):
    """One that is another process."""

    def close(self):
        if self.process:
            with self.process:
                self.process.kill()
        self.process = None


class Bochs(Emulator):
    """An emulated Skylake-X that runs firmware.s. Touching a guard raises Fault."""

    REQUEST, VIRTUAL, MEGABYTES = 1 << 20, 1 << 30, 252
    PRESENT, WRITABLE, NOT_EXECUTABLE = 1, 2, 1 << 63

    def __init__(self, folder):
        self.folder, self.process = folder, None
        source = Path(__file__).with_name("firmware.s")
        subprocess.run(["as", source, "-o", folder / "rom.o"], check=True)
        subprocess.run(["objcopy", "-O", "binary", folder / "rom.o", folder / "rom"], check=True)
        with (folder / "disk").open("wb") as disk:
            disk.truncate(self.MEGABYTES << 20)
        settings = [
            "cpu: model=corei7_skylake_x, reset_on_triple_fault=0, ips=1000000",
            f"megs: {self.MEGABYTES + 4}",
            "romimage: file=rom",
            "ata0-master: type=disk, path=disk, mode=flat",
            "boot: disk",
            "magic_break: enabled=1",
            "display_library: term",
            "sound: driver=dummy",
            "log: log",
            "info: action=ignore",  # its timer signal logs too, and can deadlock with these
        ]
        (folder / "settings").write_text("\n".join(settings) + "\n")

    def start(self):
        usage = subprocess.run(["bochs", "--help"], capture_output=True).stderr
        self.process = subprocess.Popen(
            ["bochs", "-unlock", "-f", "settings", *["-debugger"] * (b"-debugger" in usage)],
            cwd=self.folder,
            env=os.environ | {"TERM": "dumb"},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
        )
        self.wait_for_prompt()
        self.command("continue")

    def wait_for_prompt(self):
        output = b""
        while not (output.endswith(b"> ") and b"<bochs:" in output[-20:]):
            if not (more := self.process.stdout.read(PAGE)):
                break
            output += more
        return output.decode(errors="replace")

    def command(self, text):
        self.process.stdin.write(f"{text}\n".encode())
        output = self.wait_for_prompt()
        if text == "continue" and "Magic breakpoint" not in output:
            self.close()
            raise Fault(output)

    def begin(self):
        self.memory = bytearray()
        self.pages = [(0, 0)]  # for each virtual one, its offset in `memory` and its flags

    def place(self, data, guards_end=True, is_code=False):
        offset, count = offset_in_pages(len(data), guards_end), pages_of(len(data))
        address = self.VIRTUAL + len(self.pages) * PAGE + offset
        flags = self.PRESENT | (0 if is_code else self.WRITABLE | self.NOT_EXECUTABLE)
        self.pages += [(len(self.memory) + page * PAGE, flags) for page in range(count)] + [(0, 0)]
        self.memory += (bytes(offset) + data).ljust(count * PAGE, b"\0")
        return address

    def execute(self, *arguments):
        """The disk has a page of arguments, a page directory, page tables and then the memory."""
        tables = pages_of(8 * len(self.pages))
        start = self.REQUEST + (2 + tables) * PAGE
        sectors = (start + len(self.memory) - self.REQUEST) // 512
        assert sectors * 512 <= self.MEGABYTES << 20
        parts = (
            [sectors, *arguments],
            [self.REQUEST + (2 + i) * PAGE | self.PRESENT | self.WRITABLE for i in range(tables)],
            [start + offset | flags for offset, flags in self.pages],
        )
        with (self.folder / "disk").open("r+b") as disk:
            for words in parts:
                disk.write(np.array(words, np.uint64).tobytes() + bytes(-8 * len(words) % PAGE))
            disk.write(self.memory)
        if not self.process:
            self.start()
        self.command("continue")
        self.command(f'writemem "result" {start} {len(self.memory)}')
        self.memory = (self.folder / "result").read_bytes()

    def read(self, address, size):
        page, offset = divmod(address - self.VIRTUAL, PAGE)
        start = self.pages[page][0] + offset
        return self.memory[start : start + size]


class Qemu(Emulator):
    """An emulated AArch64 that runs arm64_runner.c. Touching a guard raises Fault."""

    VIRTUAL = 1 << 36

    def __init__(self, runner, cpu):
        self.command, self.process = ["qemu-aarch64", "-cpu", cpu, runner], None

    @staticmethod
    def built_runner(folder):
        source = Path(__file__).with_name("arm64_runner.c")
        subprocess.check_call(
            ["aarch64-linux-gnu-gcc", "-O2", "-static", source, "-o", folder / "runner"]
        )
        return folder / "runner"

    def begin(self):
        self.regions, self.end = {}, self.VIRTUAL

    def place(self, data, guards_end=True, is_code=False):
        start, offset = self.end + PAGE, offset_in_pages(len(data), guards_end)
        self.regions[start] = (
            (bytes(offset) + data).ljust(pages_of(len(data)) * PAGE, b"\0"),
            is_code,
        )
        self.end = start + pages_of(len(data)) * PAGE
        return start + offset

    def execute(self, *arguments):
        """Sends the arguments and then each region, and gets the regions back."""
        pipe = subprocess.PIPE
        self.process = self.process or subprocess.Popen(
            self.command, stdin=pipe, stdout=pipe, stderr=pipe, cwd=Path(self.command[-1]).parent
        )
        self.process.stdin.write(np.array([len(self.regions), *arguments], np.uint64).tobytes())
        for start, (data, is_code) in self.regions.items():
            self.process.stdin.write(
                np.array([start, len(data), is_code], np.uint64).tobytes() + data
            )
        self.process.stdin.flush()
        self.memory = {
            start: self.process.stdout.read(len(data)) for start, (data, _) in self.regions.items()
        }
        if any(len(self.memory[start]) < len(data) for start, (data, _) in self.regions.items()):
            message = self.process.stderr.read()
            self.close()
            raise Fault(message)

    def read(self, address, size):
        return self.memory[address - address % PAGE][address % PAGE :][:size]
