"""`python -m uopc`: lists the devices, then compiles, runs and checks a computation.

`python -m uopc check DEVICE` compares a device with INTERP, and prints a report.
`python -m uopc onnx FILE` runs an ONNX model on made-up inputs, and prints where the time goes.
`python -m uopc export FILE` writes an ONNX model as C.
`python -m uopc run script.py` runs a program with `import tinygrad` meaning uopc.
"""

import argparse
import os
import sys
import time

import numpy as np

from uopc import Device, Tensor, __version__
from uopc.engine.realize import lower_schedule


def _check() -> int:
    print(f"uopc {__version__}\n")
    for name in Device:
        absence = Device[name].why_absent
        print(f"  {name:8}{f'absent: {absence}' if absence else Device[name].description}")
    if Device["CPU"].description == Device["CLANG"].description:
        print(
            "\nCPU falls back to CLANG, and so needs a C compiler: its own code needs AArch64, or\n"
            "x86-64 with AVX2, FMA, F16C and BMI2, which this processor lacks or UOPC_ISA "
            "rules out."
        )

    device = Device.DEFAULT
    if Device[device].why_absent:
        print(f"\n{device} is absent, so this check runs on INTERP.")
        device = "INTERP"
    size = 48 if device == "INTERP" else 512
    random = np.random.default_rng(0)
    x, w = random.standard_normal((2, size, size), dtype=np.float32)
    bias = random.standard_normal(size, dtype=np.float32)
    result = (Tensor(x, device) @ Tensor(w, device) + Tensor(bias, device)).relu()

    start = time.perf_counter()
    kernels = list(lower_schedule(result.schedule()))
    compile_seconds = time.perf_counter() - start
    run_seconds = min(sum(kernel.run(wait=True) or 0 for kernel in kernels) for _ in range(3))
    error = np.abs(result.numpy() - np.maximum(x.astype(np.float64) @ w + bias, 0)).max()
    is_right = bool(error < 1e-3)

    print(f"\nrelu(x @ w + bias), {size} x {size} float32, on {device}")
    print(f"  compile {compile_seconds * 1e3:8.2f} ms  ({len(kernels)} kernel)")
    print(f"  run     {run_seconds * 1e3:8.2f} ms  ({2 * size**3 / run_seconds / 1e9:.1f} GFLOP/s)")
    print(f"  {'matches' if is_right else 'DIFFERS FROM'} NumPy (largest error {error:.1e})")
    return 0 if is_right else 1


def _named_size(text: str) -> tuple[str, int]:
    name, _, size = text.rpartition("=")
    if not name or not size.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=4")
    return name, int(size)


def _named_range(text: str) -> tuple[str, int | tuple[int, int]]:
    name, _, sizes = text.rpartition("=")
    least, is_range, most = sizes.partition(":")
    if not name or not least.isdecimal() or (is_range and not most.isdecimal()):
        raise argparse.ArgumentTypeError(f"{text!r} is not like batch=4 or batch=1:8")
    return name, (int(least), int(most)) if is_range else int(least)


def _use_model(options: argparse.Namespace) -> None:
    if options.command == "onnx":
        from uopc.onnx._command import report

        report(options.file, dict(options.sizes))
        return
    from uopc import export

    path = options.output or os.path.splitext(os.path.basename(options.file))[0]
    print(*export(options.file, path=path, name=options.name, sizes=dict(options.sizes)), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(
        "python -m uopc", description="With no command, lists the devices and checks a computation."
    )
    commands = parser.add_subparsers(dest="command")
    check = commands.add_parser("check", help="compare a device with INTERP, and print a report")
    check.add_argument("device", nargs="?", help="the default device, if none is given")
    check.add_argument("--seconds", type=float, default=60, help="start no case after this (60)")
    run = commands.add_parser("run", help="run a program with `import tinygrad` meaning uopc")
    run.add_argument("-m", dest="is_module", action="store_true", help="the program is a module")
    run.add_argument("program", nargs=argparse.PARSER, help="a script, and then its arguments")
    onnx = commands.add_parser("onnx", help="run an ONNX model, and print where the time goes")
    onnx.add_argument("file")
    onnx.add_argument(
        "sizes",
        nargs="*",
        type=_named_size,
        metavar="NAME=SIZE",
        help="of the inputs' named axes; by default 1 for a first axis, and otherwise 32",
    )
    export = commands.add_parser("export", help="write an ONNX model as C, with its weights")
    export.add_argument("file")
    export.add_argument(
        "sizes",
        nargs="*",
        type=_named_range,
        metavar="NAME=SIZE",
        help="of the inputs' named axes; NAME=LEAST:MOST makes one an argument",
    )
    export.add_argument("-o", "--output", help="the files' path, less .c, .h and .weights")
    export.add_argument("--name", help="what the names in the header start with")
    options = parser.parse_args()
    if options.command in ("onnx", "export"):
        try:
            _use_model(options)
        except (
            ImportError,
            OSError,
            ValueError,
            TypeError,
            IndexError,
            RuntimeError,
            MemoryError,
        ) as error:
            parser.exit(1, f"{error}\n")
        return 0
    if options.command is None:
        return _check()
    if options.command == "check":
        from uopc._check.report import report

        if not options.seconds > 0:
            check.error("--seconds must be positive")
        try:
            device = Device[options.device or Device.DEFAULT]
        except ValueError as error:
            check.error(str(error))
        if device.why_absent:
            check.exit(2, f"{device.device} is absent: {device.why_absent}\n")
        return report(device.device, options.seconds)
    from uopc import _tinygrad

    if not options.is_module and not os.path.exists(options.program[0]):
        run.error(f"there is no file {options.program[0]!r}")
    _tinygrad.run(options.program, options.is_module)
    return 0


if __name__ == "__main__":
    sys.exit(main())
