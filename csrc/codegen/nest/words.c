#include "codegen/nest/words.h"

#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

enum { EACH_BYTE = 0x01010101, DEEPEST_UNPACKING = 10 };

static UOp *repeated_byte(UOp *byte) {
  return uop_by(OP_MUL, uop_by(OP_AND, byte, 0xff), EACH_BYTE);
}
UOp *masked_bytes(UOp *word, int byte) { return uop_by(OP_AND, word, (Wide)byte * EACH_BYTE); }

static Quad sources_of(Quad quad, int source) {
  for (int i = 0; i < BYTES; i++) quad.at[i] = quad.at[i]->src[source];
  return quad;
}

static bool is_one_value(Quad quad) {
  return quad.at[0] == quad.at[1] && quad.at[0] == quad.at[2] && quad.at[0] == quad.at[3];
}

static bool all_fit(Quad quad, DType t) {
  return always_fits(quad.at[0], t) && always_fits(quad.at[1], t) && always_fits(quad.at[2], t) &&
         always_fits(quad.at[3], t);
}

static UOp *assembled(Quad quad) {
  if (is_one_value(quad)) return repeated_byte(uop_cast(quad.at[0], DT_INT32));
  UOp *word = uop_int(DT_INT32, 0);
  for (int i = 0; i < BYTES; i++) {
    UOp *byte = uop_cast(quad.at[i], DT_INT32);
    if (!always_fits(byte, DT_UINT8) && i < BYTES - 1) byte = uop_by(OP_AND, byte, 0xff);
    word = uop_binary(OP_OR, word, uop_by(OP_SHL, byte, (Wide)8 * i));
  }
  return word;
}

UOp *as_words(UOp *pointer) {
  return uop_new(OP_DEFINE_GLOBAL, dtype_pointer(DT_INT32, SPACE_GLOBAL),
                 SOURCES(uop_int(dtype_scalar(pointer->dtype), 0)), pointer->arg);
}

UOp *word_at(UOp *byte_index, UOp *offset) {
  return UOP(OP_LOAD, DT_INT32,
             uop_index(as_words(byte_index->src[0]), offset, index_gate(byte_index)));
}

// NULL unless the loads are of the four bytes of an aligned word.
static UOp *loaded_word(Quad loads) {
  UOp *first = loads.at[0]->src[0], *offset = exact_quotient(first->src[1], BYTES);
  if (first->src[0]->op != OP_DEFINE_GLOBAL || dtype_bytes(loads.at[0]->dtype) > 1 || !offset)
    return NULL;
  for (int i = 1; i < BYTES; i++) {
    UOp *index = loads.at[i]->src[0];
    if (index->src[0] != first->src[0] || index_gate(index) != index_gate(first) ||
        !uop_equals(tidy(uop_subtract(index->src[1], first->src[1])), i))
      return NULL;
  }
  return word_at(first, offset);
}

static UOp *shifted_bytes(Op op, UOp *word, UOp *count) {
  return uop_and(uop_binary(op, word, count),
                 repeated_byte(uop_binary(op, uop_int(DT_INT32, 0xff), count)));
}

// The top bits are left out of the sum, so that nothing carries into the next byte.
static UOp *added_bytes(UOp *a, UOp *b) {
  return uop_binary(OP_XOR, uop_add(masked_bytes(a, 0x7f), masked_bytes(b, 0x7f)),
                    masked_bytes(uop_binary(OP_XOR, a, b), 0x80));
}

static UOp *word_of(Quad quad, int depth) {
  UOp *first = quad.at[0];
  bool is_alike =
      depth-- && first->source_count && dtype_is_int(first->dtype) && !is_one_value(quad);
  for (int i = 1; i < BYTES; i++)
    is_alike &= quad.at[i]->op == first->op && quad.at[i]->dtype == first->dtype;
  if (!is_alike) return assembled(quad);
  Quad left = sources_of(quad, 0), right = sources_of(quad, first->source_count > 1);
  UOp *amount = is_one_value(right) ? right.at[0] : NULL, *word;
  bool is_shift = amount && amount->op == OP_CONST && dtype_is_int(amount->dtype) &&
                  uop_min(amount) > 0 && uop_min(amount) <= 0x100 &&
                  is_power_of_two(uop_min(amount));
  switch (first->op) {
  case OP_LOAD: return (word = loaded_word(quad)) ? word : assembled(quad);
  case OP_CAST:
  case OP_BITCAST:
    for (int i = 0; i < BYTES; i++) is_alike &= dtype_is_int(left.at[i]->dtype);
    return is_alike ? word_of(left, depth) : assembled(quad);
  case OP_AND:
  case OP_OR:
  case OP_XOR: return uop_binary(first->op, word_of(left, depth), word_of(right, depth));
  case OP_ADD:
    return (all_fit(quad, DT_UINT8) && all_fit(left, DT_INT8) && all_fit(left, DT_UINT8) &&
                    all_fit(right, DT_INT8) && all_fit(right, DT_UINT8)
                ? uop_add
                : added_bytes)(word_of(left, depth), word_of(right, depth));
  case OP_WHERE:
    if (!is_one_value(left)) break;
    return uop_where(left.at[0], word_of(right, depth), word_of(sources_of(quad, 2), depth));
  case OP_MOD:
    if (!is_shift || !all_fit(left, DT_UINT64)) break;
    return masked_bytes(word_of(left, depth), (int)uop_min(amount) - 1);
  case OP_MUL:
  case OP_IDIV:
    if (!is_shift) break;
    amount = uop_int(DT_INT32, ceil_log2(uop_min(amount)));
    // fall through
  case OP_SHL:
  case OP_SHR: {
    bool is_left = first->op == OP_SHL || first->op == OP_MUL;
    if (!amount || !always_fits(amount, DT_INT32) || (!is_left && !all_fit(left, DT_UINT8))) break;
    return shifted_bytes(is_left ? OP_SHL : OP_SHR, word_of(left, depth),
                         uop_cast(amount, DT_INT32));
  }
  default: break;
  }
  return assembled(quad);
}

UOp *word_from(Quad quad) { return word_of(quad, DEEPEST_UNPACKING); }
