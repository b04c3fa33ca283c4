#include "base/platform/system.h"

#ifdef __APPLE__
#include <sys/sysctl.h>

long system_number(const char *name) {
  long number = 0; // some fill only the low four bytes
  size_t bytes = sizeof number;
  return sysctlbyname(name, &number, &bytes, NULL, 0) == 0 ? number : 0;
}
#endif
