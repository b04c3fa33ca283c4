// Monotonic time.
#pragma once

#include <time.h>

#include "base/platform/system.h"

static inline double clock_seconds(void) {
  struct timespec now;
  // macOS rounds CLOCK_MONOTONIC to microseconds.
  clock_gettime(LINUX_OR_MACOS(CLOCK_MONOTONIC, CLOCK_UPTIME_RAW), &now);
  return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}
