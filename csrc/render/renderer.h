// Renderers turn a linear program into source text.
#pragma once

#include "codegen/lower/signature.h"
#include "codegen/math/expand.h"
#include "codegen/target.h"

typedef struct Renderer Renderer;
// The nodes have passed verify_linear(). The text is in scratch memory.
typedef const char *Render(const Renderer *self, const char *name, UOp *const *nodes, size_t count);

struct Renderer {
  Target target;
  unsigned scalars; // the types that it supports
  OpSet native_ops;
  Render *render;
  bool has_packed_half; // it computes on two float16 lanes at once
  unsigned features;    // bits that `render` gives a meaning to
};

// Its value changes as the program runs.
static inline bool is_accumulator(const UOp *node) {
  return node->op == OP_DEFINE_ACC || node->op == OP_ASSIGN;
}

// Whether a WHERE chooses between the two floats, of 32 or 64 bits, that it compared.
typedef enum { NO_EXTREME, LEAST_OF_TWO, GREATEST_OF_TWO } Extreme;
Extreme extreme_chosen_by(const UOp *where);

// Fails if the program needs a type or tensor cores that the device lacks.
void require_supported(const Renderer *renderer, UOp *const *nodes, size_t count);
// Fails if the op is one that those rules should have expanded.
void require_expanded(const UOp *node, const Builtin *rules);

// How the runtime calls a kernel on the host, once for each work group. Buffers and values are in
// the order of the Signature, and `scratch` is this thread's, aligned to SCRATCH_ALIGNMENT.
typedef void (*HostKernel)(void *const *buffers, const Scalar *values, char *scratch,
                           const int *group);

// A target for processors with those instructions, and with the host's caches and threads.
Target cpu_target(Isa isa);
static inline Target host_target(void) { return cpu_target(cpu_isa()); }
// Those that a target's expansions leave.
OpSet alu_ops(const Builtin *rules);

// A HostKernel and then its constants, in scratch memory. It runs at any multiple of 64.
typedef struct {
  const uint8_t *bytes;
  size_t size;
  int64_t scratch_bytes; // for its DEFINE_LOCALs, and for a frame too large for the stack
} MachineCode;

// On any host, from nodes that have passed verify_linear(). Fails if the level has no back end.
// Adds the assembly to `listing`, if given. It only reads the nodes, so it needs no lock of the
// host's.
MachineCode render_machine_code(UOp *const *nodes, size_t count, Isa isa, Text *listing);

// C for gcc and clang, defining a HostKernel named C_KERNEL_NAME.
const Renderer *c_renderer(void);
// The same on any host. At the baseline it names no instruction.
const char *render_c_for(Isa isa, const char *name, UOp *const *nodes, size_t count);
#define C_KERNEL_NAME "uopc_kernel"
// Adds source in any of the C family to a file of several kernels, unless it is there already.
void append_renamed_kernel(Text *file, const char *symbol, const char *source);

// A GPU with the limits of NVIDIA's, for a driver to correct. Its kernel, named C_KERNEL_NAME,
// takes a pointer for each buffer, then the bits of each variable in a uint64.
Renderer gpu_renderer(Render *render);
// For one that has instructions for SDOT and USDOT.
void keep_dot_products(Renderer *renderer);
Render render_opencl, render_cuda, render_hip, render_ptx;
// Its kernel has a slot for each of those, or if there are too many, a struct of them in slot 0.
Render render_metal;

// Some versions of lavapipe silently end every loop once a thread has made this many trips in all.
enum { LOOP_CAP = 65535 };

// A listing of the program, for the interpreter.
const Renderer *listing_renderer(void);
