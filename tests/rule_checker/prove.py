"""Asks z3 whether two integer graphs are always equal, wrapping and truncating as uopc does.

Index arithmetic is quickest as linear arithmetic on integers. The rest goes in as bit vectors.
"""

import z3

from uopc import dtypes
from uopc.ops import Ops

from .evaluate import OPERAND_OPS, operand_limits, operand_name
from .numbers import limits, wrapped

EFFORT = 400_000  # in z3's own steps, so that the outcome does not depend on the machine's speed
MOST_CASES = 16
ON_BOOLS = {
    **dict.fromkeys((Ops.OR, Ops.ADD, Ops.MAX), "or"),
    **dict.fromkeys((Ops.AND, Ops.MUL), "and"),
    Ops.XOR: "xor",
    Ops.NEG: "not",
    Ops.CAST: "or false",
}


class Inexpressible(Exception):
    pass


def _number(value):
    return str(value) if value >= 0 else f"(- {-value})"


class Integers:
    """A term is its text and two bounds, which are worked out here and only save work."""

    logic = "QF_LIA"

    def __init__(self):
        self.lines = []

    def named(self, text, low, high):
        name = f"t{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () Int {text})")
        return name, low, high

    def constant(self, value, dtype=None):
        return _number(value), value, value

    def operand(self, name, low, high, dtype):
        self.lines.append(f"(declare-const {name} Int)")
        self.lines.append(f"(assert (<= {_number(low)} {name} {_number(high)}))")
        return name, low, high

    def less(self, a, b, dtype):
        return f"(< {a[0]} {b[0]})"

    def differ(self, a, b):
        return f"(distinct {a[0]} {b[0]})"

    def truth(self, a):
        return f"(distinct {a[0]} 0)"

    def choice(self, condition, a, b):
        return self.named(f"(ite {condition} {a[0]} {b[0]})", min(a[1], b[1]), max(a[2], b[2]))

    def cast(self, a, source, dtype):
        low, high = limits(dtype)
        if low <= a[1] and a[2] <= high:
            return a
        text = f"(+ (mod (+ {a[0]} {-low}) {high - low + 1}) {_number(low)})"
        return self.named(text, low, high)

    def by_constant(self, op, a, c, bits):
        text, low, high = a
        if op is Ops.SHL:
            op, c = Ops.MUL, 1 << c if 0 <= c < bits else 0
        if op is Ops.MUL:
            return self.named(f"(* {text} {_number(c)})", *sorted((low * c, high * c)))
        if op is Ops.SHR:
            c = c if 0 <= c < bits else bits
            return self.named(f"(div {text} {1 << c})", low >> c, high >> c)
        if op is Ops.AND and c >= 0 and c & c + 1 == 0:
            return self.named(f"(mod {text} {c + 1})", 0, c)
        if op in (Ops.AND, Ops.OR, Ops.XOR):
            if c not in (0, -1):
                raise Inexpressible
            if op is Ops.XOR and c:
                return self.named(f"(- (- {text}) 1)", ~high, ~low)
            return self.constant(c) if (op, c) in ((Ops.AND, 0), (Ops.OR, -1)) else a
        if c == 0:
            return self.constant(0)
        word, size = "div" if op is Ops.IDIV else "mod", abs(c)
        whole = f"({word} {text} {size})"
        if low < 0:
            whole = f"(ite (< {text} 0) (- ({word} (- {text}) {size})) {whole})"
        if op is Ops.MOD:
            return self.named(whole, max(min(low, 0), 1 - size), min(max(high, 0), size - 1))
        quotient = self.named(whole, low // size, -(-high // size))
        return quotient if c > 0 else self.by_constant(Ops.MUL, quotient, -1, bits)

    def binary(self, op, a, b, dtype, second_dtype):
        if op is Ops.SUB:
            op, b = Ops.ADD, self.by_constant(Ops.MUL, b, -1, None)
        if op is Ops.ADD:
            total = self.named(f"(+ {a[0]} {b[0]})", a[1] + b[1], a[2] + b[2])
            return self.cast(total, None, dtype)
        if op in (Ops.MUL, Ops.AND, Ops.OR, Ops.XOR) and a[2] - a[1] < b[2] - b[1]:
            a, b = b, a
        if op is Ops.AND and (a[1], a[2]) == (-1, 0) and b[1] == b[2]:
            a, b = b, a
        if b[2] - b[1] >= MOST_CASES:
            raise Inexpressible
        result = self.by_constant(op, a, b[1], dtype.itemsize * 8)
        for value in range(b[1] + 1, b[2] + 1):
            case = self.by_constant(op, a, value, dtype.itemsize * 8)
            result = self.choice(f"(= {b[0]} {_number(value)})", case, result)
        return self.cast(result, None, dtype)


class BitVectors:
    """A term is its text and its width."""

    logic = "QF_BV"
    WORDS = {
        Ops.ADD: ("bvadd", "bvadd"),
        Ops.SUB: ("bvsub", "bvsub"),
        Ops.MUL: ("bvmul", "bvmul"),
        Ops.AND: ("bvand", "bvand"),
        Ops.OR: ("bvor", "bvor"),
        Ops.XOR: ("bvxor", "bvxor"),
        Ops.IDIV: ("bvudiv", "bvsdiv"),
        Ops.MOD: ("bvurem", "bvsrem"),
        Ops.SHL: ("bvshl", "bvshl"),
        Ops.SHR: ("bvlshr", "bvashr"),
    }

    def __init__(self):
        self.lines = []

    def named(self, text, bits):
        name = f"t{len(self.lines)}"
        self.lines.append(f"(define-fun {name} () (_ BitVec {bits}) {text})")
        return name, bits

    def literal(self, value, bits):
        return f"(_ bv{value % (1 << bits)} {bits})"

    def constant(self, value, dtype):
        return self.literal(value, dtype.itemsize * 8), dtype.itemsize * 8

    def operand(self, name, low, high, dtype):
        # Only the bits that vary are unknown, and they count up from `low`.
        free, bits = max((high - low).bit_length(), 1), dtype.itemsize * 8
        self.lines.append(f"(declare-const {name}-{low} (_ BitVec {free}))")
        self.lines.append(f"(assert (bvule {name}-{low} {self.literal(high - low, free)}))")
        widened = f"((_ zero_extend {bits - free}) {name}-{low})"
        return self.named(f"(bvadd {widened} {self.literal(low, bits)})", bits)

    def less(self, a, b, dtype):
        return f"({'bvslt' if dtype in dtypes.sints else 'bvult'} {a[0]} {b[0]})"

    def differ(self, a, b):
        return f"(distinct {a[0]} {b[0]})"

    def truth(self, a):
        return f"(distinct {a[0]} {self.literal(0, a[1])})"

    def choice(self, condition, a, b):
        return self.named(f"(ite {condition} {a[0]} {b[0]})", a[1])

    def cast(self, a, source, dtype):
        bits, extension = dtype.itemsize * 8, "sign" if source in dtypes.sints else "zero"
        if bits <= a[1]:
            return self.named(f"((_ extract {bits - 1} 0) {a[0]})", bits)
        return self.named(f"((_ {extension}_extend {bits - a[1]}) {a[0]})", bits)

    def binary(self, op, a, b, dtype, second_dtype):
        if second_dtype is not dtype:  # a shift's count, where all from 64 on are alike
            most = self.constant(64, second_dtype)
            b = self.cast(self.choice(self.less(b, most, second_dtype), b, most), None, dtype)
        result = self.named(f"({self.WORDS[op][dtype in dtypes.sints]} {a[0]} {b[0]})", a[1])
        if op in (Ops.IDIV, Ops.MOD):
            return self.choice(self.truth(b), result, self.constant(0, dtype))
        return result


def _term(theory, node, sources):
    op, dtype = node.op, node.dtype
    if dtype is not dtypes.bool and dtype not in dtypes.ints:
        raise Inexpressible
    zero, one = theory.constant(0, dtype), theory.constant(1, dtype)
    if op is Ops.CONST:
        return theory.constant(wrapped(int(node.arg), dtype), dtype)
    if op is Ops.BIND:
        return sources[0]
    if op is Ops.WHERE:
        return theory.choice(theory.truth(sources[0]), *sources[1:])
    if op is Ops.CMPLT:
        return theory.choice(theory.less(*sources, node.src[0].dtype), one, zero)
    if op is Ops.CMPNE:
        return theory.choice(theory.differ(*sources), one, zero)
    if dtype is dtypes.bool:
        if op not in ON_BOOLS:
            raise Inexpressible
        return theory.choice(f"({ON_BOOLS[op]} {' '.join(map(theory.truth, sources))})", one, zero)
    if op in (Ops.CAST, Ops.BITCAST):
        return theory.cast(sources[0], node.src[0].dtype, dtype)
    if op is Ops.MAX:
        return theory.choice(theory.less(*sources, dtype), sources[1], sources[0])
    if op is Ops.NEG:
        return theory.binary(Ops.SUB, zero, sources[0], dtype, dtype)
    if op is Ops.MULACC:
        product = theory.binary(Ops.MUL, *sources[:2], dtype, dtype)
        return theory.binary(Ops.ADD, product, sources[2], dtype, dtype)
    if op not in BitVectors.WORDS:
        raise Inexpressible
    return theory.binary(op, *sources, dtype, node.src[1].dtype)


def _question(theory, before, after):
    """A script that is satisfiable if the two can differ."""
    gate = None
    if before.op is Ops.INDEX and before.src[::2] == after.src[::2] and len(before.src) == 3:
        before, after, gate = before.src[1], after.src[1], before.src[2]
    terms, operands = {}, {}
    roots = (before, after) if gate is None else (before, after, gate)
    for node in {node: None for root in roots for node in root.toposort}:
        sources = [terms[source] for source in node.src]
        if node.op not in OPERAND_OPS or node.dtype not in (dtypes.bool, *dtypes.ints):
            terms[node] = _term(theory, node, sources)
            continue
        if (name := operand_name(node)) not in operands:
            symbol = name.replace(" ", "_")
            operands[name] = value = theory.operand(symbol, *operand_limits(node), node.dtype)
            if node.op is Ops.RANGE:
                theory.lines.append(f"(assert (not {theory.less(value, sources[0], node.dtype)}))")
                theory.lines.append(f"(assert {theory.less(value, sources[1], node.dtype)})")
        terms[node] = operands[name]
    if gate is not None:
        theory.lines.append(f"(assert {theory.truth(terms[gate])})")
    return "\n".join([*theory.lines, f"(assert {theory.differ(terms[before], terms[after])})"])


def prove_equal(before, after):
    """An outcome, and with "refuted" the values for which the two differ.

    The others are "proved", "undecided", and "inexpressible" for floats, vectors and memory.
    """
    outcome = "inexpressible"
    for theory in (Integers(), BitVectors()):
        try:
            script = _question(theory, before, after)
        except Inexpressible:
            continue
        solver = z3.SolverFor(theory.logic)
        solver.set(rlimit=EFFORT)
        solver.from_string(script)
        answer, outcome = solver.check(), "undecided"
        if answer != z3.unknown:
            return ("proved", None) if answer == z3.unsat else ("refuted", solver.model())
    return outcome, None
