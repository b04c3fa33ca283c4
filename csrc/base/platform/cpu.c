#include "base/platform/cpu.h"

#include <math.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#include "base/platform/affinity.h"
#include "base/platform/quota.h"
#include "base/platform/system.h"
#include "base/platform/thread.h"
#include "base/text.h"

static long cache_bytes;
static CpuLevel best_level;
static unsigned features[CPU_AVX512 + 1];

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
  features[CPU_AVX512] = has_all(c, bit_AVX512VNNI) ? HAS_VNNI : 0;
  if (a >= 1) {
    __cpuid_count(7, 1, a, b, c, d);
    features[CPU_AVX2] = has_all(a, HAS_AVX_VNNI) ? HAS_VNNI : 0;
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
#if defined(__aarch64__) && defined(__APPLE__)
static void identify(void) {
  best_level = CPU_NEON;
  features[CPU_NEON] = (system_number("hw.optional.arm.FEAT_FP16") ? HAS_FP16 : 0) |
                       (system_number("hw.optional.arm.FEAT_DotProd") ? HAS_DOT : 0) |
                       (system_number("hw.optional.arm.FEAT_I8MM") ? HAS_I8MM : 0);
}
#elif defined(__aarch64__) && defined(__AARCH64EL__) && defined(__LP64__)
#include <sys/auxv.h>

static void identify(void) {
  enum { ASIMDHP = 1 << 10, ASIMDDP = 1 << 20, I8MM = 1 << 13 }; // which older headers lack
  unsigned long first = getauxval(AT_HWCAP), second = getauxval(AT_HWCAP2);
  best_level = CPU_NEON;
  features[CPU_NEON] = (first & ASIMDHP ? HAS_FP16 : 0) | (first & ASIMDDP ? HAS_DOT : 0) |
                       (second & I8MM ? HAS_I8MM : 0);
}
#else
static void identify(void) {}
#endif

bool cpu_has_fma(CpuLevel level) {
  (void)level;
  return true;
}
#endif

static void detect(void) {
  enum { LEAST_L2 = 256 << 10, MOST_L2 = 2 << 20 }; // more is shared by cores
  identify();
#ifdef __APPLE__
  long sharers = system_number("hw.perflevel0.cpusperl2");
  cache_bytes = sharers && best_level == CPU_NEON
                    ? system_number("hw.perflevel0.l2cachesize") / sharers
                    : system_number("hw.l2cachesize");
#elif defined(__aarch64__) // where the C library does not know
  FILE *size = fopen("/sys/devices/system/cpu/cpu0/cache/index2/size", "re");
  char kibibytes[16];
  if (size && fgets(kibibytes, sizeof kibibytes, size))
    cache_bytes = strtol(kibibytes, NULL, 10) << 10;
  if (size) fclose(size);
#elif defined(_SC_LEVEL2_CACHE_SIZE)
  cache_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
  cache_bytes = MIN(MAX(cache_bytes, LEAST_L2), MOST_L2);
}

static Once detected = ONCE_PENDING;

long cpu_cache_bytes(void) {
  run_once(&detected, detect);
  return cache_bytes;
}

static const char *const level_names[] = {"baseline", "neon", "avx2", "avx512"},
                         *const feature_names[] = {"vnni", "fp16", "dot", "i8mm"};
static const unsigned possible_features[] = {0, HAS_FP16 | HAS_DOT | HAS_I8MM, HAS_VNNI, HAS_VNNI};

const char *isa_name(Isa isa) {
  const char *name = level_names[isa.level];
  for (unsigned i = 0; i < COUNT_OF(feature_names); i++)
    if (isa.features >> i & 1) name = format_string("%s+%s", name, feature_names[i]);
  return name;
}

// The position among `names` of the word that `*text` starts with, which is passed; or `count`.
static unsigned take_word(const char **text, const char *const *names, unsigned count) {
  size_t length = strcspn(*text, "+");
  unsigned at = 0;
  while (at < count && (strlen(names[at]) != length || strncasecmp(*text, names[at], length) != 0))
    at++;
  *text += length;
  return at;
}

Isa isa_named(const char *name) {
  const char *rest = name;
  Isa isa = {take_word(&rest, level_names, COUNT_OF(level_names)), 0};
  while (*rest++) isa.features |= 1 << take_word(&rest, feature_names, COUNT_OF(feature_names));
  if (isa.level <= CPU_AVX512 && !(isa.features & ~possible_features[isa.level])) return isa;
  fail(ERROR_VALUE,
       "UOPC_ISA must be baseline, avx2 or avx512, the last two with or without +vnni, or neon "
       "with any of +fp16, +dot and +i8mm, not '%s'",
       name);
}

static bool are_kin(CpuLevel a, CpuLevel b) { return (a == CPU_NEON) == (b == CPU_NEON); }

// Each level has its own encoding of VNNI.
bool isa_runs(Isa own, Isa needed) {
  if (needed.features) return needed.level == own.level && !(needed.features & ~own.features);
  return needed.level == CPU_BASELINE ||
         (are_kin(own.level, needed.level) && needed.level <= own.level);
}

// A cap that is for another architecture caps nothing.
Isa cpu_isa(void) {
  // 0, or else 1, the level and the features, a byte each. It publishes nothing but itself.
  static atomic_uint known;
  unsigned packed = atomic_load_explicit(&known, memory_order_relaxed);
  if (packed) return (Isa){packed >> 8 & 0xff, packed >> 16};
  const char *wanted = getenv("UOPC_ISA");
  run_once(&detected, detect);
  Isa best = {best_level, features[best_level]}, isa = wanted && *wanted ? isa_named(wanted) : best;
  if (isa.level != CPU_BASELINE && !are_kin(isa.level, best_level)) isa = best;
  isa.level = MIN(isa.level, best_level);
  isa.features &= features[isa.level];
  atomic_store(&known, 1 | isa.level << 8 | isa.features << 16);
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
