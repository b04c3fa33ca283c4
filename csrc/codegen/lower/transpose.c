// Loads whose lanes are far apart, and which start at consecutive elements, read the columns of a
// tile. They become loads of its rows, and VECTORIZE(GEP(row 0, k), GEP(row 1, k), ...) for each k.
#include "codegen/nest/nest.h"
#include "ir/build.h"
#include "rewrite/linear.h"
#include "rewrite/simplify.h"

enum {
  SHORTEST_ROW_BYTES = 16,
  MAX_DEPTH = 8,
};

typedef struct {
  UOp *load;
  UOp *tile;  // the same for all loads that differ only in `start`
  Wide start; // of the first lane
  UOp *base;  // the rest of the first lane's offset
  Wide *distances;
  UOp *pitch; // the variable size that the distances count in, or NULL
} Column;

// An offset is scalars + lanes * pitch.
typedef struct {
  Wide *lanes;
  UOp *pitch;
  bool has_lanes;
} Spread;

static bool add_offset(Linear *scalars, Spread *spread, UOp *node, Wide factor, int depth);

static bool add_times_size(Linear *scalars, Spread *spread, UOp *node, UOp *size, Wide factor,
                           int depth) {
  Linear own;
  linear_init(&own, scalars->dtype);
  if (spread->has_lanes || !size_has_variable(arg_uop(size)) ||
      !add_offset(&own, spread, node, factor, depth))
    return false;
  spread->pitch = spread->pitch ? uop_mul(spread->pitch, size) : size;
  linear_add_term(scalars, uop_mul(linear_build(&own), size), 1);
  return !scalars->is_truncated;
}

static bool add_offset(Linear *scalars, Spread *spread, UOp *node, Wide factor, int depth) {
  UOp *repeated = uop_repeated(node);
  if (repeated) {
    linear_add(scalars, repeated, factor, DISTRIBUTE);
    return !scalars->is_truncated;
  }
  if (node->op == OP_VCONST) {
    for (int lane = 0; lane < dtype_lanes(node->dtype); lane++)
      spread->lanes[lane] += factor * uop_const_lane(node, lane).i;
    spread->has_lanes = true;
    return !spread->pitch;
  }
  if (depth == MAX_DEPTH) return false;
  if (node->op == OP_MUL && node->src[1]->op == OP_CONST && factor == 1)
    return add_offset(scalars, spread, node->src[0], uop_min(node->src[1]), depth + 1);
  for (int i = 0; node->op == OP_MUL && i < 2; i++)
    if (uop_repeated(node->src[i]))
      return add_times_size(scalars, spread, node->src[!i], uop_repeated(node->src[i]), factor,
                            depth + 1);
  return node->op == OP_ADD && add_offset(scalars, spread, node->src[0], factor, depth + 1) &&
         add_offset(scalars, spread, node->src[1], factor, depth + 1);
}

// Rows can be gated alike, by constants, or by where an axis of variable length ends.
static bool suits_rows(UOp *gate) {
  return !gate || gate->op == OP_VCONST || uop_repeated(gate) || dtype_lanes(gate->dtype) == 1 ||
         size_has_variable(arg_uop(gate));
}

static bool describe(Column *column, UOp *load) {
  if (load->source_count > 1 || dtype_is_bool(load->dtype)) return false;
  UOp *index = load->src[0], *offset = index->src[1], *gate = index_gate(index);
  int count = dtype_lanes(offset->dtype);
  if (count * dtype_bytes(load->dtype) < SHORTEST_ROW_BYTES || !dtype_is_signed(offset->dtype) ||
      !suits_rows(gate))
    return false;
  Linear scalars;
  linear_init(&scalars, dtype_scalar(offset->dtype));
  Wide *lanes = SCRATCH(Wide, count);
  Spread spread = {.lanes = lanes};
  if (!add_offset(&scalars, &spread, offset, 1, 0)) return false;
  column->pitch = spread.pitch;
  if (spread.pitch) linear_add(&scalars, spread.pitch, lanes[0], DISTRIBUTE);
  if (scalars.is_truncated) return false;
  column->start = scalars.constant + (spread.pitch ? 0 : lanes[0]);
  Scalar *distances = SCRATCH(Scalar, count);
  for (int lane = count; lane-- > 0;)
    distances[lane] = scalar_wrap(offset->dtype, (uint64_t)(lanes[lane] -= lanes[0]));
  if (!spread.pitch && lanes[1] >= -NEAR_STRIDE && lanes[1] <= NEAR_STRIDE) return false;
  scalars.constant = 0;
  column->load = load;
  column->base = linear_build(&scalars);
  column->distances = lanes;
  UOp *shape = uop_index(index->src[0], uop_lanes(offset->dtype, distances), gate);
  column->tile = UOP(OP_NOOP, DT_VOID, column->base, uop_with_source(load, 0, shape));
  if (spread.pitch) column->tile = UOP(OP_NOOP, DT_VOID, column->tile, spread.pitch);
  return true;
}

