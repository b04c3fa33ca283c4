// A shader's bindings, memory, blocks and functions. render/lanes.c drives this.
#include <math.h>

#include "ir/build.h"
#include "render/wgsl/shader.h"

static CPrinter *printer_of(Emitter *self) { return &((Shader *)self)->function.printer; }

static const char *new_name(Shader *shader, const char *prefix) {
  return FORMAT("$0$1", prefix, c_number(shader->function.printer.next_variable++));
}

const char *wgsl_let(Shader *shader, const char *pattern, const char *const *arguments) {
  const char *name = new_name(shader, "v");
  LINE(&shader->function.printer, "let $0 = $1;", name, c_format(pattern, arguments));
  return name;
}

// Named, since an expression of literals that overflows or is not finite does not compile.
const char *wgsl_constant(Shader *shader, DType t, Scalar value) {
  if (t == DT_BOOL) return scalar_to_bits(t, value) ? "true" : "false";
  uint64_t bits = dtype_is_float(t) ? scalar_to_bits(t, value) : (uint64_t)scalar_exact(t, value);
  const char *name = new_name(shader, "c"), *width = wgsl_width(t);
  c_expand(&shader->function.constants,
           dtype_is_float(t) ? "  let $0 = u$2($1) + u$2(zero);\n" : "  let $0 = u$2($1);\n",
           STRINGS(name,
                   dtype_bytes(t) == 8 ? FORMAT("$0lu", c_number(bits)) : c_number((uint32_t)bits),
                   width));
  return name;
}

static const char *constant(Emitter *self, DType t, Scalar value) {
  return wgsl_constant((Shader *)self, t, value);
}

static const char *copy(Emitter *self, DType t, const char *value) {
  (void)t;
  const char *name = new_name((Shader *)self, "a");
  LINE(printer_of(self), "var $0 = $1;", name, value);
  return name;
}

static void assign(Emitter *self, DType t, const char *name, const char *value) {
  (void)t;
  LINE(printer_of(self), "$0 = $1;", name, value);
}

// Narrow elements share a word with those of other threads, so what writes them must be atomic.
static bool is_atomic(const Shader *shader, const UOp *memory) {
  const Signature *signature = shader->signature;
  return dtype_bytes(memory->dtype) < 4 &&
         (memory->op == OP_DEFINE_LOCAL ||
          signature->buffers.items[map_get_index(&signature->slots, memory)].is_written);
}

static const char *word_type(const Shader *shader, const UOp *memory) {
  return FORMAT(is_atomic(shader, memory) ? "atomic<u$0>" : "u$0", wgsl_width(memory->dtype));
}

// A variable that fits in a u32 is given as one, which converts as its u64 would, so that the
// device need not have that type.
static const char *leaf(Emitter *self, const UOp *node) {
  Shader *shader = (Shader *)self;
  if (node->op == OP_SPECIAL) {
    LaunchAxis axis = launch_axis_of(node);
    return format_string("%s.%c", axis.is_local ? "thread" : "group", "xyz"[axis.dimension]);
  }
  size_t slot = (size_t)map_get_index(&shader->signature->slots, node);
  if (node->op == OP_DEFINE_VAR)
    return LET(shader,
               dtype_bytes(node->dtype) == 8 ? "u64(values[$0].x) | (u64(values[$0].y) << 32u)"
                                             : "values[$0].x",
               c_number(slot + 1));
  if (node->op == OP_DEFINE_GLOBAL) {
    const char *name = FORMAT("data$0", c_number(node->arg.integer));
    c_expand(&shader->globals, "@group(0) @binding($0) " WGSL_BUFFER "$1: array<$2>;\n",
             STRINGS(c_number(slot + 1), name, word_type(shader, node)));
    return name;
  }
  const char *name = new_name(shader, "local");
  Wide length = MAX(arg_item(node->arg, 1).integer, 1);
  c_expand(&shader->globals, "var<workgroup> $0: array<$1, $2>;\n",
           STRINGS(name, word_type(shader, node),
                   c_number(ceil_div(length * MIN(dtype_bytes(node->dtype), 4), 4))));
  return name;
}

static const char *open_block(Emitter *self, const UOp *opener, const char *const *operands) {
  Shader *shader = (Shader *)self;
  const char *counter = new_name(shader, "r");
  double repeats = LIST_LAST(shader->repeats);
  if (opener->op == OP_IF) {
    LINE(printer_of(self), "if $0 {", operands[0]);
  } else {
    LINE(printer_of(self), "for (var $0 = $1; $2; $0 += 1) {", counter, operands[0],
         wgsl_less(opener->dtype, counter, operands[1]));
    repeats = fmin(repeats * most_trips(opener), LOOP_CAP);
    if (!shader->function.is_routine) shader->trips += repeats;
  }
  LIST_PUSH(shader->repeats, repeats);
  printer_of(self)->depth++;
  return counter;
}

