// The last step: from allocated instructions to bytes.
#pragma once

#include "render/machine/allocate.h"
#include "render/renderer.h"

RegisterFile x86_register_file(CpuLevel level);

// `local_bytes` of the kernel's scratch memory are taken already.
MachineCode x86_emit(const Machine *machine, const Allocation *allocation, int64_t local_bytes,
                     Text *listing);
