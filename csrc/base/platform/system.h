// Where the operating system keeps things, and what its C compiler must be told.
#pragma once

#ifdef __APPLE__
#define LINUX_OR_MACOS(on_linux, on_macos) on_macos
// The compiler serves both architectures, and this process may be emulated.
#ifdef __aarch64__
#define SYSTEM_C_FLAGS " -arch arm64"
#define SYSTEM_PACKAGES "/opt/homebrew"
#else
#define SYSTEM_C_FLAGS " -arch x86_64"
#define SYSTEM_PACKAGES "/usr/local"
#endif

// By sysctl's name for it. 0 if the system has no such number.
long system_number(const char *name);
#else
#define LINUX_OR_MACOS(on_linux, on_macos) on_linux
#define SYSTEM_C_FLAGS ""
#define SYSTEM_PACKAGES NULL // the loader finds their libraries by itself
#endif
