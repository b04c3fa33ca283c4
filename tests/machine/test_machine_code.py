"""Machine code for each instruction set agrees with INTERP, and stays inside its buffers."""

import functools
import itertools
import platform
import re
from pathlib import Path
from random import Random

import numpy as np
import pytest
from elementwise import storage
from handbuilt import linear, loop, parameter, special
from optional import program as tool
from oracle import ALL_TYPES, fit

from machine.cases import Case
from machine.listings import innermost_loops
from machine.processors import Bochs, Fault, Host, Qemu
from machine.random_kernels import random_case
from machine.tables import elementwise_case, op_cases
from uopc import Device, Tensor, UOp, Variable, _core, dtypes
from uopc.codegen.kernel import Kernel, Opt, OptOps
from uopc.codegen.linearize import linearize_uop
from uopc.ops import Ops

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_type = pytest.mark.parametrize("dtype", ALL_TYPES, ids=lambda dtype: dtype.name)

HIGH_REGISTER = r"mm(1[6-9]|[23]\d)"
# Instructions that Bochs 2.7 runs differently from Intel's manual.
BOCHS_ERRATA = (
    r"vpsravq",  # by exactly 64
    r"vcvtuqq2pd",  # rounds from 2^63 up wrongly
    rf"gather.*{HIGH_REGISTER}\*",  # is refused
    rf"vpinsrb .*{HIGH_REGISTER}.*ptr|vpextrw .*ptr.*{HIGH_REGISTER}",  # scale offsets wrongly
)


@pytest.fixture(scope="module")
def bochs(tmp_path_factory):
    if platform.machine() != "x86_64":
        pytest.skip("needs an x86-64 host")
    for name in ("bochs", "as", "objcopy"):
        tool(name)
    yield (emulator := Bochs(tmp_path_factory.mktemp("bochs")))
    emulator.close()


@pytest.fixture(scope="module")
def qemus(tmp_path_factory):
    """By instruction set, a processor that has no more than that."""
    for name in ("qemu-aarch64", "aarch64-linux-gnu-gcc"):
        tool(name)
    runner = Qemu.built_runner(tmp_path_factory.mktemp("qemu"))
    cpus = {"neon": "cortex-a53", "neon+fp16+dot": "neoverse-n1", "neon+fp16+dot+i8mm": "max"}
    yield (emulators := {isa: Qemu(runner, cpu) for isa, cpu in cpus.items()})
    for emulator in emulators.values():
        emulator.close()


class Checker:
    def __init__(self, isa, processor):
        self.isa, self.processor = isa, processor
        self.is_arm = isa.startswith("neon")
        self.register_bytes = 16 if self.is_arm else 64 if isa.startswith("avx512") else 32

    def listing(self, case):
        return _core.machine_code(case.uops, self.isa)[2]

    def __call__(self, case, guards_end=True):
        """Returns False if the processor cannot be trusted with the case."""
        listing = self.listing(case) if isinstance(self.processor, Bochs) else ""
        if re.search("|".join(BOCHS_ERRATA), listing):
            return False
        # Bochs rounds ties to float16 upwards, but does so alike for both instruction sets.
        wanted = case.on_processor(self.processor, "avx2") if "vcvtps2ph" in listing else None
        case.check(case.on_processor(self.processor, self.isa, guards_end), wanted)
        return True


def checker_for(request):
    """Runs cases on the host if it has the instruction set, and otherwise under an emulator."""
    isa, own = request.param, re.search(r"machine code, (\w+)([^,]*)", Device["CPU"].description)
    if isa.startswith("neon"):
        is_native = own and (own[1] + own[2]).startswith(isa)
        return Checker(isa, Host() if is_native else request.getfixturevalue("qemus")[isa])
    is_native = own and own[1] in (isa, "avx512")
    return Checker(isa, Host() if is_native else request.getfixturevalue("bochs"))


@pytest.fixture(params=["avx2", "avx512", "neon+fp16+dot"])
def check(request):
    return checker_for(request)


