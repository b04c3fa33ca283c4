// A shader's names, blocks and functions. render/lanes.c drives this.
#include <math.h>

#include "ir/build.h"
#include "render/wgsl/shader.h"

static CPrinter *printer_of(Emitter *self) { return &((Shader *)self)->function.printer; }

const char *wgsl_name(Shader *shader, const char *prefix) {
  return FORMAT("$0$1", prefix, c_number(shader->function.printer.next_variable++));
}

const char *wgsl_let(Shader *shader, const char *pattern, const char *const *arguments) {
  const char *name = wgsl_name(shader, "v");
  LINE(&shader->function.printer, "let $0 = $1;", name, c_format(pattern, arguments));
  return name;
}

// Named, since an expression of literals that overflows or is not finite does not compile.
const char *wgsl_constant(Shader *shader, DType t, Scalar value) {
  if (t == DT_BOOL) return scalar_to_bits(t, value) ? "true" : "false";
  uint64_t bits = dtype_is_float(t) ? scalar_to_bits(t, value) : (uint64_t)scalar_exact(t, value);
  const char *name = wgsl_name(shader, "c");
  c_expand(&shader->function.constants,
           is_wide(t) ? "  let $0 = b64($1u$3, $2u$3);\n" : "  let $0 = $1u$3;\n",
           STRINGS(name, c_number((uint32_t)bits), c_number(bits >> 32),
                   dtype_is_float(t) ? " + zero" : ""));
  return name;
}

static const char *constant(Emitter *self, DType t, Scalar value) {
  return wgsl_constant((Shader *)self, t, value);
}

static const char *copy(Emitter *self, DType t, const char *value) {
  (void)t;
  const char *name = wgsl_name((Shader *)self, "a");
  LINE(printer_of(self), "var $0 = $1;", name, value);
  return name;
}

static void assign(Emitter *self, DType t, const char *name, const char *value) {
  (void)t;
  LINE(printer_of(self), "$0 = $1;", name, value);
}

static const char *leaf(Emitter *self, const UOp *node) {
  Shader *shader = (Shader *)self;
  if (node->op == OP_DEFINE_VAR)
    return wgsl_given(1 + (size_t)map_get_index(&shader->signature->slots, node));
  if (node->op != OP_SPECIAL) return wgsl_memory(shader, node);
  LaunchAxis axis = launch_axis_of(node);
  return format_string("%s.%c", axis.is_local ? "thread" : "group", "xyz"[axis.dimension]);
}

static const char *open_block(Emitter *self, const UOp *opener, const char *const *operands) {
  Shader *shader = (Shader *)self;
  const char *counter = wgsl_name(shader, "r");
  double repeats = LIST_LAST(shader->repeats);
  if (opener->op == OP_IF) {
    LINE(printer_of(self), "if $0 {", operands[0]);
  } else {
    DType t = opener->dtype;
    LINE(printer_of(self), "for (var $0 = $1; $2; $0 = $3) {", counter, operands[0],
         FORMAT(wgsl_integer_form(shader, OP_CMPLT, t, dtype_is_signed(t)), counter, operands[1]),
         FORMAT(wgsl_integer_form(shader, OP_ADD, t, false), counter,
                is_wide(t) ? "b64(1u, 0u)" : "1u"));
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
    parameters[i] = FORMAT("x$0: b$1", uop_name(routine->parameters[i]),
                           wgsl_width(routine->parameters[i]->dtype));
  c_expand(&shader->globals, "fn $0($1) -> b$2 {\n$3  return $4;\n}\n",
           STRINGS(routine->name, c_joined(parameters, routine->parameter_count),
                   wgsl_width(routine->result->dtype), body_of(&shader->function),
                   map_get(&names, routine->result)));
}

// Once the cap is reached every later loop ends after one trip, so one more shows whether it was.
static void watch_loops(Shader *shader) {
  if (!(shader->renderer->features & WGSL_ON_LAVAPIPE) || shader->trips < LOOP_CAP / 2.0) return;
  c_expand(&shader->globals, "@group(0) @binding($0) " WGSL_LOOP_FLAG ": u32;\n",
           STRINGS(c_number(shader->binding_count + 1)));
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
                               .load = wgsl_load,
                               .store = wgsl_store,
                               .pack = pack,
                               .unpack = unpack},
                   .renderer = self,
                   .signature = &signature,
                   .function.printer.depth = 1};
  LIST_PUSH(shader.repeats, 1);
  text_put(&shader.globals, "// ");
  text_identifier(&shader.globals, name);
  text_put(&shader.globals, "\n" WGSL_GROUP_SIZE "\nalias b32 = u32;\nalias b64 = vec2<u32>;\n"
                            "var<private> zero: u32;\n");
  wgsl_bind_buffers(&shader);
  emit_lanes(&shader.emitter, self, nodes, count);
  watch_loops(&shader);
  c_expand(&shader.globals,
           "@compute @workgroup_size(size_x, size_y, size_z)\n"
           "fn " C_KERNEL_NAME "(@builtin(workgroup_id) group: vec3<u32>,\n"
           "    @builtin(local_invocation_id) thread: vec3<u32>) {\n  zero = values[0].x;\n$0}\n",
           STRINGS(body_of(&shader.function)));
  for (size_t i = 0; i < shader.routines.count; i++)
    define_routine(&shader, &shader.routines.items[i]);
  wgsl_define_float_functions(&shader);
  wgsl_define_wide(&shader);
  return text_string(&shader.globals);
}
