#include "runtime/files.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

bool file_read(const char *path, Text *contents) {
  struct stat status;
  if (stat(path, &status) != 0 || !S_ISREG(status.st_mode)) return false;
  *contents = (Text){0};
  text_reserve(contents, (size_t)status.st_size);
  int file = open(path, O_RDONLY | O_CLOEXEC);
  if (file < 0) return false;
  ssize_t got;
  while ((got = read(file, contents->chars + contents->length,
                     (size_t)status.st_size - contents->length)) > 0 ||
         (got < 0 && errno == EINTR))
    contents->length += MAX(got, 0);
  close(file);
  return got == 0;
}

bool file_create(const char *path, const void *contents, size_t bytes) {
  int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
  if (file < 0) return false;
  size_t done = 0;
  for (ssize_t put;
       done < bytes &&
       ((put = write(file, (const char *)contents + done, bytes - done)) > 0 || errno == EINTR);)
    done += MAX(put, 0);
  if (close(file) == 0 && done == bytes) return true;
  int cause = errno;
  unlink(path);
  errno = cause;
  return false;
}
