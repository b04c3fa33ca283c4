#include "ir/bounds.h"
#include "ir/build.h"
#include "render/c/printer.h"

typedef struct {
  DType value, stored; // a bool is stored as a byte
  UOp *offset, *gate;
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

static bool is_one_register(const CPrinter *printer, DType t) {
  return is_power_of_two(dtype_lanes(t)) && c_vector_bytes(t) >= 16 &&
         c_vector_bytes(t) <= cpu_vector_bytes(printer->level);
}

static bool can_mask(const CPrinter *printer, DType t) {
  return is_one_register(printer, t) &&
         (printer->level == CPU_AVX512 || (printer->level == CPU_AVX2 && dtype_bytes(t) >= 4));
}

// A call of the compiler's builtin for a masked load, or a masked store of `value`.
static const char *masked_call(CPrinter *printer, DType t, const char *at, const char *mask,
                               const char *value) {
  int bytes = dtype_bytes(t), total = c_vector_bytes(t), size = ceil_log2(bytes);
  const char *bits = c_type(printer, mask_type(t));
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
                  value ? "store" : "load", mode, width, at, operand, letter, mask);
  return FORMAT(value ? "__builtin_ia32_maskstore$0$1((void *)$2, $3, $4)"
                      : "__builtin_ia32_maskload$0$1((void *)$2, $3)",
                letter, total == 32 ? width : "", at, mask, operand);
}

// NULL if there is no such instruction.
static const char *masked_move(CPrinter *printer, Access access, const char *value) {
  if (!is_one_piece(access) || !can_mask(printer, access.stored)) return NULL;
  return masked_call(printer, access.stored, address(printer, access),
                     c_mask(printer, access.gate, dtype_bytes(access.stored)), value);
}

// Lanes at small fixed distances, as a stride of 2 or -1 gives

enum { MAX_TERMS = 16, MAX_WINDOWS = 4, MAX_REGISTER_LANES = 64 };

typedef struct {
  Text shared; // an address
  Wide distances[MAX_REGISTER_LANES];
  int terms;
} Spread;

// Adds the offsets to it, unless their lanes differ by more than constants. The depth is at most
// MAX_TERMS.
static bool add_offsets(const CPrinter *printer, Spread *spread, UOp *offsets) {
  UOp *repeated = offsets->op == OP_VECTORIZE ? uop_repeated(offsets) : NULL;
  if (++spread->terms > MAX_TERMS) return false;
  if (offsets->op == OP_ADD)
    return bounds_prove_no_wrap(offsets) && add_offsets(printer, spread, offsets->src[0]) &&
           add_offsets(printer, spread, offsets->src[1]);
  if (repeated && !is_accumulator(repeated)) { // which could have changed since
    text_printf(&spread->shared, " + %s", c_name(printer, repeated));
    return true;
  }
  for (int lane = 0; lane < dtype_lanes(offsets->dtype); lane++) {
    const UOp *distance = uop_lane(offsets, lane);
    if (distance->op != OP_CONST) return false;
    spread->distances[lane] += uop_min(distance);
  }
  return true;
}

// The picks count through both vectors. gcc has clang's builtin only from version 12.
static const char *shuffled(CPrinter *printer, DType t, const char *first, const char *second,
                            const int *picks) {
  const char *numbers[MAX_REGISTER_LANES], *result = c_define(printer, t, "{0}");
  for (int lane = 0; lane < dtype_lanes(t); lane++) numbers[lane] = c_number(picks[lane]);
  c_expand(&printer->body,
           "#ifdef __clang__\n  $0 = __builtin_shufflevector($1, $2, $3);\n"
           "#else\n  $0 = __builtin_shuffle($1, $2, ($4){$3});\n#endif\n",
           STRINGS(result, first, second, c_joined(numbers, dtype_lanes(t)),
                   c_type(printer, mask_type(t))));
  return result;
}

// One register of consecutive elements. `readers` has the lane that reads each, or else the number
// of lanes.
static const char *load_window(CPrinter *printer, Access access, const char *at,
                               const int *readers) {
  DType t = access.stored;
  if (!access.gate)
    return c_define(printer, t, FORMAT("*($0_unaligned *)$1", c_type(printer, t), at));
  const char *mask = shuffled(printer, mask_type(t), c_mask(printer, access.gate, dtype_bytes(t)),
                              c_define(printer, mask_type(t), "{0}"), readers);
  return c_define(printer, t,
                  FORMAT("($0)$1", c_type(printer, t), masked_call(printer, t, at, mask, NULL)));
}

static bool has_repeats(const Wide *values, int count) {
  for (int i = 0; i < count; i++)
    for (int k = 0; k < i; k++)
      if (values[i] == values[k]) return true;
  return false;
}

