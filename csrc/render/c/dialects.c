// What differs between the languages of the C family. None includes a header: the vendors' are slow
// to read, and may not be installed.
#include "render/c/printer.h"

#define C_TYPES                                                                                    \
  "typedef signed char i8; typedef short i16; typedef int i32; typedef long long i64;\n"           \
  "typedef unsigned char u8; typedef unsigned short u16; typedef unsigned u32;\n"                  \
  "typedef unsigned long long u64; typedef float f32; typedef double f64;\n"

#define GNU_FUNCTIONS                                                                              \
  "#define fma_f32 __builtin_fmaf\n#define fma_f64 __builtin_fma\n"                                \
  "#define leading_zeros __builtin_clzll\n#define trailing_zeros __builtin_ctzll\n"                \
  "#define count_ones __builtin_popcountll\n"

#define CPP_KERNELS                                                                                \
  .vector_type = "struct alignas($3) $0 { $1 $4; };\n", .vector = "$0{$1}", .spaces = {"", ""},    \
  .local = "__shared__ $0 $1[$2] __attribute__((aligned(16)));"

const Dialect c_dialect = {
    .prelude = C_TYPES GNU_FUNCTIONS
    "#define sqrt_f32 __builtin_sqrtf\n#define sqrt_f64 __builtin_sqrt\n"
    "#define mod_f32 __builtin_fmodf\n#define mod_f64 __builtin_fmod\n"
    "#define trunc_f32 __builtin_truncf\n#define trunc_f64 __builtin_trunc\n"
    "#define floor_f32 __builtin_floorf\n#define floor_f64 __builtin_floor\n"
    "#define round_f32 __builtin_rintf\n#define round_f64 __builtin_rint\n"
    "#define as_u32(x) (union { f32 from; u32 to; }){x}.to\n"
    "#define as_f32(x) (union { u32 from; f32 to; }){x}.to\n"
    "#define as_u64(x) (union { f64 from; u64 to; }){x}.to\n"
    "#define as_f64(x) (union { u64 from; f64 to; }){x}.to\n",
    .function = "static inline",
};

#define OPENCL_PACKED(name, operator)                                                              \
  "#pragma OPENCL EXTENSION cl_khr_fp16 : enable\n"                                                \
  "$0 u32 " name "(u32 a, u32 b) { return as_uint(as_half2(a) "                                    \
  operator" as_half2(b)); }\n"

const Dialect opencl_dialect = {
    .prelude = "#pragma OPENCL FP_CONTRACT OFF\n"
               "typedef char i8; typedef short i16; typedef int i32; typedef long i64;\n"
               "typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;\n"
               "typedef float f32;\n"
               "#ifdef cl_khr_fp64\n#pragma OPENCL EXTENSION cl_khr_fp64 : enable\n"
               "typedef double f64;\n#endif\n"
               "#define fma_f32 fma\n#define fma_f64 fma\n"
               "#define sqrt_f32 sqrt\n#define sqrt_f64 sqrt\n"
               "#define mod_f32 fmod\n#define mod_f64 fmod\n"
               "#define leading_zeros(x) (i32)clz((u64)(x))\n"
               "#define trailing_zeros(x) count_ones(~(u64)(x) & ((u64)(x) - 1))\n"
               "#define count_ones(x) (i32)popcount((u64)(x))\n"
               "#define as_u32 as_uint\n#define as_f32 as_float\n"
               "#define as_u64 as_ulong\n#define as_f64 as_double\n",
    .function = "static inline",
    .helpers =
        {[HELPER_FROM_HALF] =
             "$0 f32 from_half(u16 h) { return vload_half(0, (const half *)&h); }\n",
         [HELPER_ADD_HALVES] = OPENCL_PACKED("add_halves", "+"),
         [HELPER_SUBTRACT_HALVES] = OPENCL_PACKED("subtract_halves", "-"),
         [HELPER_MULTIPLY_HALVES] = OPENCL_PACKED("multiply_halves", "*"),
         [HELPER_TO_HALF] =
             "$0 u16 to_half(f32 f) { u16 h; vstore_half_rte(f, 0, (half *)&h); return h; }\n"},
    .kernel = "__kernel $0void",
    .group_size = "__attribute__((reqd_work_group_size($1, $2, $3))) ",
    .vector_type = "typedef $1 $0 __attribute__((ext_vector_type($2)));\n",
    .vector = "($0)($1)",
    .spaces = {"__global ", "__local "},
    .local = "__local $0 $1[$2] __attribute__((aligned(16)));",
    .indices = {"get_group_id($0)", "get_local_id($0)"},
    .barrier = "barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);",
    .atomic = "atomic_$0((volatile __global $1 *)$2, $3)",
    .atomic_names = {"add", "max", "min"},
};

