"""`translate.py LANGUAGE SOURCE LIBRARY` compiles a GPU's source into a library for the host.

PTX, whether it is the whole source or inline in CUDA C, is first put into C++.
"""

import re
import subprocess
import sys
from pathlib import Path

# Operands have the instruction's type, and the result too unless RESULTS says otherwise.
FORMS = {
    "mov": "{0}",
    "cvta": "{0}",
    "add": "{0} + {1}",
    "sub": "{0} - {1}",
    "mul": "{0} * {1}",
    "mad": "{0} * {1} + {2}",
    "neg": "-{0}",
    "not": "!{0}",
    "and": "{0} & {1}",
    "or": "{0} | {1}",
    "xor": "{0} ^ {1}",
    "rcp": "1 / {0}",
    "abs": "__builtin_fabs({0})",
    "sqrt": "__builtin_sqrt({0})",
    "copysign": "__builtin_copysign({1}, {0})",
    "popc": "__builtin_popcountll({0})",
    "selp": "{2} ? {0} : {1}",
    "eq": "{0} == {1}",
    "ne": "{0} < {1} || {0} > {1}",
    "lt": "{0} < {1}",
    "ge": "{0} >= {1}",
    "equ": "!({0} < {1} || {0} > {1})",
    "neu": "{0} != {1}",
    "ltu": "!({0} >= {1})",
    "gtu": "!({0} <= {1})",
    "nan": "{0} != {0} || {1} != {1}",
}
RESULTS = {"setp": "pred", "clz": "u32", "popc": "u32"}
LAST_OPERANDS = {"selp": "pred", "shl": "u32", "shr": "u32"}
SPECIALS = {"%tid": "shim::thread", "%ctaid": "shim::group"}
CONVERSIONS = {"rzi": "ptx::truncated<ptx::{to}>({value})", "rz": "ptx::toward_zero({value})"}


def read(kind, operand):
    if match := re.fullmatch(r"0([fd])(\w+)", operand):
        return f"ptx::get<ptx::{kind}>(0x{match[2]}ull)"
    if re.match(r"-?\d", operand):
        return f"ptx::{kind}({operand}ull)"
    return f"ptx::get<ptx::{kind}>({operand})"


def write(kind, register, value):
    return f"ptx::put<ptx::{kind}>({register}, {value});"


def listed(operand):
    return operand.strip("{}").split(", ")


def access(name, modifiers, operands):
    kind, (registers, place) = modifiers[-1], operands if name == "ld" else operands[::-1]
    if "param" in modifiers:
        return write(kind, registers, place[1:-1])
    size, statements = int(kind[1:]) // 8, []
    address = ("(ptx::u64)shared + " if "shared" in modifiers else "") + place[1:-1]
    for i, register in enumerate(registers := listed(registers)):
        alignment = size if i else size * len(registers)
        element = f"ptx::at<ptx::{kind}>({address} + {i * size}, {alignment})"
        extended = f"{kind[0]}32" if kind[0] != "b" and size < 4 else kind
        statements.append(
            write(extended, register, element)
            if name == "ld"
            else f"{element} = {read(kind, register)};"
        )
    return " ".join(statements)


def multiply_tiles(modifiers, operands):
    results, a, b, c = map(listed, operands)
    assert modifiers[:5] == ["sync", "aligned", "m16n8k16", "row", "col"]
    return (
        f"ptx::b32 words[] = {{{', '.join(a + b)}}};"
        f"float sums[] = {{{', '.join(read('f32', x) for x in c)}}};"
        f"ptx::mma({int('bf16' in modifiers)}, words, sums);"
    ) + " ".join(write("f32", result, f"sums[{i}]") for i, result in enumerate(results))


def in_shared(place):
    return f"(ptx::u64)shared + (ptx::s32)({place[1:-1]})"


def load_fragments(modifiers, operands):
    assert modifiers[:4] == ["sync", "aligned", "m8n8", "x4"]
    load = f"ptx::ldmatrix({int('trans' in modifiers)}, {in_shared(operands[1])}, words);"
    results = (write("b32", word, f"words[{i}]") for i, word in enumerate(listed(operands[0])))
    return f"ptx::b32 words[4]; {load} {' '.join(results)}"


def asynchronous(modifiers, operands):
    if modifiers[1] in ("commit_group", "wait_group"):
        return f"ptx::{modifiers[1]}({', '.join(operands)});"
    to, source, size, given = operands
    return f"ptx::start_copy({in_shared(to)}, {source[1:-1]}, {size}, {given});"


