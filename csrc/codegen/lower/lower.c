#include "codegen/lower/lower.h"

#include "codegen/lower/fp8.h"
#include "codegen/lower/linearize.h"
#include "codegen/lower/offsets.h"
#include "codegen/lower/scan.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/masks.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "rewrite/simplify.h"

static bool is_vector(const UOp *node) { return dtype_lanes(node->dtype) > 1; }

// Of a vector constant, or of an elementwise op.
static UOp *lane_by_lane(UOp *node) {
  int count = dtype_lanes(node->dtype);
  UOp **lanes = SCRATCH(UOp *, count), *sources[3];
  for (int lane = 0; lane < count; lane++) {
    for (uint32_t i = 0; i < node->source_count; i++) sources[i] = uop_lane(node->src[i], lane);
    if (node->op == OP_CONST && lane)
      lanes[lane] = lanes[0];
    else
      lanes[lane] = uop_is_const(node) ? uop_lane(node, lane)
                                       : uop_new(node->op, dtype_scalar(node->dtype), sources,
                                                 node->source_count, node->arg);
  }
  return count == 1 ? lanes[0] : uop_new(OP_VECTORIZE, node->dtype, lanes, count, NO_ARG);
}

static UOp *regated(UOp *index, UOp *gate) {
  return uop_index(index->src[0], index->src[1], gate_and(index_gate(index), gate));
}

static UOp *load_or(UOp *load, UOp *index, UOp *fallback, UOp *gate) {
  index = regated(index, gate);
  return uop_where(uop_broadcast(index_gate(index), dtype_lanes(load->dtype)),
                   UOP(OP_LOAD, load->dtype, index), fallback);
}

static UOp *load_under_if(UOp *load, UOp *index, UOp *branch) {
  UOp *sources[] = {regated(index, branch->src[0]), branch->src[branch->source_count - 1]};
  return uop_new(OP_LOAD, load->dtype, sources, branch->source_count, NO_ARG);
}

static UOp *store_under_if(UOp *store, UOp *pointer, UOp *offset, UOp *gate) {
  UOp *branch = store->source_count > 2
                    ? uop_with_source(store->src[2], 0, uop_and(store->src[2]->src[0], gate))
                    : UOP(OP_IF, DT_VOID, gate);
  return uop_new(OP_STORE, DT_VOID,
                 SOURCES(uop_index(pointer, offset, NULL), store->src[1], branch), store->arg);
}

static bool has_no_loop(const UOp *accumulator) {
  for (uint32_t i = 1; i < accumulator->source_count; i++)
    if (accumulator->src[i]->op == OP_RANGE) return false;
  return accumulator->source_count > 1;
}

static UOp *first_step(UOp *accumulator, UOp *update) {
  return substituted(update, accumulator, accumulator->src[0]);
}

// The integer that a constant has in every lane, whether or not it is spelled as a VECTORIZE yet.
static bool is_uniform(UOp *node) {
  UOp *lane = uop_repeated(node);
  return lane && lane->op == OP_CONST;
}
static Wide value(UOp *uniform) { return uop_min(uniform); }
static bool is_minus_one(UOp *node) {
  if (!is_uniform(node)) return false;
  return dtype_is_float(node->dtype)
             ? uop_repeated(node)->low.f == -1 && uop_repeated(node)->high.f == -1
             : node->low.u == scalar_wrap(node->dtype, -1).u;
}
static bool is_shift(UOp *node) {
  return is_uniform(node) && value(node) > 1 && is_power_of_two(value(node));
}

#define RULES_FILE "codegen/rules/lanes.rules"
#define RULES_TABLE lane_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/accesses.rules"
#define RULES_TABLE access_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/spelling.rules"
#define RULES_TABLE spelling_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/strength.rules"
#define RULES_TABLE strength_rules
#include "rewrite/table.h"

#define RULES_FILE "codegen/rules/division.rules"
#define RULES_TABLE division_rules
#include "rewrite/table.h"

