#include "ir/alu.h"

#include <math.h>

#include "base/constants.h"

const uint8_t threefry_rotations[8] = {13, 15, 26, 6, 17, 29, 16, 24};

static uint64_t threefry(uint64_t counter, uint64_t key) {
  uint32_t keys[3] = {(uint32_t)key, key >> 32, (uint32_t)key ^ key >> 32 ^ THREEFRY_PARITY};
  uint32_t low = (uint32_t)counter + keys[0], high = (uint32_t)(counter >> 32) + keys[1];
  for (unsigned round = 1; round <= THREEFRY_ROUNDS; round++) {
    int rotation = threefry_rotations[(round - 1) % 8];
    low += high;
    high = (high << rotation | high >> (32 - rotation)) ^ low;
    if (round % 4) continue;
    low += keys[round / 4 % 3];
    high += keys[(round / 4 + 1) % 3] + round / 4;
  }
  return (uint64_t)high << 32 | low;
}

static double real_max(double a, double b) {
  if (isnan(a) || isnan(b)) return NAN;
  return a > b || (a == b && signbit(b)) ? a : b;
}

// Far out, erfc() magnifies the rounding of its argument, so what that lost is put back.
static double normal_cdf(double x) {
  double z = -x * M_SQRT1_2, lost = fma(-x, M_SQRT1_2, -z) - x * SQRT1_2_LOW;
  return erfc(z) / 2 - (isinf(x) ? 0 : lost * exp(-z * z) * M_2_SQRTPI / 2);
}

double alu_real(Op op, const double *x) {
  switch (op) {
  case OP_EXP2: return exp2(x[0]);
  case OP_EXP: return exp(x[0]);
  case OP_LOG2: return log2(x[0]);
  // glibc's sin and cos lose many bits at huge doubles that are close to a multiple of pi/2.
  case OP_SIN: return (double)sinl(x[0]);
  case OP_COS: return (double)cosl(x[0]);
  case OP_EXPM1: return expm1(x[0]);
  case OP_LOG1P: return log1p(x[0]);
  case OP_SIGMOID: return x[0] < 0 ? exp(x[0]) / (1 + exp(x[0])) : 1 / (1 + exp(-x[0]));
  case OP_SINH: return sinh(x[0]);
  case OP_COSH: return cosh(x[0]);
  case OP_TANH: return tanh(x[0]);
  case OP_ASIN: return asin(x[0]);
  case OP_ACOS: return acos(x[0]);
  case OP_ATAN: return atan(x[0]);
  case OP_ASINH: return asinh(x[0]);
  case OP_ACOSH: return acosh(x[0]);
  case OP_ATANH: return atanh(x[0]);
  case OP_ERF: return erf(x[0]);
  case OP_NORMAL_CDF: return normal_cdf(x[0]);
  case OP_POW: return pow(x[0], x[1]);
  case OP_TRUNC: return trunc(x[0]);
  case OP_FLOOR: return floor(x[0]);
  case OP_ROUND: return nearbyint(x[0]);
  case OP_SQRT: return sqrt(x[0]);
  case OP_RECIP: return 1 / x[0];
  case OP_NEG: return -x[0];
  case OP_ADD: return x[0] + x[1];
  case OP_SUB: return x[0] - x[1];
  case OP_MUL: return x[0] * x[1];
  case OP_FDIV: return x[0] / x[1];
  case OP_MOD: return fmod(x[0], x[1]);
  case OP_MAX: return real_max(x[0], x[1]);
  case OP_CMPLT: return x[0] < x[1];
  case OP_CMPNE: return x[0] != x[1];
  case OP_WHERE: return x[0] != 0 ? x[1] : x[2];
  case OP_MULACC: return fma(x[0], x[1], x[2]);
  default: return NAN; // the type rules let no other op have float operands
  }
}

static Wide multiply(Wide a, Wide b) { return (Wide)((unsigned __int128)a * (unsigned __int128)b); }

