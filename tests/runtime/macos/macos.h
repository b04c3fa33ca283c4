// What macOS's headers have and Linux's lack. It is included before each file.
#include <pthread.h>

#define MAP_JIT 0x40000000
#define CLOCK_UPTIME_RAW CLOCK_MONOTONIC_RAW

void pthread_jit_write_protect_np(int enabled);
size_t pthread_get_stacksize_np(pthread_t thread);
void *pthread_get_stackaddr_np(pthread_t thread);
