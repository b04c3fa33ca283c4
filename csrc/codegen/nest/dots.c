#include "codegen/nest/dots.h"

#include "codegen/nest/loopify.h"
#include "codegen/nest/words.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"
#include "tensor/kernels/contraction.h"
#include "tensor/shape/tracker.h"

enum { DEEPEST_MASK = 6 };

typedef struct {
  const Target *target;
  const Order *nodes; // of the nest as it was
  Map enclosed;       // in a reduction
} Context;

// Whether some memory is still read an element at a time, where lanes along the sum would have to
// pick every fourth.
static bool skips_elements(const Context *context, UOp *word, UOp *fours) {
  Order order = toposort(word);
  for (size_t at = 0; at < order.count; at++) {
    const UOp *node = order.items[at];
    Linear sum;
    if (node->op == OP_INDEX && map_get(&context->nodes->positions, node->src[0]) &&
        linear_from(&sum, node->src[1]) && wide_abs(linear_factor_of(&sum, fours)) == BYTES)
      return true;
  }
  return false;
}

// Whether it is put together from loads of single elements, for just one product.
static bool is_gathered_in_vain(const Context *context, UOp *word, UOp *other) {
  Order own = toposort(word), others = toposort(other);
  int loads = 0;
  for (size_t at = 0; at < others.count; at++)
    if (others.items[at]->op == OP_RANGE && !map_get(&own.positions, others.items[at]))
      return false;
  for (size_t at = 0; at < own.count; at++)
    loads +=
        own.items[at]->op == OP_INDEX && map_get(&context->nodes->positions, own.items[at]->src[0]);
  return loads >= BYTES;
}

typedef struct {
  UOp *words[2]; // if just one is unsigned, it is the first
  int unsigned_count;
} Factors;

static UOp *with_products(Factors factors, UOp *total) {
  UOp *a = factors.words[0], *b = factors.words[1], *tops = uop_int(DT_INT32, 0x80808080);
  if (factors.unsigned_count < 2)
    return uop_alu(factors.unsigned_count ? OP_USDOT : OP_SDOT, SOURCES(a, b, total));
  total = uop_subtract(total, uop_alu(OP_USDOT, SOURCES(a, tops, int_like(total, 0))));
  return uop_alu(OP_USDOT, SOURCES(a, uop_binary(OP_XOR, b, tops), total));
}

static UOp *written_out(Factors factors, UOpList ranges, int64_t count) {
  UOp *total = uop_int(DT_INT32, 0);
  for (int64_t term = 0; term < count; term++) {
    Map places = {0};
    int64_t rest = term;
    for (size_t i = ranges.count; i-- > 0; rest /= (int64_t)uop_max(ranges.items[i]) + 1)
      map_set(&places, ranges.items[i],
              int_like(ranges.items[i], rest % (uop_max(ranges.items[i]) + 1)));
    Factors here = factors;
    for (int i = 0; i < 2; i++) here.words[i] = graph_substitute(factors.words[i], &places);
    total = with_products(here, total);
  }
  return total;
}

// The MUL of a sum of products of bytes, or NULL.
static UOp *byte_product(const UOp *node) {
  if (node->op != OP_REDUCE || node->arg.bits != OP_ADD || !dtype_is_int(node->dtype)) return NULL;
  UOp *product = node->src[0]->op == OP_CAST ? node->src[0]->src[0] : node->src[0];
  if (!multiplies_bytes(product) ||
      (dtype_bytes(node->dtype) > 4 && !always_fits(product, node->dtype)))
    return NULL;
  return depends_on_load(product->src[0]) && depends_on_load(product->src[1]) ? product : NULL;
}

static bool has_fixed_length(const UOp *range) {
  return range->op == OP_RANGE && range->src[1]->op == OP_CONST && range_is_entered(range);
}

