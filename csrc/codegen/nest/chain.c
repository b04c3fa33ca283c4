// The producers are written out in the kernel's own nest. Nodes are interned, so whichever of them
// read the same score then have the same node, however their own loops were shaped.
#include "codegen/nest/chain.h"

#include "codegen/nest/index_width.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/rows.h"
#include "ir/build.h"
#include "rewrite/simplify.h"
#include "tensor/shape/tracker.h"

// Loads that are gated are left, as the producer may have no value there.
static UOp *written_out(UOp *original, UOp *copy, void *context) {
  const Stage *producer = context;
  if (original->op != OP_LOAD || copy->src[0]->src[0] != producer->memory ||
      index_gate(copy->src[0]))
    return copy;
  const Kernel *kernel = producer->kernel;
  Size *shape = SCRATCH(Size, kernel->output_count);
  UOp **indices = SCRATCH(UOp *, kernel->output_count);
  for (size_t a = 0; a < kernel->output_count; a++) shape[a] = kernel->axes.items[a].length;
  unflatten((Position){copy->src[0]->src[1], uop_bool(true)}, shape, (int)kernel->output_count,
            indices);
  Map places = {0};
  for (size_t a = 0; a < kernel->output_count; a++)
    map_set(&places, kernel->axes.items[a].range, indices[a]);
  return graph_substitute(nest_store(kernel->nest)->src[1], &places);
}

static bool reads(UOp *value, const UOp *node) {
  Order order = toposort(value);
  return map_get(&order.positions, node);
}

// NULL if a producer cannot be.
static UOp *with_producers_written_out(const Kernel *kernel) {
  UOp *nest = kernel->nest;
  for (size_t i = kernel->producers.count; i-- > 0;) {
    Stage *producer = &kernel->producers.items[i];
    if (producer->is_output || !can_share_rows(producer->kernel) ||
        producer->kernel->output_count > MAX_RANK ||
        nest_store(producer->kernel->nest)->src[0]->src[1]->op == OP_NOOP)
      return NULL;
    nest = tidy(graph_map(nest, written_out, producer));
    if (reads(nest, producer->memory)) return NULL;
  }
  narrow_indices(&nest, 1);
  return nest;
}

typedef struct {
  ProductChain *chain;
  Map keys;     // the RANGEs of the reductions that have another in them
  UOp *product; // the first
  LIST(Total) totals;
  bool has_failed;
} Finder;

static bool is_reduction(const UOp *node) { return node->op == OP_REDUCE; }

static bool has_reduction(UOp *value) {
  Order order = {0};
  order_extend(&order, value, is_reduction);
  for (size_t at = 0; at < order.count; at++)
    if (is_reduction(order.items[at])) return true;
  return false;
}

// Each reduction must have one loop, and those over keys one length.
static bool find_keys(Finder *finder, UOp *nest) {
  Order order = toposort(nest);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    if (!is_reduction(node)) continue;
    if (node->source_count != 2 || node->src[1]->op != OP_RANGE) return false;
    if (!has_reduction(node->src[0])) continue;
    map_set(&finder->keys, node->src[1], node);
    if (!finder->chain->key) finder->chain->key = node->src[1];
    if (finder->chain->key->src[1] != node->src[1]->src[1]) return false;
  }
  return finder->chain->key;
}

// The one key that it depends on, or else NULL.
static UOp *key_of(const Finder *finder, UOp *value) {
  Order order = toposort(value);
  UOp *key = NULL;
  for (size_t at = 0; at < order.count; at++) {
    if (!map_get(&finder->keys, order.items[at])) continue;
    if (key) return NULL;
    key = order.items[at];
  }
  return key;
}

static UOp *stand_in(const char *name, DType t, UOp *index) {
  UOp *memory = uop_new(OP_DEFINE_LOCAL, dtype_pointer(t, SPACE_LOCAL), NULL, 0,
                        TUPLE(arg_string(name), arg_int(INT32_MAX)));
  return UOP(OP_LOAD, t, uop_index(memory, index, NULL));
}

static UOp *with_stand_ins(UOp *original, UOp *copy, void *context) {
  Finder *finder = context;
  if (!is_reduction(original) || finder->has_failed) return copy;
  UOp *key = key_of(finder, copy);
  finder->has_failed = !key;
  if (!key) return copy;
  UOp *reduce = tidy(substituted(copy, key, finder->chain->key));
  if (!map_get(&finder->keys, copy->src[1])) {
    finder->has_failed = finder->product && finder->product != reduce;
    finder->product = reduce;
    return stand_in("score", copy->dtype, key);
  }
  finder->has_failed = !is_reduction(reduce);
  Total total = {reduce, stand_in("total", copy->dtype, int_like(key, finder->totals.count)), 0};
  for (size_t i = 0; i < finder->totals.count; i++) {
    const Total *earlier = &finder->totals.items[i];
    if (earlier->reduce == reduce) return earlier->stand_in;
    if (reads(reduce, earlier->stand_in)) total.pass = MAX(total.pass, earlier->pass + 1);
  }
  LIST_PUSH(finder->totals, total);
  return total.stand_in;
}