def operation(opcode, operands):
    name, *modifiers = opcode.split(".")
    if name in ("ret", "bar", "bra"):
        jump = f"goto {operands[0]};" if name == "bra" else "shim::wait_at(__LINE__);"
        return "return;" if name == "ret" else jump
    if name in ("ld", "st"):
        return access(name, modifiers, operands)
    if name in ("ldmatrix", "cp"):
        return (asynchronous if name == "cp" else load_fragments)(modifiers, operands)
    if name == "shfl":
        assert modifiers == ["sync", "bfly", "b32"] and operands[3:] == ["31", "0xFFFFFFFF"]
        return write("b32", operands[0], "shim::shuffle_xor({1}, {2}, __LINE__)".format(*operands))
    if name == "atom":
        _, verb, kind = modifiers
        place = f"&ptx::at<ptx::{kind}>({operands[1][1:-1]}, 4)"
        return write(kind, operands[0], f"shim::{verb}({place}, {read(kind, operands[2])})")
    if name == "mma":
        return multiply_tiles(modifiers, operands)
    kind, (result, *sources) = modifiers[-1], operands
    if result.startswith("{"):
        low, high = listed(result)
        return write("b16", low, sources[0]) + write("b16", high, f"{sources[0]} >> 16")
    if sources[0].startswith("{"):
        return write(kind, result, "{} | (ptx::b32){} << 16".format(*listed(sources[0])))
    values = [read(kind, source) for source in sources]
    if name == "cvt":
        form = CONVERSIONS.get(modifiers[0], "{value}")
        return write(modifiers[-2], result, form.format(to=modifiers[-2], value=values[0]))
    if name == "dp4a":
        assert modifiers[1] == "s32"
        return write(kind, result, f"shim::dot({int(modifiers[0] == 's32')}, {', '.join(values)})")
    if "wide" in modifiers:
        return write("u64", result, f"(ptx::s64){values[0]} * {values[1]} + {sources[2]}")
    if name in LAST_OPERANDS:
        values[-1] = read(LAST_OPERANDS[name], sources[-1])
    form = FORMS.get(modifiers[0] if name == "setp" else name)
    value = form.format(*values) if form else f"ptx::{name}({', '.join(values)})"
    return write(RESULTS.get(name, kind), result, value)


def statement(line):
    if line.endswith(":"):
        return f"{line};"
    gate, opcode, operands = re.fullmatch(r"(?:@(\S+) )?([\w.]+) ?(.*);", line).groups()
    code = operation(opcode, re.findall(r"\{.*?\}|[^, ]+", operands))
    return f"if ({gate or 1}) {{ {code} }}"


def from_ptx(source):
    for special, index in SPECIALS.items():
        source = source.replace(special, index)
    head, body = source.replace("%", "").split("{\n", 1)
    name, parameters = re.search(r"\.entry (\w+)\((.*)\)", head).groups()
    lines, shared_bytes = [], 0
    for line in map(str.strip, body.splitlines()[:-1]):
        if match := re.fullmatch(r"\.reg \.(\w+) (\w+)<(\d+)>;", line):
            names = (f"{match[2]}{number}" for number in range(int(match[3])))
            lines.append(f"ptx::{match[1]} {', '.join(names)};")
        elif match := re.fullmatch(r"\.shared \.align 16 \.b8 (\w+)\[(\d+)\];", line):
            lines.append(f"const ptx::u32 {match[1]} = {shared_bytes};")
            shared_bytes += -(-int(match[2]) // 16) * 16
        else:
            lines.append(statement(line))
    return "\n".join(
        [
            f"alignas(16) static char shared[{shared_bytes}];",
            f"void {name}({parameters.replace('.param .', 'ptx::')}) {{",
            *lines,
            "}",
        ]
    )


def from_inline_ptx(match):
    operands = re.findall(r'"[=+]?[frhl]"\((\w+)\)', match[2])
    return statement(re.sub(r"%(\d+)", lambda number: operands[int(number[1])], match[1]))


def from_metal(source):
    """What has no spelling in C++ that a macro could give it."""
    source = re.sub(r"(, )?uint3 group_index .*\]\]\)", ")", source)
    return re.sub(r"^  threadgroup ", "  static ", source, flags=re.M)


def main(language, source_file, library):
    source = Path(source_file).read_text()
    waits = int(bool(re.search(r"barrier|syncthreads|\.sync|shfl|shuffle|bpermute", source)))
    names = set(re.findall(r"#define uopc_kernel (\w+)", source)) or {"uopc_kernel"}
    if language == "PTX":
        source = from_ptx(source)
    if language == "METAL":
        source = from_metal(source)
    source = re.sub(r'asm(?: volatile)?\("(.*?)"(.*?)\);', from_inline_ptx, source, flags=re.S)
    exports = [f"EXPORT({name}, {waits})" for name in names]
    # A GPU's compiler may do anything with what C++ leaves undefined, and PTX's integers wrap.
    checks = "-fsanitize=undefined,float-cast-overflow -fsanitize-undefined-trap-on-error"
    options = "-fwrapv" if language == "PTX" else checks
    command = (
        f"g++ -x c++ - -std=c++20 -w -shared -fPIC -ffp-contract=off -fno-gnu-unique {options}"
    )
    return subprocess.run(
        [*command.split(), f"-DSHIM_{language}", "-I", Path(__file__).parent, "-o", library],
        input="\n".join(['#include "shim.h"', '#include "ptx.h"', source, *exports]).encode(),
    ).returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
