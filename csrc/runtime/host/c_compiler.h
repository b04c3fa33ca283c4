// The system's C compiler, run as a child process.
#pragma once

#include "base/text.h"

// UOPC_CC, or else the first of cc, gcc and clang on PATH. NULL if there is none.
const char *c_compiler_path(void);
const char *c_compiler_missing_message(void);

// These fail if there is no compiler.
// Changes whenever the same source could compile to something else.
const char *c_compiler_identity(void);
// The bytes of a shared library. Gives up the host's lock while it waits.
Text c_compile(const char *source);
