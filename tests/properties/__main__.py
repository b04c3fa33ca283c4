"""Runs the random checks on fresh seeds until the time is up, and prints each that fails."""

import argparse
import itertools
import os
import sys
import time
import traceback
from collections import Counter

from uopc import Device

from . import CHECKS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--minutes", type=float, default=60)
parser.add_argument("--first-seed", type=int, default=1000)
options = parser.parse_args()
os.environ["UOPC_CACHE_DIR"] = ""

# Each check gets an equal share of the time on each device, however long one seed takes.
spent = dict.fromkeys(itertools.product(CHECKS, Device.get_available_devices()), 0.0)
runs, failures = Counter(), 0
while sum(spent.values()) < options.minutes * 60:
    check, device = case = min(spent, key=spent.get)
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
