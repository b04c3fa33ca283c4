// Instructions are made only once, so columns of the same rows share most of theirs, and all of
// them together are the usual transposition.
#include "render/machine/select/select.h"

// Each doubling of the rows keeps the half of the columns that has the lane.
static Reg interleaved(Selector *s, const Column *column, int row, int count) {
  int lanes = CHUNK / column->bytes, half = count / 2;
  if (count == 1 && column->width > CHUNK) return s->set->chunks_of(s, column, row);
  if (count == 1) return piece_of(s, column->rows[row], column->lane - column->lane % lanes, lanes);
  Reg low = interleaved(s, column, row, half), high = interleaved(s, column, row + half, half);
  return zipped(s, low, high, column->width, half * column->bytes,
                column->lane / (lanes / count) % 2);
}

Value *column_of(Selector *s, const UOp *vector) {
  DType t = vector->dtype;
  const UOp *first = vector->src[0];
  if (first->op != OP_GEP || dtype_is_bool(t) || piece_bytes(t) < CHUNK) return NULL;
  Value *v = parted_value(t, dtype_bytes(t), s->register_bytes);
  int count = part_count(v) * v->part_lanes;
  Column column = {SCRATCH(const Value *, count), (int)arg_item(first->arg, 0).integer,
                   dtype_bytes(t), v->part_lanes * dtype_bytes(t)};
  for (int row = 0; row < count; row++) {
    const UOp *source = vector->src[MIN(row, dtype_lanes(t) - 1)];
    if (source->op == OP_CONST)
      column.rows[row] = repeated_value(t, value_of(s, source));
    else if (source->op == OP_GEP && arg_item(source->arg, 0).integer == column.lane &&
             dtype_lanes(source->src[0]->dtype) > 1 && is_transparent(s, source))
      column.rows[row] = value_of(s, source->src[0]);
    else
      return NULL;
  }
  for (int part = 0; part < part_count(v); part++, column.rows += v->part_lanes)
    v->parts[part] = interleaved(s, &column, 0, CHUNK / column.bytes);
  return v;
}
