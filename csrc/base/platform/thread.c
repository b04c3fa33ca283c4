#include "base/platform/thread.h"

#include <sched.h>
#include <signal.h>
#include <time.h>

#include "base/platform/affinity.h"

void condition_wait_at_most(Condition *condition, Lock *lock, double seconds) {
  const long long billion = 1000000000;
  struct timespec until;
  clock_gettime(CLOCK_REALTIME, &until);
  long long nanoseconds = until.tv_nsec + (long long)(seconds * 1e9);
  until.tv_sec += nanoseconds / billion;
  until.tv_nsec = nanoseconds % billion;
  pthread_cond_timedwait(condition, lock, &until);
}

bool thread_start(void *(*body)(void *), void *data) {
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
#ifdef __APPLE__
  pthread_attr_setstacksize(&attributes, 8 << 20); // as on Linux; the default is 512 KiB
#endif
  pthread_t thread;
  bool is_started = pthread_create(&thread, &attributes, body, data) == 0;
  pthread_attr_destroy(&attributes);
  if (is_started) {
    affinity_widen(thread);
    pthread_detach(thread);
  }
  pthread_sigmask(SIG_SETMASK, &before, NULL);
  return is_started;
}

void thread_relax(unsigned spins) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  __asm__ volatile("isb"); // on most cores YIELD takes no time at all
#endif
  if (spins % 256 == 0) sched_yield(); // the thread that is waited for may need this processor
}

#ifdef __APPLE__
// What compilers call for C++'s thread_local. A key's destructor would come too late, after the
// loader has freed the thread's variables.
extern void add_thread_destructor(void (*handler)(void *), void *data) __asm__("__tlv_atexit");

void thread_at_exit(void (*handler)(void *), void *data) { add_thread_destructor(handler, data); }

Stack thread_stack(void) {
  size_t bytes = pthread_get_stacksize_np(pthread_self());
  return (Stack){(uintptr_t)pthread_get_stackaddr_np(pthread_self()) - bytes, bytes};
}
#else
static pthread_key_t exit_key;
static _Thread_local void (*exit_handler)(void *);

static void run_exit_handler(void *data) { exit_handler(data); }
static void make_exit_key(void) { pthread_key_create(&exit_key, run_exit_handler); }

void thread_at_exit(void (*handler)(void *), void *data) {
  static Once once = ONCE_PENDING;
  run_once(&once, make_exit_key);
  exit_handler = handler;
  pthread_setspecific(exit_key, data);
}

Stack thread_stack(void) {
  static _Thread_local Stack known; // for the main thread, asking reads a file
  pthread_attr_t attributes;
  if (!known.lowest && pthread_getattr_np(pthread_self(), &attributes) == 0) {
    void *start;
    pthread_attr_getstack(&attributes, &start, &known.bytes);
    pthread_attr_destroy(&attributes);
    known.lowest = (uintptr_t)start;
  }
  return known;
}
#endif

void after_fork_in_child(void (*handler)(void)) { pthread_atfork(NULL, NULL, handler); }

static unsigned forks;

static void count_fork(void) { forks++; }
static void count_forks(void) { after_fork_in_child(count_fork); }

unsigned fork_count(void) {
  static Once once = ONCE_PENDING;
  run_once(&once, count_forks);
  return forks;
}
