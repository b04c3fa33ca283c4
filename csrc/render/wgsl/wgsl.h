// WGSL for WebGPU, and what its shaders expect of the runtime.
//
// All bindings are storage buffers of group 0. The first is read-only, and has a uint64 that is 0
// and then the bits of each variable. The kernel's buffers follow. The overrides 0 to 2 are the
// size of a work group.
#pragma once

#include "render/renderer.h"

enum { WGSL_ON_LAVAPIPE = 1 }; // Renderer.features

// How each binding but the first is declared.
#define WGSL_BUFFER "var<storage, read_write> "
// A shader that could reach LOOP_CAP has this last binding, and sets it if a loop ended early.
#define WGSL_LOOP_FLAG WGSL_BUFFER "was_stopped"

Render render_wgsl;
