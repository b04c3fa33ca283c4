"""NEON's inner loops as llvm-mca models them, beside clang's from the same programs in C.

This runs on x86-64, and has the programs made and checked by tests/aarch64. It needs the llvm-mca
and clang of LLVM 17 or later on PATH. Nothing here is timed on an ARM processor.
"""

from __future__ import annotations

import argparse
import os
import pickle
import re
import subprocess
import sys
import timeit
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from report import duration, print_table
from timing import check, normal

from uopc import Device, Tensor, UOp, _core
from uopc.engine.realize import lower_schedule
from uopc.llm.formats import FORMATS, Weight
from uopc.llm.linear import layer_of

CORES = {
    "neoverse-n2": "neon+fp16+dot+i8mm",
    "neoverse-v2": "neon+fp16+dot+i8mm",
    "apple-m1": "neon+fp16+dot",
}
TRIPS = 200
BYTES = {"b": 1, "h": 2, "s": 4, "w": 4, "d": 8, "x": 8, "q": 16}


class Program(NamedTuple):
    uops: list[UOp]
    c: str


def lanes_of(mnemonics: str, loop: str) -> int:
    return sum(int(n or 1) for n in re.findall(rf"^(?:{mnemonics}) \w+\.?(\d*)", loop, re.M))


def bytes_read(loop: str) -> int:
    loads = re.findall(r"^ld(u?r|p) (\w)[^[\n]*\[x(?!29)\d+(?!.*:lo12:)", loop, re.M)
    return sum(BYTES[kind] * (2 if form == "p" else 1) for form, kind in loads)


multiply_adds = partial(lanes_of, "fmla|fmadd")
blocks_scaled = partial(lanes_of, "scvtf")

# How much work a trip does, whatever it was unrolled to.
LOOPS: dict[str, Callable[[str], int]] = {
    "matmul": multiply_adds,
    "convolution": multiply_adds,
    "softmax": bytes_read,
    "4-bit product, 1 token": blocks_scaled,
    "4-bit product, 64 tokens": blocks_scaled,
}
# A loop is the first of these whose instructions it has.
SOFTMAX_PARTS = {"exponential": "fmla", "maximum": "fmax|fcm", "sum": "fadd", "scaling": "fmul"}


def results() -> list[tuple[Callable[[], Tensor], np.ndarray, float]]:
    """For each of LOOPS: what makes it, its value, and the tolerance."""
    a, b, image, filters, tokens = normal(
        [(384, 512), (512, 512), (1, 64, 56, 56), (64, 64, 3, 3), (64, 1024)]
    )
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(image[0], ((0, 0), (1, 1), (1, 1))), (3, 3), (1, 2)
    )
    blocks = np.random.default_rng(0).integers(0, 256, (1024, 32, 18), np.uint8)
    blocks[..., :2] = np.float16([0.01]).view(np.uint8)
    weight = Weight(Tensor(blocks.reshape(1024, -1)), FORMATS[2])
    layer, values, powers = layer_of(weight), weight.values().numpy(), np.exp(tokens)
    return [
        (lambda: Tensor(a) @ Tensor(b), a @ b, 1e-3),
        (
            lambda: Tensor(image).conv2d(Tensor(filters), padding=1),
            np.tensordot(filters, windows, ((1, 2, 3), (0, 3, 4)))[None],
            1e-3,
        ),
        (lambda: Tensor(tokens).softmax(-1), powers / powers.sum(-1, keepdims=True), 1e-3),
        (lambda: layer(Tensor(tokens[:1])), tokens[:1] @ values.T, 1e-3),
        (lambda: layer(Tensor(tokens)), tokens @ values.T, 2e-2),
    ]


def write_programs() -> None:
    """The last kernel of each, as this machine's CPU schedules it."""
    programs = []
    for name, (make, expected, tolerance) in zip(LOOPS, results(), strict=True):
        check(name, make().numpy(), expected, tolerance)
        uops = [*lower_schedule(make().schedule())][-1].prg.p.uops
        programs.append((uops, Device["CLANG"].renderer.render("kernel", uops)))
    pickle.dump(programs, sys.stdout.buffer)


