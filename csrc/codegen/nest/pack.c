// STAGE: packing an operand into scratch memory, in the order that the reduction reads it.
//
// The copy is made outside the chosen axis. It covers the whole reduction, one iteration of the
// output axes that enclose the chosen one, and a work group's share of those inside it.
#include "codegen/nest/dots.h"
#include "codegen/nest/loopify.h"
#include "codegen/nest/nest_builder.h"

typedef struct {
  Builder *builder;
  UOp *value;
  Order nodes;
  Layout read, written;
  Map to_copy;        // from the indices of the kernel's loops to those of the copy's
  LIST(Loop *) loops; // of the copy, outermost first
  UOpList digits;
  bool has_lanes;
} Copy;

static bool varies_with(const Copy *copy, const Loop *loop) {
  return map_get(&copy->nodes.positions, loop->index);
}

static void add_coordinate(Copy *copy, UOp *read, UOp *written, Wide count) {
  layout_add(&copy->read, read, (int64_t)MAX(count, 1));
  layout_add(&copy->written, written, (int64_t)MAX(count, 1));
}

static Loop *add_loop(Copy *copy, const Loop *original, const Axis *axis, const Loop *like) {
  Loop *loop = another_loop(copy->builder, axis, like);
  map_set(&copy->to_copy, original->index, loop->index);
  LIST_PUSH(copy->loops, loop);
  return loop;
}

// The rows of a tile have no lanes, but their copy can.
static const Axis *with_lanes(Copy *copy, const Axis *axis) {
  if (copy->has_lanes || axis->part_count != 1 || !is_power_of_two(axis->step) ||
      axis->step > MAX_VECTOR_LANES ||
      axis->step * dtype_bytes(copy->value->dtype) > copy->builder->kernel->target->vector_bytes)
    return axis;
  Axis *twin = memcpy(SCRATCH(Axis, 1), axis, sizeof *axis);
  twin->parts[0].kind = PART_VECTOR;
  copy->has_lanes = true;
  return twin;
}

static const Loop *add_inner_output(Copy *copy, const Loop *original) {
  const Axis *axis = with_lanes(copy, original->axis);
  const Loop *loop = add_loop(copy, original, axis, original);
  UOp *start = loop->iteration->src[0];
  add_coordinate(copy, uop_subtract(original->iteration, start),
                 uop_subtract(loop->iteration, start), axis_share(axis));
  return loop;
}

static void add_reduced(Copy *copy, const Loop *original, int64_t at_once) {
  Axis *axis = SCRATCH(Axis, 1);
  *axis = (Axis){.owner = copy->builder->kernel->nest,
                 .length = original->axis->length,
                 .parts = {{.kind = PART_UNROLL, .length = at_once}},
                 .part_count = at_once > 1,
                 .step = at_once};
  const Loop *loop = add_loop(copy, original, axis, NULL);
  add_coordinate(copy, original->index, loop->index, size_max(axis_iterations(axis)) * at_once);
  if (at_once > 1) LIST_PUSH(copy->digits, loop->digits[0]);
}

static void add_digits(Copy *copy, const Loop *original, const Loop *loop, PartKind kind) {
  for (int i = original->axis->part_count; i-- > 0;) {
    if (original->axis->parts[i].kind != kind) continue;
    add_coordinate(copy, original->digits[i], loop->digits[i], original->axis->parts[i].length);
    LIST_PUSH(copy->digits, loop->digits[i]);
  }
}

static void move_innermost(Copy *copy, size_t at) {
  Loop *moved = copy->loops.items[at];
  memmove(copy->loops.items + at, copy->loops.items + at + 1,
          (copy->loops.count - at - 1) * sizeof(Loop *));
  LIST_LAST(copy->loops) = moved;
}

// Returns false if there are none.
static bool keep_gates_outside(Copy *copy, UOp *value) {
  Order nodes = toposort(value), gates = {0};
  for (size_t at = 0; at < nodes.count; at++)
    if (nodes.items[at]->op == OP_INDEX && index_gate(nodes.items[at]))
      order_extend(&gates, index_gate(nodes.items[at]), NULL);
  for (size_t at = copy->loops.count; gates.count && at-- > 0;) {
    if (map_get(&gates.positions, copy->loops.items[at]->iteration)) continue;
    move_innermost(copy, at);
    break;
  }
  return gates.count;
}

