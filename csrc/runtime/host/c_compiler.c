#include "runtime/host/c_compiler.h"

#include <errno.h>
#include <stdlib.h>

#include "base/platform/cpu.h"
#include "base/platform/files.h"
#include "base/platform/process.h"
#include "base/platform/system.h"

enum { MOST_ARGUMENTS = 48, LOG_SHOWN = 4000 };

// Vectors are already explicit, and gcc 12's own vectoriser gets some unrolled integer sums wrong.
static const char *const common_flags =
    "-O2 -std=gnu11 -w -pipe -shared -fPIC -nostartfiles -ffp-contract=off -fno-math-errno "
    "-fno-strict-aliasing -flax-vector-conversions -fno-asynchronous-unwind-tables "
    "-fno-stack-protector -fno-tree-vectorize" SYSTEM_C_FLAGS;

static const char *flags(void) {
  const char *avx2 = " -mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mpopcnt",
             *avx512 =
                 " -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512cd -mprefer-vector-width=512";
  unsigned features = cpu_isa().features;
  if (features & (HAS_DOT | HAS_I8MM))
    return format_string("%s -march=armv8.2-a%s%s", common_flags,
                         features & HAS_DOT ? "+dotprod" : "", features & HAS_I8MM ? "+i8mm" : "");
  return format_string("%s%s%s", common_flags, cpu_level() >= CPU_AVX2 ? avx2 : "",
                       cpu_level() >= CPU_AVX512 ? avx512 : "");
}

static const char *chosen_compiler(void) {
  const char *chosen = getenv("UOPC_CC");
  return chosen && *chosen ? chosen : NULL;
}

const char *c_compiler_path(void) {
  if (chosen_compiler()) return find_program(chosen_compiler());
  const char *path = find_program("cc");
  if (!path) path = find_program("gcc");
  return path ? path : find_program("clang");
}

const char *c_compiler_missing_message(void) {
  if (chosen_compiler())
    return format_string("no C compiler: UOPC_CC names '%s', which is not a program",
                         chosen_compiler());
  return "no C compiler: none of cc, gcc and clang is on PATH; install one, or set UOPC_CC";
}

static const char *required_compiler(void) {
  const char *path = c_compiler_path();
  if (!path) fail(ERROR_COMPILE, "%s", c_compiler_missing_message());
  return path;
}

const char *c_compiler_identity(void) {
  FileStatus compiler = file_status(required_compiler());
  return format_string("%s %zu %lld %s " UOPC_VERSION, compiler.path, compiler.bytes,
                       (long long)compiler.modified, flags());
}

Text c_compile(const char *source) {
  char *arguments[MOST_ARGUMENTS] = {(char *)required_compiler()}, *rest = (char *)flags();
  const char *input = temporary_path("kernels.c"), *output = temporary_path("kernels.so"),
             *log_path = temporary_path("log");
  size_t count = 1;
  while (rest) arguments[count++] = strsep(&rest, " ");
  const char *tail[] = {input, "-o", output, "-lm"};
  memcpy(arguments + count, tail, sizeof tail);
  if (!file_create(input, source, strlen(source)))
    fail(ERROR_COMPILE, "cannot write %s: %s", input, strerror(errno));
  Text library = {0}, log = {0};
  Ending ending = run_program(arguments, log_path);
  if (ending.error)
    fail(ERROR_COMPILE, "cannot run the C compiler %s: %s", arguments[0], strerror(ending.error));
  if (!ending.signal && !ending.exit_status && file_read(output, &library)) return library;
  file_read(log_path, &log);
  const char *cause = ending.signal        ? format_string("signal %d", ending.signal)
                      : ending.exit_status ? format_string("exit status %d", ending.exit_status)
                                           : "it wrote no library";
  fail(ERROR_COMPILE, "%s could not compile the kernel (%s):\n%.*s", arguments[0], cause, LOG_SHOWN,
       text_string(&log));
}
