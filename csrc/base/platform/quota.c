// /proc/self/cgroup names the process's group in each hierarchy, and /proc/self/mountinfo says
// which part of a hierarchy can be seen where. A container often sees only its own group and below.
#include "base/platform/quota.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

// The field at `position` in a group's file, or 0 if that is not a number.
static double number_in(const char *directory, const char *name, int position) {
  char path[PATH_MAX], line[64], *rest = line;
  if (snprintf(path, sizeof path, "%s/%s", directory, name) >= (int)sizeof path) return 0;
  FILE *file = fopen(path, "re");
  if (!file) return 0;
  long long number = 0;
  if (fgets(line, sizeof line, file))
    for (int i = 0; i <= position; i++) number = strtoll(rest, &rest, 10);
  fclose(file);
  return (double)number;
}

static double own_quota(const char *directory, bool is_v2) {
  double time = number_in(directory, is_v2 ? "cpu.max" : "cpu.cfs_quota_us", 0);
  if (time <= 0) return INFINITY;
  double period =
      is_v2 ? number_in(directory, "cpu.max", 1) : number_in(directory, "cpu.cfs_period_us", 0);
  return period > 0 ? time / period : INFINITY;
}

// `root` is the group that is mounted at `mount_point`.
static double quota_in_mount(const char *group, const char *root, const char *mount_point,
                             bool is_v2) {
  size_t hidden = strcmp(root, "/") == 0 ? 0 : strlen(root);
  if (strncmp(group, root, hidden) != 0) return INFINITY;
  const char *below = group + hidden;
  if ((*below && *below != '/') || strncmp(below, "/..", 3) == 0) return INFINITY;
  char directory[PATH_MAX];
  snprintf(directory, sizeof directory, "%s%s", mount_point, strcmp(below, "/") ? below : "");
  double least = own_quota(directory, is_v2);
  for (char *slash; strlen(directory) > strlen(mount_point) && (slash = strrchr(directory, '/'));) {
    *slash = '\0';
    least = fmin(least, own_quota(directory, is_v2));
  }
  return least;
}

static bool lists_cpu(char *controllers) {
  while (controllers)
    if (strcmp(strsep(&controllers, ","), "cpu") == 0) return true;
  return false;
}

// Spaces and backslashes in a mount's paths are written in octal, as \040.
static char *unescaped(char *path) {
  for (char *at = path; (at = strchr(at, '\\')) && strspn(at + 1, "01234567") >= 3; at++) {
    *at = (char)((at[1] - '0') << 6 | (at[2] - '0') << 3 | (at[3] - '0'));
    memmove(at + 1, at + 4, strlen(at + 4) + 1);
  }
  return path;
}

// A line is "id parent device root mount-point options [tags...] - type source controllers".
static double quota_of_group(const char *group, bool is_v2) {
  enum { ROOT = 3, MOUNT_POINT, MOST_FIELDS = 16 };
  FILE *mounts = fopen("/proc/self/mountinfo", "re");
  if (!mounts) return INFINITY;
  double least = INFINITY;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;) {
    char *fields[MOST_FIELDS], *rest = line;
    int count = 0;
    while (rest && *rest && count < MOST_FIELDS) fields[count++] = strsep(&rest, " \n");
    if (count <= MOUNT_POINT + 3 || strcmp(fields[count - 3], is_v2 ? "cgroup2" : "cgroup") != 0 ||
        !(is_v2 || lists_cpu(fields[count - 1])))
      continue;
    least = fmin(least, quota_in_mount(group, unescaped(fields[ROOT]),
                                       unescaped(fields[MOUNT_POINT]), is_v2));
  }
  free(line);
  fclose(mounts);
  return least;
}

// A line is "number:controllers:group", with no controllers in version 2.
static double quota_of_process(void) {
  FILE *groups = fopen("/proc/self/cgroup", "re");
  if (!groups) return INFINITY;
  double least = INFINITY;
  char *line = NULL;
  for (size_t capacity = 0; getline(&line, &capacity, groups) > 0;) {
    char *rest = line;
    strsep(&rest, ":");
    char *controllers = strsep(&rest, ":"), *group = strsep(&rest, "\n");
    if (!group) continue;
    bool is_v2 = !*controllers;
    if (is_v2 || lists_cpu(controllers)) least = fmin(least, quota_of_group(group, is_v2));
  }
  free(line);
  fclose(groups);
  return least;
}

static double quota;

// The files take half as long to read as a whole first kernel takes, which would be felt there.
__attribute__((constructor)) static void read_quota(void) { quota = quota_of_process(); }

double quota_processors(void) { return quota; }
