// SDOT and USDOT. Without VNNI, PMADDUBSW serves only where it provably cannot saturate.
#include "codegen/nest/dots.h"
#include "ir/build.h"
#include "render/x86/select.h"

// A total whose latest terms are still sums of pairs, in lanes of 16 bits.
typedef struct {
  Reg before, pairs;
  int most; // of their magnitudes
} Pending;

static DType halves_of(DType t, bool is_signed) {
  return dtype_vector(is_signed ? DT_INT16 : DT_UINT16, width_of(t) / 2);
}

static Reg plus(Selector *s, DType t, Reg total, Reg term) {
  return is_filled_with(s, total, 0) ? term : binary(s, X_PADDD, t, total, term);
}

static Reg with_vnni(Selector *s, DType t, Reg a, Reg b, Reg total) {
  return OP(s, has_avx512(s) ? X_PDPBUSD : X_PDPBUSD_VEX, .width = width_of(t),
            .in = {total, a, b});
}

static Reg widened_bytes(Selector *s, DType halves, Reg words, bool are_odd) {
  if (!are_odd && !dtype_is_signed(halves))
    return bitwise(s, BIT_AND, halves, words, splat(s, halves, 0xff));
  return shifted(s, OP_SHR, halves, are_odd ? words : shifted(s, OP_SHL, halves, words, 8), 8);
}

// A chain of small products is added in 16 bits for as long as those hold it.
static Reg through_pairs(Selector *s, const UOp *node, DType t, int first, Reg pairs, Reg total) {
  int most = 2 * largest_byte(node->src[0]) * -INT8_MIN, part = first / dtype_lanes(t);
  const Pending *earlier = map_get(&s->notes, node->src[2]);
  Pending *own = map_get(&s->notes, node);
  if (!own) map_set(&s->notes, node, own = SCRATCH(Pending, dtype_lanes(node->dtype)));
  own[part] = (Pending){total, pairs, most};
  if (earlier && earlier[part].most + most <= -INT16_MIN && is_transparent(s, node->src[2]))
    own[part] = (Pending){earlier[part].before, binary(s, X_PADDW, t, earlier[part].pairs, pairs),
                          earlier[part].most + most};
  return plus(s, t, own[part].before,
              binary(s, X_PMADDWD, t, own[part].pairs, splat(s, halves_of(t, true), 1)));
}

Reg x86_dot_piece(Selector *s, const UOp *node, DType t, Value *const *x, int first) {
  int lanes = dtype_lanes(t);
  Reg a = piece_of(s, x[0], first, lanes), b = piece_of(s, x[1], first, lanes),
      total = piece_of(s, x[2], first, lanes);
  bool is_small = largest_byte(node->src[0]) <= INT8_MAX;
  if (has_feature(s, HAS_VNNI) && (node->op == OP_USDOT || is_small))
    return with_vnni(s, t, a, b, total);
  if (has_feature(s, HAS_VNNI)) {
    Reg tops = splat(s, t, 0x80808080);
    return binary(s, X_PSUBD, t, with_vnni(s, t, bitwise(s, BIT_XOR, t, a, tops), b, total),
                  with_vnni(s, t, tops, b, splat(s, t, 0)));
  }
  if (is_small) return through_pairs(s, node, t, first, binary(s, X_PMADDUBSW, t, a, b), total);
  Reg sums[2];
  for (int are_odd = 0; are_odd < 2; are_odd++)
    sums[are_odd] =
        binary(s, X_PMADDWD, t, widened_bytes(s, halves_of(t, node->op == OP_SDOT), a, are_odd),
               widened_bytes(s, halves_of(t, true), b, are_odd));
  return plus(s, t, total, binary(s, X_PADDD, t, sums[0], sums[1]));
}
