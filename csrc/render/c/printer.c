#include "render/c/printer.h"

#include <math.h>

#include "codegen/lower/linearize.h"
#include "ir/build.h"

static const char *const scalar_types[DT_SCALAR_COUNT] = {
    [DT_INT8] = "i8",     [DT_UINT8] = "u8",    [DT_INT16] = "i16", [DT_UINT16] = "u16",
    [DT_INT32] = "i32",   [DT_UINT32] = "u32",  [DT_INT64] = "i64", [DT_UINT64] = "u64",
    [DT_FLOAT32] = "f32", [DT_FLOAT64] = "f64",
};

void c_expand(Text *out, const char *pattern, const char *const *arguments) {
  for (const char *c = pattern; *c; c++) {
    if (*c == '$')
      text_put(out, arguments[*++c - '0']);
    else
      text_char(out, *c);
  }
}

const char *c_format(const char *pattern, const char *const *arguments) {
  Text out = {0};
  c_expand(&out, pattern, arguments);
  return text_string(&out);
}

void c_line(CPrinter *printer, const char *pattern, const char *const *arguments) {
  for (int i = 0; i < MIN(printer->depth, 32); i++) text_append(&printer->body, "  ", 2);
  c_expand(&printer->body, pattern, arguments);
  text_char(&printer->body, '\n');
}

static const char *numbered(const char *prefix, Wide value) {
  Text out = {scratch(48), 0, 48};
  text_put(&out, prefix);
  text_int(&out, value);
  return text_string(&out);
}

const char *c_number(Wide value) { return numbered("", value); }

const char *c_joined(const char *const *names, int count) {
  Text out = {0};
  for (int i = 0; i < count; i++) c_expand(&out, i ? ", $0" : "$0", &names[i]);
  return text_string(&out);
}

const char *c_literal(DType t, Scalar value) {
  t = dtype_scalar(t);
  if (dtype_in(t, SCALARS_SHORT_FLOAT)) return c_number(scalar_to_bits(t, value));
  if (dtype_is_float(t)) {
    if (!isfinite(value.f))
      return format_string(t == DT_FLOAT32 ? "as_f32(0x%llxu)" : "as_f64(0x%llxul)",
                           (unsigned long long)scalar_to_bits(t, value));
    Text digits = {0};
    text_double(&digits, fabs(value.f));
    const char *magnitude = FORMAT("$0$1", text_string(&digits), t == DT_FLOAT32 ? "f" : "");
    return signbit(value.f) ? FORMAT("(-$0)", magnitude) : magnitude;
  }
  const char *suffix = t == DT_UINT32 ? "u" : t == DT_INT64 ? "l" : t == DT_UINT64 ? "ul" : "";
  Wide exact = scalar_exact(t, value);
  // C has no negative literals, and the negation of the most negative value has a wider type.
  if (exact < 0 && exact == dtype_min(t)) return FORMAT("($0$1 - 1)", c_number(exact + 1), suffix);
  return exact < 0 || *suffix ? FORMAT(exact < 0 ? "($0$1)" : "$0$1", c_number(exact), suffix)
                              : c_number(exact);
}

const char *c_type(CPrinter *printer, DType t) {
  DType scalar = dtype_scalar(t);
  int size = ceil_log2(dtype_lanes(t));
  if (scalar == DT_BOOL)
    scalar = size ? dtype_integer(DT_VOID, printer->mask_bytes, true) : DT_UINT8;
  if (dtype_in(scalar, SCALARS_SHORT_FLOAT)) scalar = DT_UINT16;
  const char **name = &printer->type_names[scalar][size];
  if (!*name)
    *name =
        size ? FORMAT("$0x$1", scalar_types[scalar], c_number(1 << size)) : scalar_types[scalar];
  return *name;
}

const char *c_name(const CPrinter *printer, const UOp *node) {
  const char *name = map_get(&printer->names, node);
  if (!name) fail(ERROR_RUNTIME, "an Ops.%s is used where it has no value", op_name(node->op));
  return name;
}

const char *c_define(CPrinter *printer, DType t, const char *expression) {
  const char *name = numbered("v", printer->next_variable++);
  LINE(printer, "$0 $1 = $2;", c_type(printer, t), name, expression);
  return name;
}

const char *c_lane(const CPrinter *printer, const UOp *node, const char *lane) {
  if (dtype_lanes(node->dtype) == 1) return c_name(printer, node);
  return FORMAT(dtype_is_bool(node->dtype) ? "($0[$1] & 1)" : "$0[$1]", c_name(printer, node),
                lane);
}

