#include "codegen/loops/write_out.h"

#include "codegen/nest/loopify.h"
#include "ir/alu.h"
#include "ir/build.h"
#include "ir/graph.h"
#include "rewrite/simplify.h"

typedef struct {
  Array *const *arrays;
  const Map *variables;
  Map counters; // the value of each RANGE
  int64_t allowance;
  UOp *running; // the last result of a SCAN, or NULL at the start of its loop
} Writer;

// How many iterations a closer's loops make, or 0 if they cannot be paid for.
static int64_t paid_iterations(Writer *writer, const UOp *closer) {
  Wide iterations = 1, nodes = (Wide)toposort(closer->src[0]).count;
  for (uint32_t i = 1; i < closer->source_count && iterations * nodes <= writer->allowance; i++) {
    const UOp *range = closer->src[i];
    if (range->op != OP_RANGE) continue;
    iterations *= range->src[1]->op == OP_CONST ? uop_min(range->src[1]) : INT64_MAX;
  }
  bool is_paid = iterations > 0 && iterations <= writer->allowance / nodes;
  writer->allowance = is_paid ? writer->allowance - (int64_t)(iterations * nodes) : -1;
  return is_paid ? (int64_t)iterations : 0;
}

static Map counters_at(const UOp *closer, int64_t iteration) {
  Map counters = {0};
  for (uint32_t i = closer->source_count; i-- > 1;) {
    UOp *range = closer->src[i];
    if (range->op != OP_RANGE) continue;
    int64_t length = (int64_t)uop_min(range->src[1]);
    map_set(&counters, range, int_like(range, iteration % length));
    iteration /= length;
  }
  return counters;
}

static UOp *without_reduction(UOp *original, UOp *copy, void *writer) {
  if (original->op != OP_REDUCE) return copy;
  Op op = (Op)copy->arg.bits;
  UOp *total = uop_scalar(copy->dtype, alu_identity(op, copy->dtype));
  for (int64_t i = 0, count = paid_iterations(writer, copy); i < count; i++) {
    Map counters = counters_at(copy, i);
    total = uop_accumulate(op, total, graph_substitute(copy->src[0], &counters));
  }
  return total;
}

static UOp *in_iteration(UOp *original, UOp *copy, void *context) {
  Writer *writer = context;
  if (original->op == OP_RANGE) return map_get(&writer->counters, original);
  if (original->op == OP_ORDERED) return int_like(original, 0);
  if (original->op == OP_SCAN)
    return writer->running = writer->running ? tidy(uop_binary((Op)arg_item(copy->arg, 0).bits,
                                                               writer->running, copy->src[0]))
                                             : copy->src[0];
  if (original->op == OP_DEFINE_VAR && map_get(writer->variables, original))
    return map_get(writer->variables, original);
  if (original->op != OP_LOAD && original->op != OP_STORE) return copy;
  const UOp *index = copy->src[0];
  Array *array = writer->arrays[index->src[0]->arg.integer];
  writer->allowance -= array_candidates(array, index->src[1]);
  if (writer->allowance < 0) return copy;
  if (original->op == OP_LOAD) return array_read(array, index->src[1], index_gate(index));
  array_write(array, index->src[1], index_gate(index), tidy(copy->src[1]));
  return copy;
}

bool write_out_kernel(UOp *ast, Array *const *arrays, const Map *variables, int64_t *allowance) {
  Writer writer = {arrays, variables, .allowance = *allowance};
  UOp *nest = graph_map(loopify(ast, &(Target){0}).items[0], without_reduction, &writer);
  if (nest->op != OP_END) nest = UOP(OP_END, DT_VOID, nest);
  for (int64_t i = 0, count = paid_iterations(&writer, nest); i < count && writer.allowance >= 0;
       i++) {
    writer.counters = counters_at(nest, i);
    const UOp *innermost = map_get(&writer.counters, nest->src[nest->source_count - 1]);
    if (!innermost || uop_equals(innermost, 0)) writer.running = NULL;
    graph_map(nest->src[0], in_iteration, &writer);
  }
  *allowance = writer.allowance;
  return writer.allowance >= 0;
}