static void close_block(Emitter *self, const UOp *opener, const char *counter) {
  (void)opener, (void)counter;
  ((Shader *)self)->repeats.count--;
  c_close_block(printer_of(self));
}

static void barrier(Emitter *self) {
  c_line(printer_of(self), "storageBarrier(); workgroupBarrier();", NULL);
}

// Where a piece starts: the index of a word and, if its units are narrower, the bit within that.
typedef struct {
  const char *index, *shift;
} Place;

static Place place_of(Shader *shader, const Piece *piece) {
  int bits = 8 * dtype_bytes(piece->memory->dtype);
  const char *element = LET(shader, piece->gate ? "select(0u, u32($0) + $1u, $2)" : "u32($0) + $1u",
                            piece->offset, c_number(piece->skipped), piece->gate);
  if (bits >= 32) return (Place){element, NULL};
  const char *index = LET(shader, "$0 >> $1u", element, c_number(ceil_log2(32 / bits)));
  if (dtype_bytes(piece->unit) == 4) return (Place){index, NULL};
  return (Place){index, LET(shader, "($0 * $1u) & 31u", element, c_number(bits))};
}

static const char *word_at(const Piece *piece, Place place, int word) {
  return FORMAT(word ? "$0[$1 + $2u]" : "$0[$1]", piece->pointer, place.index, c_number(word));
}

// Where it is gated off it reads the start of the memory, with no branch.
static void load(Emitter *self, const Piece *piece, const char **units) {
  Shader *shader = (Shader *)self;
  Place place = place_of(shader, piece);
  const char *form = is_atomic(shader, piece->memory) ? "atomicLoad(&$0)" : "$0", *word = NULL;
  for (int i = 0; i < piece->count; i++) {
    if (!word || !place.shift)
      word = LET(shader, piece->gate ? "select(u$2(0), $0, $1)" : "$0",
                 FORMAT(form, word_at(piece, place, i)), piece->gate, wgsl_width(piece->unit));
    units[i] = !place.shift ? word
                            : wgsl_wrapped(shader, piece->unit,
                                           LET(shader, "$0 >> ($1 + $2u)", word, place.shift,
                                               c_number(i * dtype_bits(piece->unit))));
  }
}

// Bits that are the same before and after never change, so storing what is there disturbs no
// reader.
static void store_packed(Shader *shader, const Piece *piece, Place place,
                         const char *const *units) {
  int bits = dtype_bits(piece->unit), total = bits * piece->count;
  Text joined = {0};
  for (int i = 0; i < piece->count; i++)
    c_expand(&joined, "$0(($1 & $2u) << $3u)",
             STRINGS(i ? " | " : "", units[i], c_number((1 << bits) - 1), c_number(i * bits)));
  const char *value = LET(shader, "($0) << $1", text_string(&joined), place.shift);
  LINE(&shader->function.printer,
       total == 32 ? "atomicStore(&$0, $1);"
                   : "atomicAnd(&$0, $1 | ~($2u << $3)); atomicOr(&$0, $1);",
       word_at(piece, place, 0), value, c_number(((Wide)1 << total) - 1), place.shift);
}

static void store(Emitter *self, const Piece *gated, const char *const *units) {
  Shader *shader = (Shader *)self;
  CPrinter *printer = printer_of(self);
  Piece piece = *gated;
  piece.gate = NULL;
  if (gated->gate) {
    LINE(printer, "if $0 {", gated->gate);
    printer->depth++;
  }
  Place place = place_of(shader, &piece);
  if (place.shift) store_packed(shader, &piece, place, units);
  for (int i = 0; !place.shift && i < piece.count; i++)
    LINE(printer, is_atomic(shader, piece.memory) ? "atomicStore(&$0, $1);" : "$0 = $1;",
         word_at(&piece, place, i), units[i]);
  if (gated->gate) c_close_block(printer);
}

static const char *pack(Emitter *self, DType t, const char *const pair[2]) {
  (void)t;
  return wgsl_let((Shader *)self, "($0 & 0xffffu) | ($1 << 16u)", pair);
}

static void unpack(Emitter *self, DType t, const char *word, const char *pair[2]) {
  Shader *shader = (Shader *)self;
  pair[0] = wgsl_wrapped(shader, t, word);
  pair[1] = wgsl_wrapped(shader, t, LET(shader, "$0 >> 16u", word));
}

