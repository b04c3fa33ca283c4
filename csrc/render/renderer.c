#include "render/renderer.h"

#include "base/cpu.h"
#include "codegen/expand.h"
#include "ir/print.h"

Target host_target(void) {
  CpuLevel level = cpu_level();
  return (Target){.vector_bytes = cpu_vector_bytes(level),
                  .vector_registers = level == CPU_AVX512 ? 32 : 16,
                  .threads = cpu_threads(),
                  .global_max = {INT32_MAX, INT32_MAX, INT32_MAX},
                  .local_max = {1, 1, 1},
                  .shared_max = INT32_MAX,
                  .expansions = &expansions};
}

OpSet alu_ops(void) {
  OpSet ops = 0;
  for (Op op = 0; op < OP_COUNT; op++) ops |= op_is_alu(op) ? op_bit(op) : 0;
  return ops;
}

static const char *render_listing(const char *name, UOp *const *nodes, size_t count) {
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
                                         .shared_max = INT32_MAX},
                              .scalars = SCALARS_ALL,
                              .render = render_listing};
  if (!renderer.native_ops) renderer.native_ops = alu_ops();
  return &renderer;
}
