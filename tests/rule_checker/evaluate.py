"""What a graph computes, in NumPy. It reads the fields of nodes, and runs nothing else of uopc.

A value is an array whose last axis holds the lanes, or the elements of a view. Memory holds a
hash of each address, and what a graph stores is summed up in a hash too.
"""

import ctypes.util
import math
from typing import NamedTuple

import numpy as np

from uopc import UOp
from uopc.ops import Ops

from .numbers import array_of, cast, from_bits, is_real, limits, rounded, storage, to_bits

OPERAND_OPS = (Ops.DEFINE_VAR, Ops.SPECIAL, Ops.RANGE)
_erf, _erfc = (np.vectorize(function, [np.float64]) for function in (math.erf, math.erfc))


def _normal_cdf(x):
    """With the first-order effect of rounding the argument of erfc taken out."""
    root = np.sqrt(np.longdouble(0.5))
    z = (-x * root).astype(np.float64)
    lost = np.nan_to_num((-x * root - z).astype(np.float64))
    return _erfc(z) / 2 - lost * np.exp(-z * z) / math.sqrt(math.pi)


TRANSCENDENTAL = {
    Ops.EXP2: np.exp2,
    Ops.EXP: np.exp,
    Ops.LOG2: np.log2,
    Ops.SIN: np.sin,
    Ops.COS: np.cos,
    Ops.EXPM1: np.expm1,
    Ops.LOG1P: np.log1p,
    Ops.SINH: np.sinh,
    Ops.COSH: np.cosh,
    Ops.TANH: np.tanh,
    Ops.ASIN: np.arcsin,
    Ops.ACOS: np.arccos,
    Ops.ATAN: np.arctan,
    Ops.ASINH: np.arcsinh,
    Ops.ACOSH: np.arccosh,
    Ops.ATANH: np.arctanh,
    Ops.SIGMOID: lambda x: np.exp(np.minimum(x, 0)) / (1 + np.exp(-abs(x))),
    Ops.ERF: _erf,
    Ops.NORMAL_CDF: _normal_cdf,
    Ops.POW: np.power,
}
TRUE = np.array([True])


def operand_name(node):
    return f"ridx{node.arg}" if node.op is Ops.RANGE else node.arg[0]


def operand_limits(node):
    """What an operand declares. A loop's ends may be expressions, so `is_possible` narrows it."""
    if node.op is Ops.RANGE:
        return node.src[0].vmin, max(node.src[1].vmax - 1, node.src[0].vmin)
    low, high = (0, node.arg[1] - 1) if node.op is Ops.SPECIAL else node.arg[1:]
    if is_real(node.dtype):
        return low, high
    least, most = limits(node.dtype)
    return min(max(int(low), least), most), max(min(int(high), most), least)


def _remainder(a, b):
    return np.fmod(a, np.where((b == 0) | (b == -1), b.dtype.type(1), b))


def _quotient(a, b):
    # NumPy gives 0 for a division by 0, and wraps the most negative value over -1.
    return (a - _remainder(a, b)) // b


def _shifted(a, count, shift, beyond):
    fits = (count >= 0) & (count < a.itemsize * 8)
    return np.where(fits, shift(a, np.where(fits, count, 0).astype(a.dtype)), beyond)


def _count_bits(a):
    return np.bitwise_count(a.view(f"u{a.itemsize}")).astype(a.dtype)


def _leading_zeros(a):
    for distance in (1, 2, 4, 8, 16, 32):
        a = a | a >> distance
    return _count_bits(~a)


def _threefry(counter, key):
    words = [(pair >> shift).astype(np.uint32) for pair in (key, counter) for shift in (0, 32)]
    keys = (words[0], words[1], words[0] ^ words[1] ^ 0x1BD11BDA)
    first, second = words[2] + keys[0], words[3] + keys[1]
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            first = first + second
            second = (second << turn | second >> 32 - turn) ^ first
        first, second = first + keys[group % 3], second + keys[(group + 1) % 3] + group
    return second.astype(np.uint64) << 32 | first


def _dot(first_type, a, b, total):
    for shift in range(0, 32, 8):
        total = total + (a >> shift).astype(first_type).astype(np.int32) * (b >> shift).astype(
            np.int8
        )
    return total


