// From a linear program to x86-64 machine code.
#include "render/x86/emit.h"
#include "render/x86/select.h"

MachineCode render_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing) {
  CpuLevel level = isa.level;
  if (level < CPU_AVX2) fail(ERROR_VALUE, "machine code needs at least AVX2");
  Signature signature = signature_of(nodes, count);
  Selector selector = {.signature = &signature,
                       .has_avx512 = level == CPU_AVX512,
                       .has_vnni = isa.has_vnni,
                       .register_bytes = cpu_vector_bytes(level)};
  Machine *machine = &selector.machine;
  machine_init(machine, count + count / 2);
  select_program(&selector, nodes, count);
  RegisterFile file = x86_register_file(level);
  Allocation allocation = allocate_registers(machine, machine_prune(machine), &file);
  return x86_emit(machine, &allocation, signature.scratch_bytes, listing);
}
