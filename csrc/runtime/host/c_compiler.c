#include "runtime/host/c_compiler.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/platform/cpu.h"
#include "runtime/files.h"

extern char **environ; // which POSIX leaves to its user to declare

enum { MOST_ARGUMENTS = 48, LOG_SHOWN = 4000 };

// Vectors are already explicit, and gcc 12's own vectoriser gets some unrolled integer sums wrong.
static const char *const common_flags =
    "-O2 -std=gnu11 -w -pipe -shared -fPIC -nostartfiles -ffp-contract=off -fno-math-errno "
    "-fno-strict-aliasing -flax-vector-conversions -fno-asynchronous-unwind-tables "
    "-fno-stack-protector -fno-tree-vectorize";

static const char *flags(void) {
  const char *avx2 = " -mavx2 -mfma -mf16c -mbmi -mbmi2 -mlzcnt -mpopcnt",
             *avx512 =
                 " -mavx512f -mavx512bw -mavx512dq -mavx512vl -mavx512cd -mprefer-vector-width=512";
  return format_string("%s%s%s", common_flags, cpu_level() >= CPU_AVX2 ? avx2 : "",
                       cpu_level() >= CPU_AVX512 ? avx512 : "");
}

static bool is_program(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

static const char *find_program(const char *name) {
  if (strchr(name, '/')) return is_program(name) ? name : NULL;
  for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
    size_t length = strcspn(rest, ":");
    const char *path = format_string("%.*s/%s", (int)length, rest, name);
    if (length && is_program(path)) return path;
    rest += length;
  }
  return NULL;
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
  const char *path = required_compiler();
  struct stat status = {0};
  stat(path, &status);
  return format_string("%s %lld %lld %s " UOPC_VERSION, path, (long long)status.st_size,
                       (long long)status.st_mtime, flags());
}

static void remove_path(void *path) { remove(path); }

const char *temporary_path(const char *name) {
  const char *root = getenv("TMPDIR");
  char *directory = (char *)format_string("%s/uopc-XXXXXX", root && *root ? root : "/tmp");
  if (!mkdtemp(directory))
    fail(ERROR_COMPILE, "cannot make the temporary directory %s: %s", directory, strerror(errno));
  defer(remove_path, directory);
  char *path = (char *)format_string("%s/%s", directory, name);
  defer(remove_path, path);
  return path;
}

// Returns the status that waitpid() gives.
static int run(char *const *arguments, const char *log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child;
  int status = 0, error = posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) fail(ERROR_COMPILE, "cannot run the C compiler %s: %s", arguments[0], strerror(error));
  void *token = host.unlock();
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  host.relock(token);
  host.poll();
  return status;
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
  int status = run(arguments, log_path);
  if (status == 0 && file_read(output, &library)) return library;
  file_read(log_path, &log);
  const char *ending = WIFSIGNALED(status) ? format_string("signal %d", WTERMSIG(status))
                       : status            ? format_string("exit status %d", WEXITSTATUS(status))
                                           : "it wrote no library";
  fail(ERROR_COMPILE, "%s could not compile the kernel (%s):\n%.*s", arguments[0], ending,
       LOG_SHOWN, text_string(&log));
}
