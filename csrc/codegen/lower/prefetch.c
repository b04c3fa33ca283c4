// PREFETCH: a processor looks only so many instructions ahead, which is too few cache lines where
// each takes many to unpack. The arg of a LOAD is how many bytes further on to ask for another.
#include "codegen/nest/nest.h"
#include "ir/build.h"
#include "rewrite/linear.h"

// Along the axis, and either with the outputs' lanes or anew in each of their iterations.
static bool is_streamed(const Kernel *kernel, const Axis *along, UOp *index) {
  Order order = toposort(index->src[1]);
  bool has_lanes = false, is_read_once = true;
  for (const Axis *axis = kernel->axes.items; axis < kernel->axes.items + kernel->output_count;
       axis++) {
    bool varies = map_get(&order.positions, axis->range);
    has_lanes |= varies && axis_part(axis, PART_VECTOR);
    is_read_once &= varies || size_max(axis_iterations(axis)) < 2;
  }
  return map_get(&order.positions, along->range) && (has_lanes || is_read_once);
}

typedef struct {
  Map distances; // by parameter
  Map lines;     // that some load asks for already
  int line_bytes;
} Streams;

static UOp *with_distance(UOp *original, UOp *load, void *data) {
  Streams *streams = data;
  if (original->op != OP_LOAD || dtype_lanes(load->src[0]->src[1]->dtype) > 1) return load;
  UOp *index = load->src[0];
  const Axis *axis = map_get(&streams->distances, index->src[0]);
  Linear line;
  if (!axis || !linear_from(&line, index->src[1])) return load;
  line.constant = floor_div(line.constant * dtype_bytes(load->dtype), streams->line_bytes);
  UOp *key = uop_index(index->src[0], linear_build(&line), NULL);
  if (map_get(&streams->lines, key)) return load;
  map_set(&streams->lines, key, key);
  return uop_new(OP_LOAD, load->dtype, load->src, load->source_count, arg_int(axis->bytes_ahead));
}

UOp *with_prefetches(const Kernel *kernel, UOp *nest) {
  Streams streams = {.line_bytes = target_processor(kernel->target)->cache_line};
  for (const Axis *axis = kernel->axes.items; axis < kernel->axes.items + kernel->axes.count;
       axis++)
    for (size_t at = 0; axis->bytes_ahead && at < kernel->nodes.count; at++) {
      const UOp *node = kernel->nodes.items[at];
      if (node->op == OP_LOAD && is_streamed(kernel, axis, node->src[0]))
        map_set(&streams.distances, node->src[0]->src[0], (void *)axis);
    }
  return streams.distances.count ? graph_map(nest, with_distance, &streams) : nest;
}
