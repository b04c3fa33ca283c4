// Prints cpu_threads() on a machine with 64 processors whose files are in the current directory.
// It is linked with --wrap=fopen and --wrap=sched_getaffinity.
#include <limits.h>
#include <sched.h>
#include <stdio.h>

#include "base/platform/cpu.h"
#include "base/scope.h"

FILE *__real_fopen(const char *path, const char *mode);

FILE *__wrap_fopen(const char *path, const char *mode) {
  char moved[PATH_MAX];
  snprintf(moved, sizeof moved, ".%s", path);
  return __real_fopen(moved, mode);
}

int __wrap_sched_getaffinity(pid_t thread, size_t bytes, cpu_set_t *allowed) {
  CPU_ZERO(allowed);
  for (int i = 0; i < 64; i++) CPU_SET(i, allowed);
  return 0;
}

static void print_threads(void *unused) { printf("%d\n", cpu_threads()); }

int main(void) {
  if (scope_run(print_threads, NULL)) puts(error_message());
}
