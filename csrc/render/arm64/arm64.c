// From a linear program to AArch64 machine code.
#include "render/arm64/emit.h"
#include "render/arm64/select.h"
#include "render/machine/processors.h"

static const InstructionSet neon = {
    .parameters = {0, 1, 2, 3},
#define VALUE(type, name, ...) .name = arm64_##name,
#define ACTION(name, ...) .name = arm64_##name,
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION
};

MachineCode arm64_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing) {
  Selector s = {&neon, isa, .register_bytes = CHUNK, .widest_maximum = 4,
                .has_products_by_lane = true};
  select_program(&s, nodes, count);
  Allocation allocation =
      allocate_registers(&s.machine, machine_prune(&s.machine), &arm64_register_file);
  return arm64_emit(&s.machine, &allocation, s.signature.scratch_bytes, listing);
}
