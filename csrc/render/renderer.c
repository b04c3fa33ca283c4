#include "render/renderer.h"

#include "base/platform/cpu.h"
#include "codegen/lower/linearize.h"
#include "ir/print.h"
#include "render/machine/processors.h"

Target cpu_target(Isa isa) {
  const Processor *cpu = cpu_processor(isa.level);
  return (Target){.cpu = cpu,
                  .vector_bytes = cpu->vector_bytes,
                  .cache_bytes = cpu_cache_bytes(),
                  .threads = cpu_threads(),
                  .global_max = {INT32_MAX, INT32_MAX, INT32_MAX},
                  .local_max = {1, 1, 1},
                  .shared_max = INT32_MAX,
                  .has_narrow_dots =
                      isa.level != CPU_BASELINE && !(isa.features & (HAS_VNNI | HAS_I8MM)),
                  .expansions = isa.level != CPU_BASELINE ? &function_expansions : &expansions};
}

MachineCode render_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing) {
  if (isa.level == CPU_BASELINE) fail(ERROR_VALUE, "machine code needs at least AVX2 or NEON");
  return (isa.level == CPU_NEON ? arm64_machine_code : x86_machine_code)(nodes, count, isa,
                                                                         listing);
}

OpSet alu_ops(const Builtin *rules) {
  OpSet ops = 0;
  for (Op op = 0; op < OP_COUNT; op++)
    ops |= op_is_alu(op) && !is_expanded(op, rules) ? op_bit(op) : 0;
  return ops;
}

Extreme extreme_chosen_by(const UOp *where) {
  UOp *const *src = where->src;
  if (src[0]->op != OP_CMPLT || !dtype_is_float(where->dtype) || dtype_bytes(where->dtype) < 4)
    return NO_EXTREME;
  UOp *const *compared = src[0]->src;
  if (compared[0] == src[1] && compared[1] == src[2]) return LEAST_OF_TWO;
  return compared[0] == src[2] && compared[1] == src[1] ? GREATEST_OF_TWO : NO_EXTREME;
}

void require_supported(const Renderer *renderer, UOp *const *nodes, size_t count) {
  for (size_t at = 0; at < count; at++) {
    const UOp *node = nodes[at];
    DType t = dtype_scalar(node->dtype);
    if (t != DT_VOID && !dtype_in(t, renderer->scalars))
      fail(ERROR_TYPE, "the device cannot compute with %s", dtype_string(t));
    if (dtype_in(t, SCALARS_FP8))
      fail(ERROR_VALUE, "%s must first go through full_graph_rewrite", dtype_string(t));
    if (node->op == OP_WMMA && !dtype_in(node->src[0]->dtype, renderer->target.tensor_cores))
      fail(ERROR_RUNTIME, "the device has no tensor cores to run Ops.WMMA");
    if (loads_fragments(node) && !dtype_in(t, renderer->target.tensor_cores))
      fail(ERROR_RUNTIME, "the device has no tensor cores to load fragments for");
    if (node->op == OP_SHUFFLE && !renderer->target.subgroup_threads)
      fail(ERROR_RUNTIME, "the device has no subgroups to run Ops.SHUFFLE");
    if (is_atomic(node) && !renderer->target.has_atomics)
      fail(ERROR_RUNTIME, "the device has no atomics to run an Ops.STORE that combines");
  }
}

void require_expanded(const UOp *node, const Builtin *rules) {
  if (is_expanded(node->op, rules))
    fail(ERROR_VALUE, "Ops.%s must first go through full_graph_rewrite with this renderer",
         op_name(node->op));
}

Renderer gpu_renderer(Render *render) {
  return (Renderer){.target = {.vector_bytes = 16,
                               .has_local = true,
                               .is_gpu = true,
                               .group_threads = 1024,
                               .global_max = {INT32_MAX, UINT16_MAX, UINT16_MAX},
                               .local_max = {1024, 1024, 64},
                               .shared_max = 48 << 10,
                               .expansions = &expansions},
                    .scalars = SCALARS_ALL,
                    .native_ops = alu_ops(&expansions),
                    .render = render,
                    .has_packed_half = true};
}

void keep_dot_products(Renderer *renderer) {
  renderer->target.expansions = &float_expansions;
  renderer->native_ops = alu_ops(&float_expansions);
}

static const char *render_listing(const Renderer *self, const char *name, UOp *const *nodes,
                                  size_t count) {
  (void)self;
  Text out = {0};
  text_put(&out, "# ");
  text_identifier(&out, name);
  text_char(&out, '\n');
  print_listing(&out, nodes, count);
  return text_string(&out);
}

const Renderer *listing_renderer(void) {
  static Renderer renderer = {.target = {.vector_bytes = 64,
                                         .has_local = true,
                                         .global_max = {INT32_MAX, INT32_MAX, INT32_MAX},
                                         .local_max = {1024, 1024, 1024},
                                         .shared_max = INT32_MAX,
                                         .group_threads = 1024,
                                         .subgroup_threads = 32,
                                         .subgroup_multiple = 1,
                                         .has_atomics = true,
                                         .tensor_cores = SCALARS_SHORT_FLOAT},
                              .scalars = SCALARS_ALL,
                              .render = render_listing};
  if (!renderer.native_ops) renderer.native_ops = alu_ops(NULL);
  return &renderer;
}