const char *wgsl_call(Shader *shader, const char *name, RoutineBody *build, DType t,
                      const char *const *arguments, int count) {
  name = FORMAT("$0_$1", name, scalar_infos[t].name);
  size_t at = 0;
  while (at < shader->routines.count && strcmp(shader->routines.items[at].name, name) != 0) at++;
  if (at == shader->routines.count) LIST_PUSH(shader->routines, new_routine(name, build, t, count));
  shader->trips += LIST_LAST(shader->repeats) * shader->routines.items[at].trips;
  return LET(shader, "$0($1)", name, c_joined(arguments, count));
}

static const char *routine_step(Emitter *self, const UOp *node, const Map *names) {
  const char *x[3] = {0};
  for (uint32_t i = 0; i < node->source_count; i++) x[i] = map_get(names, node->src[i]);
  switch (node->op) {
  case OP_CONST: return constant(self, node->dtype, uop_const_lane(node, 0));
  case OP_DEFINE_VAR: return FORMAT("x$0", uop_name(node));
  case OP_DEFINE_ACC: return copy(self, node->dtype, x[0]);
  case OP_ASSIGN: assign(self, node->dtype, x[0], x[1]); return x[0];
  case OP_RANGE: return open_block(self, node, x);
  case OP_ENDRANGE: close_block(self, node, NULL); return NULL;
  default: return wgsl_compute(self, node, x);
  }
}

static const char *body_of(ShaderFunction *function) {
  return FORMAT("$0$1", text_string(&function->constants), text_string(&function->printer.body));
}

static void define_routine(Shader *shader, const Routine *routine) {
  shader->function = (ShaderFunction){.printer.depth = 1, .is_routine = true};
  Map names = {0};
  for (size_t at = 0; at < routine->program.count; at++) {
    const UOp *node = routine->program.items[at];
    map_set(&names, node, (void *)routine_step(&shader->emitter, node, &names));
  }
  const char *parameters[3];
  for (int i = 0; i < routine->parameter_count; i++)
    parameters[i] = FORMAT("x$0: u$1", uop_name(routine->parameters[i]),
                           wgsl_width(routine->parameters[i]->dtype));
  c_expand(&shader->globals, "fn $0($1) -> u$2 {\n$3  return $4;\n}\n",
           STRINGS(routine->name, c_joined(parameters, routine->parameter_count),
                   wgsl_width(routine->result->dtype), body_of(&shader->function),
                   map_get(&names, routine->result)));
}

// Once the cap is reached every later loop ends after one trip, so one more shows whether it was.
static void watch_loops(Shader *shader) {
  if (!(shader->renderer->features & WGSL_ON_LAVAPIPE) || shader->trips < LOOP_CAP / 2.0) return;
  c_expand(&shader->globals, "@group(0) @binding($0) " WGSL_LOOP_FLAG ": u32;\n",
           STRINGS(c_number(shader->signature->buffers.count + 1)));
  text_put(&shader->function.printer.body, "  var trips = 0u;\n"
                                           "  while trips < zero + 2u { trips++; }\n"
                                           "  if trips != 2u { was_stopped = 1u; }\n");
}

const char *render_wgsl(const Renderer *self, const char *name, UOp *const *nodes, size_t count) {
  Signature signature = signature_of(nodes, count);
  Shader shader = {.emitter = {.constant = constant,
                               .leaf = leaf,
                               .compute = wgsl_compute,
                               .copy = copy,
                               .assign = assign,
                               .open = open_block,
                               .close = close_block,
                               .barrier = barrier,
                               .load = load,
                               .store = store,
                               .pack = pack,
                               .unpack = unpack},
                   .renderer = self,
                   .signature = &signature,
                   .function.printer.depth = 1};
  LIST_PUSH(shader.repeats, 1);
  text_put(&shader.globals, "// ");
  text_identifier(&shader.globals, name);
  text_put(&shader.globals, "\n@id(0) override size_x: u32;\n@id(1) override size_y: u32;\n"
                            "@id(2) override size_z: u32;\nvar<private> zero: u32;\n"
                            "@group(0) @binding(0) var<storage, read> values: array<vec2<u32>>;\n");
  emit_lanes(&shader.emitter, self, nodes, count);
  watch_loops(&shader);
  c_expand(&shader.globals,
           "@compute @workgroup_size(size_x, size_y, size_z)\n"
           "fn " C_KERNEL_NAME "(@builtin(workgroup_id) group: vec3<u32>,\n"
           "    @builtin(local_invocation_id) thread: vec3<u32>) {\n  zero = values[0].x;\n$0}\n",
           STRINGS(body_of(&shader.function)));
  for (size_t i = 0; i < shader.routines.count; i++)
    define_routine(&shader, &shader.routines.items[i]);
  wgsl_define_comparisons(&shader);
  return text_string(&shader.globals);
}