@pytest.fixture(
    params=[
        "avx2",
        "avx2+vnni",
        "avx512",
        "avx512+vnni",
        "neon",
        "neon+fp16+dot",
        "neon+fp16+dot+i8mm",
    ]
)
def check_dots(request):
    """The same with each choice of instructions for them. Bochs's processor lacks VNNI."""
    if not request.param.endswith("vnni"):
        return checker_for(request)
    flag = "avx_vnni" if request.param == "avx2+vnni" else "avx512_vnni"
    is_x86_linux = (platform.system(), platform.machine()) == ("Linux", "x86_64")
    if not is_x86_linux or flag not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip(f"the host lacks {flag}")
    return Checker(request.param, Host())


@pytest.mark.parametrize("op", [Ops.SDOT, Ops.USDOT], ids=str)
@pytest.mark.parametrize("largest", [0xFF, 0x80, 0x7F, 0x40, 0x3F, 0x0F])
def test_chains_of_dots_never_saturate(check_dots, op, largest):
    words = [fit(dtypes.int, x) for x in (0x80808080, 0x7F7F7F7F, 0xFFFFFFFF, 0x80FF7F01, 0)]
    rows = list(itertools.product(words, words, (0, -(2**31), 2**31 - 1)))

    def chain(length, a, b, total):
        for _ in range(length):
            total = (a & a.const_like(fit(dtypes.int, largest * 0x01010101))).alu(op, b, total)
        return total

    for lanes, length in itertools.product((1, 3, 8, 16, 33), (1, 2, 3, 8, 9, 20)):
        check_dots(elementwise_case(dtypes.int, lanes, rows, functools.partial(chain, length)))


def test_random_kernels_with_dots(check_dots):
    cases = [x for x in map(random_case, range(200, 300)) if any(u.op is Ops.USDOT for u in x.uops)]
    assert sum(map(check_dots, cases)) >= 10


