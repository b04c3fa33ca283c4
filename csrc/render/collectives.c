// Shuffles and atomics of any type, made from those on 32-bit words, which every GPU has.
#include "render/lanes_walk.h"

static const char *number(const Walk *walk, DType t, Wide value) {
  return walk->emitter->constant(walk->emitter, t, scalar_wrap(t, value));
}

// The bits of a value as one uint32, or as two with the low one first. Returns how many.
static int to_words(const Walk *walk, DType t, const char *value, const char *words[2]) {
  DType bits = dtype_is_float(t) ? dtype_integer(t, dtype_bytes(t), false) : t;
  value = EXTRA(walk, OP_BITCAST, bits, t, value);
  words[0] = EXTRA(walk, OP_CAST, DT_UINT32, bits, value);
  if (dtype_bytes(t) < 8) return 1;
  words[1] = EXTRA(walk, OP_CAST, DT_UINT32, bits,
                   EXTRA(walk, OP_SHR, bits, bits, value, number(walk, bits, 32)));
  return 2;
}

static const char *from_words(const Walk *walk, DType t, const char *const words[2]) {
  DType bits = dtype_is_float(t) ? dtype_integer(t, dtype_bytes(t), false) : t;
  const char *value = EXTRA(walk, OP_CAST, bits, DT_UINT32, words[0]);
  if (dtype_bytes(t) == 8)
    value = EXTRA(walk, OP_OR, bits, bits, value,
                  EXTRA(walk, OP_SHL, bits, bits, EXTRA(walk, OP_CAST, bits, DT_UINT32, words[1]),
                        number(walk, bits, 32)));
  return EXTRA(walk, OP_BITCAST, t, bits, value);
}

const char *shuffled_lane(const Walk *walk, const UOp *node, int lane) {
  int64_t mask = node->arg.integer, threads = fixed_group_threads(&walk->signature);
  if (mask >= shuffle_width(&walk->renderer->target, threads))
    fail(ERROR_VALUE, "an Ops.SHUFFLE by %lld leaves its subgroup, in a work group of %lld threads",
         (long long)mask, (long long)threads);
  const char *words[2] = {0};
  DType t = dtype_scalar(node->dtype);
  for (int i = 0, count = to_words(walk, t, lane_name(walk, node->src[0], lane), words); i < count;
       i++)
    words[i] = walk->emitter->shuffle(walk->emitter, words[i], (int)mask);
  return from_words(walk, t, words);
}

static const char *atomic_if(const Walk *walk, const char *condition, Atomic kind, Piece piece,
                             int word, const char *value) {
  piece.gate =
      piece.gate ? EXTRA(walk, OP_AND, DT_BOOL, DT_BOOL, piece.gate, condition) : condition;
  return walk->emitter->atomic(walk->emitter, kind, &piece, word, value);
}

// The bits of floats with no sign are in order as signed integers, and the others in reverse as
// unsigned ones. A NaN that is stored is the largest of the former, so nothing replaces it. One
// with a sign that was there at the start is lost, so the thread that sees it go stores another.
static void atomic_float_max(const Walk *walk, Piece piece, const char *bits) {
  const char *nan = number(walk, DT_UINT32, INT32_MAX),
             *lowest = number(walk, DT_UINT32, 0xff800000);
  const char *is_negative_nan = EXTRA(walk, OP_CMPLT, DT_BOOL, DT_UINT32, lowest, bits);
  bits = EXTRA(walk, OP_WHERE, DT_UINT32, DT_UINT32, is_negative_nan, nan, bits);
  const char *has_sign = EXTRA(walk, OP_CMPLT, DT_BOOL, DT_UINT32, nan, bits),
             *has_none =
                 EXTRA(walk, OP_CMPNE, DT_BOOL, DT_BOOL, has_sign, number(walk, DT_BOOL, 1));
  const char *raised = atomic_if(walk, has_none, ATOMIC_SIGNED_MAX, piece, 0, bits),
             *lowered = atomic_if(walk, has_sign, ATOMIC_UNSIGNED_MIN, piece, 0, bits);
  const char *before = EXTRA(walk, OP_OR, DT_UINT32, DT_UINT32, raised, lowered);
  atomic_if(walk, EXTRA(walk, OP_CMPLT, DT_BOOL, DT_UINT32, lowest, before), ATOMIC_SIGNED_MAX,
            piece, 0, nan);
}

void combine_atomically(const Walk *walk, Op op, Piece piece, const char *value) {
  const char *words[2];
  int count = to_words(walk, piece.unit, value, words);
  if (dtype_is_float(piece.unit)) {
    atomic_float_max(walk, piece, words[0]);
    return;
  }
  Atomic kind = op == OP_ADD                  ? ATOMIC_ADD
                : dtype_is_signed(piece.unit) ? ATOMIC_SIGNED_MAX
                                              : ATOMIC_UNSIGNED_MAX;
  const char *before = walk->emitter->atomic(walk->emitter, kind, &piece, 0, words[0]);
  if (count == 1) return;
  // Whichever thread makes the low word wrap carries into the high one.
  const char *wraps = EXTRA(walk, OP_CMPLT, DT_BOOL, DT_UINT32,
                            EXTRA(walk, OP_ADD, DT_UINT32, DT_UINT32, before, words[0]), before);
  const char *high = EXTRA(walk, OP_ADD, DT_UINT32, DT_UINT32, words[1],
                           EXTRA(walk, OP_CAST, DT_UINT32, DT_BOOL, wraps));
  atomic_if(walk, EXTRA(walk, OP_CMPNE, DT_BOOL, DT_UINT32, high, number(walk, DT_UINT32, 0)),
            ATOMIC_ADD, piece, 1, high);
}

const char *launch_position(const Walk *walk, const UOp *special) {
  Emitter *emitter = walk->emitter;
  LaunchAxis axis = launch_axis_of(special);
  const Size *sizes = walk->signature.local_size;
  if (!axis.is_local || !walk->signature.has_shuffles || !emitter->thread_number ||
      !sizes_known(sizes, 3))
    return emitter->leaf(emitter, special);
  const char *thread = emitter->thread_number(emitter, walk->renderer->target.subgroup_threads);
  thread = EXTRA(walk, OP_IDIV, DT_UINT32, DT_UINT32, thread,
                 number(walk, DT_UINT32, size_product(sizes, axis.dimension).integer));
  return EXTRA(walk, OP_MOD, DT_UINT32, DT_UINT32, thread,
               number(walk, DT_UINT32, sizes[axis.dimension].integer));
}
