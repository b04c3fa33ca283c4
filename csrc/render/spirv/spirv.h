// SPIR-V 1.5 for Vulkan, and what its modules expect of the runtime.
//
// A kernel's source is SPIR-V in the usual assembly syntax, one instruction a line.
#pragma once

#include "render/renderer.h"

// Renderer.features. The two float controls have a bit each for 16, 32 and 64 bits, in that order.
enum {
  SPIRV_8_BIT_MEMORY = 1,
  SPIRV_16_BIT_MEMORY = 2,
  SPIRV_ON_LAVAPIPE = 4,
  SPIRV_ROUNDS_TO_EVEN = 1 << 3,
  SPIRV_KEEPS_SUBNORMALS = 1 << 6,
};

// The numbers of specialization constants. The first three are the work group's size.
enum { SPEC_FUSES_FLOAT = 3, SPEC_FUSES_DOUBLE, SPEC_COUNT };

// An argument is the address of a buffer or the bits of a variable. The push constants are the
// address of the Control, and then the first arguments.
enum { PUSHED_ARGUMENTS = 15, SPILLED_ARGUMENTS = 4096 };
typedef struct {
  uint32_t was_stopped; // set by a module that has SPIRV_WATCHES_LOOPS, if a loop ended early
  uint32_t two;         // unknown to the driver's compiler
  uint64_t spilled[];
} Control;
#define SPIRV_WATCHES_LOOPS "uopc.watches_loops"
// A module that has this finds its threads' places from their subgroups. It is run with all of a
// group's threads along the first dimension, and with full subgroups.
#define SPIRV_SHUFFLES "uopc.shuffles"

Render render_spirv;
// A kernel that replaces the three floats at its first argument, and the three doubles at its
// second if the device has those, with the driver's own multiply-add of them.
const char *spirv_fusion_probe(const Renderer *renderer);

// Knows the instructions and the names that the renderer uses. Fails on any other.
Text spirv_assemble(const char *source);