@each_type
def test_every_op_and_cast(check, dtype):
    for lanes in (1, 3, 16 // dtype.itemsize, check.register_bytes // dtype.itemsize, 33):
        for label, case in op_cases(dtype, lanes):
            try:
                check(case)
            except AssertionError as error:
                pytest.fail(f"{label} on {lanes} lanes: {error}")


@pytest.mark.parametrize("check", ["neon"], indirect=True)
def test_float16_without_its_arithmetic(check):
    test_every_op_and_cast(check, dtypes.half)


@pytest.mark.parametrize("dtype", [dtypes.half, dtypes.float, dtypes.double], ids=str)
def test_remainders_of_floats_of_any_size(check, dtype):
    words = np.random.default_rng(0).bytes(4000 * dtype.itemsize)
    rows = np.frombuffer(words, storage(dtype)).reshape(-1, 2).tolist()
    for lanes in (1, 16):
        assert check(elementwise_case(dtype, lanes, rows, lambda a, b: a.alu(Ops.MOD, b)))


@pytest.mark.parametrize("dtype", [dtypes.float, dtypes.double], ids=str)
@pytest.mark.parametrize("op", [Ops.EXP2, Ops.EXP, Ops.LOG2, Ops.SIN, Ops.COS], ids=str)
def test_elementary_functions(check, op, dtype):
    values = [(sign * 1.37**power,) for power in range(-30, 280, 3) for sign in (1, -1)]
    lanes = check.register_bytes // dtype.itemsize
    case = elementwise_case(dtype, lanes, values, lambda x: x.alu(op), is_lowered=True)
    got, wanted = case.on_processor(check.processor, check.isa), case.on_device("INTERP")
    np.testing.assert_array_max_ulp(*(np.nan_to_num(x[1], nan=7) for x in (got, wanted)), 2)


def test_random_kernels(check):
    listings = [check.listing(case) for case in map(random_case, range(200)) if check(case)]
    spills = r"mov qword ptr \[rbp|str x[0-9], \[sp", r"vmovups \w+ ptr \[rbp|str q\d+, \[(sp|x28)"
    for spill in spills:
        assert sum(bool(re.search(spill, listing)) for listing in listings) >= 5


def test_random_kernels_agree_with_the_c_compiler(clang):
    cases = (case for case in map(random_case, range(60)) if 300 < len(case.uops) < 700)
    for _, case in zip(range(8), cases, strict=False):
        case.check(case.on_device("CPU"), case.on_device(clang))


@each_type
@pytest.mark.parametrize("lanes", [2, 8, 16, 64])
def test_lanes_that_are_off_touch_no_memory(check, dtype, lanes):
    """The buffers end, or begin, partway through a vector."""
    first, length = Variable("first", -64, 0), Variable("length", 0, 200)
    numbers = UOp.const(dtypes.int.vec(lanes), tuple(range(lanes)))
    for count in (1, lanes - 1, lanes + 1):
        for start, is_known in [(0, False), (0, True), (1 - lanes, False)]:
            offset = loop(2) * lanes + first
            each = offset.broadcast(lanes) + numbers
            gate = (each >= 0) & (each < length.broadcast(lanes))
            places = [(offset, gate), (each, gate)]
            if is_known:
                places = [(0, UOp.const(gate.dtype, tuple(i < count for i in range(lanes))))]
            for place in places:
                value = parameter(1, dtype).index(*place).load(dtype=dtype.vec(lanes))
                uops = linearize_uop(parameter(0, dtype).index(*place).store(value).sink())
                source = (np.arange(count) % 100 + 1).astype(storage(dtype))
                case = Case(
                    uops, {0: np.zeros_like(source), 1: source}, {first: start, length: count}
                )
                check(case, guards_end=start == 0)


@each_type
@pytest.mark.parametrize("stride", [-2, -1, 0.5, 2, 3, 4, 5])
def test_strided_lanes_read_nothing_past_the_last_that_is_on(check, dtype, stride):
    for lanes, kind in itertools.product((2, 4, 7, 8, 16, 33), ("none", "known", "variable")):
        count, limit = lanes if kind == "none" else lanes * 2 // 3, Variable("limit", 0, 64)
        steps = np.floor(np.arange(lanes) * stride).astype(int)
        steps -= steps[:count].min()
        numbers, offsets = (
            UOp.const(dtypes.int.vec(lanes), tuple(map(int, x))) for x in (range(lanes), steps)
        )
        gate = {
            "none": None,
            "known": UOp.const(dtypes.bool.vec(lanes), tuple(i < count for i in range(lanes))),
            "variable": numbers < limit.broadcast(lanes),
        }[kind]
        value = parameter(1, dtype).index(offsets, gate).load(dtype=dtype.vec(lanes))
        uops = linearize_uop(parameter(0, dtype).index(0).store(value).sink())
        source = (np.arange(steps[:count].max() + 1) % 101).astype(storage(dtype))
        arrays = {0: np.ones(lanes, source.dtype), 1: source}
        for guards_end in (True, False):
            check(Case(uops, arrays, {limit: count} if kind == "variable" else {}), guards_end)


@each_type
@pytest.mark.parametrize("stride", [2, 3, 4])
def test_stores_that_fill_one_anothers_gaps_are_whole_vectors(check, dtype, stride):
    for lanes, count in itertools.product((2, 4, 7, 16, 32), (stride, stride - 1)):
        steps = UOp.const(dtypes.int.vec(lanes), tuple(range(0, lanes * stride, stride)))
        start = loop(9) * (lanes * stride)
        rows = [
            parameter(1, dtype).index(start + row * lanes).load(dtype=dtype.vec(lanes))
            for row in range(count)
        ]
        stores = [
            parameter(0, dtype).index((start + row).broadcast(lanes) + steps).store(rows[row])
            for row in np.roll(range(count), 1).tolist()
        ]
        uops = linearize_uop(UOp.sink(*stores))
        source = (np.arange(9 * lanes * stride) % 101).astype(storage(dtype))
        case = Case(uops, {0: np.ones_like(source), 1: source})
        check(case)
        if count == stride and lanes == 16 and dtype == dtypes.uint8:
            assert not re.search(r"vpextrb|str b", check.listing(case))


def scheduled(tensor, *opts):
    """The one kernel of `tensor` under these opts, as a case."""
    (item,) = tensor.schedule()
    kernel = Kernel(item.ast, Device["CPU"].renderer)
    for opt in opts:
        kernel.apply_opt(Opt(*opt))
    arrays = [np.zeros(item.bufs[0].size, storage(tensor.dtype))]
    arrays += [np.frombuffer(buffer.as_buffer(), storage(buffer.dtype)) for buffer in item.bufs[1:]]
    return Case(kernel.linearize().uops, dict(enumerate(arrays)))


@pytest.mark.parametrize("name", ["uint8", "float16", "float32", "int64"])
@pytest.mark.parametrize("shape", [(64, 64), (75, 67)], ids=str)
def test_a_tile_is_transposed_in_registers(check, name, shape):
    array = np.random.default_rng(0).integers(0, 250, shape).astype(name)
    sizes = [size // array.itemsize for size in (16, 32, 64)]
    for lanes, columns in [*itertools.product(sizes, sizes), (sizes[1], sizes[0] * 3)]:
        opts = (OptOps.VECTOR, 1, lanes), (OptOps.UPCAST, 0, columns)
        case = scheduled(Tensor(array, "CPU").T.contiguous(), *opts)
        np.testing.assert_array_equal(
            case.on_processor(check.processor, check.isa)[0], array.T.ravel()
        )
        if shape[1] % columns == 0 and shape[0] % lanes == 0:
            assert not re.search(r"vpinsr|vpextr|vpsrldq|gather|\bext |\[0]", check.listing(case))


@pytest.mark.parametrize("isa", ["avx512", "neon"])
def test_the_emulators_guards_work(request, isa):
    emulator = (
        request.getfixturevalue("qemus")[isa] if isa == "neon" else request.getfixturevalue("bochs")
    )
    copy = parameter(0).index(0).store(parameter(1).index(0).load(dtype=dtypes.int.vec(16)))
    case = Case(linearize_uop(copy.sink()), {0: np.zeros(16, "i4"), 1: np.zeros(15, "i4")})
    with pytest.raises(Fault):
        case.on_processor(emulator, isa)


@pytest.mark.parametrize("shape", [(12, 40, 128), (13, 37, 101)], ids=str)
def test_a_tiled_matmul_keeps_its_accumulators_in_registers(check, shape):
    rows, inner, columns = shape
    random, lanes = np.random.default_rng(0), check.register_bytes // 4
    vectors = 2 if check.isa == "avx2" else 4
    a, b = (random.integers(-9, 9, size).astype("f4") for size in ((rows, inner), (inner, columns)))
    tile = (OptOps.VECTOR, 1, lanes), (OptOps.UPCAST, 1, vectors), (OptOps.UPCAST, 0, 6)
    case = scheduled(Tensor(a, "CPU") @ Tensor(b, "CPU"), *tile, (OptOps.SWAP, 0, 1))
    np.testing.assert_array_equal(case.on_processor(check.processor, check.isa)[0], (a @ b).ravel())
    innermost = innermost_loops(check.listing(case))[0]
    assert len(re.findall("vfmadd|fmla", innermost)) == 6 * vectors
    assert not re.search(r"rbp|\bsp\b|\bdup\b|\bmov v", innermost)


def test_hundreds_of_buffers(check):
    offset = special("gidx0", 3) * 64 + loop(8) * 8
    loads = [parameter(k).index(offset).load(dtype=dtypes.int.vec(8)) for k in range(300)]
    stores = [parameter(300 + k).index(offset).store(loads[k] - loads[-k]) for k in range(300)]
    arrays = {k: np.arange(192, dtype="i4") * k for k in range(600)}
    assert check(Case(linear(*stores, renderer=Device["CPU"].renderer), arrays))


@pytest.mark.parametrize("trips", [3, 50])
def test_a_loop_reads_what_earlier_iterations_stored(check, trips):
    data, i = parameter(0), loop(trips)
    fixed, scan = data.index(0), data.index(i + 2)
    stores = fixed.store(fixed.load() * 3 + i), scan.store(data.index(i + 1).load() + scan.load())
    nodes = [node for node in UOp.sink(*stores).toposort if node.op is not Ops.SINK]
    # By hand, so that the load whose address is fixed is in the loop.
    uops = [node for node in nodes if not node.src] + [i]
    uops += [node for node in nodes if node not in set(uops)] + [UOp(Ops.ENDRANGE, src=(i,))]
    assert check(Case(uops, {0: np.arange(1, trips + 3, dtype="i4")}))


def test_a_division_stays_in_the_range_whose_bounds_make_it_safe(check):
    start, end = Variable("start", 3, 5), Variable("end", 0, 4)
    outer, once = loop(Variable("n", 0, 9)), UOp(Ops.RANGE, dtypes.int, (start, end), 1)
    store = parameter(0).index(outer).store(outer.const_like(60) // (5 - once))
    for first in (3, 5):
        values = {start: first, end: 4, outer.src[1]: 2}
        assert check(Case(linearize_uop(store.sink()), {0: np.zeros(2, "i4")}, values))


@pytest.mark.parametrize("narrow", ["uint8", "int8", "uint16", "int16"])
def test_widened_arithmetic_that_is_cast_back(check, narrow):
    """Some of these have a narrow instruction, and the others nearly do."""
    dtype, random = getattr(dtypes, narrow), np.random.default_rng(0)
    low, high = dtypes.min(dtype), dtypes.max(dtype)
    rows = [*itertools.product((low, 0, 1, high), repeat=2)]
    rows += map(tuple, random.integers(low, high, (50, 2)).tolist())
    wholes = (
        lambda a, b: a.alu(Ops.SUB, b),
        lambda a, b: a + b,
        lambda a, b: a + b + 1 >> 1,
        lambda a, b: a + b + 2 >> 1,
        lambda a, b: a + 100,
        lambda a, b: a - 100,
        lambda a, b: a * b,
        lambda a, b: a * b >> 16,
        lambda a, b: a * 171 >> 9,
        lambda a, b: a * -77 >> 18,
    )
    limits = None, (low, high), (low + 1, high), (0, 255), (-128, 127)
    targets = dtype, dtypes.uint8, dtypes.int8

    def expression(whole, wide, ends, to, a, b):
        value = whole(*(x.cast(wide.vec(x.dtype.count)) for x in (a, b)))
        return (value.clamp(*ends) if ends else value).cast(to.vec(a.dtype.count))

    for choice in itertools.product(wholes, (dtypes.int16, dtypes.int32), limits, targets):
        lanes = int(random.choice([2, 3, 8, 16, 24, 32, 33, 64]))
        check(elementwise_case(dtype, lanes, rows, functools.partial(expression, *choice)))


@pytest.mark.parametrize("lanes", [4, 8, 16, 32])
def test_loads_of_clamped_and_halved_ramps(check, lanes):
    """Each reaches both ends of its input. The last two leave gaps or go backwards."""
    trip, ints = loop(4), dtypes.int.vec(lanes)
    ramp = (trip * lanes - 5).broadcast(lanes) + UOp.const(ints, tuple(range(lanes)))
    for offsets in (
        ramp.clamp(0, 9),
        (ramp >> 1) + 3,
        (ramp >> 2).clamp(0, 2),
        (ramp + ramp).clamp(0, 20),
        (-ramp + 6).clamp(0, 11),
    ):
        load = parameter(0, dtypes.int).index(offsets).load(dtype=ints)
        store = parameter(1, dtypes.int).index(trip * lanes).store(load)
        arrays = np.arange(offsets.vmax + 1, dtype=np.int32) * 7, np.zeros(4 * lanes, np.int32)
        case = Case(linear(store, renderer=Device["CPU"].renderer), dict(enumerate(arrays)))
        assert check(case) == check(case, guards_end=False)
        if lanes > 4 and not check.is_arm and offsets.vmax == 9:
            assert "vpermd" in check.listing(case)


@pytest.mark.parametrize("check", ["neon"], indirect=True)
def test_code_that_is_too_long_for_near_branches(check):
    """Its frame is also too large for a displacement."""
    ints, offset = dtypes.int.vec(64), loop(Variable("trips", 0, 2)) * 64
    value = parameter(1).index(offset).load(dtype=ints)
    values = [value := value * 3 + UOp.const(ints, tuple(range(k, k + 64))) for k in range(3500)]
    total = functools.reduce(lambda a, b: a.alu(Ops.SUB, b) ^ b, reversed(values))
    uops = linearize_uop(parameter(0).index(offset).store(total).sink())
    arrays = {0: np.zeros(128, "i4"), 1: np.arange(128, dtype="i4")}
    for trips in (0, 2):
        assert check(case := Case(uops, arrays, {offset.src[0].src[1]: trips}))
    assert re.search(r"adr x16", listing := check.listing(case)) and "[x28, x16]" in listing


@pytest.mark.parametrize("trips", [2, 9])
@pytest.mark.parametrize(
    "places", [(0, 1, 2, 3), (3, 1, 0, 2), (5, 1, 4, 3, 2), (0, 1, 2, 4), (0, 1, 2)], ids=str
)
def test_words_that_dots_repeat_are_loaded_together(check_dots, places, trips):
    """Two trips are written out. The last word is the buffer's last."""
    ints, trip, step = dtypes.int.vec(4), loop(trips), max(places) + 1
    total = rows = parameter(1).index(trip * 4).load(dtype=ints)
    for k, place in enumerate(places):
        offset = trip * step + place if place else trip * step
        pair = rows, parameter(2).index(offset).load().broadcast(4)
        total = UOp((Ops.SDOT, Ops.USDOT)[k // 2 % 2], ints, (pair[k % 2], pair[~k % 2], total))
    random = np.random.default_rng(0)
    arrays = [np.frombuffer(random.bytes(4 * trips * n), "i4").copy() for n in (4, 4, step)]
    uops = linearize_uop(parameter(0).index(trip * 4).store(total).sink())
    case = Case(uops, dict(enumerate(arrays)))
    assert check_dots(case) == check_dots(case, guards_end=False)
    if check_dots.isa.endswith("i8mm") and len(places) == step == 4:
        assert not re.search(r"\b(dup|ext|ldu?r [sw]\d+)\b", check_dots.listing(case))


@pytest.mark.parametrize("streams", [3, 30])
def test_many_strides_from_a_variable_start(check, streams):
    """More than there are pointers to advance, some backwards, and some far from their bases."""
    start, end = Variable("start", 0, 9), Variable("end", 0, 9)
    trip, ints = UOp(Ops.RANGE, dtypes.int, (start, end), 0), dtypes.int.vec(4)
    steps, arrays = (4, -4, 1, 8, 4099, 3, -7, 1024), {0: np.zeros(36, "i4")}
    total = UOp.const(ints, 0)
    for k in range(1, streams + 1):
        step = steps[k % len(steps)]
        first = max(-8 * step, 0) + (0, 1, 67, 20000, 20001)[k % 5]
        arrays[k] = np.arange(first + max(8 * step, 0) + 4, dtype="i4") * k
        total = total + parameter(k).index(trip * step + first).load(dtype=ints)
    uops = linearize_uop(parameter(0).index(trip * 4).store(total).sink())
    for ends in (0, 9), (3, 4), (5, 5), (7, 2):
        assert check(Case(uops, arrays, dict(zip((start, end), ends, strict=True))))


def test_chains_of_ops_that_one_instruction_can_merge(check):
    """Halves, single lanes, widening, narrowing, shifts and negations, in any order."""
    types = [t for t in ALL_TYPES if t != dtypes.bool]

    def chain(random, *values):
        def alike(x):
            y = random.choice([v for v in values if v.dtype.count >= x.dtype.count])
            return part(y, x.dtype.count).cast(x.dtype)

        def part(x, count):
            if count == x.dtype.count:
                return x
            first = random.randrange(x.dtype.count // count) * count
            return x.gep(tuple(range(first, first + count)))

        lanes = values[0].dtype.count
        for _ in range(10):
            x = random.choice(values[-3:])
            count, is_int = x.dtype.count, dtypes.is_int(x.dtype)
            match random.randrange(6):
                case 0:
                    x = part(x, max(count >> random.randint(1, 2), 1))
                case 1:
                    x = part(x, 1).broadcast(lanes)
                case 2:
                    x = x.cast(random.choice(types).vec(count))
                case 3 if is_int:
                    bits = 8 * x.dtype.scalar().itemsize
                    by = x.const_like(random.choice((1, bits // 2, bits // 2 + 1)))
                    x = x.alu(random.choice((Ops.SHL, Ops.SHR)), by)
                case _ if is_int:
                    x = x.alu(random.choice((Ops.ADD, Ops.SUB, Ops.MUL)), alike(x))
                case 3:
                    x = x.alu(Ops.NEG).alu(Ops.MAX, alike(x).alu(Ops.NEG)).alu(Ops.NEG)
                case _:
                    x = x.alu(Ops.NEG).alu(Ops.MULACC, alike(x), alike(x))
            values += (x,)
        wide = dtypes.long.vec(lanes)
        spread = [x.gep(tuple(i % x.dtype.count for i in range(lanes))) for x in values[-4:]]
        return functools.reduce(lambda a, b: a * 3 + b, (x.cast(wide) for x in spread))

    for seed in range(300):
        random = Random(seed)
        dtype, lanes = random.choice(types), random.choice((2, 4, 8, 16, 32))
        rows = [[fit(dtype, random.randint(-300, 300)) for _ in "ab"] for _ in range(64)]
        check(elementwise_case(dtype, lanes, rows, functools.partial(chain, random)))