static UOp *pack_value(Builder *builder, const UOp *reduce, UOp *value, size_t chosen) {
  const Kernel *kernel = builder->kernel;
  Layout empty = {constant(builder, 0), 1};
  Copy copy = {builder, value, toposort(value), .read = empty, .written = empty};
  const Loop *loops = builder->loops, **twins = SCRATCH(const Loop *, kernel->output_count);
  size_t last_reduced = 0;
  for (size_t a = kernel->output_count; a < kernel->axes.count; a++)
    if (loops[a].axis->owner == reduce && varies_with(&copy, &loops[a])) last_reduced = a + 1;
  if (!last_reduced--) return value;
  for (size_t a = 0; a < kernel->output_count; a++)
    copy.has_lanes |= varies_with(&copy, &loops[a]) && axis_part(loops[a].axis, PART_VECTOR);
  for (size_t a = 0; a < kernel->output_count; a++)
    if (varies_with(&copy, &loops[a]))
      twins[a] = a > chosen && loops[a].iteration->op == OP_RANGE
                     ? add_inner_output(&copy, &loops[a])
                     : &loops[a];
  size_t inner_outputs = copy.loops.count;
  int64_t at_once = MAX(loops[chosen].axis->packed_at_once, 1);
  for (size_t a = kernel->output_count; a <= last_reduced; a++)
    if (loops[a].axis->owner == reduce && varies_with(&copy, &loops[a]))
      add_reduced(&copy, &loops[a], a == last_reduced ? at_once : 1);
  for (PartKind kind = PART_UNROLL; kind <= PART_VECTOR; kind++)
    for (size_t a = 0; a < kernel->output_count; a++)
      if (twins[a]) add_digits(&copy, &loops[a], twins[a], kind);

  UOp *copied = graph_substitute(value, &copy.to_copy);
  // Memory is read along the outputs, unless several steps of the reduction are taken at once.
  if (!keep_gates_outside(&copy, copied) && at_once == 1)
    for (size_t i = 0; i < inner_outputs; i++) move_innermost(&copy, 0);
  UOp *memory = new_scratch(builder, value->dtype, copy.written.length);
  UOp *body = UOP(OP_STORE, DT_VOID, uop_index(memory, copy.written.offset, NULL), copied);
  body = close_loops(kernel->nest, body, copy.digits.items, copy.digits.count);
  for (size_t i = copy.loops.count; i-- > 0;) body = close_loop(builder, copy.loops.items[i], body);
  return UOP(OP_LOAD, value->dtype, uop_index(memory, copy.read.offset, NULL),
             UOP(OP_BARRIER, DT_VOID, body));
}

static bool reads_memory(UOp *node) {
  Order order = toposort(node);
  for (size_t at = 0; at < order.count; at++)
    if (order.items[at]->op == OP_LOAD) return true;
  return false;
}

static void pack_along(Builder *builder, const UOp *reduce, UOp *summand, size_t chosen,
                       Map *copies) {
  UOpList cone = cone_of(summand, builder->loops[chosen].index);
  Map in_cone = {0};
  for (size_t at = 0; at < cone.count; at++) map_set(&in_cone, cone.items[at], cone.items[at]);
  for (size_t at = 0; at < cone.count; at++) {
    const UOp *node = cone.items[at];
    for (uint32_t i = 0; op_is_alu(node->op) && i < node->source_count; i++) {
      UOp *operand = node->src[i];
      if (map_get(&in_cone, operand) || map_get(copies, operand) || !reads_memory(operand))
        continue;
      UOp *packed = pack_value(builder, reduce, operand, chosen);
      // The copy would hide how small the bytes are.
      if (builder->kernel->target->has_narrow_dots && op_is_dot(node->op) && !i &&
          largest_byte(operand) <= INT8_MAX)
        packed = uop_by(OP_AND, packed, (Wide)largest_byte(operand) * 0x01010101);
      map_set(copies, operand, packed);
    }
  }
}

UOp *pack_operands(Builder *builder, const UOp *reduce, UOp *summand) {
  Map copies = {0};
  for (size_t a = 0; a < builder->kernel->output_count; a++)
    if (builder->loops[a].axis->is_packed) pack_along(builder, reduce, summand, a, &copies);
  return copies.count ? graph_substitute(summand, &copies) : summand;
}