const char *c_mask(CPrinter *printer, const UOp *node, int bytes) {
  if (bytes == printer->mask_bytes) return c_name(printer, node);
  DType t = dtype_integer(node->dtype, bytes, true);
  return c_define(
      printer, t,
      FORMAT("__builtin_convertvector($0, $1)", c_name(printer, node), c_type(printer, t)));
}

// Of a VECTORIZE, a GEP or a vector constant.
static const char *lane_value(const CPrinter *printer, const UOp *node, int lane) {
  if (node->op == OP_VECTORIZE) return c_name(printer, node->src[lane]);
  if (node->op == OP_GEP)
    return c_lane(printer, node->src[0], c_number(arg_item(node->arg, lane).integer));
  return c_literal(node->dtype, uop_const_lane(node, lane));
}

static const char *gathered_lanes(CPrinter *printer, UOp *node) {
  if (dtype_lanes(node->dtype) == 1)
    return node->op == OP_GEP ? c_define(printer, node->dtype, lane_value(printer, node, 0))
                              : lane_value(printer, node, 0);
  const char *sign = dtype_is_bool(node->dtype) ? "-" : "";
  UOp *repeated = node->op == OP_VECTORIZE ? uop_repeated(node) : NULL;
  // A scalar in vector arithmetic is broadcast. Floats are listed, as arithmetic could alter a NaN.
  if (repeated && !dtype_is_float(node->dtype))
    return c_define(printer, node->dtype,
                    FORMAT("($0)$1$2 - ($3){0}",
                           c_type(printer, *sign ? dtype_integer(DT_VOID, printer->mask_bytes, true)
                                                 : repeated->dtype),
                           sign, c_name(printer, repeated), c_type(printer, node->dtype)));
  Text lanes = {0};
  text_reserve(&lanes, 8 * (size_t)dtype_lanes(node->dtype));
  for (int lane = 0; lane < dtype_lanes(node->dtype); lane++) {
    text_char(&lanes, lane ? ',' : '{');
    if (*sign) text_char(&lanes, *sign);
    text_put(&lanes, lane_value(printer, node, lane));
  }
  text_char(&lanes, '}');
  return c_define(printer, node->dtype, text_string(&lanes));
}

static const char *slot_of(const CPrinter *printer, const UOp *node) {
  return c_number(map_get_index(&printer->signature->slots, node));
}

static const char *pointer(CPrinter *printer, const UOp *node) {
  const char *name = node->op == OP_DEFINE_GLOBAL ? numbered("data", node->arg.integer)
                                                  : numbered("local", printer->next_variable++);
  LINE(printer,
       node->op == OP_DEFINE_GLOBAL ? "$0 *$1 = buffers[$2];" : "$0 *$1 = ($0 *)(scratch + $2);",
       c_type(printer, dtype_scalar(node->dtype)), name, slot_of(printer, node));
  return name;
}

static const char *variable(CPrinter *printer, const UOp *node) {
  const char *value = FORMAT(dtype_is_float(node->dtype) ? "((const f64 *)values)[$0]"
                                                         : "((const i64 *)values)[$0]",
                             slot_of(printer, node));
  if (dtype_in(node->dtype, SCALARS_SHORT_FLOAT))
    value = c_scalar_op(printer, uop_cast(uop_real(DT_FLOAT64, 0), node->dtype), &value);
  return c_define(printer, node->dtype, value);
}

const char *c_open_block(CPrinter *printer, const UOp *opener, const char *const *operands) {
  const char *counter = numbered("r", printer->next_variable++);
  if (opener->op == OP_IF)
    LINE(printer, "if ($0) {", operands[0]);
  else
    LINE(printer, "for ($0 $1 = $2; $1 < $3; $1++) {", c_type(printer, opener->dtype), counter,
         operands[0], operands[1]);
  printer->depth++;
  return counter;
}

void c_close_block(CPrinter *printer) {
  printer->depth--;
  c_line(printer, "}", NULL);
}

