// What the host processor offers this process. Each answer is fixed at its first use.
#pragma once

#include <stdbool.h>

typedef enum {
  CPU_BASELINE, // 16-byte vectors, on any architecture
  CPU_NEON,     // any AArch64
  CPU_AVX2,     // with FMA, F16C, BMI1, BMI2 and LZCNT
  CPU_AVX512,   // F, BW, DQ, VL and CD
} CpuLevel;

enum {
  HAS_VNNI = 1 << 0, // in its level's encoding
  HAS_FP16 = 1 << 1, // this and the rest are NEON's: arithmetic on float16
  HAS_DOT = 1 << 2,  // SDOT
  HAS_I8MM = 1 << 3, // USDOT
};

typedef struct {
  CpuLevel level;
  unsigned features;
} Isa;

// What both the processor and the operating system support, capped by UOPC_ISA.
Isa cpu_isa(void);
static inline CpuLevel cpu_level(void) { return cpu_isa().level; }
// In scratch memory.
const char *isa_name(Isa isa);
Isa isa_named(const char *name);
// Whether a processor with the first can run code for the second.
bool isa_runs(Isa own, Isa needed);
static inline int cpu_vector_bytes(CpuLevel level) {
  return level == CPU_AVX512 ? 64 : level == CPU_AVX2 ? 32 : 16;
}

// Whether code for that level has a fused multiply-add instruction.
bool cpu_has_fma(CpuLevel level);

// Of one core's second-level cache.
long cpu_cache_bytes(void);

enum { MAX_THREADS = 256 };

// UOPC_THREADS, or else the least of the process's affinity, its quota rounded up, and
// OMP_NUM_THREADS. It needs no lock of the host's.
int cpu_threads(void);
