"""From a linear program to x86-64, a pass at a time. Nothing here runs the code."""

import re
import textwrap

import pytest
from handbuilt import linear, loop, parameter
from printed import kernel, stored, text

from uopc import Tensor, _core


def assembly(uops, isa="avx2"):
    """rdi points to the addresses of the buffers, of which the output's is first."""
    return textwrap.dedent(_core.machine_code(uops, isa)[2]).rstrip()


def compiled(tensor, *transforms, isa="avx2"):
    return assembly(kernel(tensor, *transforms).linearize().uops, isa)


# Selecting instructions.


def test_a_vector_is_cut_to_the_width_of_the_registers():
    roots, lanes = stored(16).sqrt(), ("VECTOR", 0, 16)
    assert compiled(roots, lanes, isa="avx2") == text("""
         0:  mov rax, qword ptr [rdi]
         3:  mov rdi, qword ptr [rdi+0x8]
         7:  vsqrtps ymm0, ymmword ptr [rdi]
         b:  vsqrtps ymm1, ymmword ptr [rdi+0x20]
        10:  vmovups ymmword ptr [rax], ymm0
        14:  vmovups ymmword ptr [rax+0x20], ymm1
        19:  vzeroupper
        1c:  ret
    """)
    assert compiled(roots, lanes, isa="avx512") == text("""
         0:  mov rax, qword ptr [rdi]
         3:  mov rdi, qword ptr [rdi+0x8]
         7:  vsqrtps zmm0, zmmword ptr [rdi]
         d:  vmovups zmmword ptr [rax], zmm0
        13:  vzeroupper
        16:  ret
    """)


def test_gated_lanes_become_a_mask():
    assert compiled(stored(5).sqrt(), ("VECTOR", 0, 8), isa="avx512") == text("""
         0:  mov rax, qword ptr [rdi]
         3:  mov rdi, qword ptr [rdi+0x8]
         7:  kmovq k1, qword ptr [rip+0x18]  # 0x28
        10:  vmovdqu32 ymm0{k1}{z}, ymmword ptr [rdi]
        16:  vsqrtps ymm0, ymm0
        1a:  vmovdqu32 ymmword ptr [rax]{k1}, ymm0
        20:  vzeroupper
        23:  ret
        28:  .quad 0x000000000000001f
    """)


def test_an_offset_becomes_a_base_outside_the_loop_an_index_and_a_displacement():
    i, j = loop(20, 0), loop(30, 1)
    assert assembly(linear(parameter(0).index(i * 100 + j + 7).store(i))) == text("""
         0:  mov rdi, qword ptr [rdi]
         3:  mov rax, 0x0
         a:    mov rcx, 0x0
        11:    imul rdx, rax, 0x190
        18:    add rdx, rdi
        1b:    .balign 32
        20:      mov dword ptr [rdx+rcx*4+0x1c], eax
        24:      add rcx, 0x1
        28:      cmp rcx, 0x1e
        2c:      jl 0x20
        2e:    add rax, 0x1
        32:    cmp rax, 0x14
        36:    jl 0xa
        38:  ret
    """)


# Pruning.


def test_a_load_with_one_user_is_merged_into_it():
    assert compiled(stored(1024) + stored(1024), ("VECTOR", 0, 8)) == text("""
         0:  mov rax, qword ptr [rdi]
         3:  mov rcx, qword ptr [rdi+0x8]
         7:  mov rdi, qword ptr [rdi+0x10]
         b:  mov rdx, 0x0
        12:  .balign 32
        20:    vmovups ymm0, ymmword ptr [rcx+rdx*4]
        25:    vaddps ymm0, ymm0, ymmword ptr [rdi+rdx*4]
        2a:    vmovups ymmword ptr [rax+rdx*4], ymm0
        2f:    add rdx, 0x8
        33:    cmp rdx, 0x400
        3a:    jl 0x20
        3c:  vzeroupper
        3f:  ret
    """)


# Allocating registers.


