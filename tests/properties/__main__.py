"""Runs the random checks on fresh seeds until the time is up, and prints each that fails."""

import argparse
import itertools
import os
import sys
import time
import traceback
from collections import Counter

from uopc import Device

from . import CHECKS, suits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=60)
parser.add_argument("--first-seed", type=int, default=1000)
parser.add_argument("--seeds", type=int, help="end after this many for each check and device")
parser.add_argument("--check", action="append", choices=[check.__name__ for check in CHECKS])
parser.add_argument("--device", action="append")
options = parser.parse_args()
os.environ["UOPC_CACHE_DIR"] = ""

# Each check gets an equal share of the time on each device, however long one seed takes.
checks = [check for check in CHECKS if not options.check or check.__name__ in options.check]
devices = options.device or Device.get_available_devices()
spent = {case: 0.0 for case in itertools.product(checks, devices) if suits(*case)}
runs, failures = Counter(), 0
while sum(spent.values()) < options.minutes * 60:
    if not (left := [case for case in spent if runs[case] != options.seeds]):
        break
    check, device = case = min(left, key=spent.get)
    seed, start = options.first_seed + runs[case], time.monotonic()
    try:
        check(seed, device)
    except Exception:
        failures += 1
        print(f"FAILED {check.__name__}({seed}, {device!r})\n{traceback.format_exc()}", flush=True)
    runs[case] += 1
    spent[case] += time.monotonic() - start
for (check, device), count in runs.items():
    print(f"{check.__name__:24} {device:8} {count:9} seeds")
print(f"{failures} failures")
sys.exit(failures > 0)
