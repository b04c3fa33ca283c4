// From a linear program to x86-64 machine code. Any host can make it.
#pragma once

#include "base/platform/cpu.h"
#include "codegen/lower/signature.h"

// A HostKernel and then its constants, in scratch memory. It runs at any multiple of 64.
typedef struct {
  const uint8_t *bytes;
  size_t size;
  int64_t scratch_bytes; // for its DEFINE_LOCALs, and for a frame too large for the stack
} MachineCode;

// The nodes have passed verify_linear(), and `level` is at least CPU_AVX2. If `listing` is given,
// the assembly is added to it. It only reads the nodes, so it needs no lock of the host's.
MachineCode x86_compile(UOp *const *nodes, size_t count, CpuLevel level, Text *listing);
