#include "tensor/graph/gradient_sums.h"

#include <stdlib.h>

#include "tensor/graph/arithmetic.h"
#include "tensor/graph/cat.h"

enum {
  FEW_TERMS = 4,         // that are quicker to add whole, in one kernel
  PATCH_COST = 4,        // of storing an element and adding it in place, in reads of one
  SMALL_WHOLE = 128,     // elements that take less time to add than a kernel does to start
  LARGE_WHOLE = 1 << 15, // elements beside which two more kernels cost little
};

typedef struct {
  UOpList terms;
  UOp *total;
} Sum;

typedef struct {
  UOp *reader, *own;
  bool is_sparse; // its values lie so far apart in their rows that vectors would be mostly zeros
} Origin;

// A term that is zero, but for values that are added where a view or a gather reads.
typedef struct {
  UOp *values, *gather;
  Box *tracker;
  bool may_repeat; // the tracker reads some element twice
} Patch;

typedef LIST(Patch) Patches;

void add_term(GradientSums *sums, UOp *node, UOp *term) {
  if (!term) return;
  Sum *sum = map_get(&sums->terms, node);
  if (!sum) map_set(&sums->terms, node, sum = SCRATCH(Sum, 1));
  LIST_PUSH(sum->terms, term);
  sum->total = NULL;
}

void note_origin_of_term(GradientSums *sums, UOp *term, UOp *reader, UOp *own) {
  Op op = reader->op;
  const Origin *below = map_get(&sums->origins, own);
  bool selects = op == OP_SHRINK || op == OP_STRIDE || op == OP_VIEW || op == OP_GATHER;
  if (!term || term == own || !(selects || ((op == OP_RESHAPE || op == OP_PERMUTE) && below)))
    return;
  Origin *origin = SCRATCH(Origin, 1);
  *origin = (Origin){reader, own, below && below->is_sparse};
  if (op == OP_STRIDE && reader->arg.box->count)
    origin->is_sparse |=
        wide_abs(arg_item(reader->arg, reader->arg.box->count - 1).integer) > PATCH_COST;
  map_set(&sums->origins, term, origin);
}

// Follows a term back through as many movements as one view can express.
static Patch patch_of(const GradientSums *sums, UOp *term) {
  Patch patch = {.values = term};
  for (const Origin *origin; (origin = map_get(&sums->origins, patch.values));) {
    UOp *reader = origin->reader;
    if (reader->op == OP_GATHER)
      return patch.tracker ? patch : (Patch){origin->own, .gather = reader};
    Box *step = reader->op == OP_VIEW
                    ? reader->arg.box
                    : tracker_move(plain_tracker(reader->src[0]), reader->op, reader->arg);
    if (patch.tracker) step = tracker_compose(patch.tracker, step);
    if (step->count > 1) break;
    patch = (Patch){origin->own, NULL, step, patch.may_repeat || reader->op == OP_VIEW};
  }
  return patch;
}

// A run of columns, of the whole as a matrix whose rows are `pitch` long.
typedef struct {
  int64_t start, width, pitch;
  UOp *values;
  size_t number; // which keeps the sorting stable
} Strip;

static bool is_strip(Patch patch, int64_t size, Strip *strip) {
  if (patch.gather || !tracker_is_known(patch.tracker) || !tensor_size(patch.values)) return false;
  View view = view_of(view_minify(tracker_view(patch.tracker)));
  bool has_run = view.rank && size_is(view.strides[view.rank - 1], 1);
  int outer_axes = view.rank - has_run;
  *strip = (Strip){view.offset.integer, has_run ? view.shape[view.rank - 1].integer : 1,
                   outer_axes ? view.strides[0].integer : size, patch.values, 0};
  return outer_axes <= 1 && strip->start + strip->width <= strip->pitch &&
         (Wide)strip->pitch * (outer_axes ? view.shape[0].integer : 1) == size;
}

static int compare_strips(const void *first, const void *second) {
  const Strip *a = first, *b = second;
  if (a->start != b->start) return a->start < b->start ? -1 : 1;
  return (a->number > b->number) - (a->number < b->number);
}

