// render_machine_code() for each kind of processor.
#pragma once

#include "render/renderer.h"

MachineCode x86_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing);
MachineCode arm64_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing);
