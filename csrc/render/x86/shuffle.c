// Moves lanes within and between registers.
#include "render/x86/select.h"

Reg x86_moved_in(Selector *s, DType t, Reg general) {
  return OP(s, dtype_bytes(t) == 8 ? X_MOVQ : X_MOVD, .in = {general});
}

Reg x86_moved_out(Selector *s, DType t, Reg reg) {
  Opcode move = dtype_is_bool(t) && has_avx512(s) ? X_KMOV_OUT
                : dtype_bytes(t) == 8             ? X_MOVQ_OUT
                                                  : X_MOVD_OUT;
  reg = OP(s, move, .in = {reg});
  return t == DT_UINT32 ? reg : wrapped(s, t, reg);
}

// Lanes leave the vector unit eight bytes at a time.
Reg x86_extracted(Selector *s, DType t, Reg reg, int lane) {
  int bit = lane * dtype_bits(t);
  Reg word = OP(s, bit < 64 ? X_MOVQ_OUT : X_PEXTRQ, .in = {reg}, .immediate = bit / 64);
  if (bit % 64)
    word = general_op(s, dtype_is_signed(t) ? GENERAL_SAR : GENERAL_SHR, word, number(s, bit % 64));
  return (bit + dtype_bits(t)) % 64 ? wrapped(s, t, word) : word;
}

Reg x86_repeated_piece(Selector *s, DType t, Reg reg) {
  return unary(s, X_REPEATB + size_class(t), t, reg);
}

Reg x86_zipped(Selector *s, Reg a, Reg b, int width, int bytes, bool is_high) {
  return OP(s, (is_high ? X_JOIN_HIGH1 : X_JOIN1) + __builtin_ctz(bytes), .width = width,
            .in = {a, b});
}

Reg x86_joined(Selector *s, Reg low, Reg high, int bytes_each) {
  return OP(s, X_JOIN1 + __builtin_ctz(bytes_each), .width = 2 * bytes_each, .in = {low, high},
            .immediate = bytes_each >= 16);
}

Reg x86_from_offset(Selector *s, Reg reg, int whole_bytes, int offset, int bytes) {
  if (bytes == 32 && offset) return OP(s, X_EXTRACT32, .width = 64, .in = {reg}, .immediate = 1);
  if (offset >= 16)
    reg = OP(s, X_EXTRACT16, .width = whole_bytes, .in = {reg}, .immediate = offset / 16);
  return offset % 16 ? OP(s, X_PSRLDQ, .in = {reg}, .immediate = offset % 16) : reg;
}

// AVX2 can shuffle bytes only within each half of a register.
static Reg truncated_by_shuffling(Selector *s, Reg reg, DType from, DType to) {
  int wide = dtype_bytes(from), narrow = dtype_bytes(to);
  if (piece_bytes(to) == 16 && narrow == 4) {
    static const int32_t even[8] = {0, 2, 4, 6};
    return binary(s, X_PERMD, from, machine_constant(&s->machine, BANK_VECTOR, even, 32), reg);
  }
  uint8_t order[32];
  for (int i = 0; i < 32; i++) order[i] = (i / narrow * wide + i % narrow) % 16;
  reg = binary(s, X_PSHUFB, from, reg,
               machine_constant(&s->machine, BANK_VECTOR, order, width_of(from)));
  if (width_of(from) == 16) return reg;
  return joined(s, reg, from_offset(s, reg, 32, 16, 16), piece_bytes(to) / 2);
}

Reg x86_resized(Selector *s, Reg reg, DType from, DType to) {
  static const Opcode rows[3][4] = {{0, X_PMOVSXBW, X_PMOVSXBD, X_PMOVSXBQ},
                                    {0, 0, X_PMOVSXWD, X_PMOVSXWQ},
                                    {0, 0, 0, X_PMOVSXDQ}};
  enum { ZERO_EXTENDS = X_PMOVZXBW - X_PMOVSXBW, NARROWS = X_NARROWBW - X_PMOVSXBW };
  int old = size_class(from), new = size_class(to);
  if (new > old)
    return unary(s, rows[old][new] + (dtype_is_signed(from) ? 0 : ZERO_EXTENDS), to, reg);
  if (new == old || dtype_lanes(to) == 1) return reg;
  return has_avx512(s) ? unary(s, rows[new][old] + NARROWS, from, reg)
                       : truncated_by_shuffling(s, reg, from, to);
}

Reg x86_permuted_piece(Selector *s, Reg reg, int width, DType t, const int *sources) {
  int bytes = dtype_bytes(t), unit = width == CHUNK ? 1 : 4;
  uint8_t order[64] = {0};
  for (int at = 0; at < piece_bytes(t); at += unit)
    order[at] = (uint8_t)((sources[at / bytes] * bytes + at % bytes) / unit);
  Reg control = machine_constant(&s->machine, BANK_VECTOR, order, width);
  return unit == 1 ? OP(s, X_PSHUFB, .in = {reg, control})
                   : OP(s, X_PERMD, .width = width, .in = {control, reg});
}

// The span of `bytes` that holds the lane, from each of two rows.
static Reg side_by_side(Selector *s, const Column *column, int row, int step, int bytes) {
  const Value *a = column->rows[row], *b = column->rows[row + step];
  int lanes = bytes / column->bytes, first = column->lane - column->lane % lanes;
  if (first / lanes % 2 && a->part_lanes == 2 * lanes && b->part_lanes == 2 * lanes) {
    int part = first / a->part_lanes, high_halves = bytes == 32 ? 0xee : has_avx512(s) ? 3 : 0x31;
    return OP(s, has_avx512(s) ? X_SHUFFLE16 : X_PERMUTE16, .width = 2 * bytes,
              .in = {a->parts[part], b->parts[part]}, .immediate = high_halves);
  }
  Reg low = piece_of(s, a, first, lanes);
  return joined(s, low, piece_of(s, b, first, lanes), bytes);
}

Reg x86_chunks_of(Selector *s, const Column *column, int row) {
  int step = CHUNK / column->bytes;
  if (column->width == 32) return side_by_side(s, column, row, step, CHUNK);
  int bytes = column->rows[0]->part_lanes > step ? 32 : CHUNK;
  Reg low = side_by_side(s, column, row, step, bytes),
      high = side_by_side(s, column, row + 2 * step, step, bytes);
  if (bytes == CHUNK) return joined(s, low, high, 32);
  return OP(s, X_SHUFFLE16, .width = 64, .in = {low, high},
            .immediate = column->lane / step % 2 ? 0xdd : 0x88);
}
