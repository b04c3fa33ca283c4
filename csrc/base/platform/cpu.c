#include "base/platform/cpu.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/platform/affinity.h"
#include "base/platform/quota.h"
#include "base/platform/thread.h"
#include "base/scope.h"

static long cache_bytes;
static CpuLevel best_level;

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static CpuLevel level_with_avx(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
  unsigned a, b, c, d, saved_state;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  __cpuid(0x80000001, a, b, c, d);
  if (!has_all(saved_state, SAVES_YMM) || !has_all(c, bit_LZCNT)) return CPU_BASELINE;
  __cpuid_count(7, 0, a, b, c, d);
  if (!has_all(b, bit_AVX2 | bit_BMI | bit_BMI2)) return CPU_BASELINE;
  bool has_avx512 =
      has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_AVX512CD);
  return has_avx512 && has_all(saved_state, SAVES_ZMM) ? CPU_AVX512 : CPU_AVX2;
}

// Each leaf is read once, since in a virtual machine that takes tens of microseconds.
static void identify(void) {
  unsigned last_leaf, a, b, c, d;
  __cpuid(0, last_leaf, b, c, d);
  __cpuid(1, a, b, c, d);
  if (last_leaf >= 7 && has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT))
    best_level = level_with_avx();
}

bool cpu_has_fma(CpuLevel level) { return level >= CPU_AVX2; }
#else
static void identify(void) {}

bool cpu_has_fma(CpuLevel level) {
  (void)level;
  return true;
}
#endif

static void detect(void) {
  enum { LEAST_L2 = 256 << 10, MOST_L2 = 2 << 20 }; // more is shared by cores
  identify();
#ifdef _SC_LEVEL2_CACHE_SIZE
  cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  cache_bytes = MIN(MAX(cache_bytes, LEAST_L2), MOST_L2);
}

static Once detected = ONCE_PENDING;

long cpu_cache_bytes(void) {
  run_once(&detected, detect);
  return cache_bytes;
}

const char *cpu_level_name(CpuLevel level) {
  return (const char *[]){"baseline", "avx2", "avx512"}[level];
}

CpuLevel cpu_level_named(const char *name) {
  for (CpuLevel level = CPU_BASELINE; level <= CPU_AVX512; level++)
    if (strcasecmp(name, cpu_level_name(level)) == 0) return level;
  fail(ERROR_VALUE, "UOPC_ISA must be baseline, avx2 or avx512, not '%s'", name);
}

CpuLevel cpu_level(void) {
  static int known = -1;
  if (known >= 0) return known;
  const char *wanted = getenv("UOPC_ISA");
  CpuLevel cap = wanted && *wanted ? cpu_level_named(wanted) : CPU_AVX512;
  run_once(&detected, detect);
  return known = (int)MIN(cap, best_level);
}

// The first of a list is for the outermost level. The variable is not ours, so a value that OpenMP
// would ignore is ignored.
static long openmp_threads(void) {
  const char *wanted = getenv("OMP_NUM_THREADS");
  if (!wanted) return MAX_THREADS;
  char *end;
  long count = strtol(wanted, &end, 10);
  end += strspn(end, " \t");
  return count >= 1 && (!*end || *end == ',') ? count : MAX_THREADS;
}

static int count_threads(void) {
  const char *wanted = getenv("UOPC_THREADS");
  if (!wanted || !*wanted)
    return (int)fmin(fmin(affinity_count(), ceil(quota_processors())),
                     fmin((double)openmp_threads(), MAX_THREADS));
  char *end;
  long count = strtol(wanted, &end, 10);
  if (*end || count < 1 || count > MAX_THREADS)
    fail(ERROR_VALUE, "UOPC_THREADS must be a number from 1 to %d, not '%s'", MAX_THREADS, wanted);
  return (int)count;
}

int cpu_threads(void) {
  static atomic_int known;
  if (!atomic_load(&known)) atomic_compare_exchange_strong(&known, &(int){0}, count_threads());
  return atomic_load(&known);
}
