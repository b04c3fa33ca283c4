#include "ir/dtype.h"

const ScalarInfo scalar_infos[DT_SCALAR_COUNT] = {
    [DT_VOID] = {"void", "void", "void", 0, 0, 0, 0},
    [DT_BOOL] = {"bool", "bool", "bool", '?', 1, 0, 0},
    [DT_INT8] = {"int8", "char", "signed char", 'b', 1, 0, 0},
    [DT_UINT8] = {"uint8", "uchar", "unsigned char", 'B', 1, 0, 0},
    [DT_INT16] = {"int16", "short", "short", 'h', 2, 0, 0},
    [DT_UINT16] = {"uint16", "ushort", "unsigned short", 'H', 2, 0, 0},
    [DT_INT32] = {"int32", "int", "int", 'i', 4, 0, 0},
    [DT_UINT32] = {"uint32", "uint", "unsigned int", 'I', 4, 0, 0},
    [DT_INT64] = {"int64", "long", "long", 'q', 8, 0, 0},
    [DT_UINT64] = {"uint64", "ulong", "unsigned long", 'Q', 8, 0, 0},
    [DT_FP8E4M3] = {"fp8e4m3", "fp8e4m3", "float8_e4m3", 0, 1, 4, 3},
    [DT_FP8E5M2] = {"fp8e5m2", "fp8e5m2", "float8_e5m2", 0, 1, 5, 2},
    [DT_FLOAT16] = {"float16", "half", "half", 'e', 2, 5, 10},
    [DT_BFLOAT16] = {"bfloat16", "bfloat16", "__bf16", 0, 2, 8, 7},
    [DT_FLOAT32] = {"float32", "float", "float", 'f', 4, 8, 23},
    [DT_FLOAT64] = {"float64", "double", "double", 'd', 8, 11, 52},
};

DType dtype_integer(DType t, int bytes, bool is_signed) {
  return dtype_like(t, DT_INT8 + 2 * __builtin_ctz(bytes) + !is_signed);
}

DType dtype_promote(DType a, DType b) {
  DType low = MIN(dtype_scalar(a), dtype_scalar(b)), high = MAX(dtype_scalar(a), dtype_scalar(b));
  if (low == DT_FP8E4M3 && high == DT_FP8E5M2) return DT_FLOAT16;
  if (low == DT_FLOAT16 && high == DT_BFLOAT16) return DT_FLOAT32;
  if (dtype_is_signed(low) && high == DT_UINT64) return DT_FLOAT64;
  // The type after an unsigned one is the smallest that also holds negative values.
  return dtype_is_signed(low) && dtype_in(high, SCALARS_UNSIGNED) ? high + 1 : high;
}

static void print_lanes(Text *out, int lanes) {
  if (lanes > 1) text_printf(out, ".vec(%d)", lanes);
}

void dtype_print(Text *out, DType t) {
  text_put(out, "dtypes.");
  text_put(out, scalar_infos[dtype_scalar(t)].alias);
  print_lanes(out, dtype_lanes(t));
  if (dtype_space(t)) text_put(out, dtype_space(t) == SPACE_LOCAL ? ".ptr(local=True)" : ".ptr()");
  print_lanes(out, dtype_pointer_lanes(t));
}

const char *dtype_string(DType t) {
  Text out = {0};
  dtype_print(&out, t);
  return text_string(&out);
}

DType dtype_promote_all(const DType *types, size_t count) {
  DType common = DT_VOID;
  // The highest float goes first: two integers can make a float64, and two 8-bit floats a float16,
  // which would then widen it.
  for (size_t i = 0; i < count; i++)
    if (dtype_is_float(types[i])) common = MAX(common, dtype_scalar(types[i]));
  for (size_t i = 0; i < count; i++) common = dtype_promote(common, types[i]);
  return common;
}
