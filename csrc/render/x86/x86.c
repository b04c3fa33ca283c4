// From a linear program to x86-64 machine code.
#include "render/machine/processors.h"
#include "render/x86/emit.h"
#include "render/x86/select.h"

static const InstructionSet avx = {
    .parameters = {RDI, RSI, RDX, RCX},
#define VALUE(type, name, ...) .name = x86_##name,
#define ACTION(name, ...) .name = x86_##name,
#include "render/machine/select/primitives.def"
#undef VALUE
#undef ACTION
    .mask_bits = x86_mask_bits,
    .load_masked = x86_load_masked,
    .store_masked = x86_store_masked,
    .gather = x86_gather,
    .chunks_of = x86_chunks_of,
};

MachineCode x86_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing) {
  bool is_wide = isa.level == CPU_AVX512;
  Selector s = {&avx,
                isa,
                .register_bytes = cpu_vector_bytes(isa.level),
                .least_masked_bytes = is_wide ? 1 : 4,
                .widest_maximum = is_wide ? 8 : 4,
                .has_mask_registers = is_wide};
  select_program(&s, nodes, count);
  RegisterFile file = x86_register_file(isa.level);
  Allocation allocation = allocate_registers(&s.machine, machine_prune(&s.machine), &file);
  return x86_emit(&s.machine, &allocation, s.signature.scratch_bytes, listing);
}
