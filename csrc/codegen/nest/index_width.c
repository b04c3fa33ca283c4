#include "codegen/nest/index_width.h"

#include "codegen/nest/loopify.h"
#include "ir/build.h"
#include "rewrite/simplify.h"

// Half the range is kept spare, because loops are rounded up to whole tiles.
static bool fits(const UOp *node) {
  return uop_min(node) >= INT32_MIN / 2 && uop_max(node) <= INT32_MAX / 2;
}

// The same number in 32 bits, given those of its sources. NULL if it is not made of positions.
static UOp *narrow_copy(UOp *node, const Map *narrowed) {
  if (node->dtype != DT_INT64 || (node->op != OP_NOOP && !fits(node))) return NULL;
  if (node->op == OP_CONST) return uop_int(DT_INT32, uop_min(node));
  if (node->op == OP_CAST) {
    UOp *source = node->src[0];
    return source->op == OP_DEFINE_VAR && source->dtype == DT_INT32 ? source : NULL;
  }
  if (node->op != OP_RANGE && node->op != OP_NOOP && node->op != OP_ADD && node->op != OP_MUL &&
      node->op != OP_IDIV && node->op != OP_MOD && node->op != OP_MAX)
    return NULL;
  UOp **sources = SCRATCH(UOp *, node->source_count);
  for (uint32_t i = 0; i < node->source_count; i++)
    if (!(sources[i] = map_get(narrowed, node->src[i]))) return NULL;
  return uop_new(node->op, DT_INT32, sources, node->source_count, node->arg);
}

typedef struct {
  Map narrowed;
  bool has_failed;
} Narrowing;

// What reads a position as a number still gets 64 bits.
static UOp *with_narrow_sources(UOp *original, UOp *copy, void *context) {
  Narrowing *state = context;
  UOp *narrow = narrow_copy(original, &state->narrowed);
  if (narrow) {
    map_set(&state->narrowed, original, narrow);
    return original->op == OP_CONST || original->op == OP_NOOP ? original
                                                               : uop_cast(narrow, DT_INT64);
  }
  bool compares = original->op == OP_CMPLT && map_get(&state->narrowed, original->src[0]) &&
                  map_get(&state->narrowed, original->src[1]);
  if (!compares && !is_closer(original) && original->op != OP_INDEX) return copy;
  UOp **sources = SCRATCH(UOp *, copy->source_count);
  for (uint32_t i = 0; i < copy->source_count; i++) {
    bool is_position = compares || (original->op == OP_INDEX ? i == 1 : i > 0);
    narrow = is_position ? map_get(&state->narrowed, original->src[i]) : NULL;
    state->has_failed |= is_position && !narrow;
    sources[i] = narrow ? narrow : copy->src[i];
  }
  return uop_with_sources(copy, sources);
}

void narrow_indices(UOp **nests, size_t count) {
  if (nest_store(nests[0])->src[0]->src[1]->dtype != DT_INT64) return;
  Narrowing state = {0};
  UOp *all = graph_map(uop_sink(nests, count), with_narrow_sources, &state);
  for (size_t i = 0; !state.has_failed && i < count; i++) nests[i] = tidy(all->src[i]);
}
