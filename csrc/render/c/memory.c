#include "ir/build.h"
#include "render/c/printer.h"

typedef struct {
  DType value, stored; // a bool is stored as a byte
  const UOp *offset, *gate;
  const char *pointer;
} Access;

static bool is_vector(const UOp *node) { return node && dtype_lanes(node->dtype) > 1; }

static Access access_of(const CPrinter *printer, const UOp *index, DType value) {
  return (Access){value, dtype_is_bool(value) ? dtype_like(value, DT_UINT8) : value, index->src[1],
                  index_gate(index), c_name(printer, index->src[0])};
}

static const char *address(const CPrinter *printer, Access access) {
  return FORMAT("($0 + $1)", access.pointer, c_name(printer, access.offset));
}

static const char *whole(CPrinter *printer, Access access) {
  if (dtype_lanes(access.value) == 1)
    return FORMAT("$0[$1]", access.pointer, c_name(printer, access.offset));
  return FORMAT("*($0_unaligned *)($1 + $2)", c_type(printer, access.stored), access.pointer,
                c_name(printer, access.offset));
}

static bool is_one_piece(Access access) {
  return !is_vector(access.offset) && is_power_of_two(dtype_lanes(access.value));
}

// `assignment` has the element in memory as $0 and the lane of `vector` as $1.
static void lane_by_lane(CPrinter *printer, Access access, const char *assignment,
                         const char *vector) {
  const char *element = FORMAT(is_vector(access.offset) ? "$0[$1]" : "$0[(i64)$1 + lane]",
                               access.pointer, c_lane(printer, access.offset, "lane"));
  LINE(printer, "for (int lane = 0; lane < $0; lane++) if ($1) $2;",
       c_number(dtype_lanes(access.value)),
       access.gate ? c_lane(printer, access.gate, "lane") : "1",
       FORMAT(assignment, element, FORMAT("$0[lane]", vector)));
}

static const char *gathered(CPrinter *printer, Access access) {
  Text lanes = {0};
  for (int lane = 0; lane < dtype_lanes(access.value); lane++)
    c_expand(
        &lanes, "$0$1[$2]",
        STRINGS(lane ? ", " : "", access.pointer, c_lane(printer, access.offset, c_number(lane))));
  return c_define(printer, access.stored, FORMAT("{$0}", text_string(&lanes)));
}

// A call of the compiler's builtin for a masked load, or a masked store of `value`; or NULL.
static const char *masked_move(CPrinter *printer, Access access, const char *value) {
  int bytes = dtype_bytes(access.stored), total = c_vector_bytes(access.stored),
      size = ceil_log2(bytes);
  bool is_supported = printer->level == CPU_AVX512 || (printer->level == CPU_AVX2 && bytes >= 4);
  if (!is_supported || !is_one_piece(access) || total < 16 ||
      total > cpu_vector_bytes(printer->level))
    return NULL;
  const char *mask = c_mask(printer, access.gate, bytes),
             *bits = c_type(printer, dtype_integer(access.stored, bytes, true));
  if (bytes == 1) { // to gcc, plain char is a type of its own
    bits = FORMAT("char __attribute__((vector_size($0)))", c_number(total));
    mask = FORMAT("($0)$1", bits, mask);
  }
  const char *letter = (const char *[]){"b", "w", "d", "q"}[size],
             *mode = (const char *[]){"qi", "hi", "si", "di"}[size];
  const char *operand = value ? FORMAT("($0)$1", bits, value) : FORMAT("($0){0}", bits),
             *width = c_number(8 * (Wide)total);
  if (printer->level == CPU_AVX512)
    return FORMAT("__builtin_ia32_$0dqu$1$2_mask((void *)$3, $4, __builtin_ia32_cvt$52mask$2($6))",
                  value ? "store" : "load", mode, width, address(printer, access), operand, letter,
                  mask);
  return FORMAT(value ? "__builtin_ia32_maskstore$0$1((void *)$2, $3, $4)"
                      : "__builtin_ia32_maskload$0$1((void *)$2, $3)",
                letter, total == 32 ? width : "", address(printer, access), mask, operand);
}

static const char *load_stored(CPrinter *printer, Access access) {
  if (!access.gate && is_one_piece(access))
    return c_define(printer, access.stored, whole(printer, access));
  if (!access.gate && is_vector(access.offset)) return gathered(printer, access);
  const char *masked = is_vector(access.gate) ? masked_move(printer, access, NULL) : NULL;
  if (masked)
    return c_define(printer, access.stored,
                    FORMAT("($0)$1", c_type(printer, access.stored), masked));
  const char *result = c_define(printer, access.stored, "{0}");
  if (is_one_piece(access) && !is_vector(access.gate))
    LINE(printer, "if ($0) $1 = $2;", c_name(printer, access.gate), result, whole(printer, access));
  else
    lane_by_lane(printer, access, "$1 = $0", result);
  return result;
}

const char *c_load(CPrinter *printer, const UOp *load) {
  const char *stored = load_stored(printer, access_of(printer, load->src[0], load->dtype));
  if (!dtype_is_bool(load->dtype)) return stored;
  return c_define(printer, load->dtype,
                  FORMAT(is_vector(load) ? "__builtin_convertvector($0 != 0, $1)" : "$0 != 0",
                         stored, c_type(printer, load->dtype)));
}

void c_store(CPrinter *printer, const UOp *store) {
  Access access = access_of(printer, store->src[0], store->src[1]->dtype);
  const char *value = c_name(printer, store->src[1]);
  if (dtype_is_bool(access.value) && is_vector(store->src[1]))
    value = c_define(
        printer, access.stored,
        FORMAT("__builtin_convertvector($0, $1) & 1", value, c_type(printer, access.stored)));
  const char *masked = access.gate ? masked_move(printer, access, value) : NULL;
  if (masked)
    LINE(printer, "$0;", masked);
  else if (!access.gate && is_one_piece(access))
    LINE(printer, "$0 = $1;", whole(printer, access), value);
  else
    lane_by_lane(printer, access, "$0 = $1", value);
}
