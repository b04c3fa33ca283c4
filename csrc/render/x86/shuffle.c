// Moves lanes within and between registers.
#include "ir/build.h"
#include "render/x86/select.h"

// Most shuffles stay within each chunk of a register.
enum { CHUNK = 16 };

Reg permuted_piece(Selector *s, Reg reg, int width, DType t, const int *sources) {
  int bytes = dtype_bytes(t), unit = width == CHUNK ? 1 : 4;
  uint8_t order[64] = {0};
  for (int at = 0; at < piece_bytes(t); at += unit)
    order[at] = (uint8_t)((sources[at / bytes] * bytes + at % bytes) / unit);
  Reg control = machine_constant(&s->machine, BANK_VECTOR, order, width);
  return unit == 1 ? OP(s, X_PSHUFB, .in = {reg, control})
                   : OP(s, X_PERMD, .width = width, .in = {control, reg});
}

// One lane of each row. Instructions are made only once, so columns of the same rows share most of
// theirs, and all of them together are the usual transposition.
typedef struct {
  const Value **rows;
  int lane, bytes, width;
} Column;

// The span of `bytes` that holds the lane, from each of two rows.
static Reg side_by_side(Selector *s, const Column *column, int row, int step, int bytes) {
  const Value *a = column->rows[row], *b = column->rows[row + step];
  int lanes = bytes / column->bytes, first = column->lane - column->lane % lanes;
  if (first / lanes % 2 && a->part_lanes == 2 * lanes && b->part_lanes == 2 * lanes) {
    int part = first / a->part_lanes, high_halves = bytes == 32 ? 0xee : s->has_avx512 ? 3 : 0x31;
    return OP(s, s->has_avx512 ? X_SHUFFLE16 : X_PERMUTE16, .width = 2 * bytes,
              .in = {a->parts[part], b->parts[part]}, .immediate = high_halves);
  }
  Reg low = piece_of(s, a, first, lanes);
  return joined(s, low, piece_of(s, b, first, lanes), bytes);
}

// The chunk that holds the lane, from `row` and from the rows at its place in the other chunks.
static Reg chunks_of(Selector *s, const Column *column, int row) {
  int step = CHUNK / column->bytes;
  if (column->width == CHUNK)
    return piece_of(s, column->rows[row], column->lane - column->lane % step, step);
  if (column->width == 32) return side_by_side(s, column, row, step, CHUNK);
  int bytes = column->rows[0]->part_lanes > step ? 32 : CHUNK;
  Reg low = side_by_side(s, column, row, step, bytes),
      high = side_by_side(s, column, row + 2 * step, step, bytes);
  if (bytes == CHUNK) return joined(s, low, high, 32);
  return OP(s, X_SHUFFLE16, .width = 64, .in = {low, high},
            .immediate = column->lane / step % 2 ? 0xdd : 0x88);
}

// Each doubling of the rows keeps the half of the columns that has the lane.
static Reg interleaved(Selector *s, const Column *column, int row, int count) {
  if (count == 1) return chunks_of(s, column, row);
  int half = count / 2, kept = CHUNK / column->bytes / count;
  Reg low = interleaved(s, column, row, half), high = interleaved(s, column, row + half, half);
  Opcode first = column->lane / kept % 2 ? X_JOIN_HIGH1 : X_JOIN1;
  return OP(s, first + __builtin_ctz(half * column->bytes), .width = column->width,
            .in = {low, high});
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
