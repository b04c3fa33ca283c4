// The vendors' compilers, which need no GPU. Compiling gives up the host's lock.
//
// An absence is NULL if the library can be loaded. The other functions fail if it cannot.
#pragma once

#include "base/text.h"

const char *nvrtc_absence(void);
const char *nvrtc_identity(void);
// A cubin, for an architecture such as sm_80.
Text nvrtc_compile(const char *source, const char *architecture);

#define DEFAULT_AMD_ARCHITECTURE "gfx90a"
const char *comgr_absence(void);
const char *comgr_identity(void);
// A code object.
Text comgr_compile(const char *source, const char *architecture);
