// A thread's floating-point mode: its rounding, flushing of subnormals and trapped exceptions.
//
// Any library in the process may change it, but the core and its kernels assume IEEE 754's
// default, here called standard. Threads that the core or a driver starts inherit that.
#pragma once

#ifdef __x86_64__
#include <stdint.h>

// The C library rounds by the x87's mode as it prints and parses numbers.
typedef struct {
  uint32_t sse;
  uint16_t x87;
} FloatMode;

#define STANDARD_FLOAT_MODE (&(const FloatMode){0x1f80, 0x37f})
enum { SSE_RAISED_FLAGS = 0x3f };

// Returns the mode before. Reading it is much quicker than writing it.
static inline FloatMode float_mode_swap(const FloatMode *mode) {
  FloatMode current;
  __asm__ volatile("stmxcsr %0; fnstcw %1" : "=m"(current.sse), "=m"(current.x87));
  if ((current.sse ^ mode->sse) & ~(uint32_t)SSE_RAISED_FLAGS)
    __asm__ volatile("ldmxcsr %0" : : "m"(mode->sse) : "memory");
  // An exception that is flagged would trap as soon as it was unmasked.
  if (current.x87 != mode->x87) __asm__ volatile("fnclex; fldcw %0" : : "m"(mode->x87) : "memory");
  return current;
}
#elif defined(__aarch64__)
#include <stdint.h>

typedef uint64_t FloatMode; // FPCR, which holds no raised flags
#define STANDARD_FLOAT_MODE (&(const FloatMode){0})

static inline FloatMode float_mode_swap(const FloatMode *mode) {
  FloatMode current;
  __asm__ volatile("mrs %0, fpcr" : "=r"(current));
  if (current != *mode) __asm__ volatile("msr fpcr, %0" : : "r"(*mode) : "memory");
  return current;
}
#else
#include <fenv.h>

typedef fenv_t FloatMode;
#define STANDARD_FLOAT_MODE FE_DFL_ENV

static inline FloatMode float_mode_swap(const FloatMode *mode) {
  FloatMode current;
  fegetenv(&current);
  fesetenv(mode);
  return current;
}
#endif