// Prints a node, and returns its name if it has a value.
static const char *print_node(CPrinter *printer, UOp *node) {
  const char *operands[3] = {0};
  switch (node->op) {
  case OP_NOOP:
  case OP_INDEX:
  case OP_BARRIER: return NULL;
  case OP_CONST:
  case OP_VCONST:
  case OP_VECTORIZE:
  case OP_GEP: return gathered_lanes(printer, node);
  case OP_DEFINE_GLOBAL:
  case OP_DEFINE_LOCAL: return pointer(printer, node);
  case OP_DEFINE_VAR: return variable(printer, node);
  case OP_SPECIAL:
    if (launch_axis_of(node).is_local)
      fail(ERROR_VALUE, "the CPU has no work groups, so it cannot run %s", uop_name(node));
    return c_define(printer, node->dtype,
                    FORMAT("group[$0]", c_number(launch_axis_of(node).dimension)));
  case OP_RANGE: operands[1] = c_name(printer, node->src[1]); // fall through
  case OP_IF:
    operands[0] = c_name(printer, node->src[0]);
    return c_open_block(printer, node, operands);
  case OP_ENDRANGE:
  case OP_ENDIF:
    if (loop_gate(node)) LINE(printer, "if (!$0) break;", c_name(printer, loop_gate(node)));
    c_close_block(printer);
    return NULL;
  case OP_DEFINE_ACC: return c_define(printer, node->dtype, c_name(printer, node->src[0]));
  case OP_ASSIGN:
    LINE(printer, "$0 = $1;", c_name(printer, node->src[0]), c_name(printer, node->src[1]));
    return c_name(printer, node->src[0]);
  case OP_LOAD: return c_load(printer, node);
  case OP_STORE: c_store(printer, node); return NULL;
  default:
    if (dtype_lanes(node->dtype) > 1) return c_vector_op(printer, node);
    for (uint32_t i = 0; i < node->source_count; i++) operands[i] = c_name(printer, node->src[i]);
    return c_define(printer, node->dtype, c_scalar_op(printer, node, operands));
  }
}

// One width for all masks: that of the widest values that are compared or chosen between.
static int mask_bytes_for(UOp *const *nodes, size_t count) {
  int bytes = 1;
  for (size_t at = 0; at < count; at++) {
    const UOp *node = nodes[at];
    if (dtype_lanes(node->dtype) == 1 || !(op_is_comparison(node->op) || node->op == OP_WHERE))
      continue;
    DType t = node->src[1]->dtype;
    bytes = MAX(bytes, dtype_in(t, SCALARS_SHORT_FLOAT) ? 4 : dtype_bytes(t));
  }
  return bytes;
}

void c_define_once(Text *out, const char *name, const char *definition) {
  c_expand(out, "#ifndef HAS_$0\n#define HAS_$0\n$1#endif\n", STRINGS(name, definition));
}

void append_renamed_kernel(Text *file, const char *symbol, const char *source) {
  c_define_once(
      file, symbol,
      FORMAT("#define " C_KERNEL_NAME " $0\n$1\n#undef " C_KERNEL_NAME "\n", symbol, source));
}

Text c_begin_source(const CPrinter *printer, const char *name) {
  Text out = {0};
  text_reserve(&out, printer->body.length + 4096);
  text_put(&out, "// ");
  text_identifier(&out, name);
  text_char(&out, '\n');
  c_define_once(&out, "prelude", printer->dialect->prelude);
  c_define_helpers(printer, &out);
  return out;
}

static void define_vectors(const CPrinter *printer, Text *out) {
  for (DType t = 0; t < DT_SCALAR_COUNT; t++)
    for (int size = 1; size < LANE_SIZES; size++)
      if (printer->type_names[t][size])
        c_expand(out,
                 "typedef $0 $1 __attribute__((vector_size($2)));\ntypedef $1 $1_unaligned "
                 "__attribute__((aligned(1)));\n",
                 STRINGS(scalar_types[t], printer->type_names[t][size],
                         c_number(dtype_bytes(t) << size)));
}

const char *render_c_for(Isa isa, const char *name, UOp *const *nodes, size_t count) {
  Signature signature = signature_of(nodes, count);
  CPrinter printer = {.dialect = &c_dialect,
                      .signature = &signature,
                      .level = isa.level,
                      .features = isa.features,
                      .depth = 1,
                      .mask_bytes = mask_bytes_for(nodes, count)};
  map_reserve(&printer.names, count);
  text_reserve(&printer.body, count * 48);
  for (size_t at = 0; at < count; at++)
    map_set(&printer.names, nodes[at], (void *)print_node(&printer, nodes[at]));
  Text out = c_begin_source(&printer, name);
  define_vectors(&printer, &out);
  c_expand(&out,
           "void " C_KERNEL_NAME
           "(void *const *buffers, const void *values, char *scratch, const int *group) {\n$0}\n",
           STRINGS(text_string(&printer.body)));
  return text_string(&out);
}

static const char *render_c(const Renderer *self, const char *name, UOp *const *nodes,
                            size_t count) {
  (void)self;
  return render_c_for(cpu_isa(), name, nodes, count);
}

const Renderer *c_renderer(void) {
  static Renderer renderer;
  if (!renderer.render)
    renderer = (Renderer){.target = host_target(),
                          .scalars = SCALARS_ALL,
                          .native_ops = alu_ops(host_target().expansions),
                          .render = render_c};
  return &renderer;
}