// An explicit rounding also keeps the assembler from fusing.
#define CUDA_PACKED(name, instruction)                                                             \
  "$0 u32 " name "(u32 a, u32 b) {\n"                                                              \
  "  asm(\"" instruction ".rn.f16x2 %0, %1, %2;\" : \"=r\"(a) : \"r\"(a), \"r\"(b));\n"            \
  "  return a;\n}\n"

#define CUDA_TILES(name, type)                                                                     \
  "$0 void " name "(u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1,\n"                             \
  "    f32 &c0, f32 &c1, f32 &c2, f32 &c3) {\n"                                                    \
  "  asm volatile(\"mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 "                  \
  "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};\"\n"                            \
  "      : \"+f\"(c0), \"+f\"(c1), \"+f\"(c2), \"+f\"(c3)\n"                                       \
  "      : \"r\"(a0), \"r\"(a1), \"r\"(a2), \"r\"(a3), \"r\"(b0), \"r\"(b1));\n}\n"

#define CUDA_DOT(name, first)                                                                      \
  DOT_HELPER(name,                                                                                 \
             "  asm(\"dp4a." first                                                                 \
             ".s32 %0, %1, %2, %3;\" : \"=r\"(c) : \"r\"(a), \"r\"(b), \"r\"(c));\n  return c;\n")

const Dialect cuda_dialect = {
    .prelude = C_TYPES "#define fma_f32 fmaf\n#define fma_f64 fma\n"
                       "#define sqrt_f32 sqrtf\n#define sqrt_f64 sqrt\n"
                       "#define mod_f32 fmodf\n#define mod_f64 fmod\n"
                       "#define leading_zeros __clzll\n#define count_ones __popcll\n"
                       "#define trailing_zeros(x) (__ffsll(x) - 1)\n"
                       "#define as_u32 __float_as_uint\n#define as_f32 __uint_as_float\n"
                       "#define as_u64 (u64)__double_as_longlong\n"
                       "#define as_f64 __longlong_as_double\n",
    .function = "static __device__ inline",
    .helpers = {[HELPER_FROM_HALF] = ("$0 f32 from_half(u16 h) {\n  f32 f;\n"
                                      "  asm(\"cvt.f32.f16 %0, %1;\" : \"=f\"(f) : \"h\"(h));\n"
                                      "  return f;\n}\n"),
                [HELPER_TO_HALF] = ("$0 u16 to_half(f32 f) {\n  u16 h;\n"
                                    "  asm(\"cvt.rn.f16.f32 %0, %1;\" : \"=h\"(h) : \"f\"(f));\n"
                                    "  return h;\n}\n"),
                [HELPER_SIGNED_DOT] = CUDA_DOT("signed_dot", "s32"),
                [HELPER_MIXED_DOT] = CUDA_DOT("mixed_dot", "u32"),
                [HELPER_ADD_HALVES] = CUDA_PACKED("add_halves", "add"),
                [HELPER_SUBTRACT_HALVES] = CUDA_PACKED("subtract_halves", "sub"),
                [HELPER_MULTIPLY_HALVES] = CUDA_PACKED("multiply_halves", "mul"),
                [HELPER_HALF_TILES] = CUDA_TILES("multiply_half_tiles", "f16"),
                [HELPER_BFLOAT_TILES] = CUDA_TILES("multiply_bfloat_tiles", "bf16")},
    .kernel = "extern \"C\" __global__ void $0",
    .group_size = "__launch_bounds__($0)",
    CPP_KERNELS,
    .indices = {"blockIdx.$1", "threadIdx.$1"},
    .barrier = "__syncthreads();",
    .shuffle = "__shfl_xor_sync(0xffffffffu, $0, $1)",
    .atomic = "atomic$0(($1 *)$2, $3)",
    .atomic_names = {"Add", "Max", "Min"},
};