// Picks them from a few windows, which lie between the lowest lane and the highest; or NULL.
static const char *load_near_lanes(CPrinter *printer, Access access) {
  DType t = access.stored;
  Spread spread = {0};
  text_put(&spread.shared, access.pointer);
  if (!is_one_register(printer, t) || (access.gate && !can_mask(printer, t)) ||
      !add_offsets(printer, &spread, access.offset))
    return NULL;
  int lanes = dtype_lanes(t), picks[MAX_REGISTER_LANES], readers[MAX_REGISTER_LANES];
  Wide low = spread.distances[0], end = low;
  for (int lane = 0; lane < lanes; lane++) {
    low = MIN(low, spread.distances[lane]);
    end = MAX(end, spread.distances[lane] + 1);
  }
  if (end - low < lanes || end - low > (Wide)lanes * MIN(MAX_WINDOWS, lanes / 2) ||
      (access.gate && has_repeats(spread.distances, lanes)))
    return NULL;
  const char *result = NULL;
  for (Wide next = low; next < end; next += lanes) {
    Wide start = MIN(next, end - lanes);
    for (int place = 0; place < lanes; place++) readers[place] = lanes;
    for (int lane = 0; lane < lanes; lane++) {
      Wide place = spread.distances[lane] - start;
      bool is_here = place >= 0 && place < lanes;
      if (is_here) readers[place] = lane;
      picks[lane] = is_here ? lanes + (int)place : lane;
    }
    const char *at = FORMAT("($0 + $1)", text_string(&spread.shared), c_number(start)),
               *window = load_window(printer, access, at, readers);
    result = shuffled(printer, t, result ? result : window, window, picks);
  }
  return result;
}

// The instruction, for a register of words at offsets that are words; or NULL. That of AVX2 is
// slower than separate loads on AMD's processors, so it only saves branches.
static const char *gather(CPrinter *printer, Access access) {
  DType t = access.stored, words = mask_type(t);
  bool is_widest = c_vector_bytes(t) == 64;
  if (!can_mask(printer, t) || dtype_bytes(t) != 4 || access.offset->dtype != words ||
      !(is_widest || (access.gate && c_vector_bytes(t) == 32)))
    return NULL;
  const char *mask = access.gate ? c_mask(printer, access.gate, 4) : NULL,
             *result = c_define(printer, words, "{0}");
  if (is_widest) mask = mask ? FORMAT("__builtin_ia32_cvtd2mask512($0)", mask) : "-1";
  c_expand(
      &printer->body,
      is_widest
          ? "  $0 = __builtin_ia32_gathersiv16si($0, $1, $2, $3, 4);\n"
          : "#ifdef __clang__\n  $0 = __builtin_ia32_gatherd_d256($0, (void *)$1, $2, $3, 4);\n"
            "#else\n  $0 = __builtin_ia32_gathersiv8si($0, (void *)$1, $2, $3, 4);\n#endif\n",
      STRINGS(result, access.pointer, c_name(printer, access.offset), mask));
  return c_define(printer, t, FORMAT("($0)$1", c_type(printer, t), result));
}

// Its gate, if it has one, is a vector.
static const char *load_lanes(CPrinter *printer, Access access) {
  if (!access.gate && is_one_piece(access))
    return c_define(printer, access.stored, whole(printer, access));
  if (is_vector(access.offset)) {
    const char *result = load_near_lanes(printer, access);
    if (!result) result = gather(printer, access);
    if (result) return result;
    if (!access.gate) return gathered(printer, access);
  }
  const char *masked = access.gate ? masked_move(printer, access, NULL) : NULL;
  if (masked)
    return c_define(printer, access.stored,
                    FORMAT("($0)$1", c_type(printer, access.stored), masked));
  const char *result = c_define(printer, access.stored, "{0}");
  lane_by_lane(printer, access, "$1 = $0", result);
  return result;
}

static const char *load_stored(CPrinter *printer, Access access) {
  if (!access.gate || is_vector(access.gate)) return load_lanes(printer, access);
  const char *result = c_define(printer, access.stored, "{0}"),
             *gate = c_name(printer, access.gate);
  if (is_one_piece(access)) {
    LINE(printer, "if ($0) $1 = $2;", gate, result, whole(printer, access));
    return result;
  }
  access.gate = NULL;
  LINE(printer, "if ($0) {", gate);
  printer->depth++;
  LINE(printer, "$0 = $1;", result, load_lanes(printer, access));
  c_close_block(printer);
  return result;
}

const char *c_load(CPrinter *printer, const UOp *load) {
  const char *stored = load_stored(printer, access_of(printer, load->src[0], load->dtype));
  if (!dtype_is_bool(load->dtype)) return stored;
  if (!is_vector(load)) return c_define(printer, load->dtype, FORMAT("$0 != 0", stored));
  return c_as_mask(printer, dtype_like(load->dtype, DT_UINT8), FORMAT("$0 != 0", stored));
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
