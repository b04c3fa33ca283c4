#include "runtime/host/pool.h"

#include <stdatomic.h>

#include "base/platform/affinity.h"
#include "base/platform/clock.h"
#include "base/platform/cpu.h"
#include "base/platform/float_mode.h"
#include "base/platform/pages.h"
#include "base/platform/thread.h"
#include "base/scope.h"

// Kernels come in bursts, and waking a thread takes longer than a small one runs.
static const double SPIN_SECONDS = 200e-6;

// Each thread starts on its own share, so that it finds in its cache what it wrote last time.
typedef struct {
  _Alignas(CACHE_LINE) _Atomic int64_t next;
  int64_t end;
} Share;

// Spinning workers read this, so it has a cache line to itself.
//
// The caller writes `job` and then reads a count, while a worker writes that count and then reads
// `job`. One of them must see the other's write, which takes sequential consistency.
static struct {
  _Alignas(CACHE_LINE) atomic_uint job; // odd while one is open; opening it publishes `pool`
  atomic_int helping, sleeping;
  atomic_int limit; // on threads; it publishes nothing
} status = {.limit = MAX_THREADS};

static struct {
  Share shares[MAX_THREADS];
  Lock in_use, sleep_lock;
  Condition wake, limit_changed;
  int started, threads;
  int wakers_processor; // under sleep_lock
  PoolTask task;
  void *context;
} pool = {.in_use = LOCK_FREE,
          .sleep_lock = LOCK_FREE,
          .wake = CONDITION_IDLE,
          .limit_changed = CONDITION_IDLE};

static void work(int worker) {
  code_synchronize();
  for (int i = 0; worker < pool.threads && i < pool.threads; i++) {
    Share *share = &pool.shares[(worker + i) % pool.threads];
    for (int64_t index;
         (index = atomic_fetch_add_explicit(&share->next, 1, memory_order_relaxed)) < share->end;)
      pool.task(pool.context, index, worker);
  }
}

static unsigned await_change(unsigned seen) {
  double deadline = clock_seconds() + SPIN_SECONDS;
  for (unsigned spins = 1;
       atomic_load(&status.job) == seen && (spins % 64 || clock_seconds() < deadline); spins++)
    thread_relax(spins);
  if (atomic_load(&status.job) == seen) {
    lock_take(&pool.sleep_lock);
    atomic_fetch_add(&status.sleeping, 1);
    while (atomic_load(&status.job) == seen) condition_wait(&pool.wake, &pool.sleep_lock);
    atomic_fetch_sub(&status.sleeping, 1);
    int taken = pool.wakers_processor;
    lock_give(&pool.sleep_lock);
    // The system often wakes a thread on its waker's processor, though others are idle, and leaves
    // it waiting there for many milliseconds.
    affinity_leave(taken);
  }
  return atomic_load(&status.job);
}

static int limit(void) { return atomic_load_explicit(&status.limit, memory_order_relaxed); }

// Apart from the other sleepers, so that jobs do not wake it to spin.
static void await_higher_limit(int worker) {
  lock_take(&pool.sleep_lock);
  while (worker >= limit()) condition_wait(&pool.limit_changed, &pool.sleep_lock);
  lock_give(&pool.sleep_lock);
}

static void *serve(void *share) {
  int worker = (int)((Share *)share - pool.shares);
  for (unsigned job = 0;;) {
    if (worker >= limit()) await_higher_limit(worker);
    job = await_change(job);
    if (job % 2 == 0) continue;
    // The caller closes the job and then waits for helpers, so one that is late sees it closed.
    atomic_fetch_add(&status.helping, 1);
    if (atomic_load(&status.job) == job) work(worker);
    atomic_fetch_sub_explicit(&status.helping, 1, memory_order_release); // publishes the work
  }
  return NULL;
}

static void forget_threads(void) {
  pool.in_use = pool.sleep_lock = (Lock)LOCK_FREE;
  pool.wake = pool.limit_changed = (Condition)CONDITION_IDLE;
  pool.started = 0;
  atomic_store(&status.job, 0);
  atomic_store(&status.helping, 0);
  atomic_store(&status.sleeping, 0);
}

static void watch_for_forks(void) { after_fork_in_child(forget_threads); }
static Once watching = ONCE_PENDING;

static _Thread_local const Team *current_team;

const Team *pool_swap_team(const Team *team) {
  const Team *before = current_team;
  current_team = team;
  return before;
}

static void work_in_team(void *team) {
  FloatMode theirs = float_mode_swap(STANDARD_FLOAT_MODE);
  work(((const Team *)team)->thread_number());
  float_mode_swap(&theirs);
}

int pool_threads(void) {
  int size = cpu_threads(), most = limit();
  if (current_team) most = MIN(most, current_team->threads);
  return MIN(size, most);
}

static void find_threads(void *threads) { *(int *)threads = pool_threads(); }

int uopc_thread_limit(void) {
  int threads = 1; // if UOPC_THREADS is bad, which the first kernel will report
  scope_run(find_threads, &threads);
  return threads;
}

void uopc_set_thread_limit(int threads) {
  run_once(&watching, watch_for_forks);
  lock_take(&pool.sleep_lock);
  atomic_store_explicit(&status.limit, threads > 0 ? threads : MAX_THREADS, memory_order_relaxed);
  condition_wake_all(&pool.limit_changed);
  lock_give(&pool.sleep_lock);
}

static void work_with_own_threads(void) {
  while (pool.started < pool.threads - 1 && thread_start(serve, &pool.shares[pool.started + 1]))
    pool.started++;
  atomic_fetch_add(&status.job, 1);
  if (atomic_load(&status.sleeping)) {
    lock_take(&pool.sleep_lock);
    pool.wakers_processor = affinity_processor();
    condition_wake_all(&pool.wake);
    lock_give(&pool.sleep_lock);
    affinity_give_way();
  }
  work(0);
  atomic_fetch_add(&status.job, 1);
  for (unsigned spins = 1; atomic_load(&status.helping); spins++) thread_relax(spins);
}

void pool_run(PoolTask task, void *context, int64_t count, int threads) {
  if (threads > 1) run_once(&watching, watch_for_forks);
  if (threads < 2 || !lock_try(&pool.in_use)) {
    code_synchronize();
    for (int64_t index = 0; index < count; index++) task(context, index, 0);
    return;
  }
  pool.task = task;
  pool.context = context;
  pool.threads = threads;
  for (int i = 0; i < threads; i++) {
    atomic_store_explicit(&pool.shares[i].next, count * i / threads, memory_order_relaxed);
    pool.shares[i].end = count * (i + 1) / threads;
  }
  const Team *team = current_team;
  if (team) // all of it, since libgomp ends the threads that a region leaves out
    team->parallel(work_in_team, (void *)team, (unsigned)team->threads, 0);
  else
    work_with_own_threads();
  lock_give(&pool.in_use);
}
