"""Running code in a Python of its own, which has this one's uopc and the tests' modules."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import uopc

IS_SANITIZED = "libasan" in os.getenv("LD_PRELOAD", "")


def start_process(code, **environment):
    path = os.pathsep.join(map(str, (Path(uopc.__file__).parents[1], Path(__file__).parent)))
    return subprocess.Popen(
        [sys.executable, "-c", textwrap.dedent(code)],
        env={**os.environ, "PYTHONPATH": path, "UOPC_THREADS": "", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def output_of(process):
    try:
        printed, errors = process.communicate(timeout=120)
    finally:
        process.kill()
    assert process.returncode == 0, errors
    return printed.split()


def in_new_process(code, **environment):
    """The words that the code prints."""
    return output_of(start_process(code, **environment))
