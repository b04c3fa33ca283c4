// The last step: from allocated instructions to bytes.
#pragma once

#include "render/machine/allocate.h"
#include "render/renderer.h"

extern const RegisterFile arm64_register_file;

// `local_bytes` of the kernel's scratch memory are taken already.
MachineCode arm64_emit(const Machine *machine, const Allocation *allocation, int64_t local_bytes,
                       Text *listing);
