// What the host processor offers this process. Each answer is fixed at its first use.
#pragma once

#include <stdbool.h>

typedef enum {
  CPU_BASELINE, // 16-byte vectors, on any architecture
  CPU_AVX2,     // with FMA, F16C, BMI1, BMI2 and LZCNT
  CPU_AVX512,   // F, BW, DQ, VL and CD
} CpuLevel;

typedef struct {
  CpuLevel level;
  bool has_vnni; // in that level's encoding
} Isa;

// What both the processor and the operating system support, capped by UOPC_ISA.
Isa cpu_isa(void);
static inline CpuLevel cpu_level(void) { return cpu_isa().level; }
const char *isa_name(Isa isa);
Isa isa_named(const char *name);
static inline int cpu_vector_bytes(CpuLevel level) { return 16 << level; }

// Whether code for that level has a fused multiply-add instruction.
bool cpu_has_fma(CpuLevel level);

// Of one core's second-level cache.
long cpu_cache_bytes(void);

enum { MAX_THREADS = 256 };

// UOPC_THREADS, or else the least of the process's affinity, its quota rounded up, and
// OMP_NUM_THREADS. It needs no lock of the host's.
int cpu_threads(void);
