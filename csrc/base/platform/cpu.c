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
static bool has_vnni[CPU_AVX512 + 1];

#ifdef __x86_64__
#include <cpuid.h>

static bool has_all(unsigned bits, unsigned wanted) { return (bits & wanted) == wanted; }

static CpuLevel level_with_avx(void) {
  enum { SAVES_YMM = 0x06, SAVES_ZMM = 0xe6, HAS_AVX_VNNI = 1 << 4 };
  unsigned a, b, c, d, saved_state;
  __asm__ volatile("xgetbv" : "=a"(saved_state), "=d"(d) : "c"(0));
  __cpuid(0x80000001, a, b, c, d);
  if (!has_all(saved_state, SAVES_YMM) || !has_all(c, bit_LZCNT)) return CPU_BASELINE;
  __cpuid_count(7, 0, a, b, c, d);
  if (!has_all(b, bit_AVX2 | bit_BMI | bit_BMI2)) return CPU_BASELINE;
  bool has_avx512 =
      has_all(b, bit_AVX512F | bit_AVX512BW | bit_AVX512DQ | bit_AVX512VL | bit_AVX512CD);
  has_vnni[CPU_AVX512] = has_all(c, bit_AVX512VNNI);
  if (a >= 1) {
    __cpuid_count(7, 1, a, b, c, d);
    has_vnni[CPU_AVX2] = has_all(a, HAS_AVX_VNNI);
  }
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

static const char *const isa_names[] = {"baseline",  NULL,     "avx2",
                                        "avx2+vnni", "avx512", "avx512+vnni"};

const char *isa_name(Isa isa) { return isa_names[2 * isa.level + isa.has_vnni]; }

Isa isa_named(const char *name) {
  for (unsigned i = 0; i < COUNT_OF(isa_names); i++)
    if (isa_names[i] && strcasecmp(name, isa_names[i]) == 0) return (Isa){(CpuLevel)(i / 2), i % 2};
  fail(ERROR_VALUE,
       "UOPC_ISA must be baseline, avx2 or avx512, the last two with or without +vnni, not '%s'",
       name);
}

Isa cpu_isa(void) {
  static Isa isa;
  static bool is_known;
  if (is_known) return isa;
  const char *wanted = getenv("UOPC_ISA");
  Isa cap = wanted && *wanted ? isa_named(wanted) : (Isa){CPU_AVX512, true};
  run_once(&detected, detect);
  isa.level = MIN(cap.level, best_level);
  isa.has_vnni = cap.has_vnni && has_vnni[isa.level];
  is_known = true;
  return isa;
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