def test_an_accumulator_keeps_its_register_throughout_its_loop():
    assert compiled(stored(20).dot(stored(20))) == text("""
         0:  mov rax, qword ptr [rdi]
         3:  mov rcx, qword ptr [rdi+0x8]
         7:  mov rdi, qword ptr [rdi+0x10]
         b:  vpxor xmm0, xmm0, xmm0
         f:  mov rdx, 0x0
        16:  .balign 32
        20:    vmovd xmm1, dword ptr [rcx+rdx*4]
        25:    vfmadd231ss xmm0, xmm1, dword ptr [rdi+rdx*4]
        2b:    add rdx, 0x1
        2f:    cmp rdx, 0x14
        33:    jl 0x20
        35:  vmovd dword ptr [rax], xmm0
        39:  vzeroupper
        3c:  ret
    """)


def test_what_does_not_fit_in_sixteen_registers_is_spilled_to_the_frame():
    def uses_of_the_frame(sums):
        lines = compiled(stored(sums, 100).sum(1), ("UPCAST", 0, 0)).splitlines()
        return "\n".join(line for line in lines if "[rbp" in line)

    assert uses_of_the_frame(16) == ""
    assert uses_of_the_frame(17) == text("""
         60:  vmovups xmmword ptr [rbp], xmm15
         71:  vmovups xmmword ptr [rbp+0x10], xmm15
        103:    vmovups xmm15, xmmword ptr [rbp]
        111:    vmovups xmmword ptr [rbp], xmm15
        116:    vmovups xmm15, xmmword ptr [rbp+0x10]
        12c:    vmovups xmmword ptr [rbp+0x10], xmm15
        181:  vmovups xmm0, xmmword ptr [rbp]
        18b:  vmovups xmm0, xmmword ptr [rbp+0x10]
    """)


@pytest.mark.parametrize(
    ("dtype", "expression", "arithmetic"),
    [
        ("uint8", lambda a, b: a.saturating_add(b), "vpaddusb"),
        ("uint8", lambda a, b: a.saturating_sub(9), "vpsubusb"),
        ("uint8", lambda a, b: (a.int() + b).minimum(255).cast("uint8"), "vpaddusb"),
        ("uint16", lambda a, b: a.saturating_sub(b), "vpsubusw"),
        ("int8", lambda a, b: a.saturating_sub(b), "vpsubsb"),
        ("int16", lambda a, b: a.saturating_add(b), "vpaddsw"),
        ("uint8", lambda a, b: a.rounding_halving_add(b), "vpavgb"),
        ("uint16", lambda a, b: a.mul_shift_right(b, 16), "vpmulhuw"),
        ("int16", lambda a, b: a.mul_shift_right(b, 16), "vpmulhw"),
        ("uint16", lambda a, b: a // 3, "vpmulhuw vpsrlw"),
        ("uint16", lambda a, b: a // 7, "vpmulhuw vpsubw vpsrlw vpaddw vpsrlw"),
        ("int16", lambda a, b: a.saturating_cast("uint8"), "vpackuswb"),
        ("int32", lambda a, b: a.saturating_cast("int16"), "vpackssdw"),
    ],
)
def test_widened_arithmetic_is_done_in_narrow_lanes(dtype, expression, arithmetic):
    a, b = (Tensor.empty(16, dtype=dtype) for _ in range(2))
    listing = compiled(expression(a, b), ("VECTOR", 0, 16))
    assert re.findall(r"\bvp(?!erm|broadcast)\w+", listing) == arithmetic.split()


@pytest.mark.parametrize(
    ("dtype", "expression", "arithmetic"),
    [
        ("int32", lambda a, b: a * b + a, "mla"),
        ("int16", lambda a, b: a.int() * b.int() + 5, "smlal"),
        ("uint32", lambda a, b: a // 5, "uzp1 umull umull2 ushr ushr uzp1"),
        ("float32", lambda a, b: a.minimum(6), "fneg fmin"),
    ],
)
def test_neon_takes_several_steps_in_one_instruction(dtype, expression, arithmetic):
    a, b = (Tensor.empty(4, dtype=dtype) for _ in range(2))
    listing = compiled(expression(a, b), ("VECTOR", 0, 4), isa="neon")
    assert re.findall(r":  (?!ld|st|mov)(\w+) v", listing) == arithmetic.split()
