#include "runtime/host/pool.h"

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>

#include "base/clock.h"
#include "base/cpu.h"
#include "base/scope.h"

// Kernels come in bursts, and waking a thread takes longer than a small one runs.
static const double SPIN_SECONDS = 200e-6;

// Each thread starts on its own share, so that it finds in its cache what it wrote last time.
typedef struct {
  _Alignas(64) _Atomic int64_t next;
  int64_t end;
} Share;

// Spinning workers read this, so it has a cache line to itself.
static struct {
  _Alignas(64) atomic_uint job; // odd while one is open
  atomic_int helping, sleeping;
} status;

static struct {
  Share shares[MAX_THREADS];
  pthread_mutex_t in_use, sleep_lock;
  pthread_cond_t wake;
  int started, threads;
  Task task;
  void *context;
} pool = {.in_use = PTHREAD_MUTEX_INITIALIZER,
          .sleep_lock = PTHREAD_MUTEX_INITIALIZER,
          .wake = PTHREAD_COND_INITIALIZER};

static void relax(unsigned spins) {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
  if (spins % 256 == 0) sched_yield(); // the thread that is waited for may need this processor
}

static void work(int worker) {
  for (int i = 0; worker < pool.threads && i < pool.threads; i++) {
    Share *share = &pool.shares[(worker + i) % pool.threads];
    for (int64_t index; (index = atomic_fetch_add(&share->next, 1)) < share->end;)
      pool.task(pool.context, index, worker);
  }
}

static unsigned await_change(unsigned seen) {
  double deadline = clock_seconds() + SPIN_SECONDS;
  for (unsigned spins = 1;
       atomic_load(&status.job) == seen && (spins % 64 || clock_seconds() < deadline); spins++)
    relax(spins);
  if (atomic_load(&status.job) == seen) {
    pthread_mutex_lock(&pool.sleep_lock);
    atomic_fetch_add(&status.sleeping, 1);
    while (atomic_load(&status.job) == seen) pthread_cond_wait(&pool.wake, &pool.sleep_lock);
    atomic_fetch_sub(&status.sleeping, 1);
    pthread_mutex_unlock(&pool.sleep_lock);
  }
  return atomic_load(&status.job);
}

static void *serve(void *share) {
  int worker = (int)((Share *)share - pool.shares);
  for (unsigned job = 0;;) {
    job = await_change(job);
    if (job % 2 == 0) continue;
    // The caller closes the job and then waits for helpers, so one that is late sees it closed.
    atomic_fetch_add(&status.helping, 1);
    if (atomic_load(&status.job) == job) work(worker);
    atomic_fetch_sub(&status.helping, 1);
  }
  return NULL;
}

static void forget_threads(void) {
  pthread_mutex_init(&pool.in_use, NULL);
  pthread_mutex_init(&pool.sleep_lock, NULL);
  pthread_cond_init(&pool.wake, NULL);
  pool.started = 0;
  atomic_store(&status.job, 0);
  atomic_store(&status.helping, 0);
  atomic_store(&status.sleeping, 0);
}

static void watch_for_forks(void) { pthread_atfork(NULL, NULL, forget_threads); }

static void start_workers(int count) {
  sigset_t all, before;
  sigfillset(&all); // signals are for the host's threads
  pthread_sigmask(SIG_SETMASK, &all, &before);
  for (pthread_t thread; pool.started < count &&
                         pthread_create(&thread, NULL, serve, &pool.shares[pool.started + 1]) == 0;
       pool.started++)
    pthread_detach(thread);
  pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void pool_run(Task task, void *context, int64_t count, int threads) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (threads > 1) pthread_once(&once, watch_for_forks);
  if (threads < 2 || pthread_mutex_trylock(&pool.in_use) != 0) {
    for (int64_t index = 0; index < count; index++) task(context, index, 0);
    return;
  }
  if (pool.started < threads - 1) start_workers(threads - 1);
  pool.task = task;
  pool.context = context;
  pool.threads = threads;
  for (int i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.shares[i].next, count * i / threads, memory_order_relaxed);
    pool.shares[i].end = count * (i + 1) / threads;
  }
  atomic_fetch_add(&status.job, 1);
  if (atomic_load(&status.sleeping)) {
    pthread_mutex_lock(&pool.sleep_lock);
    pthread_cond_broadcast(&pool.wake);
    pthread_mutex_unlock(&pool.sleep_lock);
  }
  work(0);
  atomic_fetch_add(&status.job, 1);
  for (unsigned spins = 1; atomic_load(&status.helping); spins++) relax(spins);
  pthread_mutex_unlock(&pool.in_use);
}
