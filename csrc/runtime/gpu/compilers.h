// The vendors' compilers, which need no GPU. Compiling gives up the host's lock.
//
// An absence is NULL if the library can be loaded. The other functions fail if it cannot.
#pragma once

#include "base/text.h"

// Each has the NVRTC that suits it best, of those that are installed.
typedef struct {
  int capability;     // 86 for sm_86
  int driver_version; // 12040 for 12.4
} NvidiaTarget;

const char *nvrtc_absence(NvidiaTarget target);
const char *nvrtc_identity(NvidiaTarget target);
// A cubin, or PTX if the GPU is newer than every NVRTC.
Text nvrtc_compile(const char *source, NvidiaTarget target);

#define ROCM_PLACES .variables = {"ROCM_PATH"}, .usual_home = "/opt/rocm"
#define DEFAULT_AMD_ARCHITECTURE "gfx90a"
const char *comgr_absence(void);
const char *comgr_identity(void);
// A code object.
Text comgr_compile(const char *source, const char *architecture);
