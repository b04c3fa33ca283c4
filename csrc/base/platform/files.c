#include "base/platform/files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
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

bool file_append(const char *path, const char *text) {
  int file = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NOFOLLOW, 0600);
  if (file < 0) return false;
  dprintf(file, "%s", text);
  close(file);
  return true;
}

bool file_link(const char *existing, const char *path) { return link(existing, path) == 0; }

void file_touch(const char *path) { utimensat(AT_FDCWD, path, NULL, 0); }

FileStatus file_status(const char *path) {
  struct stat status = {0};
  stat(path, &status);
  return (FileStatus){path, status.st_mtime, (size_t)status.st_size, MAX(status.st_nlink, 1)};
}

void directory_create(const char *path) {
  for (size_t end = 1; end <= strlen(path); end++)
    if (path[end] == '/' || !path[end]) mkdir(format_string("%.*s", (int)end, path), 0700);
}

bool directory_is_private(const char *path) {
  struct stat status;
  return stat(path, &status) == 0 && status.st_uid == geteuid() &&
         !(status.st_mode & (S_IWGRP | S_IWOTH));
}

static void close_directory(void *directory) { closedir(directory); }

FileList directory_files(const char *path, bool (*is_wanted)(const char *name)) {
  FileList files = {0};
  DIR *directory = opendir(path);
  if (!directory) return files;
  defer(close_directory, directory);
  for (const struct dirent *file; (file = readdir(directory));)
    if (is_wanted(file->d_name))
      LIST_PUSH(files, file_status(format_string("%s/%s", path, file->d_name)));
  return files;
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