#define HIP_PACKED(name, operator)                                                                 \
  "$0 u32 " name "(u32 a, u32 b) {\n"                                                              \
  "  typedef _Float16 pair __attribute__((vector_size(4)));\n"                                     \
  "  return __builtin_bit_cast(u32, __builtin_bit_cast(pair, a) "                                  \
  operator" __builtin_bit_cast(pair, b));\n}\n"

// From gfx11 on, the instruction takes either sign for each operand.
#define HIP_DOT(name, is_signed, with_sdot4)                                                       \
  DOT_HELPER(name, "#if __has_builtin(__builtin_amdgcn_sudot4)\n"                                  \
                   "  return __builtin_amdgcn_sudot4(" is_signed ", a, true, b, c, false);\n"      \
                   "#else\n  return " with_sdot4 ";\n#endif\n")

const Dialect hip_dialect = {
    .prelude = C_TYPES GNU_FUNCTIONS
    "#ifndef __global__\n#define __global__ __attribute__((global))\n"
    "#define __device__ __attribute__((device))\n#define __shared__ __attribute__((shared))\n"
    "#endif\n"
    "extern \"C\" __device__ f32 __ocml_sqrt_f32(f32), __ocml_fmod_f32(f32, f32);\n"
    "extern \"C\" __device__ f64 __ocml_sqrt_f64(f64), __ocml_fmod_f64(f64, f64);\n"
    "#define sqrt_f32 __ocml_sqrt_f32\n#define sqrt_f64 __ocml_sqrt_f64\n"
    "#define mod_f32 __ocml_fmod_f32\n#define mod_f64 __ocml_fmod_f64\n"
    "#define as_u32(x) __builtin_bit_cast(u32, (f32)(x))\n"
    "#define as_f32(x) __builtin_bit_cast(f32, (u32)(x))\n"
    "#define as_u64(x) __builtin_bit_cast(u64, (f64)(x))\n"
    "#define as_f64(x) __builtin_bit_cast(f64, (u64)(x))\n",
    .function = "static __device__ inline",
    .helpers = {[HELPER_FROM_HALF] =
                    "$0 f32 from_half(u16 h) { return __builtin_bit_cast(_Float16, h); }\n",
                // The empty assembly keeps LLVM from narrowing a division to an approximate one.
                [HELPER_TO_HALF] = ("$0 u16 to_half(f32 f) {\n  __asm__(\"\" : \"+v\"(f));\n"
                                    "  return __builtin_bit_cast(u16, (_Float16)f);\n}\n"),
                [HELPER_SIGNED_DOT] =
                    HIP_DOT("signed_dot", "true", "__builtin_amdgcn_sdot4(a, b, c, false)"),
                [HELPER_MIXED_DOT] =
                    HIP_DOT("mixed_dot", "false",
                            "(u32)__builtin_amdgcn_sdot4(a ^ 0x80808080, b, c, false) -\n"
                            "    __builtin_amdgcn_sdot4(0x80808080, b, 0, false)"),
                [HELPER_ADD_HALVES] = HIP_PACKED("add_halves", "+"),
                [HELPER_SUBTRACT_HALVES] = HIP_PACKED("subtract_halves", "-"),
                [HELPER_MULTIPLY_HALVES] = HIP_PACKED("multiply_halves", "*")},
    .kernel = "extern \"C\" __global__ void $0",
    .group_size = "__attribute__((amdgpu_flat_work_group_size(1, $0)))",
    CPP_KERNELS,
    .indices = {"__builtin_amdgcn_workgroup_id_$1()", "__builtin_amdgcn_workitem_id_$1()"},
    .barrier = "__builtin_amdgcn_fence(__ATOMIC_RELEASE, \"workgroup\"); "
               "__builtin_amdgcn_s_barrier(); "
               "__builtin_amdgcn_fence(__ATOMIC_ACQUIRE, \"workgroup\");",
    .shuffle = "__builtin_amdgcn_ds_bpermute("
               "(__builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)) ^ $1) << 2, $0)",
    .atomic = "__atomic_fetch_$0(($1 *)$2, $3, __ATOMIC_RELAXED)",
    .atomic_names = {"add", "max", "min"},
};