ANY_TYPE = {Ops.CMPLT: np.less, Ops.CMPNE: np.not_equal, Ops.WHERE: np.where}
EXACT = {
    Ops.NEG: lambda a: ~a if a.dtype == bool else -a,
    Ops.CLZ: _leading_zeros,
    Ops.CTZ: lambda a: _count_bits(~a & a - 1),
    Ops.POPCOUNT: _count_bits,
    Ops.ADD: np.add,
    Ops.SUB: np.subtract,
    Ops.MUL: np.multiply,
    Ops.IDIV: _quotient,
    Ops.MOD: _remainder,
    Ops.MAX: np.maximum,
    Ops.AND: np.bitwise_and,
    Ops.OR: np.bitwise_or,
    Ops.XOR: np.bitwise_xor,
    Ops.SHL: lambda a, count: _shifted(a, count, np.left_shift, a.dtype.type(0)),
    Ops.SHR: lambda a, count: _shifted(a, count, np.right_shift, -(a < 0).astype(a.dtype)),
    Ops.THREEFRY: _threefry,
    Ops.SDOT: lambda *words: _dot(np.int8, *words),
    Ops.USDOT: lambda *words: _dot(np.uint8, *words),
}
# Rounding these to float64 first changes no narrower result, as it has twice the digits and more.
REAL = {
    Ops.TRUNC: np.trunc,
    Ops.FLOOR: np.floor,
    Ops.ROUND: np.rint,
    Ops.SQRT: np.sqrt,
    Ops.RECIP: np.reciprocal,
    Ops.NEG: np.negative,
    Ops.ADD: np.add,
    Ops.SUB: np.subtract,
    Ops.MUL: np.multiply,
    Ops.FDIV: np.divide,
    Ops.MOD: np.fmod,
    Ops.MAX: lambda a, b: np.where((a == 0) & (b == 0), a + b, np.maximum(a, b)),
    **TRANSCENDENTAL,
}


def _fused(name, real):
    """NumPy has no fused multiply and add, so it comes from the C library."""
    function = ctypes.CFUNCTYPE(*[real] * 4)((name, ctypes.CDLL(ctypes.util.find_library("m"))))
    return np.vectorize(function, [np.float64])


FUSED_SINGLE, FUSED_DOUBLE = _fused("fmaf", ctypes.c_float), _fused("fma", ctypes.c_double)


def arithmetic(op, dtype, *operands):
    if op in ANY_TYPE:
        return ANY_TYPE[op](*operands)
    if op is Ops.MULACC and is_real(dtype):
        fused = FUSED_DOUBLE if storage(dtype).itemsize == 8 else FUSED_SINGLE
        return rounded(fused(*operands), dtype)
    if op is Ops.MULACC:
        return arithmetic(Ops.ADD, dtype, arithmetic(Ops.MUL, dtype, *operands[:2]), operands[2])
    if is_real(dtype):
        return rounded(REAL[op](*(operand.astype(np.float64) for operand in operands)), dtype)
    return EXACT[op](*operands)


def _hash(*parts):
    state = np.zeros(1, np.uint64)
    for part in parts:
        state = (state ^ np.atleast_1d(part).astype(np.uint64)) * 0x9E3779B97F4A7C15 + 1
        state = state ^ state >> 31
    return state


def _contents(place, dtype):
    return cast((place >> 20).astype(np.int8) | 1, dtype)


def _widened(values, lanes):
    return np.broadcast_to(values, (*values.shape[:-1], lanes))


class Address(NamedTuple):
    pointer: np.ndarray
    offset: np.ndarray
    gate: np.ndarray

    def places(self, lanes):
        consecutive = np.arange(lanes if self.offset.shape[-1] == 1 else 1, dtype=np.uint64)
        return _hash(self.pointer, self.offset.astype(np.uint64) + consecutive)


class Branch(NamedTuple):
    gate: np.ndarray
    stores: np.ndarray


def _positions(tracker):
    """The offset of each element of a ShapeTracker, and whether it is valid."""
    offsets = np.arange(np.prod(tracker.views[-1].shape, dtype=int))
    valid = np.ones(offsets.shape, bool)
    for view in reversed(tracker.views):
        indices = np.unravel_index(offsets * valid, view.shape)
        offsets = view.offset + sum(i * step for i, step in zip(indices, view.strides, strict=True))
        for index, (start, end) in zip(indices, view.mask or (), strict=False):
            valid = valid & (index >= start) & (index < end)
    return offsets * valid, valid


