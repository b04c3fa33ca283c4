"""The bytes that the encoder writes are the instructions that it lists, according to objdump."""

import re
import subprocess
from pathlib import Path

import pytest
from optional import program as tool

from machine.random_kernels import random_case
from uopc import _core

TESTS = Path(__file__).parents[1]
PREDICATES = {
    "lt": 0x1,
    "unord": 0x3,
    "neq": 0x4,
    "ord": 0x7,
    "lt_oq": 0x11,
    "nle_uq": 0x16,
    "ge_oq": 0x1D,
}


def signed(number):
    value = int(number[0], 16)
    return hex(value - 2**64) if value >= 2**63 else number[0]


def canonical_x86(text):
    """Removes the ways in which objdump spells the same instruction differently."""
    text = re.sub(r"\s+", " ", text.lower().partition("#")[0]).strip().replace(", ", ",")
    text = re.sub(r"0x[0-9a-f]+", signed, text).replace("+-", "-").replace("+0x0]", "]")
    text = re.sub(r"\{1to\d+\}|\{evex\} ", "", text)
    if named := re.fullmatch(rf"(vp?cmp)({'|'.join(PREDICATES)})(p[sd]|u?[bwdq]) (.*)", text):
        return f"{named[1]}{named[3]} {named[4]},{PREDICATES[named[2]]:#x}"
    return text


def canonical_arm64(text):
    text = " ".join(text.partition("//")[0].split())
    return re.sub(r"0x[0-9a-f]+", lambda number: str(int(number[0], 16)), text)


CANONICAL = {"x86": canonical_x86, "arm64": canonical_arm64}
OBJDUMP = {
    "x86": ("x86_64-linux-gnu-objdump", "-m", "i386:x86-64", "-M", "intel"),
    "arm64": ("aarch64-linux-gnu-objdump", "-m", "aarch64"),
}


def disassembled(kind, code, folder):
    """The instruction at each offset."""
    (folder / "code").write_bytes(code)
    name, *options = *OBJDUMP[kind], "-D", "-z", "-b", "binary", "--no-show-raw-insn"
    output = subprocess.check_output([tool(name), *options, folder / "code"], text=True)
    return {int(at, 16): text for at, text in re.findall(r"^ *(\w+):\t(.*)", output, re.M)}


@pytest.mark.parametrize("kind", OBJDUMP)
def test_every_form_with_many_operands(kind, tmp_path):
    tool(OBJDUMP[kind][0])
    core, canonical = TESTS.parent / "csrc", CANONICAL[kind]
    names = (
        f"render/{kind}/encode",
        f"render/{kind}/print",
        "base/text",
        "base/scope",
        "base/object",
    )
    names += "base/platform/thread", "base/platform/affinity", "base/platform/pages"
    sources = [TESTS / f"machine/{kind}_forms.c", *(core / f"{name}.c" for name in names)]
    program = tmp_path / "forms"
    subprocess.check_call([tool("cc"), "-D_GNU_SOURCE", "-I", core, *sources, "-lm", "-o", program])
    rows = [line.split(" ", 1) for line in subprocess.check_output(program, text=True).splitlines()]
    found = disassembled(kind, bytes.fromhex("".join(code for code, _ in rows)), tmp_path)
    assert len(rows) > 30_000
    for (code, text), theirs in zip(rows, found.values(), strict=True):
        assert canonical(text) == canonical(theirs), code


@pytest.mark.parametrize(
    "isa", ["avx2", "avx2+vnni", "avx512", "avx512+vnni", "neon", "neon+fp16+dot+i8mm"]
)
def test_the_listing_is_the_code(isa, tmp_path):
    kind = "arm64" if isa.startswith("neon") else "x86"
    canonical = CANONICAL[kind]
    for seed in range(15):
        code, _, listing = _core.machine_code(random_case(seed).uops, isa)
        lines = {int(at, 16): text for at, text in re.findall(r"^ *(\w+): +(.*)", listing, re.M)}
        end = next(at for at, text in lines.items() if text == "ret")
        end += 4 if kind == "arm64" else 1
        for at, theirs in disassembled(kind, code[:end], tmp_path).items():
            if kind == "arm64" or "nop" not in theirs and canonical(theirs) != "xchg ax,ax":
                assert canonical(lines.pop(at)) == canonical(theirs), (seed, hex(at))
        for at, text in lines.items():
            if not text.startswith(".balign"):
                directive, *numbers = text.replace(",", "").split()
                words = numbers[1:] * int(numbers[0]) if directive == ".dcb.q" else numbers
                assert code[at:].startswith(b"".join(bytes.fromhex(x[2:])[::-1] for x in words))
