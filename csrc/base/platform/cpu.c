#include "base/platform/cpu.h"

#include <sched.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/scope.h"

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static CpuLevel detect_level(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6 };
  unsigned a, b, c, d, saved_state;
  if (!__get_cpuid(1, &a, &b, &c, &d) ||
      !has_all(c, bit_OSXSAVE | bit_AVX | bit_FMA | bit_F16C | bit_POPCNT))
    return CPU_BASELINE;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  if (!has_all(saved_state, SAVES_YMM) || !__get_cpuid(0x80000001, &a, &b, &c, &d) ||
      !has_all(c, bit_LZCNT))
    return CPU_BASELINE;
  if (!__get_cpuid_count(7, 0, &a, &b, &c, &d) || !has_all(b, bit_AVX2 | bit_BMI | bit_BMI2))
    return CPU_BASELINE;
  bool has_avx512 =
      has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_AVX512CD);
  return has_avx512 && has_all(saved_state, SAVES_ZMM) ? CPU_AVX512 : CPU_AVX2;
}
#else
static CpuLevel detect_level(void) { return CPU_BASELINE; }
#endif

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
  CpuLevel cap = wanted && *wanted ? cpu_level_named(wanted) : CPU_AVX512,
           detected = detect_level();
  return known = (int)MIN(cap, detected);
}

long cpu_cache_bytes(void) {
  enum { LEAST = 256 << 10, MOST = 2 << 20 }; // more than that is shared between cores
#ifdef _SC_LEVEL2_CACHE_SIZE
  long bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
  return MIN(MAX(bytes, LEAST), MOST);
#else
  return LEAST;
#endif
}

int cpu_threads(void) {
  static int known;
  if (known) return known;
  const char *wanted = getenv("UOPC_THREADS");
  if (wanted && *wanted) {
    char *end;
    long count = strtol(wanted, &end, 10);
    if (*end || count < 1 || count > MAX_THREADS)
      fail(ERROR_VALUE, "UOPC_THREADS must be a number from 1 to %d, not '%s'", MAX_THREADS,
           wanted);
    return known = (int)count;
  }
  cpu_set_t allowed;
  int count = sched_getaffinity(0, sizeof allowed, &allowed) == 0 ? CPU_COUNT(&allowed) : 1;
  return known = MIN(count, MAX_THREADS);
}