// Two chains of nibbles stay in 16 bits, which is quicker than widening whole bytes is.
static UOp *in_nibbles(Factors factors, UOpList ranges, int64_t count) {
  Factors low = factors, high = factors;
  low.words[0] = masked_bytes(factors.words[0], 0xf);
  high.words[0] = masked_bytes(uop_by(OP_SHR, factors.words[0], 4), 0xf);
  return uop_add(written_out(low, ranges, count),
                 uop_by(OP_MUL, written_out(high, ranges, count), 16));
}

static UOp *as_dots(UOp *original, UOp *reduce, void *data) {
  const Context *context = data;
  UOp *product = byte_product(reduce);
  uint32_t at = product ? reduce->source_count - 1 : 0;
  while (at && (!has_fixed_length(reduce->src[at]) || (uop_max(reduce->src[at]) + 1) % BYTES)) at--;
  if (!at) return reduce;
  UOp *range = reduce->src[at],
      *fours = uop_range(range->src[0], int_like(range, (uop_max(range) + 1) / BYTES),
                         range->arg.integer);
  bool is_turned =
      !always_fits(product->src[0], DT_UINT8) || !always_fits(product->src[1], DT_INT8);
  UOp *bytes[2] = {product->src[is_turned], product->src[!is_turned]};
  Factors factors = {.unsigned_count =
                         !always_fits(bytes[1], DT_INT8) ? 2 : always_fits(bytes[0], DT_UINT8)};
  for (int i = 0; i < 2; i++) {
    Quad quad;
    for (int byte = 0; byte < BYTES; byte++)
      quad.at[byte] =
          tidy(substituted(bytes[i], range, uop_by(OP_ADD, uop_by(OP_MUL, fours, BYTES), byte)));
    factors.words[i] = tidy(word_from(quad));
  }
  UOpList ranges = {0};
  double count = 1;
  bool is_fixed = true;
  for (uint32_t i = 1; i < reduce->source_count; i++) {
    if (reduce->src[i]->op != OP_RANGE) continue;
    LIST_PUSH(ranges, i == at ? fours : reduce->src[i]);
    count *= (double)uop_max(LIST_LAST(ranges)) + 1;
    is_fixed &= has_fixed_length(reduce->src[i]);
  }
  if (is_fixed && count * BYTES <= MOST_INNER_TERMS && map_get(&context->enclosed, original)) {
    bool is_halved = context->target->has_narrow_dots && factors.unsigned_count == 1 &&
                     uop_max(bytes[0]) > INT8_MAX;
    return uop_cast((is_halved ? in_nibbles : written_out)(factors, ranges, (int64_t)count),
                    reduce->dtype);
  }
  for (int i = 0; i < 2; i++)
    if (skips_elements(context, factors.words[i], fours) ||
        is_gathered_in_vain(context, factors.words[i], factors.words[!i]))
      return reduce;
  UOp *term = with_products(factors, uop_int(DT_INT32, 0));
  if (dtype_bytes(reduce->dtype) > 4 && count * BYTES * UINT8_MAX * UINT8_MAX > INT32_MAX)
    term = uop_cast(term, reduce->dtype);
  return uop_cast(close_loops(reduce, term, ranges.items, ranges.count), reduce->dtype);
}

// Whether the kernel's views make sure that the last word of the buffer is whole.
static bool ends_with_word(const Order *ast, const UOp *pointer) {
  Wide certain = 0, most = 0;
  for (size_t at = 0; at < ast->count; at++) {
    const UOp *node = ast->items[at];
    if (node->op != OP_LOAD || node->src[0] != pointer || node->src[1]->op != OP_VIEW) continue;
    const Box *tracker = node->src[1]->arg.box;
    View view = tracker_view(tracker);
    bool is_fixed = tracker->count == 1 && !view.mask && size_is_known(view.offset);
    for (int axis = 0; axis < view.rank; axis++)
      is_fixed &= size_is_known(view.strides[axis]) &&
                  (size_is_known(view.shape[axis]) || size_is(view.strides[axis], 0));
    most = MAX(most, tracker_real_size(tracker));
    if (is_fixed) certain = MAX(certain, tracker_real_size(tracker));
  }
  return certain && certain == most && most % BYTES == 0;
}