#define METAL_PACKED(name, operator)                                                               \
  "$0 u32 " name "(u32 a, u32 b) { return as_type<u32>(as_type<half2>(a) "                         \
  operator" as_type<half2>(b)); }\n"

// Metal's compiler uses fast math unless it is told otherwise, and knows the pragmas from 3.2 on.
const Dialect metal_dialect = {
    .prelude = "#include <metal_stdlib>\n"
               "#pragma METAL fp math_mode(safe)\n#pragma METAL fp contract(off)\n"
               "typedef int8_t i8; typedef short i16; typedef int i32; typedef long i64;\n"
               "typedef uchar u8; typedef ushort u16; typedef uint u32; typedef ulong u64;\n"
               "typedef float f32;\n"
               "#define fma_f32 metal::fma\n#define sqrt_f32 metal::precise::sqrt\n"
               "#define mod_f32 metal::precise::fmod\n"
               "#define leading_zeros(x) (i32)metal::clz((u64)(x))\n"
               "#define trailing_zeros(x) (i32)metal::ctz((u64)(x))\n"
               "#define count_ones(x) (i32)metal::popcount((u64)(x))\n"
               "#define as_u32(x) as_type<u32>((f32)(x))\n"
               "#define as_f32(x) as_type<f32>((u32)(x))\n",
    .function = "static inline",
    .helpers = {[HELPER_FROM_HALF] = "$0 f32 from_half(u16 h) { return as_type<half>(h); }\n",
                [HELPER_TO_HALF] = "$0 u16 to_half(f32 f) { return as_type<u16>((half)f); }\n",
                [HELPER_ADD_HALVES] = METAL_PACKED("add_halves", "+"),
                [HELPER_SUBTRACT_HALVES] = METAL_PACKED("subtract_halves", "-"),
                [HELPER_MULTIPLY_HALVES] = METAL_PACKED("multiply_halves", "*")},
    .kernel = "$0kernel void",
    .group_size = "[[max_total_threads_per_threadgroup($0)]] ",
    .vector_type = "typedef metal::vec<$1, $2> $0;\n",
    .vector = "$0{$1}",
    .spaces = {"device ", "threadgroup "},
    .local = "threadgroup $0 $1[$2] __attribute__((aligned(16)));",
    .indices = {"group_index.$1", "thread_index.$1"},
    .barrier = "metal::threadgroup_barrier(metal::mem_flags::mem_threadgroup | "
               "metal::mem_flags::mem_device);",
    .shuffle = "metal::simd_shuffle_xor((u32)$0, (u16)$1)",
    .thread_number = "subgroup_index * $0 + index_in_subgroup",
    .atomic = "metal::atomic_fetch_$0_explicit((device metal::atomic<$1> *)$2, $3, "
              "metal::memory_order_relaxed)",
    .atomic_names = {"add", "max", "min"},
    .slots = 31,
    .index_parameters = "uint3 group_index [[threadgroup_position_in_grid]], "
                        "uint3 thread_index [[thread_position_in_threadgroup]]",
    .subgroup_parameters = "uint subgroup_index [[simdgroup_index_in_threadgroup]], "
                           "uint index_in_subgroup [[thread_index_in_simdgroup]]",
};
