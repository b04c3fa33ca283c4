// WGSL for WebGPU, and what its shaders expect of the runtime.
//
// Binding 0 is a read-only buffer of uint64s: a 0, and then the bits of each variable. It is not a
// uniform, whose values lavapipe would compile into the shader. The kernel's buffers follow.
#pragma once

#include "render/renderer.h"

// Renderer.features is the flag, plus WGSL_ONE_BINDING for each storage buffer that may be bound.
enum { WGSL_ON_LAVAPIPE = 1, WGSL_ONE_BINDING = 2 };

// The size of a work group. The runtime puts constants in their place, since wgpu's pass that gives
// overrides their values can end the process.
#define WGSL_GROUP_SIZE "override size_x: u32; override size_y: u32; override size_z: u32;"
// How each binding but the first is declared.
#define WGSL_BUFFER "var<storage, read_write> "
// A shader that could reach LOOP_CAP has this last binding, and sets it if a loop ended early.
#define WGSL_LOOP_FLAG WGSL_BUFFER "was_stopped"
// Where there are more buffers than bindings, this line gives each one's binding and whether it is
// read or written, as in " 1w 2r 2r". Those that share lie end to end, and after the variables
// comes the word at which each buffer starts.
#define WGSL_SHARING "// The buffers' bindings:"

Render render_wgsl;