Builtin split_lanes = {"split_lanes", .tables = {&lane_rules}};
Builtin plain_accesses = {"plain_accesses", .tables = {&access_rules}};
Builtin spelled = {"spelled", .tables = {&access_rules, &spelling_rules}};
Builtin cheap_ops = {"cheap_ops", .tables = {&access_rules, &spelling_rules, &strength_rules}};
Builtin cheap_division = {
    "cheap_division", .tables = {&access_rules, &spelling_rules, &strength_rules, &division_rules}};

static UOp *accumulate(UOp *original, UOp *copy, void *next_number) {
  if (original->op != OP_REDUCE) return copy;
  bool has_loop = false;
  for (uint32_t i = 1; i < copy->source_count; i++) has_loop |= copy->src[i]->op == OP_RANGE;
  if (!has_loop) return copy->src[0];
  Op op = (Op)copy->arg.bits;
  UOp **sources = memcpy(scratch(copy->source_count * sizeof(UOp *)), copy->src,
                         copy->source_count * sizeof(UOp *));
  sources[0] = uop_scalar(copy->dtype, alu_identity(op, copy->dtype));
  UOp *accumulator = uop_new(OP_DEFINE_ACC, copy->dtype, sources, copy->source_count,
                             TUPLE(arg_int((*(int64_t *)next_number)++)));
  return UOP(OP_ASSIGN, copy->dtype, accumulator, uop_accumulate(op, accumulator, copy->src[0]));
}

static UOp *spell_for(UOp *sink, const Target *target, Builtin *last_rules) {
  sink = fp8_as_bytes(sink);
  if (target->expansions) sink = rewrite(sink, target->expansions);
  if (!target->vector_bytes) sink = tidy(rewrite(sink, &split_lanes));
  sink = rewrite(sink, last_rules);
  return target->extra ? graph_rewrite(sink, target->extra, NULL, SOURCES_FIRST) : sink;
}

// Nothing simplifies after this, so the product keeps each access inside its loop.
static UOp *pinned(UOp *original, UOp *copy, void *context) {
  (void)context;
  return original->op == OP_ORDERED ? uop_by(OP_MUL, copy->src[0], 0) : copy;
}

UOp *full_graph_rewrite(UOp *sink, const Target *target) {
  if (sink->written_op != OP_SINK)
    fail(ERROR_VALUE, "full_graph_rewrite needs a SINK, not Ops.%s", op_name(sink->written_op));
  return spell_for(tidy(sink), target ? target : &(Target){0}, target ? &cheap_ops : &spelled);
}

UOpList hand_built_linearize(UOp *sink, const Target *target) {
  int64_t next_number = INT32_MAX; // past those of the accumulators that it has already
  sink = graph_map(tidy(sink), accumulate, &next_number);
  return linearize(graph_map(full_graph_rewrite(sink, target), pinned, NULL), true);
}

UOp *lower_loops(const Kernel *kernel, int64_t *next_number) {
  if (kernel->is_tiled) return kernel_tiles(kernel);
  FixedRanges fixed = {0};
  UOp *nest = kernel_is_scan(kernel) ? build_scan(kernel, next_number)
                                     : build_nest(kernel, &fixed, next_number);
  if (kernel->stages.count) return nest; // which have been through all this
  nest = tidy(nest);
  if (!kernel->target->has_local && kernel->axes.count > kernel->output_count && has_masks(kernel))
    nest = skip_masked(nest, &fixed, next_number);
  nest = tidy(unroll(vectorize(nest, &fixed), &fixed));
  if (fixed.vector.count && fixed.unrolled.count && !kernel->has_order &&
      (!kernel->target->has_local || kernel->target->is_gpu))
    nest = transpose_loads(nest, kernel->target->vector_bytes);
  return kernel->axes.count > kernel->output_count
             ? graph_map(with_prefetches(kernel, nest), accumulate, next_number)
             : nest;
}

UOpList kernel_linearize(const Kernel *given) {
  Kernel kernel = *given;
  kernel_place_producers(&kernel);
  UOp *nest = lower_loops(&kernel, &(int64_t){0});
  nest = widen_offsets(&kernel, nest);
  nest = spell_for(uop_sink(&nest, 1), kernel.target, &cheap_division);
  return linearize(
      kernel.has_order || kernel.target->has_atomics ? graph_map(nest, pinned, NULL) : nest, true);
}