static Wide with_byte_products(const Wide *x, bool is_first_signed) {
  Wide total = x[2];
  for (int shift = 0; shift < 32; shift += 8)
    total += scalar_exact(DT_INT8, scalar_wrap(DT_INT8, x[1] >> shift)) *
             (is_first_signed ? scalar_exact(DT_INT8, scalar_wrap(DT_INT8, x[0] >> shift))
                              : x[0] >> shift & 0xff);
  return total;
}

Wide alu_exact(Op op, DType t, const Wide *x) {
  int bits = dtype_bits(t);
  uint64_t pattern = (uint64_t)x[0] & UINT64_MAX >> (64 - bits);
  switch (op) {
  case OP_NEG: return dtype_is_bool(t) ? !x[0] : -x[0];
  case OP_CLZ: return pattern ? __builtin_clzll(pattern) - (64 - bits) : bits;
  case OP_CTZ: return pattern ? __builtin_ctzll(pattern) : bits;
  case OP_POPCOUNT: return __builtin_popcountll(pattern);
  case OP_ADD: return x[0] + x[1];
  case OP_SUB: return x[0] - x[1];
  case OP_MUL: return multiply(x[0], x[1]);
  case OP_IDIV: return x[1] ? trunc_div(x[0], x[1]) : 0;
  case OP_MOD: return x[1] ? trunc_mod(x[0], x[1]) : 0;
  case OP_MAX: return MAX(x[0], x[1]);
  case OP_AND: return x[0] & x[1];
  case OP_OR: return x[0] | x[1];
  case OP_XOR: return x[0] ^ x[1];
  case OP_SHL: return x[1] < 0 || x[1] >= bits ? 0 : multiply(x[0], (Wide)1 << x[1]);
  case OP_SHR: return x[1] < 0 || x[1] >= bits ? -(x[0] < 0) : x[0] >> x[1];
  case OP_THREEFRY: return threefry((uint64_t)x[0], (uint64_t)x[1]);
  case OP_CMPLT: return x[0] < x[1];
  case OP_CMPNE: return x[0] != x[1];
  case OP_WHERE: return x[0] ? x[1] : x[2];
  case OP_MULACC: return (Wide)((unsigned __int128)multiply(x[0], x[1]) + (unsigned __int128)x[2]);
  case OP_SDOT:
  case OP_USDOT: return with_byte_products(x, op == OP_SDOT);
  default: return 0; // the type rules let no other op have integer operands
  }
}

Scalar alu_exec(Op op, DType t, const Scalar *operands) {
  if (op == OP_WHERE) return operands[operands[0].u ? 1 : 2];
  uint32_t count = op_infos[op].most_sources;
  if (!dtype_is_float(t)) {
    Wide exact[3] = {0};
    for (uint32_t i = 0; i < count; i++) exact[i] = scalar_exact(t, operands[i]);
    return scalar_wrap(op_is_comparison(op) ? DT_BOOL : t, alu_exact(op, t, exact));
  }
  double real[3] = {0};
  for (uint32_t i = 0; i < count; i++) real[i] = operands[i].f;
  // Going through a double would round twice.
  if (op == OP_MULACC && dtype_bytes(t) < 8)
    return scalar_round(t, fmaf((float)real[0], (float)real[1], (float)real[2]));
  double result = alu_real(op, real);
  return op_is_comparison(op) ? (Scalar){.u = result != 0} : scalar_round(t, result);
}

Scalar elementwise_exec(Op op, DType to, DType from, const Scalar *operands) {
  if (op == OP_CAST) return scalar_cast(to, from, operands[0]);
  if (op == OP_BITCAST) return scalar_from_bits(to, scalar_to_bits(from, operands[0]));
  return alu_exec(op, op == OP_SHL || op == OP_SHR ? to : from, operands);
}

Scalar alu_identity(Op op, DType t) {
  if (op != OP_MAX) return scalar_from_arg(t, arg_int(op == OP_MUL));
  return dtype_is_float(t) ? (Scalar){.f = -scalar_highest(t).f} : scalar_wrap(t, dtype_min(t));
}
