// Moves lanes within and between registers, and changes their size. Many instructions can pick a
// lane or a half for themselves, so these look at how their operands were made.
#include "render/arm64/select.h"

typedef struct {
  Reg reg;
  int offset; // in bytes
} Source;

static Source source_of(const Selector *s, Reg reg) {
  Instruction maker = maker_of(s, reg);
  return maker.opcode == A_EXT ? (Source){maker.in[0], maker.immediate} : (Source){reg, 0};
}

// As the start of a lane of that size.
static Source aligned_source(const Selector *s, Reg reg, int size) {
  Source source = source_of(s, reg);
  return source.offset % (1 << size) ? (Source){reg, 0} : source;
}

Reg arm64_from_offset(Selector *s, Reg reg, int whole_bytes, int offset, int bytes) {
  (void)whole_bytes, (void)bytes;
  Source source = source_of(s, reg);
  return offset ? OP_WITH(s, A_EXT, 0, (source.offset + offset) % CHUNK, source.reg) : reg;
}

Reg arm64_moved_in(Selector *s, DType t, Reg general) {
  (void)t;
  return OP(s, A_FMOV, 0, general);
}

Reg arm64_extracted(Selector *s, DType t, Reg reg, int lane) {
  int size = size_class(t);
  Source source = aligned_source(s, reg, size);
  Opcode opcode = size == 3 ? A_UMOVD : dtype_is_signed(t) ? A_SMOV : size == 2 ? A_UMOVS : A_UMOV;
  return OP_WITH(s, opcode, size, ((source.offset >> size) + lane) % (CHUNK >> size), source.reg);
}

Reg arm64_moved_out(Selector *s, DType t, Reg reg) {
  reg = extracted(s, t, reg, 0);
  return dtype_is_bool(t) ? wrapped(s, t, reg) : reg;
}

Reg arm64_repeated_piece(Selector *s, DType t, Reg reg) {
  int size = size_class(t);
  Instruction maker = maker_of(s, reg);
  if (maker.opcode == A_FMOV) return OP(s, A_DUPX, size | FULL, maker.in[0]);
  Source source = aligned_source(s, reg, size);
  return OP_WITH(s, A_DUP, size | FULL, source.offset >> size, source.reg);
}

Reg product_by_lane(Selector *s, Opcode opcode, int shape, Reg total, Reg a, Reg b) {
  int size = shape % FULL, lane = 0;
  for (int is_turned = 0; is_turned < 2 && size >= 2; is_turned++) {
    Instruction maker = maker_of(s, is_turned ? a : b);
    if (maker.opcode != A_DUP || lane_size(&maker) != size) continue;
    opcode += is_turned && opcode == A_USDOT ? A_SUDOT_LANE - A_USDOT : 1;
    a = is_turned ? b : a;
    b = maker.in[0];
    lane = maker.immediate;
    break;
  }
  return total ? OP_WITH(s, opcode, shape, lane, total, a, b)
               : OP_WITH(s, opcode, shape, lane, a, b);
}

Reg arm64_zipped(Selector *s, Reg a, Reg b, int width, int bytes, bool is_high) {
  (void)width;
  return OP(s, A_ZIP1 + is_high, __builtin_ctz(bytes) | FULL, a, b);
}

// Two pieces that were narrowed alike are joined first, or are narrowed into the two halves.
Reg arm64_joined(Selector *s, Reg low, Reg high, int bytes_each) {
  Instruction first = maker_of(s, low), second = maker_of(s, high);
  bool is_narrowed = arm64_forms[second.opcode].flags & LOW && bytes_each >> second.width,
       are_alike = is_narrowed && first.opcode == second.opcode && first.width == second.width &&
                   first.immediate == second.immediate;
  if (are_alike && bytes_each < 8)
    return OP_WITH(s, first.opcode, first.width, first.immediate,
                   joined(s, first.in[0], second.in[0], 2 * bytes_each));
  if (are_alike && first.opcode == A_XTN)
    return OP(s, A_UZP1, first.width | FULL, first.in[0], second.in[0]);
  if (is_narrowed && bytes_each == 8)
    return OP_WITH(s, second.opcode + 1, second.width, second.immediate, low, second.in[0]);
  return zipped(s, low, high, CHUNK, bytes_each, false);
}

// The whole half that holds the piece is widened, which its other pieces then share.
Reg widened(Selector *s, Opcode opcode, int size, Reg reg) {
  Source source = aligned_source(s, reg, size);
  Reg half = OP(s, opcode, size | (source.offset >= 8 ? FULL : 0), source.reg);
  return from_offset(s, half, CHUNK, source.offset % 8 * 2, 0);
}

static Reg truncated(Selector *s, int size, Reg reg) {
  Instruction maker = maker_of(s, reg);
  bool is_shifted = (maker.opcode == A_USHR || maker.opcode == A_SSHR) &&
                    lane_size(&maker) == size + 1 && maker.immediate <= 8 << size;
  return is_shifted ? OP_WITH(s, A_SHRN, size, maker.immediate, maker.in[0])
                    : OP(s, A_XTN, size, reg);
}

Reg arm64_resized(Selector *s, Reg reg, DType from, DType to) {
  int size = size_class(from);
  for (; size < size_class(to); size++) reg = widened(s, A_UXTL + dtype_is_signed(from), size, reg);
  while (size > size_class(to) && dtype_lanes(to) > 1) reg = truncated(s, --size, reg);
  return reg;
}

Reg arm64_packed(Selector *s, DType t, Reg low, Reg high) {
  Opcode opcode = dtype_is_signed(t) ? A_SQXTN : A_SQXTUN;
  low = OP(s, opcode, size_class(t), low);
  return high ? joined(s, low, OP(s, opcode, size_class(t), high), 8) : low;
}

Reg arm64_permuted_piece(Selector *s, Reg reg, int width, DType t, const int *sources) {
  (void)width;
  int bytes = dtype_bytes(t);
  uint8_t order[CHUNK] = {0};
  for (int at = 0; at < piece_bytes(t); at++)
    order[at] = (uint8_t)(sources[at / bytes] * bytes + at % bytes);
  return OP(s, A_TBL, 0, reg, machine_constant(&s->machine, BANK_VECTOR, order, CHUNK));
}