def programs_for(isa: str) -> list[Program]:
    python = Path(__file__).parents[1] / "tests/aarch64" if "neon" in isa else sys.executable
    written = subprocess.check_output(
        [python, __file__, "--write"], env=os.environ | {"UOPC_ISA": isa}
    )
    return [Program(*each) for each in pickle.loads(written)]


def innermost_loops(lines: list[tuple[str, str]]) -> list[str]:
    """Of pairs of a label and an instruction, either of which may be empty."""
    places = {label: at for at, (label, _) in enumerate(lines)}
    branches = (re.fullmatch(r"(?:b\.\w+|cbn?z) .*?(\S+)", text) for _, text in lines)
    spans = [(places[to[1]], at) for at, to in enumerate(branches) if to and places[to[1]] <= at]
    return [
        "\n".join(text for _, text in lines[top:end] if text) + "\nb.ne ."
        for top, end in spans
        if not any(top <= inner < end for _, inner in spans)
    ]


def our_loops(program: Program, isa: str) -> list[str]:
    listing = _core.machine_code(program.uops, isa)[2]
    return innermost_loops([(f"0x{at}", text) for at, text in re.findall(r"(\w+): +(.*)", listing)])


def clangs_loops(program: Program, core: str) -> list[str]:
    command = f"clang --target=aarch64-linux-gnu -mcpu={core} -O3 -ffp-contract=off -fno-math-errno"
    command += " -fno-strict-aliasing -flax-vector-conversions -w -S -o - -x c -"
    assembly = subprocess.check_output(command.split(), input=program.c, text=True)
    lines = re.findall(r"^(?:(\S+):|\t([a-z][^/\n]*))", assembly, re.M)
    return innermost_loops([(label, " ".join(text.split())) for label, text in lines])


def cycles(loop: str, core: str) -> float:
    command = "llvm-mca", "-mtriple=aarch64", f"-mcpu={core}", f"-iterations={TRIPS}"
    output = subprocess.check_output(command, input=loop, text=True)
    return int(re.search(r"Total Cycles: +(\d+)", output)[1]) / TRIPS


def rates(name: str, loops: list[str], core: str) -> dict[str, float]:
    """Work for each cycle, in the quickest loop of each part."""
    found: dict[str, float] = {}
    for loop in loops:
        parts = (part for part, marks in SOFTMAX_PARTS.items() if re.search(marks, loop))
        label = f"{name}: {next(parts)}" if name == "softmax" else name
        found[label] = max(found.get(label, 0), LOOPS[name](loop) / cycles(loop, core))
    return found


def peak(core: str) -> float:
    loop = "\n".join(f"fmla v{k}.4s, v30.4s, v31.s[0]" for k in range(24))
    return multiply_adds(loop) / cycles(loop, core)


def seconds_to_generate(program: Program, isa: str) -> float:
    return (
        min(
            timeit.repeat(
                lambda: _core.machine_code(program.uops, isa, False), number=20, repeat=50
            )
        )
        / 20
    )


def main() -> None:
    programs = {isa: programs_for(isa) for isa in dict.fromkeys([*CORES.values(), "avx2"])}
    ratios: dict[str, list[str]] = {}
    for core, isa in CORES.items():
        for name, program in zip(LOOPS, programs[isa], strict=True):
            ours = rates(name, our_loops(program, isa), core)
            theirs = rates(name, clangs_loops(program, core), core)
            if name == "matmul":
                ratios.setdefault("matmul, of the peak", []).append(
                    f"{ours[name] / peak(core):.0%}"
                )
            for label, rate in ours.items():
                ratios.setdefault(label, []).append(f"{rate / theirs[label]:.2f}")
    print_table(["loop", *CORES], [[name, *row] for name, row in ratios.items()])

    rows, isa = [], CORES["neoverse-n2"]
    for name, program, their_own in zip(LOOPS, programs[isa], programs["avx2"], strict=True):
        seconds = seconds_to_generate(program, isa)
        others = (seconds_to_generate(each, "avx2") for each in (program, their_own))
        rows.append([name, duration(seconds), *(f"{seconds / other:.2f}" for other in others)])
    print_table(["generating", "NEON", "over AVX2's", "over AVX2's, on its own schedule"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="pickle this machine's programs")
    write_programs() if parser.parse_args().write else main()