static bool sums_products(const UOp *reduce, const UOp *term) {
  return reduce->arg.bits == OP_ADD && term->op == OP_MUL && dtype_is_float(term->dtype) &&
         dtype_bytes(term->dtype) >= 4;
}

// Takes this total for the second product, if it is one, with columns that nothing else has.
static bool find_columns(const Finder *finder, const UOp *nest, const Total *sum) {
  ProductChain *chain = finder->chain;
  UOp *term = sum->reduce->src[0];
  bool is_masked = term->op == OP_WHERE &&
                   (term->src[1] == int_like(term, 0) || term->src[2] == int_like(term, 0));
  chain->shown = uop_bool(true);
  if (is_masked) {
    bool shows = term->src[2] == int_like(term, 0);
    chain->shown = shows ? term->src[0] : uop_not(term->src[0]);
    term = term->src[shows ? 1 : 2];
  }
  if (!sums_products(sum->reduce, term) || depends_on_load(chain->shown)) return false;
  bool is_second = reads(term->src[1], chain->score);
  chain->weights = term->src[is_second];
  chain->values = term->src[!is_second];
  chain->sum = *sum;
  chain->total_count = 0;
  UOpList others = {0};
  for (const Total *total = finder->totals.items; total <= &LIST_LAST(finder->totals); total++) {
    if (total == sum) continue;
    if (reads(chain->values, total->stand_in) || reads(total->reduce, sum->stand_in) ||
        dtype_is_bool(total->reduce->dtype))
      return false;
    chain->totals[chain->total_count++] = *total;
    chain->sum.pass = MAX(chain->sum.pass, total->pass);
    LIST_PUSH(others, total->reduce);
  }
  LIST_PUSH(others, uop_sink(SOURCES(finder->product, chain->weights, chain->shown)));
  for (uint32_t i = 1; i < nest->source_count; i++)
    if (reads(chain->values, nest->src[i]) &&
        !reads(uop_sink(others.items, others.count), nest->src[i]))
      chain->column = nest->src[i];
  return chain->column && !reads(chain->values, chain->score);
}

// The longest output along which only the queries vary.
static bool find_rows(ProductChain *chain, const UOp *nest, const UOp *product) {
  UOp *term = product->src[0];
  if (!sums_products(product, term)) return false;
  bool is_first = reads(term->src[0], chain->key);
  chain->queries = term->src[is_first];
  chain->keys = term->src[!is_first];
  chain->depth = product->src[1];
  for (uint32_t i = 1; i < nest->source_count; i++) {
    UOp *range = nest->src[i];
    if (reads(chain->queries, range) && !reads(chain->keys, range) &&
        !reads(chain->values, range) && (!chain->row || uop_max(range) > uop_max(chain->row)))
      chain->row = range;
  }
  return chain->row && !reads(chain->queries, chain->key);
}

const ProductChain *chain_of(const Kernel *kernel) {
  if (!kernel->target->is_gpu || !kernel->producers.count || kernel->is_stage ||
      !can_share_rows(kernel) || kernel->axes.count == kernel->output_count)
    return NULL;
  ProductChain *chain = SCRATCH(ProductChain, 1);
  Finder finder = {.chain = chain};
  UOp *nest = with_producers_written_out(kernel);
  if (!nest || !find_keys(&finder, nest)) return NULL;
  chain->target = kernel->target;
  chain->stores = graph_map(nest->src[0], with_stand_ins, &finder);
  if (finder.has_failed || finder.totals.count > MOST_TOTALS + 1) return NULL;
  chain->score = stand_in("score", finder.product->dtype, chain->key);
  size_t left = finder.totals.count;
  while (left && !find_columns(&finder, nest, &finder.totals.items[left - 1]))
    left--, chain->column = NULL;
  if (!left || !find_rows(chain, nest, finder.product)) return NULL;
  for (uint32_t i = 1; i < nest->source_count; i++)
    if (nest->src[i] != chain->row && nest->src[i] != chain->column && nest->src[i]->op == OP_RANGE)
      LIST_PUSH(chain->batch, nest->src[i]);
  return chain;
}
