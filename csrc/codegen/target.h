// What code generation needs to know about a device.
#pragma once

#include "base/processor.h"
#include "rewrite/matcher.h"

typedef struct {
  const Processor *cpu;  // may be NULL
  int vector_bytes;      // of the widest register; 0 if all arithmetic must be scalar
  int64_t cache_bytes;   // of the largest cache that a thread has to itself
  int threads;           // that run work groups at once; 0 leaves loops as they were written
  bool has_local;        // work groups have more than one thread
  bool is_gpu;           // the default schedule spreads outputs over those threads
  int group_threads;     // the most in one work group
  unsigned tensor_cores; // the scalar types that WMMA takes
  // SHUFFLE works within each run of `subgroup_threads`, a power of two or 0, in work groups whose
  // size is a multiple of `subgroup_multiple`.
  int subgroup_threads, subgroup_multiple;
  bool has_narrow_dots; // USDOT is far quicker where its unsigned bytes are visibly small
  bool has_atomics;     // on 32-bit integers in global memory
  int64_t global_max[3], local_max[3], shared_max;
  Builtin *expansions;  // replace the ops that the device lacks; may be NULL
  const Matcher *extra; // a user's own rules, applied last; may be NULL
} Target;

// The masks below this can be shuffled by, in a work group of that size. It is 1 if none can.
static inline int64_t shuffle_width(const Target *target, int64_t threads) {
  if (!target->subgroup_threads || !threads || threads % target->subgroup_multiple) return 1;
  return MIN(target->subgroup_threads, threads & -threads);
}

// Threads finish within one work group of each other. Many groups make that a small share of the
// time, and a few must do where each group repeats some work, such as packing.
enum { MANY_GROUPS_PER_THREAD = 16, FEW_GROUPS_PER_THREAD = 4 };

// What its work costs. A device that says no more is taken to be typical of its kind.
static inline bool branches_on_gates(const Target *target) {
  return !target->is_gpu && target->cpu && target->cpu->branches_on_gates;
}

static inline const Processor *target_processor(const Target *target) {
  return target->is_gpu ? &gpu_processor : target->cpu ? target->cpu : cpu_processor(CPU_BASELINE);
}
