// Threads, locks and conditions, and what happens to them at a thread's end and at a fork.
// Nothing here needs a scope or the host's lock.
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// What different threads write should be this far apart.
#if defined(__APPLE__) && defined(__aarch64__)
enum { CACHE_LINE = 128 };
#else
enum { CACHE_LINE = 64 };
#endif

// Assigning one of these values initialises its object, as a forked child must do again.
typedef pthread_mutex_t Lock;
typedef pthread_cond_t Condition;
typedef pthread_once_t Once;
#define LOCK_FREE PTHREAD_MUTEX_INITIALIZER
#define CONDITION_IDLE PTHREAD_COND_INITIALIZER
#define ONCE_PENDING PTHREAD_ONCE_INIT

static inline void lock_take(Lock *lock) { pthread_mutex_lock(lock); }
static inline bool lock_try(Lock *lock) { return pthread_mutex_trylock(lock) == 0; }
static inline void lock_give(Lock *lock) { pthread_mutex_unlock(lock); }

// A wait gives up the lock meanwhile, and may end for no reason.
static inline void condition_wait(Condition *condition, Lock *lock) {
  pthread_cond_wait(condition, lock);
}
void condition_wait_at_most(Condition *condition, Lock *lock, double seconds);
static inline void condition_wake_all(Condition *condition) { pthread_cond_broadcast(condition); }

static inline void run_once(Once *once, void (*body)(void)) { pthread_once(once, body); }

// The thread is never joined, takes no signals, and may run on any of the process's processors.
// False if it cannot be made.
bool thread_start(void *(*body)(void *), void *data);

// No two living threads have the same one, and none has 0.
typedef uintptr_t ThreadId;
static inline ThreadId thread_self(void) {
#if defined(__linux__) && defined(__x86_64__)
  ThreadId self; // the ABI keeps the address of a thread's control block here
  __asm__("mov %%fs:0, %0" : "=r"(self));
  return self;
#elif defined(__linux__) && defined(__aarch64__)
  ThreadId self;
  __asm__("mrs %0, tpidr_el0" : "=r"(self));
  return self;
#else
  return (ThreadId)pthread_self();
#endif
}

// For each turn of a loop that waits for another thread. `spins` counts the turns.
void thread_relax(unsigned spins);

// Calls the handler as this thread ends, while its thread-local variables still exist. A thread may
// ask again, but only for the same call, which may then be made more than once.
void thread_at_exit(void (*handler)(void *), void *data);

// This thread's stack, which grows down towards `lowest`. Zeros if that cannot be found.
typedef struct {
  uintptr_t lowest;
  size_t bytes;
} Stack;
Stack thread_stack(void);

// Calls the handler in the child of every later fork, where only the forking thread lives on.
void after_fork_in_child(void (*handler)(void));

// Two calls in one process give the same number, and a forked child gets another.
unsigned fork_count(void);