static UOp *key_of(const Column *column, Wide step) {
  return UOP(OP_NOOP, DT_VOID, column->tile, uop_int(DT_INT64, column->start + step));
}

// NULL if the lane is gated off.
static UOp *row_of(const Column *first, int lane, int length) {
  UOp *load = first->load, *index = load->src[0], *gate = index_gate(index);
  if (gate && gate->op == OP_VCONST && !uop_const_lane(gate, lane).u) return NULL;
  if (gate && dtype_lanes(gate->dtype) > 1)
    gate = uop_repeated(gate) || gate->op == OP_VCONST ? uop_repeated(gate)
                                                       : tidy(uop_lane(gate, lane));
  Wide distance = first->distances[lane];
  UOp *offset = first->pitch
                    ? uop_by(OP_ADD, uop_add(first->base, uop_by(OP_MUL, first->pitch, distance)),
                             first->start)
                    : uop_by(OP_ADD, first->base, first->start + distance);
  return UOP(OP_LOAD, dtype_vector(load->dtype, length), uop_index(index->src[0], offset, gate));
}

static void replace_tile(Map *replacements, Column *const *columns, int length) {
  DType t = columns[0]->load->dtype;
  UOp *rows[MAX_VECTOR_LANES], *lanes[MAX_VECTOR_LANES];
  for (int lane = 0; lane < dtype_lanes(t); lane++) rows[lane] = row_of(columns[0], lane, length);
  for (int k = 0; k < length; k++) {
    for (int lane = 0; lane < dtype_lanes(t); lane++)
      lanes[lane] = rows[lane] ? uop_lane(rows[lane], k) : uop_int(dtype_scalar(t), 0);
    map_set(replacements, columns[k]->load,
            uop_new(OP_VECTORIZE, t, lanes, dtype_lanes(t), NO_ARG));
  }
}

static void replace_run(Map *replacements, const Map *by_key, Column *next, int vector_bytes) {
  int bytes = dtype_bytes(next->load->dtype), most = MIN(vector_bytes / bytes, MAX_VECTOR_LANES);
  while (next) {
    Column *run[MAX_VECTOR_LANES];
    int length = 0;
    for (; next && length < most; next = map_get(by_key, key_of(next, 1))) run[length++] = next;
    for (int at = 0, size = most; at < length && size * bytes >= SHORTEST_ROW_BYTES; size /= 2) {
      if (at + size > length) continue;
      replace_tile(replacements, run + at, size);
      at += size;
    }
  }
}

UOp *transpose_loads(UOp *nest, int vector_bytes) {
  if (vector_bytes < SHORTEST_ROW_BYTES) return nest;
  Order order = toposort(nest);
  LIST(Column) columns = {0};
  Map by_key = {0}, replacements = {0};
  // Substitution does not look inside replacements, so their addresses must not depend on loads.
  bool *reads_memory = SCRATCH(bool, order.count);
  for (size_t at = 0; at < order.count; at++) {
    UOp *node = order.items[at];
    for (uint32_t i = 0; i < node->source_count && !reads_memory[at]; i++)
      reads_memory[at] = reads_memory[order_position(&order, node->src[i])];
    if (node->op != OP_LOAD) continue;
    Column column;
    if (!reads_memory[at] && describe(&column, node)) LIST_PUSH(columns, column);
    reads_memory[at] = true;
  }
  for (size_t i = 0; i < columns.count; i++)
    map_set(&by_key, key_of(&columns.items[i], 0), &columns.items[i]);
  for (size_t i = 0; i < columns.count; i++)
    if (!map_get(&by_key, key_of(&columns.items[i], -1)))
      replace_run(&replacements, &by_key, &columns.items[i], vector_bytes);
  return replacements.count ? graph_substitute(nest, &replacements) : nest;
}
