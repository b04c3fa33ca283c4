// Renderers turn a linear program into source text.
#pragma once

#include "codegen/signature.h"
#include "codegen/target.h"

typedef struct {
  Target target;
  unsigned scalars; // the types that it supports
  OpSet native_ops;
  // The nodes have passed verify_linear(). The text is in scratch memory.
  const char *(*render)(const char *name, UOp *const *nodes, size_t count);
} Renderer;

// How the runtime calls a kernel on the host, once for each work group. Buffers and values are in
// the order of the Signature, and `scratch` is this thread's, aligned to SCRATCH_ALIGNMENT.
typedef void (*HostKernel)(void *const *buffers, const Scalar *values, char *scratch,
                           const int *group);

// A target for code that runs on the host's own processors.
Target host_target(void);
OpSet alu_ops(void);

// C for gcc and clang, defining a HostKernel named C_KERNEL_NAME.
const Renderer *c_renderer(void);
#define C_KERNEL_NAME "uopc_kernel"

// A listing of the program, for the interpreter.
const Renderer *listing_renderer(void);
