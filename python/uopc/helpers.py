"""Settings, counters, downloads and small utilities, gathered from the modules that make them."""

import importlib
import sys
from typing import TYPE_CHECKING

from uopc import _core
from uopc._counters import GlobalCounters
from uopc._settings import (
    BEAM,
    CACHELEVEL,
    CI,
    DEBUG,
    JIT,
    NO_COLOR,
    NO_GRAD,
    NOOPT,
    TRAINING,
    Context,
    ContextVar,
    getenv,
)
from uopc._tuning import (
    ALL2ALL,
    ALLOW_DEVICE_USAGE,
    ALLOW_TF32,
    ALLREDUCE_CAST,
    CAPTURE_PROCESS_REPLAY,
    CAPTURING,
    CCACHE,
    CHECK_OOB,
    DEBUG_RANGEIFY,
    DISABLE_FAST_IDIV,
    DISALLOW_BROADCAST,
    EMULATED_DTYPES,
    FLOAT16,
    FUSE_OPTIM,
    IGNORE_BEAM_CACHE,
    IMAGE,
    JIT_BATCH_SIZE,
    LRU,
    MAX_BUFFER_SIZE,
    MAX_KERNEL_BUFFERS,
    NO_MEMORY_PLANNER,
    NOLOCALS,
    NULL_ALLOW_COPYOUT,
    NUM_CPU_THREADS,
    OPENPILOT_HACKS,
    PARALLEL,
    PCONTIG,
    PROFILE,
    RING,
    SCACHE,
    SPEC,
    SPLIT_REDUCEOP,
    TC_OPT,
    TC_SELECT,
    TRACEMETA,
    TRANSCENDENTAL,
    TUPLE_ORDER,
    USE_ATOMICS,
    USE_TC,
    VALIDATE_WITH_CPU,
    VIZ,
    WINO,
)
from uopc.device import DEV
from uopc.dtype import DEFAULT_FLOAT, DEFAULT_INT

__all__ = [
    "ALL2ALL",
    "ALLOW_DEVICE_USAGE",
    "ALLOW_TF32",
    "ALLREDUCE_CAST",
    "BEAM",
    "CACHELEVEL",
    "CAPTURE_PROCESS_REPLAY",
    "CAPTURING",
    "CCACHE",
    "CHECK_OOB",
    "CI",
    "DEBUG",
    "DEBUG_RANGEIFY",
    "DEFAULT_FLOAT",
    "DEFAULT_INT",
    "DEV",
    "DISABLE_FAST_IDIV",
    "DISALLOW_BROADCAST",
    "EMULATED_DTYPES",
    "FLOAT16",
    "FUSE_OPTIM",
    "IGNORE_BEAM_CACHE",
    "IMAGE",
    "JIT",
    "JIT_BATCH_SIZE",
    "LRU",
    "MAX_BUFFER_SIZE",
    "MAX_KERNEL_BUFFERS",
    "NOLOCALS",
    "NOOPT",
    "NO_COLOR",
    "NO_GRAD",
    "NO_MEMORY_PLANNER",
    "NULL_ALLOW_COPYOUT",
    "NUM_CPU_THREADS",
    "OPENPILOT_HACKS",
    "OSX",
    "PARALLEL",
    "PCONTIG",
    "PROFILE",
    "RING",
    "SCACHE",
    "SPEC",
    "SPLIT_REDUCEOP",
    "TC_OPT",
    "TC_SELECT",
    "TRACEMETA",
    "TRAINING",
    "TRANSCENDENTAL",
    "TUPLE_ORDER",
    "USE_ATOMICS",
    "USE_TC",
    "VALIDATE_WITH_CPU",
    "VIZ",
    "WIN",
    "WINO",
    "Context",
    "ContextVar",
    "FetchError",
    "GlobalCounters",
    "Profiling",
    "Timing",
    "all_int",
    "all_same",
    "ansilen",
    "ansipad",
    "ansistrip",
    "argfix",
    "argsort",
    "cache_dir",
    "ceildiv",
    "colored",
    "colorize_float",
    "cpu_profile",
    "dedup",
    "diskcache",
    "diskcache_clear",
    "diskcache_get",
    "diskcache_put",
    "fetch",
    "flat_mv",
    "flatten",
    "from_mv",
    "fully_flatten",
    "get_child",
    "get_shape",
    "get_single_element",
    "getenv",
    "make_tuple",
    "merge_dicts",
    "mv_address",
    "next_power2",
    "partition",
    "pluralize",
    "polyN",
    "prod",
    "profile_marker",
    "round_down",
    "round_up",
    "size_to_str",
    "stderr_log",
    "temp",
    "time_to_str",
    "to_mv",
    "to_tuple",
    "tqdm",
    "trange",
    "unwrap",
]

OSX = sys.platform == "darwin"
WIN = sys.platform == "win32"
cache_dir = _core.cache_directory() or ""

if TYPE_CHECKING:
    from uopc._diskcache import diskcache, diskcache_clear, diskcache_get, diskcache_put
    from uopc._fetch import FetchError, fetch
    from uopc._pointers import flat_mv, from_mv, mv_address, to_mv
    from uopc._profile import cpu_profile, profile_marker
    from uopc._progress import tqdm, trange
    from uopc._terminal import (
        ansilen,
        ansipad,
        ansistrip,
        colored,
        colorize_float,
        pluralize,
        size_to_str,
        stderr_log,
        time_to_str,
    )
    from uopc._timing import Profiling, Timing
    from uopc._utilities import (
        all_int,
        all_same,
        argfix,
        argsort,
        ceildiv,
        dedup,
        flatten,
        fully_flatten,
        get_child,
        get_shape,
        get_single_element,
        make_tuple,
        merge_dicts,
        next_power2,
        partition,
        polyN,
        prod,
        round_down,
        round_up,
        temp,
        to_tuple,
        unwrap,
    )
else:
    # These load on first use, which keeps importing uopc quick.
    _HOMES = {
        "uopc._diskcache": "diskcache diskcache_clear diskcache_get diskcache_put",
        "uopc._fetch": "FetchError fetch",
        "uopc._pointers": "flat_mv from_mv mv_address to_mv",
        "uopc._profile": "cpu_profile profile_marker",
        "uopc._progress": "tqdm trange",
        "uopc._terminal": "colored colorize_float ansistrip ansilen ansipad time_to_str "
        "size_to_str pluralize stderr_log",
        "uopc._timing": "Timing Profiling",
        "uopc._utilities": "prod all_same flatten all_int fully_flatten get_shape dedup argfix "
        "argsort make_tuple to_tuple partition merge_dicts unwrap "
        "get_single_element get_child ceildiv round_up round_down next_power2 "
        "polyN temp",
    }

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                return globals().setdefault(name, getattr(importlib.import_module(home), name))
        raise AttributeError(f"module 'uopc.helpers' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