typedef struct {
  Order ast, nest;
} Graphs;

// A parameter has one type, so the other bytes of one that is read as words are cut from those.
static UOp *cut_from_word(UOp *original, UOp *load, void *data) {
  const Graphs *graphs = data;
  if (original->op != OP_LOAD || dtype_bytes(load->dtype) > 1 || !dtype_is_int(load->dtype))
    return load;
  UOp *index = load->src[0], *pointer = index->src[0];
  if (pointer->op != OP_DEFINE_GLOBAL || !map_get(&graphs->nest.positions, as_words(pointer)))
    return load;
  for (int byte = 0; byte < BYTES; byte++) {
    UOp *offset = exact_quotient(tidy(uop_by(OP_ADD, index->src[1], -byte)), BYTES);
    if (offset && ends_with_word(&graphs->ast, pointer))
      return uop_cast(uop_by(OP_SHR, word_at(index, offset), (Wide)8 * byte), load->dtype);
  }
  return load;
}

static bool has_parameter_of_two_types(UOp *nest) {
  Order order = toposort(nest);
  Map numbers = {0};
  for (size_t at = 0; at < order.count; at++) {
    if (order.items[at]->op != OP_DEFINE_GLOBAL) continue;
    UOp *number = uop_int(DT_INT64, order.items[at]->arg.integer);
    if (map_get(&numbers, number)) return true;
    map_set(&numbers, number, number);
  }
  return false;
}

UOp *with_dot_products(UOp *ast, UOp *nest, const Order *nodes, const Target *target) {
  size_t at = 0;
  while (at < nodes->count && !byte_product(nodes->items[at])) at++;
  if (at == nodes->count) return nest;
  Context context = {.target = target, .nodes = nodes};
  for (at = nodes->count; at-- > 0;) {
    UOp *node = nodes->items[at];
    if (node->op != OP_REDUCE && !map_get(&context.enclosed, node)) continue;
    for (uint32_t i = 0; i < node->source_count; i++)
      map_set(&context.enclosed, node->src[i], node);
  }
  UOp *changed = tidy(graph_map(nest, as_dots, &context));
  if (!has_parameter_of_two_types(changed)) return changed;
  changed = tidy(graph_map(changed, cut_from_word, &(Graphs){toposort(ast), toposort(changed)}));
  return has_parameter_of_two_types(changed) ? nest : changed;
}

bool has_dot_products(const Order *nodes) {
  for (size_t at = 0; at < nodes->count; at++)
    if (op_is_dot(nodes->items[at]->op)) return true;
  return false;
}

// The bits that may be set in any lane.
static uint32_t possible_bits(const UOp *node, int depth) {
  if (node->op == OP_VECTORIZE && uop_repeated((UOp *)node)) node = node->src[0];
  if (node->op == OP_CONST) return (uint32_t)uop_min(node);
  if (!depth--) return UINT32_MAX;
  if (node->op == OP_SHL && uop_min(node->src[1]) == uop_max(node->src[1]) &&
      always_fits(node->src[1], DT_UINT8))
    return uop_min(node->src[1]) < 32 ? possible_bits(node->src[0], depth) << uop_min(node->src[1])
                                      : 0;
  if (node->op != OP_AND && node->op != OP_OR && node->op != OP_XOR) return UINT32_MAX;
  uint32_t a = possible_bits(node->src[0], depth), b = possible_bits(node->src[1], depth);
  return node->op == OP_AND ? a & b : a | b;
}

int largest_byte(const UOp *word) {
  uint32_t bits = possible_bits(word, DEEPEST_MASK);
  return (int)((bits | bits >> 8 | bits >> 16 | bits >> 24) & 0xff);
}
