#include "base/platform/process.h"

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/text.h"

extern char **environ; // which POSIX leaves to its user to declare

int process_id(void) { return (int)getpid(); }

static bool is_program(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && S_ISREG(status.st_mode) && access(path, X_OK) == 0;
}

const char *find_program(const char *name) {
  if (strchr(name, '/')) return is_program(name) ? name : NULL;
  for (const char *rest = getenv("PATH"); rest && *rest; rest += *rest == ':') {
    size_t length = strcspn(rest, ":");
    const char *path = format_string("%.*s/%s", (int)length, rest, name);
    if (length && is_program(path)) return path;
    rest += length;
  }
  return NULL;
}

Ending run_program(char *const *arguments, const char *log) {
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log, O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child;
  int status = 0, error = posix_spawn(&child, arguments[0], &actions, NULL, arguments, environ);
  posix_spawn_file_actions_destroy(&actions);
  if (error) return (Ending){.error = error};
  void *token = host.unlock();
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  host.relock(token);
  host.poll();
  return WIFSIGNALED(status) ? (Ending){.signal = WTERMSIG(status)}
                             : (Ending){.exit_status = WEXITSTATUS(status)};
}
