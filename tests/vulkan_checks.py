"""What every test of VULKAN must also satisfy: a silent validation layer, and valid modules."""

import shutil
import subprocess
from pathlib import Path

MAGIC = (0x07230203).to_bytes(4, "little")
_seen = set()


def code_in(entry):
    """The SPIR-V of an entry in the disk cache, or of a program's `lib`. Its length is stored."""
    return entry[: int.from_bytes(entry[-16:-8], "little")]


def objection(code):
    command = ["spirv-val", "--target-env", "vulkan1.2", "-"]
    outcome = subprocess.run(command, input=code, capture_output=True)
    return f"spirv-val: {outcome.stderr.decode()}" if outcome.returncode else None


def fault(output, cache):
    """What is wrong with a test's output, or with a module that is new in the cache; or None."""
    if "Validation Error" in output or "Validation Warning" in output:
        return output
    fresh = set(Path(cache).glob("*.uopc")) - _seen if shutil.which("spirv-val") else ()
    _seen.update(fresh)
    entries = (path.read_bytes() for path in fresh)
    return next(filter(None, (objection(code_in(x)) for x in entries if x[:4] == MAGIC)), None)