// The patches side by side, as the pieces of a split are. NULL if they lie otherwise.
static UOp *joined_patches(UOp *node, Patches patches) {
  if (!tracker_is_known(plain_tracker(node))) return NULL;
  Strip *strips = SCRATCH(Strip, patches.count + 1);
  for (size_t i = 0; i < patches.count; i++) {
    if (!is_strip(patches.items[i], tensor_size(node), &strips[i]) ||
        strips[i].pitch != strips[0].pitch)
      return NULL;
    strips[i].number = i;
  }
  qsort(strips, patches.count, sizeof(Strip), compare_strips);
  strips[patches.count].start = strips[0].pitch;
  Size rows = arg_int(tensor_size(node) / strips[0].pitch);
  UOpList pieces = {0};
  int64_t end = 0;
  for (const Strip *strip = strips; strip <= strips + patches.count; strip++) {
    bool is_same =
        strip > strips && strip->start == strip[-1].start && strip->width == strip[-1].width;
    if (strip->start < end && !is_same) return NULL;
    if (strip->start > end)
      LIST_PUSH(pieces, tensor_literal(tensor_device(node), uop_int(node->dtype, 0),
                                       TUPLE(rows, arg_int(strip->start - end))));
    if (!strip->values) break;
    UOp *piece = tensor_move(strip->values, OP_RESHAPE, TUPLE(rows, arg_int(strip->width)));
    if (is_same)
      LIST_LAST(pieces) = plus(LIST_LAST(pieces), piece);
    else
      LIST_PUSH(pieces, piece);
    end = strip->start + strip->width;
  }
  return tensor_move(tensor_cat(pieces.items, pieces.count, 1), OP_RESHAPE, tensor_shape(node));
}

static UOp *with_patch(UOp *total, Patch patch) {
  UOp *values = widened(patch.values), *gather = patch.gather;
  if (gather)
    return tensor_scatter(total, values, gather->src + 1, gather->source_count - 1, OP_ADD);
  if (patch.may_repeat) return tensor_update(total, patch.tracker, values, OP_ADD);
  UOp *flat = tensor_move(total, OP_RESHAPE, TUPLE(tracker_size(total->tensor->tracker)));
  UOp *offsets =
      tensor_through(tensor_positions(tensor_device(flat), tensor_shape(flat), 0), patch.tracker);
  return tensor_move(tensor_scatter_apart(flat, values, &offsets, 1, OP_ADD), OP_RESHAPE,
                     tensor_shape(total));
}

static bool is_small(Patch patch, UOp *node) {
  return patch.tracker && tensor_size(patch.values) <= tensor_size(node) / PATCH_COST;
}

// One that is updated in place, as the gradient of a series of assignments is.
static bool is_updated(const GradientSums *sums, UOp *term) {
  return term->tensor->base->op == OP_SCATTER && tensor_is_whole(term) &&
         !map_get(&sums->origins, term);
}

// NULL if the terms are better added whole.
static UOp *patched_sum(const GradientSums *sums, UOp *node, UOpList terms) {
  size_t candidates = 0;
  bool has_memory = false;
  for (size_t i = 0; i < terms.count; i++) {
    candidates += map_get(&sums->origins, terms.items[i]) != NULL;
    has_memory |= is_updated(sums, terms.items[i]);
  }
  size_t fewest = has_memory ? 1 : FEW_TERMS + 1;
  if (candidates < fewest || tensor_size(node) <= SMALL_WHOLE) return NULL;
  Patches patches = {0};
  UOp *total = NULL;
  for (size_t i = 0; i < terms.count; i++) {
    Patch patch = patch_of(sums, terms.items[i]);
    if (patch.gather || is_small(patch, node))
      LIST_PUSH(patches, patch);
    else
      total = sum_of(total, terms.items[i]);
  }
  if (patches.count < fewest) return NULL;
  UOp *joined = has_memory ? NULL : joined_patches(node, patches);
  if (joined) return sum_of(total, joined);
  total = widened(total ? total : number(node, 0));
  for (size_t i = 0; i < patches.count; i++) total = with_patch(total, patches.items[i]);
  return tensor_convert(total, OP_CAST, node->dtype);
}

static UOp *sole_term(GradientSums *sums, UOp *node, UOp *term) {
  Origin *origin = map_get(&sums->origins, term);
  if (!origin || !origin->is_sparse || tensor_size(node) < LARGE_WHOLE) return term;
  Patch patch = patch_of(sums, term);
  if (!is_small(patch, node)) return term;
  term = tensor_convert(with_patch(widened(number(node, 0)), patch), OP_CAST, node->dtype);
  map_set(&sums->origins, term, origin);
  return term;
}

static UOp *total_of(GradientSums *sums, UOp *node, UOpList terms) {
  UOp *total =
      terms.count == 1 ? sole_term(sums, node, terms.items[0]) : patched_sum(sums, node, terms);
  if (total) return total;
  for (size_t i = 0; i < terms.count; i++) total = sum_of(total, terms.items[i]);
  return total;
}

UOp *sum_of_terms(GradientSums *sums, UOp *node) {
  Sum *sum = map_get(&sums->terms, node);
  if (sum && !sum->total) sum->total = total_of(sums, node, sum->terms);
  return sum ? sum->total : NULL;
}