def _view(node, *value):
    offsets, valid = _positions(node.arg)
    if not value:
        return offsets, valid
    chosen = value[0] if value[0].shape[-1] == 1 else value[0][..., offsets]
    return np.where(valid, chosen, chosen.dtype.type(0))


def _load(node, address, *more):
    fallback, stores = storage(node.dtype).type(0), 0
    if node.src[0].op is Ops.DEFINE_GLOBAL:
        address = Address(address, *more[0])
    elif len(more) == 2:
        fallback, address = more[0], address._replace(gate=address.gate & more[1])
    elif more and node.src[1].op is Ops.IF:
        stores, address = more[0].stores, address._replace(gate=address.gate & more[0].gate)
    elif more:
        stores = more[0]
    found = _contents(_hash(address.places(node.dtype.count), stores), node.dtype)
    return np.where(address.gate, found, fallback)


def _store(node, address, value, gate=TRUE):
    gate = gate.gate if isinstance(gate, Branch) else gate
    dtype = node.src[1].dtype
    bits = np.where(value != value, 0, to_bits(value, dtype))
    written = np.where(address.gate & gate, _hash(address.places(dtype.count), bits), 0)
    return written.sum(-1, keepdims=True)


def _group(node, *sources):
    return sum(sources, np.zeros(1, np.uint64))


def _accumulator(node, initial, *_):
    is_looping = len(node.src) == 1 or any(loop.op is Ops.RANGE for loop in node.src[1:])
    return _contents(_hash(node.arg[0]), node.dtype) if is_looping else initial


STRUCTURE = {
    Ops.CONST: lambda node: array_of((node.arg,), node.dtype),
    Ops.VCONST: lambda node: array_of(node.arg, node.dtype),
    Ops.BIND: lambda node, variable, value: variable,
    Ops.CAST: lambda node, a: cast(a, node.dtype),
    Ops.BITCAST: lambda node, a: from_bits(to_bits(a, node.src[0].dtype), node.dtype),
    Ops.VECTORIZE: lambda node, *lanes: np.concatenate(np.broadcast_arrays(*lanes), -1),
    Ops.GEP: lambda node, a: _widened(a, node.src[0].dtype.count)[..., list(node.arg)],
    Ops.DEFINE_GLOBAL: lambda node: _hash(node.arg),
    Ops.INDEX: lambda node, pointer, offset, gate=TRUE: Address(pointer, offset, gate),
    Ops.LOAD: _load,
    Ops.STORE: _store,
    Ops.IF: lambda node, gate, stores=0: Branch(gate, stores),
    Ops.SINK: _group,
    Ops.BARRIER: _group,
    Ops.END: lambda node, stores, *loops: stores,
    Ops.DEFINE_ACC: _accumulator,
    Ops.ASSIGN: lambda node, accumulator, value: value,
    Ops.VIEW: _view,
    Ops.VALID: lambda node, view: view[1],
}


def evaluate(root: UOp, operands, constants=None):
    """The root's value, and where the operands are possible, given their values by name.

    `constants` gives some CONST nodes other values.
    """
    values, taken, is_possible = dict(constants or ()), {}, TRUE
    with np.errstate(all="ignore"):
        for node in root.toposort:
            if node in values:
                continue
            op, sources = node.op, [values[source] for source in node.src]
            if op is Ops.RANGE and operand_name(node) not in operands:
                # A rule's own loop, which may only serve as a branch.
                assert (sources[1] - sources[0] <= 1).all()
                value, taken[node] = sources[0], sources[0] < sources[1]
            elif op is Ops.DEFINE_ACC and node.src[-1] in taken:
                value = sources[0]
            elif op is Ops.ASSIGN and node.src[0].src[-1] in taken:
                value = np.where(taken[node.src[0].src[-1]], sources[1], sources[0])
            elif op in OPERAND_OPS:
                value = operands[operand_name(node)]
                if op is Ops.RANGE:
                    is_possible = is_possible & (sources[0] <= value) & (value < sources[1])
            elif op in STRUCTURE:
                value = STRUCTURE[op](node, *sources)
            else:
                value = arithmetic(op, node.dtype, *sources)
            values[node] = value
        value = values[root]
        return np.where(
            value.gate, value.places(1), 0
        ) if root.op is Ops.INDEX else value, is_possible
